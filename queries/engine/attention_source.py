"""An attention layer as functions of SQL, each of which maps a column to a column of lists.

A token's pairs are read in *slices*, so that a batch of DuckDB's rows never holds many weights,
however long the text. A slice is one number: its tile, its first pair there, and its length.
"""

from collections.abc import Iterator
from enum import Enum
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from actstore.common import settings
from actstore.common.arrays import Array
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


class _Ranges(NamedTuple):
    """Where the pairs of some slices lie. Those that the layer does not hold are left out."""

    is_held: Array
    bands: Array
    firsts: Array
    lengths: Array

    def lists(self, counts: Array, items: pa.Array) -> pa.Array:
        """The items as a list for each slice, given how many those have that are held."""
        ends = np.zeros(len(self.is_held) + 1, np.int32)
        ends[1:][self.is_held] = counts
        return pa.ListArray.from_arrays(ends.cumsum(dtype=np.int32), items)


class AttentionSource:
    """If it `is_whole`, each token is one slice, whose number is its id."""

    def __init__(self, layer: Layer, heads: Array, rows: Rows) -> None:
        stored = layer.stored
        assert isinstance(stored, AttentionLayer)
        self._layer, self._stored, self._heads, self._rows = layer, stored, heads, rows
        self._recent: dict[int, SparseTile] = {}
        weights, spec = 4 * settings.sizes.tile_units, stored.spec
        self._step = max(weights // (len(heads) if rows is Rows.ALL else 1), 1)
        self.is_whole = rows is not Rows.ALL and (spec.nonzeros or 0) <= 2 * weights * spec.rows

    def slices(self, token_ids: pa.Array) -> pa.Array:
        """The slices of each token."""
        _, bands, firsts, lengths = found = self._of_tokens(token_ids)
        counts = -(-lengths // self._step)
        before = _counting(counts) * self._step
        places = bands.repeat(counts) << PAIR_BITS | firsts.repeat(counts) + before
        sizes = np.minimum(lengths.repeat(counts) - before, self._step)
        return found.lists(counts, pa.array(places << LENGTH_BITS | sizes))

    def keys(self, slices: pa.Array) -> pa.Array:
        """The keys of each slice."""
        from actstore.queries.engine.attention_kernels import keys_of
        from actstore.queries.engine.kernels import readable

        _, bands, firsts, lengths = found = self._of_slices(slices)
        keys = [
            keys_of(readable(t.units), firsts[run], lengths[run]) for run, t in self._tiles(bands)
        ]
        return found.lists(lengths, _as_keys(np.concatenate([np.zeros(0, np.int32), *keys])))

    def weights(self, slices: pa.Array, wanted: pa.Array | None = None) -> pa.Array:
        """The weights of each slice, for those of its keys that are `wanted`."""
        from actstore.queries.engine.attention_kernels import choose
        from actstore.queries.engine.kernels import readable

        _, bands, firsts, lengths = found = self._of_slices(slices)
        ends, dtype = np.append(0, lengths.cumsum()), self._stored.layout.dtype
        mask = np.ones(ends[-1], bool)
        if wanted is not None:
            mask[:] = wanted.flatten().fill_null(False).to_numpy(zero_copy_only=False)
        parts = [tuple(np.zeros(0, type) for type in ("i8", "i8", "i4", f"i{dtype.itemsize}"))]
        for run, tile in self._tiles(bands):
            stored = readable(tile.units), readable(as_ordered(tile.values))
            chosen = firsts[run], lengths[run], mask[ends[run.start] : ends[run.stop]]
            parts.append(choose(*stored, *chosen, self._heads, self._rows.value))
        counts, units, keys, bits = map(np.concatenate, zip(*parts, strict=True))
        columns = pa.array(units), _as_keys(keys), pa.array(bits.view(dtype)).cast(pa.float32())
        return found.lists(counts, pa.StructArray.from_arrays(columns, ["unit", "key", "value"]))

    def _of_tokens(self, token_ids: pa.Array) -> _Ranges:
        is_held, rows = self._layer.locate(token_ids.to_numpy())
        bands, within = np.divmod(rows, self._stored.spec.tile_rows)
        firsts, stops = np.zeros((2, len(rows)), np.int64)
        for run, tile in self._tiles(bands):
            firsts[run], stops[run] = tile.starts[within[run]], tile.starts[within[run] + 1]
        return _Ranges(is_held, bands, firsts, stops - firsts)

    def _of_slices(self, slices: pa.Array) -> _Ranges:
        if self.is_whole:
            return self._of_tokens(slices)
        places, lengths = np.divmod(slices.to_numpy(), 1 << LENGTH_BITS)
        return _Ranges(np.ones(len(slices), bool), *np.divmod(places, 1 << PAIR_BITS), lengths)

    def _tiles(self, bands: Array) -> Iterator[tuple[slice, SparseTile]]:
        """Each run of slices in one tile. The next call mostly wants the same tiles again."""
        runs, known = list(equal_runs(bands)), self._recent
        new = self._stored.sparse_tiles(np.array([b for b, _ in runs if b not in known], np.int64))
        for band, run in runs:
            tile = known[band] if band in known else next(new)
            others = [item for item in self._recent.items() if item[0] != band]
            self._recent = dict([*others[-1:], (band, tile)])
            yield run, tile


def _counting(counts: Array) -> Array:
    """0, 1, ... up to each count, one after the other."""
    return np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)


def _as_keys(offsets: Array) -> pa.Array:
    is_valid = np.packbits(offsets != SPECIAL, bitorder="little")
    return pa.Array.from_buffers(
        pa.int32(), len(offsets), [*map(pa.py_buffer, (is_valid, offsets))]
    )
