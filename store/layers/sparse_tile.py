"""Rows of a sparse layer in memory."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from actstore.common.arrays import Array


class SparseTile(NamedTuple):
    """Rows in compressed sparse row (CSR) form. An *entry* is a unit of a row, with its value.

    Row i has the entries from `starts[i]` up to `starts[i + 1]`, and their units ascend. A NaN is a
    missing value. A row that is `missing` as a whole has no entries.
    """

    starts: Array
    units: Array
    values: Array
    missing: Array

    @classmethod
    def of_entries(cls, rows: Array, units: Array, values: Array, missing: Array) -> Self:
        """From entries that are sorted by row and unit."""
        return cls(_starts(np.bincount(rows, minlength=len(missing))), units, values, missing)

    @classmethod
    def of_array(cls, array: Array) -> Self:
        """From [row, unit]."""
        missing = np.asarray(np.isnan(array).all(axis=1))
        rows, units = np.nonzero((array != 0) & ~missing[:, None])
        return cls.of_entries(rows, units, array[rows, units], missing)

    @classmethod
    def concatenate(cls, tiles: Sequence[Self]) -> Self:
        if len(tiles) == 1:
            return tiles[0]
        starts, *others = zip(*tiles, strict=True)
        counts = np.concatenate([np.diff(some) for some in starts])
        return cls(_starts(counts), *map(np.concatenate, others))

    @property
    def rows(self) -> int:
        return len(self.missing)

    def entry_rows(self) -> Array:
        """The row of each entry."""
        return np.repeat(np.arange(self.rows), np.diff(self.starts))

    def has_gaps(self) -> Array:
        """Whether each row lacks any value."""
        gaps = self.missing.copy()
        gaps[self.starts.searchsorted(np.flatnonzero(np.isnan(self.values)), "right") - 1] = True
        return gaps

    def between(self, first: int, stop: int) -> "SparseTile":
        """Consecutive rows, without copying their entries."""
        starts = self.starts[first : stop + 1]
        entries = slice(starts[0], starts[-1])
        units, values = self.units[entries], self.values[entries]
        return SparseTile(starts - starts[0], units, values, self.missing[first:stop])

    def take(self, rows: Array) -> "SparseTile":
        """These rows, in the order given."""
        if len(rows) and (np.diff(rows) == 1).all():
            return self.between(int(rows[0]), int(rows[-1]) + 1)
        return self._ranges(self.starts[rows], self.starts[rows + 1], self.missing[rows])

    def spread(self, present: Array) -> "SparseTile":
        """These rows where the mask `present` is set, and missing rows elsewhere."""
        counts, missing = np.zeros(len(present), np.int64), ~present
        counts[present], missing[present] = np.diff(self.starts), self.missing
        return SparseTile(_starts(counts), self.units, self.values, missing)

    def keep(self, entries: Array) -> "SparseTile":
        """Only the entries that a mask marks."""
        kept = np.flatnonzero(entries)
        starts = kept.searchsorted(self.starts)
        return SparseTile(starts, self.units[kept], self.values[kept], self.missing)

    def units_between(self, first: int, stop: int) -> "SparseTile":
        """Only the entries of these units, found without looking at each of the others."""
        rows = np.arange(self.rows)
        return self._ranges(self._search(rows, first), self._search(rows, stop), self.missing)

    def elements(self, rows: Array, units: Array) -> Array:
        """float32: the value at each pair of a row and a unit."""
        out = np.where(self.missing[rows], np.float32(np.nan), np.float32(0))
        entries = self._search(rows, units)
        found = np.flatnonzero(entries < self.starts[rows + 1])
        found = found[self.units[entries[found]] == units[found]]
        out[found] = self.values[entries[found]]
        return out

    def fill(self, out: Array) -> Array:
        """Write the rows into `out` [row, unit], which holds zeros, and return it."""
        out[self.entry_rows(), self.units] = self.values
        out[np.flatnonzero(self.missing)] = np.nan
        return out

    def to_scipy(self, units: int) -> Any:
        """A float32 csr_array of this width, in which a missing row is empty."""
        from scipy.sparse import csr_array

        arrays = self.values.astype(np.float32), self.units, self.starts
        return csr_array(arrays, shape=(self.rows, units))

    def _ranges(self, firsts: Array, stops: Array, missing: Array) -> "SparseTile":
        counts = stops.astype(np.int64) - firsts
        starts = _starts(counts)
        entries = np.repeat(firsts - starts[:-1], counts) + np.arange(starts[-1])
        return SparseTile(starts, self.units[entries], self.values[entries], missing)

    def _search(self, rows: Array, units: Array | int) -> Array:
        """In each row, the first entry from this unit on, or else the row's end."""
        low, high = self.starts[rows].astype(np.int64), self.starts[rows + 1].astype(np.int64)
        for _ in range(int((high - low).max(initial=0)).bit_length()):
            middle = (low + high) >> 1
            is_before = (self.units.take(middle, mode="clip") < units) & (middle < high)
            low, high = np.where(is_before, middle + 1, low), np.where(is_before, high, middle)
        return low


def _starts(counts: Array) -> Array:
    starts = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=starts[1:])
    return starts
