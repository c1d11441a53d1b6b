"""Linear, ridge and lasso regression from sums of products, with scikit-learn's objectives."""

from collections.abc import Iterator, Sequence

import numpy as np
import scipy.linalg

from actstore.common.arrays import Array
from actstore.queries.analyses.probes.fit import Fit, Settings
from actstore.queries.analyses.probes.quadratic import Quadratic
from actstore.queries.analyses.probes.task import Task
from actstore.queries.analyses.scatter import scatter
from actstore.queries.data import Data
from actstore.queries.engine.row_job import Units

# A mixture of standardised units with less of the largest variance than this is rounding error.
CUTOFF = 1e-12
SWEEPS_PER_CHECK = 20


class Regression:
    centre: float | Array

    def __init__(self, data: Data, source: Units, task: Task) -> None:
        self._sums = scatter(data, source, task.train)
        self.n, self.centre = self._sums.n, self._sums.mean_y

    def path(self, settings: Settings) -> list[float]:
        sums = self._sums
        pulls = sums.xy / sums.spread / sums.n / settings.unit_costs(sums)
        return settings.path(float(np.abs(pulls).max()), sums)

    def fits(
        self, settings: Settings, alphas: Sequence[float], start: Fit | None = None
    ) -> Iterator[Fit]:
        sums, spread, n = self._sums, self._sums.spread, self.n
        xx, xy, yy = sums.xx / np.outer(spread, spread) / n, sums.xy / spread / n, sums.yy / n
        costs = settings.unit_costs(sums)
        if settings.penalty == "l1":
            first = np.zeros((1, len(xy))) if start is None else start.weights * spread
            solved = _lasso(xx, xy, yy, [alpha * costs for alpha in alphas], settings, first)
        elif settings.is_tuned and len(alphas) > 1:
            solved = ((weights, True) for weights in _ridges(xx, xy, np.divide(alphas, n), costs))
        else:
            solved = ((_least_squares(xx, xy, alpha / n, costs), True) for alpha in alphas)
        for alpha, (weights, converged) in zip(alphas, solved, strict=True):
            explained = min(weights @ (2 * xy - xx @ weights) / yy, 1) if yy else np.nan
            raw = weights[None] / spread
            yield Fit(alpha, raw, sums.mean_y - raw @ sums.mean, explained, converged)


def _ridges(xx: Array, xy: Array, alphas: Array, costs: Array) -> Array:
    """The solutions [alpha, unit] from one decomposition, which is exact enough to choose by."""
    variances, axes = np.linalg.eigh(xx / np.outer(costs, costs))
    return ((xy / costs) @ axes / (np.maximum(variances, 0) + alphas[:, None])) @ axes.T / costs


def _least_squares(xx: Array, xy: Array, alpha: float, costs: Array) -> Array:
    """The ridge solution. Where several fit equally well, the one that costs least."""
    ridge = alpha * costs**2
    matrix = xx + np.diag(ridge)
    if ridge.min() > 1e-9:
        return scipy.linalg.cho_solve(scipy.linalg.cho_factor(matrix), xy)
    sizes = np.sqrt(1 + ridge)
    variances, axes = np.linalg.eigh(matrix / np.outer(sizes, sizes))
    kept = variances > CUTOFF * variances.max()
    weights = axes[:, kept] @ ((xy / sizes) @ axes[:, kept] / variances[kept]) / sizes
    free = axes[:, ~kept] / sizes[:, None]
    weights -= free @ np.linalg.lstsq(free * costs[:, None], weights * costs)[0]
    return weights * (xx.diagonal() > 0)


def _lasso(
    xx: Array, xy: Array, yy: float, path: list[Array], settings: Settings, weights: Array
) -> Iterator[tuple[Array, bool]]:
    quadratic = Quadratic.of(xx[None], 1)
    for costs in path:
        left = settings.max_iter
        while (gap := _gap(xx, xy, yy, weights[0], costs)) > settings.tolerance * yy and left > 0:
            sweeps = min(left, SWEEPS_PER_CHECK)
            weights = quadratic.improved(weights, weights @ xx - xy, costs, sweeps)
            left -= sweeps
        yield weights[0].copy(), bool(gap <= settings.tolerance * yy)


def _gap(xx: Array, xy: Array, yy: float, weights: Array, costs: Array) -> float:
    """The duality gap, which bounds how far the objective is from its least."""
    pull = xy - xx @ weights
    with_target = yy - weights @ xy
    residual = with_target - weights @ pull
    scale = 1 / max(np.abs(pull / costs).max(), 1)
    return residual * (1 + scale**2) / 2 - scale * with_target + costs @ np.abs(weights)
