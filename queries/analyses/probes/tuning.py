"""Fitting probes, and choosing alpha on dev or by cross-validation within the training split."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError
from actstore.queries.analyses.classes import MAX_CLASSES, check_count
from actstore.queries.analyses.probes.centroids import Centroids
from actstore.queries.analyses.probes.fit import Fit, Learner, Settings
from actstore.queries.analyses.probes.logistic import Logistic
from actstore.queries.analyses.probes.metrics import Metric
from actstore.queries.analyses.probes.regression import Regression
from actstore.queries.analyses.probes.scoring import Scorer, Sheet
from actstore.queries.analyses.probes.splits import DEV
from actstore.queries.analyses.probes.task import Task
from actstore.queries.data import Data
from actstore.queries.engine.row_job import Units

ENOUGH_ROWS = 4000  # once so many have been held out, no further fold is tried
ROUGH = 1e-4  # the tolerance of fits that are only compared
# A logistic path ends once its held-out loss is this fraction, and this many nats, above its least,
# or is next to nothing for each row. The weaker penalties are the slow ones.
PAST_THE_BEST = 0.05, 5
NO_LOSS = 1e-3

UnitsFor = Callable[[Task], Units]  # the units that a probe reads, which may depend on its training


class Fitted(NamedTuple):
    fits: list[Fit]
    n: int
    centre: float | Array  # as a `Learner` has it
    cv: Array | None  # the cross-validated score of each fit, if one was needed


class Trainer(NamedTuple):
    data: Data
    settings: Settings
    metric: Metric
    seed: int

    def fit(self, units: UnitsFor, task: Task, is_compared: bool) -> Fitted:
        """Fit each alpha, or the best. What `is_compared` is cross-validated if there is no dev."""
        settings, learner = self.settings, self._learner(units(task), task)
        if task.labels is not None:
            labels = task.labels.take(learner.centre)
            check_count(labels, MAX_CLASSES, f"In training, {task.name}", "a probe")
        alphas, start, losses, cv = learner.path(settings), None, np.empty(0), None
        if settings.is_tuned and task.counts[DEV]:
            tried, sheets = self._try(learner, units(task), task, alphas)
            if sheets[0].n:
                losses = np.array([sheet.loss for sheet in sheets])
                start = tried[losses.argmin()]
        if start is None and (settings.is_tuned or (is_compared and not task.counts[DEV])):
            losses, cv = self._cross_validate(units, task, alphas)
        if settings.is_tuned:
            if not len(losses):
                raise ActstoreError(
                    f"alpha='auto' needs a dev split, or training tokens that can be cut into "
                    f"folds, and {task.name} has too few groups for that. Give a number, or name "
                    "smaller groups (group=, --group)."
                )
            best = slice(losses.argmin(), losses.argmin() + 1)
            alphas, cv = alphas[best], None if cv is None else cv[best]
        return Fitted(list(learner.fits(settings, alphas, start)), learner.n, learner.centre, cv)

    def _learner(self, source: Units, task: Task) -> Learner:
        if self.settings.model == "mean_difference":
            return Centroids(self.data, source, task)
        self.data.check_products(source, source)
        return (Logistic if self.settings.has_classes else Regression)(self.data, source, task)

    def _try(
        self, learner: Learner, source: Units, task: Task, alphas: Sequence[float]
    ) -> tuple[list[Fit], list[Sheet]]:
        """Rough fits, and how they do on dev. Tuning leaves out the last, if they cannot win."""
        settings = self.settings._replace(tolerance=max(self.settings.tolerance, ROUGH))
        scorer = Scorer(self.data, source, task, learner.centre, self.metric)
        if not (settings.is_tuned and settings.model == "logistic"):
            fits = list(learner.fits(settings, alphas))
            return fits, scorer.sheets(fits, DEV)[0]
        fits, sheets = [], []
        for fit in learner.fits(settings, alphas):
            fits.append(fit)
            sheets += scorer.sheets([fit], DEV)[0]
            loss, least = sheets[-1].loss, min(sheet.loss for sheet in sheets)
            is_past = loss - least > max(PAST_THE_BEST[0] * least, PAST_THE_BEST[1])
            if is_past or loss <= NO_LOSS * sheets[-1].n:
                break
        return fits, sheets

    def _cross_validate(
        self, units: UnitsFor, task: Task, alphas: Sequence[float]
    ) -> tuple[Array, Array | None]:
        """For the first alphas: the held-out loss, and the mean of the folds' scores by size."""
        losses, sums, sizes = np.zeros((3, len(alphas)))
        count, scored = len(alphas), 0
        for fold in task.folds(self.data, self.seed):
            sheets = self._validate(units(fold), fold, alphas[:count])
            count = len(sheets) or count
            for number, sheet in enumerate(sheets):
                losses[number] += sheet.loss
                if not np.isnan(score := sheet.score(self.metric).value):
                    sums[number] += sheet.n * score
                    sizes[number] += sheet.n
            if (scored := scored + (sheets[0].n if sheets else 0)) >= ENOUGH_ROWS:
                break
        if not scored:
            return np.empty(0), None
        return losses[:count], (sums / np.where(sizes > 0, sizes, np.nan))[:count]

    def _validate(self, source: Units, fold: Task, alphas: Sequence[float]) -> list[Sheet]:
        """There are none if the fold has no whole row, or the rest only one class."""
        learner = self._learner(source, fold)
        if fold.labels is not None and np.size(learner.centre) < 2:
            return []
        sheets = self._try(learner, source, fold, alphas)[1]
        return sheets if sheets[0].n else []
