"""The loss of a logistic model, with its slope and curvature, from one pass over the rows."""

import functools
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from actstore.common.arrays import Array
from actstore.queries.analyses.probes.examples import Examples, Step
from actstore.queries.analyses.resampling import uniform
from actstore.queries.engine.row_job import Arrays
from actstore.queries.selection.rows import SelectedRows

# A Hessian comes from about this many rows for each unit, drawn by how much they bend the loss.
ROWS_PER_UNIT = 12
ROUGH_ROWS_PER_UNIT = 6  # for a first one, which is far from the optimum
UNITS_PER_PASS = 40  # the width at which a Hessian of all rows takes as long as a pass
LEAST_BEND = 0.005  # of a row, as a fraction of the mean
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

    def at(self, weights: Array) -> Point:
        step = functools.partial(_loss, self._codes, weights * self.factors)
        (loss, accuracy), slope, bends = self._means(step, 16 * weights.size)
        return Point(weights, loss, slope * self.factors, bends, accuracy)

    def curvature(self, point: Point, shared: bool, is_rough: bool) -> Array:
        """Estimates of each output's Hessian; of their mean if `shared`, or if memory is short."""
        outputs, width = point.weights.shape
        shared |= 8 * outputs * width**2 * COPIES > self._memory
        bends = np.maximum(point.bends.mean(keepdims=True) if shared else point.bends, 1e-12)
        rate = (ROUGH_ROWS_PER_UNIT if is_rough else ROWS_PER_UNIT) * self._aspect
        step = functools.partial(_hessians, self.factors, point.weights * self.factors, bends, rate)
        return self._means(step, 8 * len(bends) * width**2)[0]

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


def _forward(weights: Array, x: Array) -> tuple[Array, Array, Array]:
    """The logits and probabilities of a centred block, and the log of their normaliser."""
    logits = x @ weights[:, :-1].T.astype(x.dtype) + weights[:, -1]
    if len(weights) == 1:
        return logits, expit(logits), np.logaddexp(0, logits[:, 0])
    top = logits.max(axis=1, keepdims=True)
    odds = np.exp(np.maximum(logits - top, -50))  # tinier numbers make float32 very slow
    total = odds.sum(axis=1, keepdims=True)
    return logits, odds / total, (top + np.log(total))[:, 0]


def _loss(classes: Array, weights: Array, x: Array, selected: SelectedRows) -> Arrays:
    if len(weights) == 1 and x.dtype == np.float32:  # a small input is not worth loading numba
        from actstore.queries.analyses.probes.binary_loss import binary_loss

        model = weights[0, :-1].astype(x.dtype), weights[0, -1]
        sums, slope = binary_loss(np.ascontiguousarray(x), classes[selected.groups] > 0, *model)
        return sums[:2], np.append(slope, sums[3])[None], sums[2:3]
    logits, errors, normaliser = _forward(weights, x)
    bends, codes = (errors * (1 - errors)).sum(axis=0), classes[selected.groups]
    true = (codes > 0, 0) if len(weights) == 1 else (np.arange(len(codes)), codes)
    errors[true] -= 1
    totals = [normaliser.sum() - logits[true].sum(), (predicted(logits) == codes).sum()]
    slope = np.column_stack([errors.T.astype(x.dtype) @ x, errors.sum(axis=0)])
    return np.array(totals), slope, bends


def _hessians(
    factors: Array, weights: Array, means: Array, rate: float, x: Array, selected: SelectedRows
) -> Arrays:
    _, p, _ = _forward(weights, x)
    bends = p * (1 - p)
    bends = bends if len(means) == len(weights) else bends.mean(axis=1, keepdims=True)
    out = np.empty((len(means), len(factors), len(factors)), x.dtype)
    draws = uniform(selected.rows)
    for bend, mean, hessian in zip(bends.T, means, out, strict=True):
        bend = np.maximum(bend, LEAST_BEND * mean)
        chance = np.minimum(rate * bend / mean, 1)
        drawn = np.flatnonzero(draws < chance)
        sample = np.ones((len(drawn), len(factors)), x.dtype)
        np.multiply(x[drawn], factors[:-1].astype(x.dtype), out=sample[:, :-1])
        sample *= np.sqrt(bend[drawn] / chance[drawn]).astype(x.dtype)[:, None]
        np.matmul(sample.T, sample, out=hessian)
    return (out,)
