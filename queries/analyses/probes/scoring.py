"""Applying fits to the tokens of some splits, in one pass."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError
from actstore.common.resources import REMEDY
from actstore.queries.analyses.classes import add_up
from actstore.queries.analyses.probes import metrics
from actstore.queries.analyses.probes.fit import Fit
from actstore.queries.analyses.probes.likelihood import predicted
from actstore.queries.analyses.probes.metrics import Metric, Score
from actstore.queries.analyses.probes.roc import Curve
from actstore.queries.analyses.probes.task import Task
from actstore.queries.analyses.resampling import FOLDS, uniform
from actstore.queries.data import Data
from actstore.queries.engine.row_job import Arrays, RowJob, Units
from actstore.queries.selection.rows import SelectedRows

BYTES_PER_OUTPUT = 24  # while the outputs of all fits are gathered
BYTES_PER_ROW = 128  # while a curve is drawn


class Outputs(NamedTuple):
    """What a classifier said of each token."""

    logits: Array  # [token, output]
    classes: Array  # the code of each class that it knows
    y: Array
    folds: Array

    def curves(self, metric: Metric) -> Iterator[Curve]:
        """One for each class against the rest. Of two classes, the later one's says it all."""
        present = np.unique(self.y)
        is_binary = len(self.classes) == 2 and np.isin(present, self.classes).all()
        scores = dict(zip(self.classes.tolist(), _log_odds(self.logits).T, strict=True))
        for code in self.classes[-1:] if is_binary or metric.name == "recall" else present:
            is_true = (self.y == code).astype(np.float64)
            yield Curve(scores.get(code, 0 * is_true), is_true, 1 - is_true, self.folds)


class Sheet(NamedTuple):
    """How one fit did on one split."""

    sums: Array  # [fold, ...], for `metrics.of_guesses` or `metrics.of_numbers`
    loss: float  # the sum of log losses, or of squared errors
    marks: Array  # for each fold, a number that tells its tokens and targets from others
    outputs: Outputs | None

    @property
    def counts(self) -> Array:
        return self.sums[:, 0] if self.sums.ndim == 2 else self.sums[:, 2].sum(axis=1)

    @property
    def n(self) -> int:
        return int(self.counts.sum())

    def score(self, metric: Metric) -> Score:
        if metric.is_ranked:
            curves = self.outputs.curves(metric) if self.outputs and self.n else ()
            return metrics.of_curves(metric, curves, self.counts)
        of_sums = metrics.of_numbers if self.sums.ndim == 2 else metrics.of_guesses
        return of_sums(metric.name, self.sums)


class Scorer(NamedTuple):
    data: Data
    source: Units
    task: Task
    centre: float | Array  # the mean target in training, or the code of each class of the fits
    metric: Metric

    def sheets(
        self, fits: Sequence[Fit], *parts: int, with_area: bool = False
    ) -> list[list[Sheet]]:
        """[part, fit]. `with_area` keeps the outputs whatever the metric, if there is room."""
        weights = np.array([fit.weights for fit in fits])
        intercepts = np.array([fit.intercept for fit in fits])
        rows, keeps = self.task.scored(*parts), self._keeps(intercepts.size, parts, with_area)
        # Fits from another store may know classes that the task lacks.
        classes = self.task.classes and max(self.task.classes, int(np.max(self.centre)) + 1)
        summed = functools.partial(_sums, self.centre, classes, len(parts) * FOLDS)
        step = functools.partial(_step, weights, intercepts, None if keeps else summed)
        self.data.run(job := RowJob([self.source], rows, step, collect=keeps))
        logits, *columns = job.results
        selected = SelectedRows(*columns) if keeps else None
        sums, losses, marks = job.results if selected is None else summed(logits, selected)
        found: list[list[Sheet]] = [[] for _ in parts]
        for part, fit in np.ndindex(len(parts), len(fits)):
            folds, outputs = slice(part * FOLDS, (part + 1) * FOLDS), None
            if selected is not None:
                here = selected.groups // FOLDS == part
                y, fold = selected.targets[here].astype(np.int64), selected.groups[here] % FOLDS
                outputs = Outputs(logits[here, fit], np.asarray(self.centre), y, fold)
            loss = float(losses[folds, fit].sum())
            found[part].append(Sheet(sums[folds, fit], loss, marks[folds], outputs))
        return found

    def _keeps(self, outputs: int, parts: Sequence[int], with_area: bool) -> bool:
        count, memory = int(self.task.counts[list(parts)].sum()), self.data.resources.memory
        size = count * (outputs * BYTES_PER_OUTPUT + BYTES_PER_ROW)
        if self.metric.is_ranked and size > memory:
            raise ActstoreError(
                f"For {self.metric.name}, the scores of {count:,} tokens are sorted in memory. "
                f"That takes {size:,} bytes, over the limit of {memory:,}. {REMEDY}"
            )
        return self.metric.is_ranked or (with_area and size <= memory // 4)


def _step(
    weights: Array,
    intercepts: Array,
    summed: functools.partial[Arrays] | None,
    block: Array,
    selected: SelectedRows,
) -> Arrays:
    outputs = block @ weights.reshape(-1, block.shape[1]).T
    outputs = outputs.reshape(len(block), *intercepts.shape) + intercepts
    return (outputs, *selected) if summed is None else summed(outputs, selected)


def _sums(
    centre: float | Array, classes: int, folds: int, outputs: Array, selected: SelectedRows
) -> Arrays:
    """For each fold: the sums of each fit, the loss of each fit, and the mark."""
    rows, groups, y = selected
    marks = np.bincount(groups, uniform(rows) * np.hypot(1, y), folds)
    by_fit = np.moveaxis(outputs, 1, 0)
    if not isinstance(centre, np.ndarray):
        terms = (metrics.number_terms(each[:, 0] - centre, y - centre) for each in by_fit)
        sums = np.stack([add_up(each, groups, folds) for each in terms], axis=1)
        return sums, sums[:, :, 1].copy(), marks
    y, first = y.astype(np.int64), groups * classes
    guesses = (first + centre[predicted(each).astype(np.int64)] for each in by_fit)
    counts = np.array([metrics.class_terms(each, first + y, folds * classes) for each in guesses])
    known = np.full(classes, -1)
    known[centre] = np.arange(len(centre))
    losses = np.column_stack([_log_losses(each, known[y]) for each in by_fit])
    sums = counts.reshape(-1, 3, folds, classes).transpose(2, 0, 1, 3)
    return sums, add_up(losses, groups, folds), marks


def _log_losses(logits: Array, places: Array) -> Array:
    """It is 0 where the place is -1, for a class that no fit knows."""
    if logits.shape[1] == 1:
        return np.logaddexp(0, np.where(places, -1, 1) * logits[:, 0]) * (places >= 0)
    logits = logits - logits.max(axis=1, keepdims=True)
    losses = np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(places)), places]
    return losses * (places >= 0)


def _log_odds(logits: Array) -> Array:
    """[token, class]. They rank tokens as probabilities do, but never round to a tie at 1."""
    if logits.shape[1] == 1:
        return logits * [-1, 1]
    nothing = np.full((len(logits), 1), -np.inf)
    earlier = np.logaddexp.accumulate(np.hstack([nothing, logits[:, :-1]]), axis=1)
    later = np.logaddexp.accumulate(np.hstack([nothing, logits[:, :0:-1]]), axis=1)[:, ::-1]
    return logits - np.logaddexp(earlier, later)
