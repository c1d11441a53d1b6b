"""Jobs that need a token's units side by side, such as a covariance or a probe's gradient."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from actstore.common import settings
from actstore.common.arrays import Array
from actstore.queries.selection.rows import SelectedRows
from actstore.store.layers.layer import Layer

BLOCK_VALUES = 1 << 22

Arrays = Sequence[Array]


class Units(NamedTuple):
    """Some units, ascending, of one layer."""

    layer: Layer
    units: Array

    @classmethod
    def every(cls, layer: Layer) -> Self:
        return cls(layer, np.arange(layer.spec.units))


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


class _State(NamedTuple):
    outputs: list[Any]  # sums, or lists of pieces
    whole: list[Array]


@dataclass
class RowJob:
    """`step` makes arrays of a block and its selection. They are added up in float64, or with
    `collect` put end to end. A row that lacks any value is left out."""

    sources: Sequence[Units]
    selection: SelectedRows
    step: Callable[[Array, SelectedRows], Arrays]
    collect: bool = False
    state_bytes: int = 0
    summary: Callable[[Arrays], Arrays] | None = None  # runs where the state lies
    # Filled in by the executor: the arrays, and which rows of the selection were used.
    results: Arrays = ()
    whole: Array = field(default_factory=lambda: np.empty(0, bool))

    @property
    def width(self) -> int:
        return sum(len(source.units) for source in self.sources)

    def part(self, index: slice) -> Self:
        return dataclasses.replace(self, selection=self.selection.part(index))

    def scan(self, is_abandoned: Callable[[], bool]) -> _State | None:
        state = None
        for place, whole, block in blocks(self.sources, self.selection.rows):
            if is_abandoned():
                break
            selection = self.selection.part(place)
            outputs = self.step(block, selection if whole.all() else selection.part(whole))
            latest = _State([[output] if self.collect else output for output in outputs], [whole])
            state = self._absorb(state, latest)
        return state

    def _absorb(self, state: _State | None, later: _State) -> _State:
        """Changes `state`, but never `later`, which the scheduler may use again."""
        if state is None:
            start = list if self.collect else functools.partial(np.array, dtype=np.float64)
            return _State([start(output) for output in later.outputs], list(later.whole))
        for total, output in zip(state.outputs, later.outputs, strict=True):
            total += output
        state.whole.extend(later.whole)
        return state

    def merge(self, *states: _State) -> _State | None:
        return functools.reduce(self._absorb, states, None)

    def finish(self, state: _State) -> tuple[Arrays, Array]:
        outputs = [np.concatenate(o) for o in state.outputs] if self.collect else state.outputs
        return self.summary(outputs) if self.summary else outputs, np.concatenate(state.whole)

    def accept(self, finished: tuple[Arrays, Array]) -> None:
        self.results, self.whole = finished
