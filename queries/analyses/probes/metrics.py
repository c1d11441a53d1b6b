"""The scores of a fit on some tokens, with their intervals."""

import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from actstore.common.arrays import Array
from actstore.queries.analyses.probes.roc import Curve
from actstore.queries.analyses.resampling import interval, leaving_out, score_interval

OF_CLASSES = ("accuracy", "macro_f1", "auroc", "recall")
# An interval of accuracy is symmetric if it rests on so many errors and hits, and lies so many
# margins from 0 and 1.
ENOUGH, ROOM = 40, 3


class Metric(NamedTuple):
    name: str
    fpr: float = 0.01  # at which recall is read

    @property
    def is_ranked(self) -> bool:
        return self.name in ("auroc", "recall")


class Score(NamedTuple):
    estimates: Array  # [1 + fold]: on all tokens, then without each fold
    counts: Array  # of the tokens in each fold
    least: float = 0.0
    # For independent tokens: its variance if it were truly so much, and what else is in doubt.
    variance: Callable[[Array], Array] | None = None
    doubt: tuple[float, float] | None = None
    is_share: bool = False  # of all tokens

    @property
    def value(self) -> float:
        return float(self.estimates[0])

    def interval(self, groups: int) -> tuple[float, float]:
        """The 95% interval, if the tokens belong to so many groups."""
        value, (low, high) = self.value, map(float, interval(self.estimates, self.counts))
        margin, size = high - value, max(self.counts.sum() / max(groups, 1), 1)
        if self.variance is None or np.isnan(margin):
            return float(np.maximum(low, self.least)), float(np.minimum(high, 1))
        rarer = min(value, 1 - value)
        if self.is_share and rarer * self.counts.sum() >= ENOUGH and ROOM * margin < rarer:
            return low, high
        low, high = score_interval(value, self.variance, margin, size)
        if self.doubt is not None:
            own = score_interval(value, self.variance, 0, size)
            down, up = np.hypot(own - value, np.subtract(self.doubt, value))
            low, high = max(min(low, value - down), 0), min(max(high, value + up), 1)
        return float(low), float(high)


def class_terms(guesses: Array, y: Array, size: int, weights: Array | None = None) -> Array:
    """[kind, class]: how often each of `size` classes is rightly guessed, guessed, and true."""
    weights = np.ones(len(y)) if weights is None else weights
    pairs = (y, weights * (guesses == y)), (guesses, weights), (y, weights)
    return np.array([np.bincount(codes, each, size) for codes, each in pairs])


def of_guesses(name: str, sums: Array) -> Score:
    """Accuracy or macro F1, from `class_terms` for each fold."""
    right, guessed, true = np.moveaxis(leaving_out(sums), 1, 0)
    counts = sums[:, 2].sum(axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        if name == "accuracy":
            variance = functools.partial(_binomial, counts.sum())
            return Score(right.sum(axis=1) / true.sum(axis=1), counts, 0, variance, is_share=True)
        sizes = (guessed + true) / 2
        estimates = np.nansum(right / sizes, axis=1) / (sizes > 0).sum(axis=1)
        present = sizes[0][sizes[0] > 0]
        n = np.float64(len(present)) ** 2 / (1 / present).sum()  # rare classes count most
    return Score(estimates, counts, 0, functools.partial(_binomial, n))


def of_curves(metric: Metric, curves: Iterable[Curve], counts: Array) -> Score:
    """The mean AUROC of some classes, each against the rest, or the recall of one."""
    curves = (curve for curve in curves if all(curve.sizes))
    if metric.name == "recall":
        for curve in curves:
            variance = functools.partial(_binomial, curve.sizes.positives)
            recalls = _filled(curve.recalls(metric.fpr))
            return Score(recalls, counts, 0, variance, curve.recall_range(metric.fpr))
    elif found := [(_filled(curve.areas()), curve.sizes.area_variance) for curve in curves]:
        areas, variances = zip(*found, strict=True)
        return Score(np.mean(areas, axis=0), counts, 0, functools.partial(_of_mean, variances))
    return Score(np.full(len(counts) + 1, np.nan), counts)


def number_terms(guesses: Array, y: Array) -> Array:
    """[row, term], for guesses and targets that are less the mean target in training."""
    g = guesses
    return np.column_stack([np.ones(len(y)), (g - y) ** 2, y, y * y, g, g * g, g * y])


def of_numbers(name: str, sums: Array) -> Score:
    """R squared (`r2`) or `r`, from the sums of `number_terms` for each fold."""
    n, errors, y, yy, g, gg, gy = leaving_out(sums).T
    with np.errstate(divide="ignore", invalid="ignore"):
        yy, gg = (
            np.where(s - t * t / n > 1e-12 * s, s - t * t / n, np.nan)
            for t, s in ((y, yy), (g, gg))
        )
        if name == "r2":
            return Score(1 - errors / yy, sums[:, 0], -np.inf)
        r = np.clip((gy - g * y / n) / np.sqrt(yy) / np.sqrt(gg), -1, 1)
    return Score(np.where(gg > 1e-20 * yy, r, np.nan), sums[:, 0], -1)


def _filled(estimates: Array) -> Array:
    """A fold that has all of a class cannot be left out, and so is taken to change nothing."""
    return np.where(np.isfinite(estimates), estimates, estimates[0])


def _binomial(n: float, share: Array) -> Array:
    return share * (1 - share) / n


def _of_mean(variances: tuple[Callable[[Array], Array], ...], value: Array) -> Array:
    return np.mean([variance(value) for variance in variances], axis=0) / len(variances)
