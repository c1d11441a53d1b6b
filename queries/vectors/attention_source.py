"""An attention layer as functions of SQL, each of which maps a column to a column of lists.

A token's pairs are read in *slices*, so that a batch of DuckDB's rows never holds many weights,
however long the text. A slice is one number: its tile, its first pair there, and its length.
"""

from collections.abc import Iterator
from enum import Enum

import numpy as np
import pyarrow as pa

from actstore.common import settings
from actstore.common.arrays import Array
from actstore.queries.engine.kernels import kernel
from actstore.store.format.layout import SPECIAL
from actstore.store.layers.attention import AttentionLayer
from actstore.store.layers.layer import Layer
from actstore.store.layers.sparse.encoding import as_ordered
from actstore.store.layers.sparse.ragged import equal_runs
from actstore.store.layers.sparse_tile import SparseTile

WEIGHTS = "STRUCT(unit BIGINT, key INTEGER, value FLOAT)[]"  # a key is an offset from the token
LENGTH_BITS, PAIR_BITS = 11, 27


class Rows(Enum):
    """Which weights of each head in a slice are needed."""

    ALL = 0
    BEST_KEY = 1  # the heaviest on a token, or if there is none that on the special tokens
    BEST = 2  # both of those


class AttentionSource:
    def __init__(self, layer: Layer, heads: Array, rows: Rows) -> None:
        stored = layer.stored
        assert isinstance(stored, AttentionLayer)
        self._layer, self._stored, self._heads, self._rows = layer, stored, heads, rows
        weights = 4 * settings.sizes.tile_units
        self._step = max(weights // (len(heads) if rows is Rows.ALL else 1), 1)

    def slices(self, token_ids: pa.Array) -> pa.Array:
        """The slices of each token."""
        is_held, rows = self._layer.locate(token_ids.to_numpy())
        bands, within = np.divmod(rows, self._stored.spec.tile_rows)
        firsts, stops = np.zeros((2, len(rows)), np.int64)
        for run, tile in self._tiles(bands):
            firsts[run], stops[run] = tile.starts[within[run]], tile.starts[within[run] + 1]
        counts = np.zeros(len(is_held), np.int64)
        counts[is_held] = some = -((firsts - stops) // self._step)
        starts = firsts.repeat(some) + _counting(some) * self._step
        lengths = np.minimum(stops.repeat(some) - starts, self._step)
        slices = (bands.repeat(some) << PAIR_BITS | starts) << LENGTH_BITS | lengths
        return _lists(counts, pa.array(slices))

    def keys(self, slices: pa.Array) -> pa.Array:
        """The keys of each slice."""
        bands, firsts, lengths = _unpacked(slices)
        keys = [np.zeros(0, np.int32)]
        for run, tile in self._tiles(bands):
            keys.append(tile.units[firsts[run].repeat(lengths[run]) + _counting(lengths[run])])
        return _lists(lengths, _as_keys(np.concatenate(keys)))

    def weights(self, slices: pa.Array, wanted: pa.Array | None = None) -> pa.Array:
        """The weights of each slice, for those of its keys that are `wanted`."""
        bands, firsts, lengths = _unpacked(slices)
        ends = np.append(0, lengths.cumsum())
        mask = (
            np.ones(ends[-1], bool)
            if wanted is None
            else np.array(wanted.flatten().fill_null(False))
        )
        parts, dtype = [], self._stored.layout.dtype
        for run, tile in self._tiles(bands):
            values, keys = as_ordered(tile.values).view(), tile.units.view()
            values.flags.writeable = keys.flags.writeable = False  # or numba would compile twice
            some = mask[ends[run.start] : ends[run.stop]]
            parts.append(
                _choose(
                    keys, values, firsts[run], lengths[run], some, self._heads, self._rows.value
                )
            )
        counts, units, keys, bits = (
            parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        )
        columns = pa.array(units), _as_keys(keys), pa.array(bits.view(dtype)).cast(pa.float32())
        return _lists(counts, pa.StructArray.from_arrays(columns, ["unit", "key", "value"]))

    def _tiles(self, bands: Array) -> Iterator[tuple[slice, SparseTile]]:
        runs = list(equal_runs(bands))
        tiles = self._stored.sparse_tiles(np.array([band for band, _ in runs], np.int64))
        return zip((run for _, run in runs), tiles, strict=True)


@kernel
def _choose(
    keys: Array, values: Array, firsts: Array, lengths: Array, mask: Array, heads: Array, rows: int
) -> tuple[Array, Array, Array, Array]:
    """How many weights each slice gives, and their heads, keys and values.

    `values` are the weights' bits, and negative where they were dropped. `rows` is one of `Rows`.
    """
    most = (2 * len(firsts) if rows else mask.sum()) * len(heads)
    counts, units = np.zeros(len(firsts), np.int64), np.empty(most, np.int64)
    found, weights = np.empty(most, np.int32), np.empty(most, values.dtype)
    best, where = np.empty(values.shape[1], np.int32), np.empty(values.shape[1], np.int32)
    done = seen = 0
    for number in range(len(firsts)):
        before, special = done, -1
        best[:] = -1
        for pair in range(firsts[number], firsts[number] + lengths[number]):
            seen += 1
            if not mask[seen - 1]:
                continue
            key, line = keys[pair], values[pair]
            if not rows:
                for head in heads:
                    if line[head] >= 0:
                        units[done], found[done], weights[done] = head, key, line[head]
                        done += 1
            elif key == SPECIAL:
                special = pair
            else:
                for head in range(len(best)):
                    is_better = line[head] > best[head]
                    where[head] = key if is_better else where[head]
                    best[head] = line[head] if is_better else best[head]
        if rows:
            for head in heads:
                if special >= 0 and values[special, head] >= 0 and (rows == 2 or best[head] < 0):
                    units[done], found[done], weights[done] = head, SPECIAL, values[special, head]
                    done += 1
                if best[head] >= 0:
                    units[done], found[done], weights[done] = head, where[head], best[head]
                    done += 1
        counts[number] = done - before
    return counts, units[:done], found[:done], weights[:done]


def _unpacked(slices: pa.Array) -> tuple[Array, Array, Array]:
    rest, lengths = np.divmod(slices.to_numpy(), 1 << LENGTH_BITS)
    return *np.divmod(rest, 1 << PAIR_BITS), lengths


def _counting(counts: Array) -> Array:
    """0, 1, ... up to each count, one after the other."""
    return np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)


def _as_keys(offsets: Array) -> pa.Array:
    is_valid = np.packbits(offsets != SPECIAL, bitorder="little")
    return pa.Array.from_buffers(
        pa.int32(), len(offsets), [*map(pa.py_buffer, (is_valid, offsets))]
    )


def _lists(counts: Array, items: pa.Array) -> pa.Array:
    return pa.ListArray.from_arrays(np.append(0, counts.cumsum()).astype(np.int32), items)
