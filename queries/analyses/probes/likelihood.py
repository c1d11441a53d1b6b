"""The loss of a logistic model, with its slope and curvature, from one pass over the rows."""

import functools
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from actstore.common.arrays import Array
from actstore.queries.analyses.probes.examples import Examples, Step
from actstore.queries.analyses.probes.hard_rows import HardRows, draw
from actstore.queries.analyses.resampling import uniform
from actstore.queries.engine.row_job import Arrays
from actstore.queries.selection.rows import SelectedRows

# A Hessian comes from about this many rows for each unit, drawn by how much they bend the loss.
ROWS_PER_UNIT = 12
ROUGH_ROWS_PER_UNIT = 6  # for a first one, which is far from the optimum
UNITS_PER_PASS = 40  # the width at which a Hessian of all rows takes as long as a pass
FREE_SHARE = 0.5  # or from as many as take this fraction of a pass, if that is more
LEAST_BEND = 0.005  # of a row, as a fraction of the mean
HARD_SHARE = 1 / 5  # of the memory limit
THINNEST = 0.2  # hard rows are no use if they must be thinned to less to fit in that
# Nor if their pairs are more than this fraction of all. Fewer classes make a pass no faster.
MOST_PAIRS, LEAST_CLASSES = 0.1, 10
COPIES = 4  # of the Hessians, that must fit in memory


class Point(NamedTuple):
    """The mean loss at some weights [output, unit + 1]: standardised units, then intercept."""

    weights: Array
    loss: float
    slope: Array
    bends: Array  # p (1 - p), by output
    accuracy: float


class Likelihood:
    def __init__(self, examples: Examples, memory: int) -> None:
        self._examples, self._memory, sums = examples, memory, examples.sums
        self._codes = (examples.counts > 0).cumsum() - 1  # the class of each group
        # A constant unit is left out.
        self.factors = np.append((sums.xx > 0) / sums.spread, 1)
        self._aspect = len(self.factors) / sums.n
        self.dtype = examples.origin.dtype  # of the rows

    def at(self, weights: Array, dtype: Any) -> Point:
        step = functools.partial(_loss, self._codes, weights * self.factors, dtype)
        (loss, accuracy), slope, bends = self._means(step, 16 * weights.size)
        return Point(weights, loss, slope * self.factors, bends, accuracy)

    def curvature(self, point: Point, shared: bool, is_rough: bool) -> Array:
        """Estimates of each output's Hessian; of their mean if `shared`, or if memory is short."""
        width = len(self.factors)
        shared |= not self.has_room(point, np.float64)
        bends = np.maximum(point.bends.mean(keepdims=True) if shared else point.bends, 1e-12)
        rate = (ROUGH_ROWS_PER_UNIT if is_rough else ROWS_PER_UNIT) * self._aspect
        rate = max(rate, FREE_SHARE * UNITS_PER_PASS / width)
        step = functools.partial(_hessians, self.factors, point.weights * self.factors, bends, rate)
        return self._means(step, 8 * len(bends) * width**2)[0]

    def has_room(self, point: Point, dtype: Any) -> bool:
        """Whether a Hessian for each output fits in memory."""
        outputs, width = point.weights.shape
        return np.dtype(dtype).itemsize * outputs * width**2 * COPIES <= self._memory

    def hard_rows(self, point: Point, doubt: float) -> HardRows | None:
        """None if they are too many, or the rows so few that a pass costs next to nothing.

        A row's own class counts as having a probability of at least `doubt`. Otherwise a row that
        is badly wrong would pull hard and bend nothing, and steps would overshoot.
        """
        if self.dtype != np.float32:
            return None
        outputs, n = len(point.weights), self._examples.sums.n
        sure = np.maximum(point.bends, 1e-12) / (ROWS_PER_UNIT * self._aspect)
        room = HARD_SHARE * self._memory / n
        model = self._codes, self.factors, point.weights * self.factors
        step = functools.partial(_hard_rows, *model, sure.astype(np.float32), doubt, room)
        x, counts, codes, shares, thinned = self._examples.gathered(step)
        if thinned.mean() < THINNEST or len(codes) > MOST_PAIRS * max(outputs, LEAST_CLASSES) * n:
            return None
        return HardRows(x, np.append(0, counts.cumsum()), codes, shares / n)

    @property
    def curvature_cost(self) -> float:
        """About how many passes take as long as the Hessian of one output."""
        return min(ROWS_PER_UNIT * self._aspect, 1) * len(self.factors) / UNITS_PER_PASS

    @property
    def factoring_cost(self) -> float:
        """Likewise for its Cholesky factor."""
        return self._aspect * len(self.factors) / UNITS_PER_PASS

    def _means(self, step: Step, state_bytes: int) -> Arrays:
        totals = self._examples.totals(step, state_bytes)
        return [np.divide(total, self._examples.sums.n, out=total) for total in totals]


def predicted(logits: Array) -> Array:
    """Class codes from [..., output]."""
    return logits[..., 0] > 0 if logits.shape[-1] == 1 else logits.argmax(axis=-1)


def _logits(weights: Array, x: Array) -> Array:
    """[output, row], for a centred block."""
    logits = weights[:, :-1].astype(x.dtype) @ x.T
    logits += weights[:, -1:].astype(x.dtype)
    return logits


def _softmax(logits: Array) -> tuple[Array, Array]:
    """The probabilities, and the sum of their odds against the likeliest, whose logit becomes 0."""
    logits -= logits.max(axis=0)
    p = np.exp(np.maximum(logits, -50))  # tinier numbers make float32 very slow
    totals = p.sum(axis=0, dtype=np.float64)
    p /= totals.astype(p.dtype)
    return p, totals


def _loss(classes: Array, weights: Array, dtype: Any, x: Array, selected: SelectedRows) -> Arrays:
    x = x.astype(dtype, copy=False)
    if len(weights) == 1 and x.dtype == np.float32:  # a small input is not worth loading numba
        from actstore.queries.analyses.probes.binary_loss import binary_loss

        model = weights[0, :-1].astype(x.dtype), weights[0, -1]
        sums, slope = binary_loss(np.ascontiguousarray(x), classes[selected.groups] > 0, *model)
        return sums[:2], np.append(slope, sums[3])[None], sums[2:3]
    logits, codes = _logits(weights, x), classes[selected.groups]
    if len(weights) == 1:
        p, hits = expit(logits), (logits[0] > 0) == codes
        losses, errors = np.logaddexp(0, np.where(codes, -logits, logits)), p - codes
        bends = (p * (1 - p)).sum(axis=1)
    else:
        (errors, totals), true = _softmax(logits), (codes, np.arange(len(codes)))
        losses, hits = np.log(totals) - logits[true], logits.argmax(axis=0) == codes
        bends = (errors * (1 - errors)).sum(axis=1, dtype=np.float64)
        errors[true] = np.expm1(-losses)
    slope = np.column_stack([errors @ x, errors.sum(axis=1, dtype=np.float64)])
    return np.array([losses.sum(), hits.sum()]), slope, bends


def _standardised(factors: Array, x: Array) -> Array:
    """With a last column of ones."""
    rows = np.ones((len(x), len(factors)), x.dtype)
    np.multiply(x, factors[:-1].astype(x.dtype), out=rows[:, :-1])
    return rows


def _hard_rows(
    classes: Array,
    factors: Array,
    weights: Array,
    sure: Array,
    doubt: float,
    room: float,
    x: Array,
    selected: SelectedRows,
) -> Arrays:
    p, true = _softmax(_logits(weights, x))[0], (classes[selected.groups], np.arange(len(x)))
    p[true] = np.maximum(p[true], doubt)
    rows, *pairs = draw(p, sure, uniform(selected.rows), 4 * len(factors), room * len(x))
    return _standardised(factors, x[rows]), *pairs


def _hessians(
    factors: Array, weights: Array, means: Array, rate: float, x: Array, selected: SelectedRows
) -> Arrays:
    logits = _logits(weights, x)
    p = expit(logits, dtype=np.float64) if len(weights) == 1 else _softmax(logits)[0]
    bends = p * (1 - p)
    bends = bends if len(means) == len(weights) else bends.mean(axis=0, keepdims=True)
    out = np.empty((len(means), len(factors), len(factors)), x.dtype)
    draws = uniform(selected.rows)
    for bend, mean, hessian in zip(bends, means, out, strict=True):
        bend = np.maximum(bend, LEAST_BEND * mean)
        chance = np.minimum(rate * bend / mean, 1)
        drawn = np.flatnonzero(draws < chance)
        sample = _standardised(factors, x[drawn])
        sample *= np.sqrt(bend[drawn] / chance[drawn]).astype(x.dtype)[:, None]
        np.matmul(sample.T, sample, out=hessian)
    return (out,)
