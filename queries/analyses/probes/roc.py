"""The area under a ROC curve, and its recall at a false-positive rate, both exact."""

import functools
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr

from actstore.common.arrays import Array
from actstore.queries.analyses.resampling import CONFIDENCE, FOLDS, leaving_out


class Curve:
    """Rows with a score, in folds. Each row stands for so many positives and negatives."""

    def __init__(self, scores: Array, positives: Array, negatives: Array, folds: Array) -> None:
        levels, self._ranks = np.unique(-scores, return_inverse=True)  # the highest comes first
        self._size, self._folds = len(levels), folds
        self._positives, self._negatives = positives, negatives
        self.sizes = Sizes(float(positives.sum()), float(negatives.sum()))

    def areas(self) -> Array:
        """The AUROC [1 + fold]: of all rows, then without each fold. A tie counts as half."""
        by_fold = functools.partial(np.bincount, self._folds, minlength=FOLDS)
        positives, negatives = self._positives, self._negatives
        p, n = by_fold(positives), by_fold(negatives)
        above = _before(self._ranks, positives)
        below = n.sum() - _before(self._ranks, negatives)
        in_folds = np.unique(self._folds * self._size + self._ranks, return_inverse=True)[1]
        above_in_fold = _before(in_folds, positives) - (p.cumsum() - p)[self._folds]
        lost = by_fold(negatives * (above - above_in_fold) + positives * below)
        with np.errstate(divide="ignore", invalid="ignore"):
            return (negatives @ above - np.append(0, lost)) / (leaving_out(p) * leaving_out(n))

    def recalls(self, fpr: float) -> Array:
        """The best recall [1 + fold] of a threshold that passes at most `fpr` of the negatives."""
        found = []
        for fold in range(-1, FOLDS):
            hits, alarms = self._passed(self._folds != fold)
            found.append(_recall(hits, alarms, fpr * alarms[-1] * (1 + 1e-12)))
        return np.array(found)

    def recall_range(self, fpr: float) -> tuple[float, float]:
        """The recalls at the ends of the interval for the threshold that truly passes `fpr`."""
        hits, alarms = self._passed(True)
        chances = bdtr(np.arange(alarms[-1] + 1), int(alarms[-1]), fpr)
        fewest, most = chances.searchsorted([(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
        return _recall(hits, alarms, max(fewest - 1, -1)), _recall(hits, alarms, most)

    def _passed(self, kept: Array | bool) -> list[Array]:
        """How many positives, and negatives, pass each threshold from the highest down."""
        weights = self._positives * kept, self._negatives * kept
        return [np.append(0, np.bincount(self._ranks, each).cumsum()) for each in weights]


class Sizes(NamedTuple):
    positives: float
    negatives: float

    def area_variance(self, area: Array) -> Array:
        """That of independent rows with this true AUROC (Hanley and McNeil 1982; Newcombe 2006)."""
        shape = (1 - area) / (2 - area) + area / (1 + area)
        pairs = self.positives * self.negatives
        return area * (1 - area) * (1 + (sum(self) / 2 - 1) * shape) / pairs


def _before(ranks: Array, weights: Array) -> Array:
    """For each row, the weight of the rows of lower ranks, and half of that of its own rank."""
    at = np.bincount(ranks, weights)
    return (at.cumsum() - at / 2)[ranks]


def _recall(hits: Array, alarms: Array, allowed: float) -> float:
    if not (hits[-1] and alarms[-1]):
        return np.nan
    return float(hits[max(int(alarms.searchsorted(allowed, "right")) - 1, 0)] / hits[-1])
