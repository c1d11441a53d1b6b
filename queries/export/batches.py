"""Stored activations as shuffled batches, for training on them."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import IterableDataset, get_worker_info

from actstore.common.aliases import Names
from actstore.common.arrays import Array, ceil_div
from actstore.common.background import look_ahead
from actstore.common.errors import ActstoreError, whole_number
from actstore.queries.data import Data
from actstore.queries.export.columns import Columns
from actstore.queries.export.token_ids import TokenIds
from actstore.queries.selection.shuffle import Shuffle
from actstore.queries.sql.parse.arguments import Expressions, named
from actstore.store.layers.activations import SparseActivations
from actstore.store.layers.layer import Layer
from actstore.store.layers.sparse.layer import SparseLayer

BUFFER_BYTES = 256 << 20
BUFFERS_AHEAD = 2
INDEX_BYTES = 64  # that it takes to shuffle and find a token

Batch = dict[str, Tensor]


class Epochs(IterableDataset[Batch]):
    """Shuffles `count` tokens or sentences, and reads them a buffer of many batches at a time."""

    _run = 1  # how many neighbours are read together

    def __init__(
        self,
        layers: Sequence[Layer],
        columns: Columns,
        count: int,
        tokens_each: int,
        size: int,
        seed: int,
        memory: int,
    ) -> None:
        self._layers, self._columns, self._count = layers, columns, count
        self._size, self._seed = whole_number("batch_size", size, 1), whole_number("seed", seed, 0)
        values = sum(layer.row_values(layer.spec.units) for layer in layers)
        row_bytes, room = 4 * values + columns.row_bytes, memory // (BUFFERS_AHEAD + 2)
        most = min(min(BUFFER_BYTES, room) // row_bytes, room // INDEX_BYTES) // tokens_each
        self._buffered = max(most // self._size, 1) * self._size
        self._epoch = torch.zeros(1, dtype=torch.int64).share_memory_()  # with persistent workers

    @property
    def classes(self) -> dict[str, list[Any]]:
        """For each column of text, the values that its numbers stand for."""
        return self._columns.classes

    def set_epoch(self, epoch: int) -> None:
        """Call this before each epoch, to get another order."""
        self._epoch[0] = whole_number("epoch", epoch, 0)

    def __len__(self) -> int:
        return ceil_div(self._count, self._size)

    def __iter__(self) -> Iterator[Batch]:
        seed, info = [self._seed, int(self._epoch[0])], get_worker_info()
        worker, workers = (0, 1) if info is None else (info.id, info.num_workers)
        first, end = (len(self) * number // workers * self._size for number in (worker, worker + 1))
        random = np.random.default_rng([*seed, worker + 1])
        buffers = (random.permutation(order) for order in self._orders(seed, first, end))
        with ThreadPoolExecutor(BUFFERS_AHEAD) as pool:
            reads = (pool.submit(self._read, positions) for positions in buffers)
            # Chained, so that no name keeps a used buffer alive while the next ones are read.
            yield from chain.from_iterable(look_ahead(reads, BUFFERS_AHEAD))

    @abstractmethod
    def _read(self, positions: Array) -> Iterator[Batch]:
        """Read a buffer now, and cut it into batches later. The dense ones are views of it."""

    def _orders(self, seed: list[int], first: int, end: int) -> Iterator[Array]:
        """The positions in each buffer, for the part `first` to `end` of an epoch."""
        count, step = ceil_div(self._count, self._run), ceil_div(self._buffered, self._run)
        runs, held, done = Shuffle(count, seed), np.empty(0, np.int64), 0
        for start in range(0, count, step):
            order = (runs[start : start + step][:, None] * self._run + np.arange(self._run)).ravel()
            order = order[order < self._count]
            held = np.append(held, order[max(first - done, 0) : max(end - done, 0)])
            done += len(order)
            while len(held) >= self._buffered:
                yield held[: self._buffered]
                held = held[self._buffered :]
        if len(held):
            yield held


class Batches(Epochs):
    """Dicts of `token_id`, each column, and float32 [token, unit] for each layer."""

    _run = 16  # since a disk is slow at single rows

    def __init__(
        self,
        layers: Sequence[Layer],
        columns: Columns,
        rows: TokenIds,
        size: int,
        seed: int,
        memory: int,
    ) -> None:
        super().__init__(layers, columns, len(rows), 1, size, seed, memory)
        self._rows = rows

    def _read(self, positions: Array) -> Iterator[Batch]:
        rows = self._rows.take(positions)
        buffer: dict[str, Any] = {"token_id": rows, **self._columns.take(rows)}
        for layer in self._layers:
            read = layer.batch if isinstance(layer, SparseLayer) else layer.read
            buffer[layer.name] = read(rows, np.arange(layer.spec.units))
        sizes = np.diff(np.arange(0, len(rows), self._size), append=len(rows))
        return cut(buffer, [(size,) for size in sizes.tolist()])


def prepare(
    data: Data, layers: Names, columns: Expressions, where: str | None, taken: Sequence[str]
) -> tuple[list[Layer], dict[str, str], TokenIds]:
    """The layers, the SQL of each column, and the tokens that fit `where` and lack no value.

    `taken` are the batch's own keys.
    """
    sources = data.sources(layers)
    chosen = [source.layer for source in sources]
    if clash := [layer.name for layer in chosen if layer.name in taken]:
        raise ActstoreError(f"A batch has its own {clash[0]!r}. Rename the layer of that name.")
    expressions = named(data.store, columns, "columns", [*taken, *(x.name for x in chosen)])
    return chosen, expressions, TokenIds(data.complete(sources, data.select(where)))


def token_batches(
    data: Data, layers: Names, size: int, columns: Expressions, where: str | None, seed: int
) -> Batches:
    chosen, expressions, rows = prepare(data, layers, columns, where, ["token_id"])
    return Batches(chosen, Columns(data, expressions), rows, size, seed, data.resources.memory)


def cut(buffer: dict[str, Any], shapes: Iterable[tuple[int, ...]]) -> Iterator[Batch]:
    """A batch of each shape, from consecutive rows of a buffer."""
    stop = 0
    for shape in shapes:
        start, stop = stop, stop + math.prod(shape)
        yield {name: _tensor(values[start:stop], shape) for name, values in buffer.items()}


def _tensor(values: Array | SparseActivations, shape: tuple[int, ...]) -> Tensor:
    if not isinstance(values, SparseActivations):
        return torch.from_numpy(values.reshape(*shape, *values.shape[1:]))
    tile = values.tile
    places = np.unravel_index(tile.entry_rows(), shape)
    indices = torch.from_numpy(np.stack([*places, tile.units], dtype=np.int64))
    entries = torch.from_numpy(tile.values.astype(np.float32))
    return torch.sparse_coo_tensor(
        indices, entries, (*shape, values.units), is_coalesced=True, check_invariants=False
    )
