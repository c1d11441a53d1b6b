"""Linear Correlation Analysis (Dalvi and others 2019): units by an elastic-net probe's weights."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.optimize import Bounds, minimize
from scipy.special import log_softmax

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError, positive, warn
from actstore.queries.analyses.classes import MAX_CLASSES, check_count, labels_of
from actstore.queries.analyses.probes.examples import ALWAYS_DOUBLE
from actstore.queries.analyses.tables import stacked, table_of
from actstore.queries.data import Data, only_held, require_some
from actstore.queries.engine.row_job import Arrays, RowJob, Units
from actstore.queries.selection.labels import places
from actstore.queries.selection.rows import SelectedRows
from actstore.queries.selection.targets import as_numbers, is_number
from actstore.queries.selection.tokens import Block, Tokens
from actstore.queries.sql.parse.arguments import Expressions, named

METHOD = "lca"
PENALTY = 1e-3
MAX_PASSES = 2000
SLOPE_LEFT = 0.01  # the steepest at which a fit ends, as a share of l1


def ranked(
    data: Data,
    sources: Sequence[Units],
    target: Expressions,
    where: str | None,
    l1: float | None,
    l2: float | None,
    top: int | None,
) -> pa.Table:
    """One probe for each target reads the units of all the layers."""
    l1, l2 = (PENALTY if given is None else given for given in (l1, l2))
    penalties = positive("l1", l1, or_zero=True), positive("l2", l2, or_zero=True)
    if not (targets := named(data.store, target, "target")):
        raise ActstoreError("Give a target, such as depth_vp or \"pos = 'NN'\".")
    tables = []
    for name, sql in targets.items():
        tokens = only_held(sources, data.select(where, {"target": sql})).where(_has_target)
        if not tokens.size:
            raise ActstoreError(
                f"The target {name} is NULL for every selected token. Give another."
            )
        probe = _Probe(data, sources, tokens, name)
        tables.append(_table(probe, probe.fit(*penalties), sources)[:top])
    return stacked(tables)


class _Scale(NamedTuple):
    """What standardises the units, and the last column, which is a numeric target."""

    mean: Array
    factors: Array  # 0 for a constant


class _Probe:
    def __init__(self, data: Data, sources: Sequence[Units], tokens: Tokens, name: str) -> None:
        self._data, self._sources, self.name, self.labels = data, sources, name, None
        if not is_number(tokens.empty.values["target"]):
            self.labels = labels_of(tokens, "target")
            check_count(self.labels, MAX_CLASSES, f"The target {name}", METHOD)
        self._rows = tokens.rows(functools.partial(_selected, name, self.labels))
        self.width = sum(len(source.units) for source in sources)
        data.run(job := RowJob(sources, self._rows, functools.partial(_powers, 0)))
        require_some(sources, job.used, tokens.size)
        self.n, mean = job.used, job.results[0] / job.used
        spread = np.sqrt(self._means(functools.partial(_powers, mean))[1])
        varies = spread > 1e-12 * np.abs(mean)
        if self.labels is None and not varies[-1]:
            raise ActstoreError(f"The target {name} is constant among these tokens. Give another.")
        self._scale = _Scale(mean, varies / np.where(varies, spread, 1))

    def fit(self, l1: float, l2: float) -> Array:
        """The weights [output, unit]. Each is a positive part less a negative one, so that the
        objective is smooth, and a bound makes the zeros exact."""
        outputs = 1 if self.labels is None else len(self.labels)
        size, is_small = outputs * self.width, self.n * self.width < ALWAYS_DOUBLE
        dtype = np.float64 if is_small else np.float32

        def weights_of(parts: Array) -> Array:
            return (parts[:size] - parts[size : 2 * size]).reshape(outputs, -1)

        def objective(parts: Array) -> tuple[float, Array]:
            weights = weights_of(parts)
            step = functools.partial(_loss, self._scale, dtype, weights, parts[2 * size :])
            loss, slope, of_intercepts = self._means(step, 16 * size)
            slope = (slope + 2 * l2 * weights).ravel()
            value = loss[0] + l1 * parts[: 2 * size].sum() + l2 * np.square(weights).sum()
            return value, np.concatenate([l1 + slope, l1 - slope, of_intercepts])

        lowest = np.append(np.zeros(2 * size), np.full(outputs, -np.inf))
        limits = {"gtol": max(SLOPE_LEFT * l1, 1e-6), "ftol": 0, "maxfun": MAX_PASSES}
        found = minimize(
            objective, np.zeros(len(lowest)), jac=True, bounds=Bounds(lowest), options=limits
        )
        if np.abs(found.x - np.maximum(found.x - found.jac, lowest)).max() > 10 * limits["gtol"]:
            warn(
                f"The probe for {self.name} had not converged after {found.nfev:,} passes, so its "
                "smaller weights are rough. Give a larger l2."
            )
        return weights_of(found.x)

    def _means(self, step: functools.partial[Arrays], state_bytes: int = 0) -> Arrays:
        self._data.run(job := RowJob(self._sources, self._rows, step, state_bytes=state_bytes))
        return [total / self.n for total in job.results]


def _has_target(block: Block) -> Array:
    return block.is_known("target")


def _selected(name: str, labels: pa.Array | None, block: Block) -> SelectedRows:
    column = block.values["target"]
    y = as_numbers(column, name, block.rows) if labels is None else places(column, labels)
    return SelectedRows.of(block.rows, None, y.astype(np.float64))


def _powers(origin: Array | float, block: Array, selected: SelectedRows) -> Arrays:
    values = np.column_stack([block, selected.targets]) - origin
    return values.sum(axis=0), np.square(values).sum(axis=0)


def _loss(
    scale: _Scale, dtype: type, weights: Array, intercepts: Array, x: Array, selected: SelectedRows
) -> Arrays:
    """The sums of the loss and its slopes: the squared error of one output, else cross-entropy."""
    x, y, factors = x.astype(dtype, copy=False), selected.targets, scale.factors[:-1]
    x -= scale.mean[:-1].astype(dtype)
    outputs = x @ (weights * factors).T.astype(dtype) + intercepts
    if len(weights) == 1:
        errors = outputs - ((y - scale.mean[-1]) * scale.factors[-1])[:, None]
        loss, errors = np.square(errors).sum(), 2 * errors
    else:
        logs, true = log_softmax(outputs, axis=1), (np.arange(len(y)), y.astype(np.int64))
        loss, errors = -logs[true].sum(), np.exp(np.maximum(logs, -50))
        errors[true] -= 1
    return np.array([loss]), errors.T.astype(dtype) @ x * factors, errors.sum(axis=0)


def _table(probe: _Probe, weights: Array, sources: Sequence[Units]) -> pa.Table:
    """A unit's score is the largest share of a class's weight that it and smaller weights have."""
    labels = probe.labels
    if labels is not None and len(labels) == 2:  # the first class has the opposite weights
        weights, labels = (weights[1:] - weights[:1]) / 2, labels[1:]
    if not weights.any():
        warn(f"The probe for {probe.name} gives no unit a weight. Give a smaller l1.")
    sizes = np.abs(weights)
    order, shares = sizes.argsort(axis=1, kind="stable"), np.zeros(sizes.shape)
    rising = np.take_along_axis(sizes, order, axis=1).cumsum(axis=1)
    np.put_along_axis(shares, order, rising / np.maximum(rising[:, -1:], 1e-300), axis=1)
    best = np.where(shares == shares.max(axis=0), sizes, -1).argmax(axis=0)
    score, weight = (values[best, np.arange(probe.width)] for values in (shares, weights))
    names = [source.layer.name for source in sources for _ in source.units]
    columns = {
        "target": probe.name,
        "method": METHOD,
        "layer": names,
        "unit": np.concatenate([source.units for source in sources]),
        "score": score,
        **dict.fromkeys(("low", "high"), np.full(probe.width, np.nan)),
        "n": np.full(probe.width, probe.n),
        "weight": weight,
        **({} if labels is None else {"class": labels.take(best).cast(pa.string())}),
    }
    return table_of(columns).take(np.lexsort((-np.abs(weight), -score)))
