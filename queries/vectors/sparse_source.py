"""A sparse layer as a source of SQL: its entries, and the tokens at which some units fire."""

import functools
from collections.abc import Callable, Sized

import numpy as np
import pyarrow as pa

from actstore.common import settings
from actstore.common.arrays import Array
from actstore.queries.vectors.sources import LayerSource, nan_as_null
from actstore.store.layers.sparse.layer import SparseLayer

ENTRIES = "STRUCT(unit BIGINT, value FLOAT)[]"
FEW_UNITS = 64
SHARDS_AT_ONCE = 32  # whose indexes are fetched together

RowChoice = Callable[[range], Array]  # gives those of some rows that are wanted, ascending


def are_few(layer: SparseLayer, units: Sized) -> bool:
    """Whether it is quicker to find these units in the index by unit than in the rows."""
    return len(units) <= min(FEW_UNITS, layer.spec.units // 4)


def slice_units() -> int:
    """How many of a token's values, zeros included, make one row of a batch for DuckDB."""
    return 8 * settings.sizes.tile_units


class SparseSource(LayerSource):
    layer: SparseLayer

    def entries(self, rows: pa.Array, units: Array) -> pa.Array:
        """ENTRIES: for each row, those of these units that are not 0."""
        tile = self.layer.read_sparse(np.asarray(rows), units)
        return _lists(tile.starts, units[tile.units], tile.values.astype(np.float32, copy=False))

    def slices(self, rows: pa.Array, starts: pa.Array, units: Array) -> pa.Array:
        """ENTRIES with the zeros: for each row, a slice of `units`. Rows come in runs."""
        distinct, which = np.unique(rows, return_inverse=True)
        sizes = np.minimum(len(units) - np.asarray(starts), slice_units())
        offsets = np.append(0, np.cumsum(sizes))
        places = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], sizes)
        values = self.layer.read(distinct, units)[np.repeat(which, sizes), places]
        return _lists(offsets, units[places], values)

    def _load(self, column: Array, bands: Array, unit: int) -> Array:
        spec = self.layer.spec
        shards = np.unique(bands // spec.tile_rows_per_shard)
        for run in np.split(shards, np.flatnonzero(np.diff(shards) > 1) + 1):
            first, stop = (run[[0, -1]] + [0, 1]) * self.layer.layout.shard_rows
            rows, values = self.layer.column(unit, first, stop)
            column[first:stop] = 0
            column[rows], column[self.layer.missing_rows(first, stop)] = values, np.nan
        every = np.arange(spec.rows // spec.tile_rows + 1)
        return every[np.isin(every // spec.tile_rows_per_shard, shards)]


def _lists(offsets: Array, units: Array, values: Array) -> pa.Array:
    entries = pa.StructArray.from_arrays([units, nan_as_null(values)], ["unit", "value"])
    return pa.LargeListArray.from_arrays(offsets.astype(np.int64), entries)


def firing_rows(layer: SparseLayer, units: Array) -> RowChoice:
    """Chooses the rows in which any of these units has an entry."""
    size = SHARDS_AT_ONCE * layer.layout.shard_rows

    @functools.lru_cache(2)
    def from_row(first: int) -> Array:
        found = [layer.column(unit, first, first + size)[0] for unit in units.tolist()]
        return functools.reduce(np.union1d, found)

    def choose(rows: range) -> Array:
        firsts = range(rows.start - rows.start % size, rows.stop, size)
        return np.concatenate([_within(from_row(first), rows) for first in firsts])

    return choose


def best_of_units(layer: SparseLayer, units: Array, k: int, largest: bool) -> tuple[Array, Array]:
    """The `values` and `ids` [unit, rank] that the reduction Top gives for all rows."""
    best, ids = np.full((2, len(units), k), np.nan)
    sign, missing = 1 if largest else -1, layer.missing_rows()
    for place, unit in enumerate(units.tolist()):
        rows, values = layer.column(unit)
        scores = sign * values.astype(np.float32)
        bar = np.partition(np.fmax(scores, -np.inf), -k)[-k] if len(rows) > k else -np.inf
        zeros = np.empty(0, np.int64)
        if bar < 0:  # then the first k zeros may win
            early = np.arange(min(len(rows) + len(missing) + k, layer.spec.rows))
            zeros = early[~np.isin(early, np.append(rows, missing), kind="table")][:k]
        kept = np.append(np.flatnonzero(scores > bar), np.flatnonzero(scores == bar)[:k])
        rows, values = np.append(rows[kept], zeros), np.append(values[kept], np.zeros(len(zeros)))
        order = np.lexsort((rows, -sign * values))[:k]
        best[place, : len(order)], ids[place, : len(order)] = values[order], rows[order]
    return best, ids


def among(rows: Callable[[], Array]) -> RowChoice:
    """Chooses these ascending rows, which are worked out when they are first needed."""
    once = functools.cache(rows)
    return lambda wanted: _within(once(), wanted)


def _within(rows: Array, wanted: range) -> Array:
    return rows[slice(*rows.searchsorted([wanted.start, wanted.stop]))]
