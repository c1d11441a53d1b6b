"""The training rows of a solver that goes through them many times."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from actstore.common.arrays import Array, ceil_div
from actstore.common.cluster import current_client
from actstore.common.resources import CORES
from actstore.queries.analyses.probes.splits import TRAIN
from actstore.queries.analyses.probes.task import Task
from actstore.queries.analyses.scatter import Scatter, scatter
from actstore.queries.data import Data, require_some
from actstore.queries.engine.dask_graph import Graph
from actstore.queries.engine.row_job import BLOCK_VALUES, Arrays, RowJob, Units, blocks
from actstore.queries.selection.rows import SelectedRows, joined, pieces

ALWAYS_DOUBLE = 1 << 20  # values
SMALL_STATES = 4 << 20  # bytes, for all pieces together
HELD_SHARE = 1 / 4  # of the memory limit
VALUES_PER_TASK = 1 << 22  # at least, for a thread to repay its start

T = TypeVar("T")
Piece = tuple[Array, SelectedRows]
Step = Callable[[Array, SelectedRows], Arrays]


class Examples:
    """The rows that lack no value, less `origin`, which is their mean. Their groups are classes.

    If they fit in memory they are read once. Otherwise, and on a cluster, each pass reads them.
    """

    def __init__(self, data: Data, source: Units, task: Task) -> None:
        self._data, self._source, self._rows = data, source, task.train
        self._held: list[Piece] | None = None
        values = int(task.counts[TRAIN]) * len(source.units)
        dtype = np.dtype(np.float64 if values < ALWAYS_DOUBLE else np.float32)
        self._tasks = min(CORES, values // VALUES_PER_TASK)
        room = HELD_SHARE * data.resources.memory if current_client() is None else 0
        if values * dtype.itemsize + 24 * task.counts[TRAIN] <= room:
            self.sums = self._hold(dtype, int(task.counts[TRAIN]))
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
        if state_bytes * len(self._held) <= SMALL_STATES:
            found = iter(self._each(step, self._held))
        else:  # a large product, which BLAS shares among the cores
            found = itertools.starmap(step, self._held)
        totals = [np.asarray(part, np.float64) for part in next(found)]
        for parts in found:
            for total, part in zip(totals, parts, strict=True):
                total += part
        return totals

    def gathered(self, step: Step) -> Arrays:
        """What `step` makes of each block, end to end."""
        if self._held is None:
            step = functools.partial(_centred, self.origin, step)
            self._data.run(job := RowJob([self._source], self._rows, step, collect=True))
            return job.results
        return [np.concatenate(parts) for parts in zip(*self._each(step, self._held), strict=True)]

    def _hold(self, dtype: np.dtype[Any], count: int) -> Scatter:
        """Read and centre the rows, and return each unit's mean and sum of squares."""
        rows = joined(list(pieces(self._rows, self._data.resources.range_rows)))
        pairs = ceil_div(rows.size * len(self._source.units), 2 * BLOCK_VALUES)
        size = ceil_div(rows.size, 2 * pairs)  # an even number of equal pieces, to share out
        cuts = [(rows.part(slice(start, start + size)),) for start in range(0, rows.size, size)]
        read = self._each(functools.partial(_read, self._source, dtype), cuts)
        found = [each for some in read for each in some]
        require_some([self._source], n := sum(len(x) for x, *_ in found), count)
        mean = np.sum([sums for *_, sums in found], axis=0) / n
        origin = mean.astype(dtype)
        found = self._each(functools.partial(_centre, origin), [each[:2] for each in found])
        self._held = [(x, selected) for x, selected, _ in found]
        squares = np.sum([sums for *_, sums in found], axis=0) - n * (mean - origin) ** 2
        return Scatter(n, mean, np.where(squares > 1e-24 * n * mean**2, squares, 0), 0 * mean, 0, 0)

    def _each(self, function: Callable[..., T], arguments: Sequence[tuple[Any, ...]]) -> list[T]:
        """The function's answers in order, from several threads if that is worth it."""
        if self._tasks < 2:
            return _apply(function, arguments)
        graph, size = Graph(), ceil_div(len(arguments), self._tasks)
        shares = (arguments[start : start + size] for start in range(0, len(arguments), size))
        keys = [graph.add(functools.partial(_apply, function, share)) for share in shares]
        return list(itertools.chain(*graph.compute(keys, blas=1)))


def _apply(function: Callable[..., T], arguments: Sequence[tuple[Any, ...]]) -> list[T]:
    return list(itertools.starmap(function, arguments))


def _read(source: Units, dtype: Any, rows: SelectedRows) -> list[tuple[Array, SelectedRows, Array]]:
    """Each block that has a whole row, with its sum."""
    return [
        (x.astype(dtype, copy=False), rows.part(place).part(whole), x.sum(axis=0, dtype=np.float64))
        for place, whole, x in blocks([source], rows.rows)
        if len(x)
    ]


def _centre(origin: Array, x: Array, selected: SelectedRows) -> tuple[Array, SelectedRows, Array]:
    x -= origin
    return x, selected, np.einsum("ru,ru->u", x, x, dtype=np.float64)


def _centred(origin: Array, step: Step, block: Array, selected: SelectedRows) -> Arrays:
    x = block.astype(origin.dtype, copy=False)
    x -= origin
    return step(x, selected)


def _counts(classes: int, block: Array, selected: SelectedRows) -> Arrays:
    return (np.bincount(selected.groups, minlength=classes),)
