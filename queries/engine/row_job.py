"""Jobs that need a token's units side by side, such as a covariance or a probe's gradient."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from actstore.common import settings
from actstore.common.arrays import Array, ceil_div
from actstore.queries.selection.rows import RowRange, Rows, SelectedRows, ranges_of
from actstore.store.layers.layer import Layer
from actstore.store.layers.sparse.layer import SparseLayer

BLOCK_VALUES = 1 << 22
PLACES_TO_CUT = 4096  # at which the rows may be divided among tasks

Arrays = Sequence[Array]

_NO_ROWS = SelectedRows.of(np.empty(0, np.int64))


class Units(NamedTuple):
    """Some units, ascending, of one layer."""

    layer: Layer
    units: Array

    @classmethod
    def every(cls, layer: Layer) -> Self:
        return cls(layer, np.arange(layer.spec.units))


def are_held(sources: Sequence[Units], rows: Array) -> Array:
    """Which of these tokens all the layers hold. It reads no values."""
    layers = {layer.spec.held: layer for layer, _ in sources}
    return functools.reduce(np.logical_and, (layer.locate(rows)[0] for layer in layers.values()))


def blocks(sources: Sequence[Units], rows: Array) -> Iterator[tuple[slice, Array, Array]]:
    """For each run of `rows`: its place, which of its rows lack no value, and their values.

    Those are float32 [row, unit] with the sources side by side, and the caller's to change.
    """
    width = sum(len(source.units) for source in sources)
    size = min(max(BLOCK_VALUES // width, 64), settings.sizes.block_rows)
    for start in range(0, max(len(rows), 1), size):
        place = slice(start, start + size)
        parts = [layer.read(rows[place], units) for layer, units in sources]
        block = parts[0] if len(parts) == 1 else np.hstack(parts)
        whole: Any = np.ones(len(block), bool)
        if np.isnan(block.max(initial=0)):
            whole = ~np.isnan(block).any(axis=1)
            block = block[whole]
        yield place, whole, block


def _sparse_blocks(
    layer: SparseLayer, units: Array, rows: Array
) -> Iterator[tuple[slice, Array, Any]]:
    """As `blocks`, with the values as a csr_array."""
    size = min(max(BLOCK_VALUES // layer.row_values(len(units)), 64), settings.sizes.block_rows)
    for start in range(0, max(len(rows), 1), size):
        place = slice(start, start + size)
        tile = layer.read_sparse(rows[place], units)
        whole = ~tile.has_gaps()
        yield place, whole, tile.take(np.flatnonzero(whole)).to_scipy(len(units))


class _State(NamedTuple):
    outputs: list[Any]  # sums, or lists of pieces
    used: int


@dataclass
class RowJob:
    """`step` makes arrays of a block and its selection. They are added up in float64, or with
    `collect` put end to end. A row that lacks any value is left out."""

    sources: Sequence[Units]
    selection: Rows
    step: Callable[[Any, SelectedRows], Arrays]
    collect: bool = False
    state_bytes: int = 0
    summary: Callable[[Arrays], Arrays] | None = None  # runs where the state lies
    within: range | None = None  # the rows to keep to, which start and end at a `range_rows`
    takes_sparse: bool = False  # whether the blocks of one sparse source may be csr_arrays
    # Filled in by the executor: the arrays, and how many rows of the selection were used.
    results: Arrays = ()
    used: int = 0

    @property
    def width(self) -> int:
        """About how many numbers a block holds for each row."""
        width = sum(len(source.units) for source in self.sources)
        return self._sparse.row_values(width) if self._sparse else width

    @property
    def _sparse(self) -> SparseLayer | None:
        """The layer, if `step` gets its entries alone."""
        (layer, _), *others = self.sources
        return (
            layer if self.takes_sparse and isinstance(layer, SparseLayer) and not others else None
        )

    def _blocks(self, rows: Array) -> Iterator[tuple[slice, Array, Any]]:
        if self._sparse:
            return _sparse_blocks(self._sparse, self.sources[0].units, rows)
        return blocks(self.sources, rows)

    def cut(self, most_rows: int) -> list[list[RowRange]]:
        """The ranges for each task: an even number of those, unless there is little to divide."""
        every_row = self.sources[0].layer.spec.rows
        rows = self.within or range(every_row)
        step = min(1 << (every_row // PLACES_TO_CUT).bit_length(), most_rows)
        every = self.selection.bands(step)
        bands = every[slice(*every.searchsorted([rows.start // step, ceil_div(rows.stop, step)]))]
        size = 4 * self.width * self.selection.size * len(bands) // max(len(every), 1)
        held = min(layer.stored.spec.rows for layer, _ in self.sources)
        size = min(size, 4 * self.width * held) if held < every_row else size
        most = max(settings.sizes.task_bytes, settings.sizes.read_per_state * self.state_bytes)
        tasks = min(2 * ceil_div(size, 2 * most), len(bands)) if size > most // 8 else 1
        return [
            [RowRange(self.selection, r.start, r.stop) for r in ranges_of(some, step, most_rows)]
            for some in np.array_split(bands, tasks)
        ]

    def without_selection(self) -> Self:
        return dataclasses.replace(self, selection=_NO_ROWS)

    def scan(self, ranges: Sequence[RowRange], is_abandoned: Callable[[], bool]) -> _State | None:
        state = None
        for rows in ranges or [RowRange(_NO_ROWS, 0, 0)]:
            selection = rows.selection.between(rows.first, rows.stop)
            if any(layer.is_partial for layer, _ in self.sources):
                selection = selection.part(are_held(self.sources, selection.rows))
            for place, whole, block in self._blocks(selection.rows):
                if is_abandoned():
                    return state
                if whole.any() or state is None:
                    selected = selection.part(place)
                    outputs = self.step(block, selected if whole.all() else selected.part(whole))
                    pieces = [[output] if self.collect else output for output in outputs]
                    state = self._absorb(state, _State(pieces, block.shape[0]))
        return state

    def _absorb(self, state: _State | None, later: _State) -> _State:
        """Changes `state`, but never `later`, which the scheduler may use again."""
        if state is None:
            start = list if self.collect else functools.partial(np.array, dtype=np.float64)
            return _State([start(output) for output in later.outputs], later.used)
        for total, output in zip(state.outputs, later.outputs, strict=True):
            total += output
        return _State(state.outputs, state.used + later.used)

    def merge(self, *states: _State) -> _State | None:
        return functools.reduce(self._absorb, states, None)

    def finish(self, state: _State) -> tuple[Arrays, int]:
        outputs = [np.concatenate(o) for o in state.outputs] if self.collect else state.outputs
        return self.summary(outputs) if self.summary else outputs, state.used

    def accept(self, finished: tuple[Arrays, int]) -> None:
        self.results, self.used = finished
