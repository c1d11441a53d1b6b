"""Stored activations as shuffled batches, for training on them."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import IterableDataset, get_worker_info

from actstore.common.arrays import Array, ceil_div
from actstore.common.background import look_ahead
from actstore.common.errors import whole_number
from actstore.queries.export.token_ids import TokenIds
from actstore.queries.selection.shuffle import Shuffle
from actstore.store.layers.activations import SparseActivations
from actstore.store.layers.layer import Layer
from actstore.store.layers.sparse.layer import SparseLayer

RUN_ROWS = 16  # neighbours that are read together, since a disk is slow at single rows
BUFFER_BYTES = 256 << 20
BUFFERS_AHEAD = 2
INDEX_BYTES = 64  # that it takes to shuffle and find a token


class Batches(IterableDataset[dict[str, Tensor]]):
    """Dicts of `token_id` and of float32 [token, unit] for each layer; see `Dataset.batches`."""

    def __init__(
        self, layers: Sequence[Layer], rows: TokenIds, size: int, seed: int, memory: int
    ) -> None:
        self._layers, self._rows = layers, rows
        self._size, self._seed = whole_number("batch_size", size, 1), whole_number("seed", seed, 0)
        row_bytes = 4 * sum(layer.row_values(layer.spec.units) for layer in layers)
        room = memory // (BUFFERS_AHEAD + 2)
        most = min(min(BUFFER_BYTES, room) // row_bytes, room // INDEX_BYTES)
        self._buffered = max(most // self._size, 1) * self._size
        self._epoch = torch.zeros(1, dtype=torch.int64).share_memory_()  # with persistent workers

    def set_epoch(self, epoch: int) -> None:
        """Call this before each epoch, to get another order."""
        self._epoch[0] = whole_number("epoch", epoch, 0)

    def __len__(self) -> int:
        return ceil_div(len(self._rows), self._size)

    def __iter__(self) -> Iterator[dict[str, Tensor]]:
        seed, info = [self._seed, int(self._epoch[0])], get_worker_info()
        worker, workers = (0, 1) if info is None else (info.id, info.num_workers)
        first, end = (len(self) * number // workers * self._size for number in (worker, worker + 1))
        random = np.random.default_rng([*seed, worker + 1])
        orders = self._orders(seed, first, end)
        buffers = (self._rows.take(random.permutation(order)) for order in orders)
        with ThreadPoolExecutor(BUFFERS_AHEAD) as pool:
            reads = (pool.submit(self._read, rows) for rows in buffers)
            # Chained, so that no name keeps a used buffer alive while the next ones are read.
            yield from chain.from_iterable(map(self._cut, look_ahead(reads, BUFFERS_AHEAD)))

    def _orders(self, seed: list[int], first: int, end: int) -> Iterator[Array]:
        """The positions of each buffer's tokens, for the part `first` to `end` of an epoch."""
        count, step = ceil_div(len(self._rows), RUN_ROWS), ceil_div(self._buffered, RUN_ROWS)
        runs, held, done = Shuffle(count, seed), np.empty(0, np.int64), 0
        for start in range(0, count, step):
            order = (runs[start : start + step][:, None] * RUN_ROWS + np.arange(RUN_ROWS)).ravel()
            order = order[order < len(self._rows)]
            held = np.append(held, order[max(first - done, 0) : max(end - done, 0)])
            done += len(order)
            while len(held) >= self._buffered:
                yield held[: self._buffered]
                held = held[self._buffered :]
        if len(held):
            yield held

    def _read(self, rows: Array) -> dict[str, Any]:
        buffer: dict[str, Any] = {"token_id": rows}
        for layer in self._layers:
            read = layer.batch if isinstance(layer, SparseLayer) else layer.read
            buffer[layer.name] = read(rows, np.arange(layer.spec.units))
        return buffer

    def _cut(self, buffer: dict[str, Any]) -> Iterator[dict[str, Tensor]]:
        """Cut a shuffled buffer into batches. The dense ones are views of it."""
        for start in range(0, len(buffer["token_id"]), self._size):
            yield {n: _tensor(x[start : start + self._size]) for n, x in buffer.items()}


def _tensor(values: Array | SparseActivations) -> Tensor:
    if not isinstance(values, SparseActivations):
        return torch.from_numpy(values)
    tile = values.tile
    indices = torch.from_numpy(np.stack([tile.entry_rows(), tile.units], dtype=np.int64))
    entries = torch.from_numpy(tile.values.astype(np.float32))
    return torch.sparse_coo_tensor(
        indices, entries, values.shape, is_coalesced=True, check_invariants=False
    )
