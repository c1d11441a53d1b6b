"""A selection as the engine reads it: in memory, in sorted runs that may spill, or described."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from actstore.common.arrays import Array
from actstore.common.cluster import current_client
from actstore.common.spill import Kept, Scratch
from actstore.queries.selection.range_query import Coverage

FEW_PASSES = 2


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


def joined(parts: Sequence[SelectedRows]) -> SelectedRows:
    parts = [part for part in parts if part.size] or parts[:1]  # empty targets may be of any shape
    return SelectedRows(*map(np.concatenate, zip(*parts, strict=True))) if parts[1:] else parts[0]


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

    @classmethod
    def of(cls, parts: Iterable[SelectedRows], scratch: Scratch) -> Self:
        rows = cls(scratch)
        for part in parts:
            rows.add(*part)
        return rows

    def add(self, rows: Array, groups: Array | None, targets: Array | None) -> None:
        if not len(rows):
            return
        order = _order(rows)
        columns = [self._scratch.keep(rows[order])]
        for given, zero in (groups, np.int64(0)), (targets, np.float64(0)):
            if given is None or (given.ndim == 1 and not given.any()):
                columns.append(np.broadcast_to(zero, len(rows)))
            else:
                columns.append(self._scratch.keep(given[order]))
        self._runs.append(_Run(rows.min(), rows.max(), columns))
        self.size += len(rows)

    def bands(self, tile_rows: int) -> Array:
        found = (run.mapped().bands(tile_rows) for run in self._runs)
        return np.unique(np.concatenate([np.empty(0, np.int64), *found]))

    def between(self, first: int, stop: int) -> SelectedRows:
        """Of equal rows, the one that was added first comes first."""
        parts = [
            SelectedRows(*map(_own, run.mapped().between(first, stop)))
            for run in self._runs
            if first <= run.greatest and run.least < stop
        ] or [SelectedRows.of(np.empty(0, np.int64))]
        whole = joined(parts)
        return whole.part(_order(whole.rows)) if parts[1:] else whole


class Description(NamedTuple):
    """All that a worker gets of a described selection."""

    read: Callable[[int, int], SelectedRows]  # the tokens from a row, up to another
    most_rows: int  # of the store, for one call of `read`

    def between(self, first: int, stop: int) -> SelectedRows:
        starts = range(first, stop, self.most_rows) or [first]
        parts = [self.read(start, min(start + self.most_rows, stop)) for start in starts]
        return joined(parts)


class DescribedRows:
    """A selection that each task evaluates for its rows. `size` and `bands` are upper bounds."""

    def __init__(self, description: Description, coverage: Coverage, scratch: Scratch) -> None:
        self.description, self.size, self.bands = description, coverage.size, coverage.bands
        self._scratch, self._passes = scratch, 0
        self._kept: SpilledRows | None = None

    def expect_pass(self) -> None:
        """Say that it will be read once more. On one machine, what is often read is kept."""
        self._passes += 1
        if self._passes > FEW_PASSES:
            self.keep(pieces(self, self.description.most_rows))

    def keep(self, parts: Iterable[SelectedRows]) -> None:
        """Keep all of its rows, unless it has them already or workers are to find them."""
        if self._kept is None and current_client() is None:
            self._kept = SpilledRows.of(parts, self._scratch)

    def between(self, first: int, stop: int) -> SelectedRows:
        return (self._kept or self.description).between(first, stop)


Rows = SelectedRows | SpilledRows | DescribedRows


@dataclass
class RowRange:
    """Some rows of a selection. They are read when they are needed, or sent to another process."""

    selection: Rows | Description
    first: int
    stop: int

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(selection := self.selection, DescribedRows):
            selection = selection.description
        if isinstance(selection, Description):
            return RowRange, (selection, self.first, self.stop)
        rows, *others = selection.between(self.first, self.stop)
        columns = (column if column.ndim > 1 or column.any() else None for column in others)
        return _received, (self.first, self.stop, rows, *columns)


def _received(first: int, stop: int, *columns: Any) -> RowRange:
    return RowRange(SelectedRows.of(*columns), first, stop)


def ranges_of(bands: Array, band_rows: int, most: int = 0) -> Iterator[range]:
    """Ranges of rows that cover these bands. Each is one band, or several within `most` rows."""
    for run in np.split(bands, np.flatnonzero(np.diff(bands // max(most // band_rows, 1))) + 1):
        if len(run):
            yield range(int(run[0]) * band_rows, (int(run[-1]) + 1) * band_rows)


def pieces(selection: Rows, block_rows: int) -> Iterator[SelectedRows]:
    """A whole selection, in order, for `block_rows` tokens of the store at a time."""
    for rows in ranges_of(selection.bands(block_rows), block_rows):
        yield selection.between(rows.start, rows.stop)


def _own(column: Array) -> Array:
    """Copy what is mapped, so that it does not stay so, and spell out what is broadcast."""
    return np.require(column, requirements=["C_CONTIGUOUS", "WRITEABLE"])


def _order(rows: Array) -> Array | slice:
    return np.argsort(rows, kind="stable") if (rows[1:] < rows[:-1]).any() else slice(None)
