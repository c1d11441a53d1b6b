"""The difference of means as a classifier: a vector gets the class whose mean is nearest."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from actstore.common.arrays import Array
from actstore.queries.analyses.classes import add_up
from actstore.queries.analyses.probes.fit import Fit, Settings
from actstore.queries.analyses.probes.task import Task
from actstore.queries.data import Data, require_some
from actstore.queries.engine.row_job import Arrays, RowJob, Units
from actstore.queries.selection.rows import SelectedRows


class Centroids:
    centre: float | Array

    def __init__(self, data: Data, source: Units, task: Task) -> None:
        step, size = functools.partial(_sums, task.classes), 8 * task.classes * len(source.units)
        data.run(job := RowJob([source], task.train, step, state_bytes=size))
        require_some([source], job.used, task.train.size)
        counts, sums = job.results
        self.n, self.centre = job.used, np.flatnonzero(counts)
        self._means = sums[counts > 0] / counts[counts > 0, None]

    def path(self, settings: Settings) -> list[float]:
        return [0.0]

    def fits(
        self, settings: Settings, alphas: Sequence[float], start: Fit | None = None
    ) -> Iterator[Fit]:
        means, middle = self._means, self._means.mean(axis=0)
        if len(means) == 2:
            weights = means[1:] - means[:1]
            intercept = -weights @ middle
        else:
            weights = means - middle
            intercept = -weights @ middle - (weights**2).sum(axis=1) / 2
        yield Fit(0.0, weights, intercept, np.nan, True, means)


def _sums(classes: int, block: Array, selected: SelectedRows) -> Arrays:
    return np.bincount(selected.groups, minlength=classes), add_up(block, selected.groups, classes)
