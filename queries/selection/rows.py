"""An evaluated selection, as the engine reads it: in memory, or in sorted runs that may spill."""

from typing import NamedTuple, Self

import numpy as np

from actstore.common.arrays import Array
from actstore.common.spill import Kept, Scratch


class SelectedRows(NamedTuple):
    """Sorted by row. A row may repeat."""

    rows: Array
    groups: Array
    targets: Array  # float64: numbers to relate the values to, or an id to report

    @classmethod
    def of(cls, rows: Array, groups: Array | None = None, targets: Array | None = None) -> Self:
        return cls(
            rows,
            np.zeros(len(rows), np.int64) if groups is None else groups,
            np.zeros(len(rows)) if targets is None else targets,
        )

    @property
    def size(self) -> int:
        return len(self.rows)

    def part(self, index: slice | Array) -> Self:
        return type(self)(*(column[index] for column in self))

    def bands(self, tile_rows: int) -> Array:
        """The rows of tiles that it touches, ascending."""
        if not self.size:
            return np.empty(0, np.int64)
        edges = np.arange(self.rows[0] // tile_rows, self.rows[-1] // tile_rows + 2)
        return edges[:-1][np.diff(self.rows.searchsorted(edges * tile_rows)) > 0]

    def between(self, first: int, stop: int) -> Self:
        """Its part from the row `first`, up to `stop`."""
        return self.part(slice(*self.rows.searchsorted([first, stop])))


class _Run(NamedTuple):
    least: int
    greatest: int
    columns: list[Kept]

    def mapped(self) -> SelectedRows:
        return SelectedRows(*map(np.asarray, self.columns))


class SpilledRows:
    """A selection that arrives in pieces, in any order, and is read by ranges of rows."""

    def __init__(self, scratch: Scratch) -> None:
        self.size = 0
        self._scratch = scratch
        self._runs: list[_Run] = []

    def add(self, rows: Array, groups: Array | None, targets: Array | None) -> None:
        if not len(rows):
            return
        order = _order(rows)
        columns = [
            np.broadcast_to(zero, len(rows)) if given is None else self._scratch.keep(given[order])
            for given, zero in ((rows, 0), (groups, np.int64(0)), (targets, 0.0))
        ]
        self._runs.append(_Run(rows.min(), rows.max(), columns))
        self.size += len(rows)

    def bands(self, tile_rows: int) -> Array:
        found = (run.mapped().bands(tile_rows) for run in self._runs)
        return np.unique(np.concatenate([np.empty(0, np.int64), *found]))

    def between(self, first: int, stop: int) -> SelectedRows:
        """Of equal rows, the one that was added first comes first."""
        parts = [
            SelectedRows(*map(np.array, run.mapped().between(first, stop)))
            for run in self._runs
            if first <= run.greatest and run.least < stop
        ] or [SelectedRows.of(np.empty(0, np.int64))]
        if len(parts) == 1:
            return parts[0]
        joined = SelectedRows(*map(np.concatenate, zip(*parts, strict=True)))
        return joined.part(_order(joined.rows))


def _order(rows: Array) -> Array | slice:
    return np.argsort(rows, kind="stable") if (rows[1:] < rows[:-1]).any() else slice(None)
