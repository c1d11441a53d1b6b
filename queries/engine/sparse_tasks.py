"""The task that scans a sparse layer: by its entries, or else in dense blocks of bounded size."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from actstore.common.arrays import Array
from actstore.queries.engine.reductions import target_columns
from actstore.queries.engine.row_job import BLOCK_VALUES
from actstore.queries.engine.sparse_reductions import Entries, SparseReduction
from actstore.queries.engine.tasks import Subjob, by_band, stepper
from actstore.queries.engine.unit_job import Partition
from actstore.queries.selection.rows import RowRange, SelectedRows
from actstore.queries.vectors.entries import EntryEvaluator
from actstore.queries.vectors.sparse_source import are_few
from actstore.store.layers.sparse.layer import SparseLayer
from actstore.store.layers.sparse_tile import SparseTile


def scan(
    layer: SparseLayer,
    bands: Array,
    subjobs: list[Subjob],
    ranges: list[RowRange],
    at_once: int,
    is_abandoned: Callable[[], bool],
) -> list[Any]:
    """As `tasks.scan`."""

    def runs() -> Iterator[Array]:
        starts = range(0, len(bands), at_once)
        return (bands[start : start + at_once] for start in starts if not is_abandoned())

    def blocks(subjob: Subjob) -> Iterator[SelectedRows]:
        size = max(BLOCK_VALUES // len(subjob.units), 1)
        for run in runs():
            ends = np.array([run[0], run[-1] + 1]) * layer.spec.tile_rows
            selected = ranges[subjob.selection].selection.between(*ends.tolist())
            for start in range(0, selected.size, size):
                if not is_abandoned():
                    yield selected.part(slice(start, start + size))

    def densely(subjob: Subjob, columns: Array | slice = slice(None)) -> Any:
        dense = subjob.reduction.dense if _is_sparse(subjob) else subjob.reduction
        subjob = subjob._replace(reduction=dense, units=subjob.units[columns])
        state = dense.start(subjob.groups, subjob.units)
        step = stepper(subjob, state)
        for selected in blocks(subjob):
            block = layer.read(selected.rows, subjob.units)
            step(block, selected._replace(rows=np.arange(selected.size)))
        return state

    scanners = {n: _Scanner(layer, job) for n, job in enumerate(subjobs) if _is_sparse(job)}
    by_row = []
    for number, scanner in scanners.items():
        if are_few(layer, (subjob := subjobs[number]).units):
            for selected in blocks(subjob):
                scanner.add(layer.read_sparse(selected.rows, subjob.units), selected)
        else:
            by_row.append((scanner, subjob.selection))
    for run in runs() if by_row else ():
        pieces = [by_band(r.selection, run, layer.spec.tile_rows) for r in ranges]
        for place, tile in enumerate(layer.sparse_tiles(run)):
            for scanner, selection in by_row:
                if (selected := pieces[selection][place]).size:
                    scanner.add(scanner.take(tile, selected.rows), selected)
    return [
        subjob.reduction.settle(scanners[number].state, functools.partial(densely, subjob))
        if number in scanners
        else densely(subjob)
        for number, subjob in enumerate(subjobs)
    ]


def chunk_sizes(part: Partition) -> Array:
    """The bytes of each tile and of each block of the index that the scan of a partition reads."""
    layer = part.layer
    assert isinstance(layer, SparseLayer)
    reads: dict[bytes, Array | None] = {}
    for job, units in part.members:
        is_by_row = isinstance(job.method, SparseReduction) and not are_few(layer, units)
        reads |= {b"": None} if is_by_row else {units.tobytes(): units}
    return np.concatenate([layer.chunk_sizes(part.bands, units) for units in reads.values()])


def _are_consecutive(rows: Array) -> bool:
    return len(rows) == rows[-1] - rows[0] + 1 and not (rows[1:] == rows[:-1]).any()


def _is_sparse(subjob: Subjob) -> bool:
    return isinstance(subjob.reduction, SparseReduction)


class _Scanner:
    """Passes a subjob's entries through its program and into its state."""

    def __init__(self, layer: SparseLayer, subjob: Subjob) -> None:
        self._reduction = subjob.reduction
        self.state = subjob.reduction.start(subjob.groups, subjob.units)
        self._program = subjob.program and EntryEvaluator(subjob.program)
        self._fills: Array | None = None
        self._has_every_unit = len(subjob.units) == layer.spec.units
        self._columns = np.full(layer.spec.units, -1, np.int32)
        self._columns[subjob.units] = np.arange(len(subjob.units))

    def take(self, tile: SparseTile, rows: Array) -> SparseTile:
        """These rows of a tile, with the subjob's units under their places in the state."""
        from actstore.queries.engine.kernels import readable
        from actstore.queries.engine.sparse_kernels import gather

        if self._has_every_unit and _are_consecutive(rows):
            return tile.between(rows[0], rows[-1] + 1)
        arrays = map(readable, (tile.starts.astype(np.int64), tile.units, tile.values))
        starts, columns, values = gather(*arrays, rows, self._columns)
        values = values.view(np.float16) if values.itemsize == 2 else values
        return SparseTile(starts, columns, values, tile.missing[rows])

    def add(self, tile: SparseTile, selected: SelectedRows) -> None:
        """Add a tile that has just the selected rows and the subjob's units."""
        from actstore.queries.engine.kernels import readable

        target, *numbers = target_columns(selected.targets)
        starts, values, filled = tile.starts.astype(np.int64), tile.values, ~tile.missing
        if self._program:
            numbers = [numbers[column] for column in self._program.columns]
            filled = self._filled(self._program, tile.missing, numbers)
            values = self._program([values], [np.repeat(n, np.diff(starts)) for n in numbers])[0]
        entries = Entries(starts, readable(tile.units), readable(values), filled)
        has_several = selected.targets.ndim > 1 and not self._program
        targets = selected.targets if has_several else target
        self._reduction.step(self.state, entries, selected.groups, targets)

    def _filled(self, program: EntryEvaluator, missing: Array, numbers: list[Array]) -> Array:
        """In which rows the program makes the fill value of a zero, or of a missing row."""
        if numbers:
            zeros = np.where(missing, np.float32(np.nan), np.float32(0))
            return ~np.isnan(program([zeros], numbers)[0])
        if self._fills is None:
            self._fills = ~np.isnan(program([np.array([0, np.nan], np.float32)], [])[0])
        return self._fills.take(missing.view(np.uint8))
