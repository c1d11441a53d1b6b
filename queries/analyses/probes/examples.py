"""The training rows of a solver that goes through them many times."""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from actstore.common.arrays import Array
from actstore.common.cluster import current_client
from actstore.queries.analyses.probes.splits import TRAIN
from actstore.queries.analyses.probes.task import Task
from actstore.queries.analyses.scatter import Scatter, scatter
from actstore.queries.data import Data, require_some
from actstore.queries.engine.row_job import Arrays, RowJob, Units, blocks
from actstore.queries.selection.rows import SelectedRows, pieces

ALWAYS_DOUBLE = 1 << 20  # values
HELD_SHARE = 1 / 4  # of the memory limit

Step = Callable[[Array, SelectedRows], Arrays]


class Examples:
    """The rows that lack no value, less `origin`, which is their mean. Their groups are classes.

    If they fit in memory they are read once. Otherwise, and on a cluster, each pass reads them.
    """

    def __init__(self, data: Data, source: Units, task: Task) -> None:
        self._data, self._source, self._rows = data, source, task.train
        self._held: list[tuple[Array, SelectedRows]] | None = None
        values = int(task.counts[TRAIN]) * len(source.units)
        dtype = np.dtype(np.float64 if values < ALWAYS_DOUBLE else np.float32)
        room = HELD_SHARE * data.resources.memory if current_client() is None else 0
        if values * dtype.itemsize + 24 * task.counts[TRAIN] <= room:
            self._held = [(x.astype(dtype, copy=False), rows) for x, rows in self._read()]
            require_some([source], sum(len(x) for x, _ in self._held), task.counts[TRAIN])
            self.sums = _centre([x for x, _ in self._held])
        else:
            self.sums = scatter(data, source, task.train, diagonal=True)
        self.origin = self.sums.mean.astype(dtype)
        (self.counts,) = self.totals(functools.partial(_counts, task.classes))

    def totals(self, step: Step, state_bytes: int = 0) -> Arrays:
        """The sums, in float64, of what `step` makes of each block, which it must not change."""
        if self._held is None:
            step = functools.partial(_centred, self.origin, step)
            job = RowJob([self._source], self._rows, step, state_bytes=state_bytes)
            self._data.run(job)
            return job.results
        first, *rest = self._held
        totals = [np.asarray(part, np.float64) for part in step(*first)]
        for block in rest:
            for total, part in zip(totals, step(*block), strict=True):
                total += part
        return totals

    def _read(self) -> Iterator[tuple[Array, SelectedRows]]:
        for piece in pieces(self._rows, self._data.resources.range_rows):
            for place, whole, block in blocks([self._source], piece.rows):
                if len(block):
                    yield block, piece.part(place).part(whole)


def _centre(held: list[Array]) -> Scatter:
    """Subtract the mean from these blocks, and return it with each unit's sum of squares."""
    n, squares = sum(map(len, held)), np.zeros(held[0].shape[1])
    mean = np.sum([x.sum(axis=0, dtype=np.float64) for x in held], axis=0) / n
    origin = mean.astype(held[0].dtype)
    for x in held:
        x -= origin
        squares += np.einsum("ru,ru->u", x, x, dtype=np.float64)
    squares -= n * (mean - origin) ** 2
    return Scatter(n, mean, np.where(squares > 1e-24 * n * mean**2, squares, 0), 0 * mean, 0, 0)


def _centred(origin: Array, step: Step, block: Array, selected: SelectedRows) -> Arrays:
    x = block.astype(origin.dtype, copy=False)
    x -= origin
    return step(x, selected)


def _counts(classes: int, block: Array, selected: SelectedRows) -> Arrays:
    return (np.bincount(selected.groups, minlength=classes),)
