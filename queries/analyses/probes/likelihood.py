"""The loss of a logistic model, with its slope and curvature, from one pass over the rows."""

import functools
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from actstore.common.arrays import Array
from actstore.queries.analyses.resampling import uniform
from actstore.queries.analyses.scatter import Scatter
from actstore.queries.data import Data
from actstore.queries.engine.row_job import Arrays, RowJob, Units
from actstore.queries.selection.rows import Rows, SelectedRows

# A Hessian comes from about this many rows for each unit, drawn by how much they bend the loss.
ROWS_PER_UNIT = 12
LEAST_BEND = 0.005  # of a row, as a fraction of the mean
COPIES = 4  # of the Hessians, that must fit in memory
ALWAYS_DOUBLE = 1 << 20  # values


class Point(NamedTuple):
    """The mean loss at some weights [output, unit + 1]: standardised units, then intercept."""

    weights: Array
    loss: float
    slope: Array
    bends: Array  # p (1 - p), by output
    accuracy: float


class Likelihood:
    def __init__(self, data: Data, source: Units, rows: Rows, codes: Array, sums: Scatter) -> None:
        """The groups of `rows` are places in `codes`, which gives the class of each."""
        self._data, self._source, self._rows, self._codes = data, source, rows, codes
        self._n = sums.n
        dtype = np.float64 if sums.n * len(source.units) < ALWAYS_DOUBLE else np.float32
        self.origin = sums.mean.astype(dtype)
        # A constant unit is left out.
        self.factors = np.append((sums.xx > 0) / sums.spread, 1)

    def at(self, weights: Array) -> Point:
        step = functools.partial(_loss, self._codes, self.origin, weights * self.factors)
        (loss, accuracy), slope, bends = self._means(step, 16 * weights.size)
        return Point(weights, loss, slope * self.factors, bends, accuracy)

    def curvature(self, point: Point, shared: bool) -> Array:
        """Estimates of each output's Hessian; of their mean if `shared`, or if memory is short."""
        outputs, width = point.weights.shape
        shared |= 8 * outputs * width**2 * COPIES > self._data.resources.memory
        bends = np.maximum(point.bends.mean(keepdims=True) if shared else point.bends, 1e-12)
        rate = ROWS_PER_UNIT * width / self._n
        weights = point.weights * self.factors
        step = functools.partial(_hessians, self.origin, self.factors, weights, bends, rate)
        return self._means(step, 8 * len(bends) * width**2)[0]

    def _means(self, step: Any, state_bytes: int) -> Arrays:
        job = RowJob([self._source], self._rows, step, state_bytes=state_bytes)
        self._data.run(job)
        return [np.divide(total, job.used, out=total) for total in job.results]


def predicted(logits: Array) -> Array:
    """Class codes from [..., output]."""
    return logits[..., 0] > 0 if logits.shape[-1] == 1 else logits.argmax(axis=-1)


def _forward(origin: Array, weights: Array, block: Array) -> tuple[Array, Array, Array, Array]:
    """The centred block, its logits and probabilities, and the log of their normaliser."""
    x = block.astype(origin.dtype, copy=False)
    x -= origin
    logits = x @ weights[:, :-1].T.astype(x.dtype) + weights[:, -1]
    if len(weights) == 1:
        return x, logits, expit(logits), np.logaddexp(0, logits[:, 0])
    top = logits.max(axis=1, keepdims=True)
    odds = np.exp(np.maximum(logits - top, -50))  # tinier numbers make float32 very slow
    total = odds.sum(axis=1, keepdims=True)
    return x, logits, odds / total, (top + np.log(total))[:, 0]


def _loss(
    classes: Array, origin: Array, weights: Array, block: Array, selected: SelectedRows
) -> Arrays:
    x, logits, errors, normaliser = _forward(origin, weights, block)
    bends, codes = (errors * (1 - errors)).sum(axis=0), classes[selected.groups]
    true = (codes > 0, 0) if len(weights) == 1 else (np.arange(len(codes)), codes)
    errors[true] -= 1
    totals = [normaliser.sum() - logits[true].sum(), (predicted(logits) == codes).sum()]
    slope = np.column_stack([errors.T.astype(x.dtype) @ x, errors.sum(axis=0)])
    return np.array(totals), slope, bends


def _hessians(
    origin: Array,
    factors: Array,
    weights: Array,
    means: Array,
    rate: float,
    block: Array,
    selected: SelectedRows,
) -> Arrays:
    x, _, p, _ = _forward(origin, weights, block)
    bends = p * (1 - p)
    bends = bends if len(means) == len(weights) else bends.mean(axis=1, keepdims=True)
    z = np.ones((len(x), len(factors)), x.dtype)
    np.multiply(x, factors[:-1].astype(x.dtype), out=z[:, :-1])
    out = np.empty((len(means), len(factors), len(factors)), x.dtype)
    draws = uniform(selected.rows)
    for bend, mean, hessian in zip(bends.T, means, out, strict=True):
        bend = np.maximum(bend, LEAST_BEND * mean)
        chance = np.minimum(rate * bend / mean, 1)
        drawn = np.flatnonzero(draws < chance)
        sample = z[drawn] * np.sqrt(bend[drawn] / chance[drawn]).astype(x.dtype)[:, None]
        np.matmul(sample.T, sample, out=hessian)
    return (out,)
