"""Logistic regression in few passes over the rows, with scikit-learn's objective at C = 1 / alpha.

Each step minimises a quadratic model plus the penalty. The model's curvature is a sampled Hessian
for each class, corrected by the last steps' changes of slope, as in L-BFGS.
"""

from collections import deque

import numpy as np
import scipy.linalg

from actstore.queries.analyses.data import Data
from actstore.queries.analyses.scatter import scatter
from actstore.queries.probes.fit import Fit, Settings
from actstore.queries.probes.likelihood import Likelihood, Point
from actstore.queries.reductions.rows import Units
from actstore.store.layer import Array

REMEMBERED = 12  # steps
DAMPING = 1e-5
STALE_AFTER = 20  # steps
STALE_BEND = 1.3  # the factor by which the mean bend may drift before Hessians are sampled anew
SWEEPS = 300
INEXACT = 1e-4


def classify(data: Data, source: Units, rows: Array, codes: Array, settings: Settings) -> list[Fit]:
    """The rows lack no value, and every code up to the largest occurs."""
    sums = scatter(data, source, rows, diagonal=True)
    likelihood = Likelihood(data, source, rows, codes, sums)
    shares = np.log(np.bincount(codes))
    weights = np.zeros((1 if len(shares) == 2 else len(shares), len(source.units) + 1))
    weights[:, -1] = shares[1] - shares[0] if len(shares) == 2 else shares - shares.mean()
    solver = _Solver(likelihood, weights, settings)
    costs, n = settings.unit_costs(sums), len(rows)
    fits = []
    for alpha in settings.path(n * float(np.abs(solver.point.slope[:, :-1] / costs).max()), n):
        power = 1 if settings.penalty == "l1" else 2
        converged = solver.minimise(np.append(alpha / n * costs**power, 0))
        raw = solver.point.weights * likelihood.factors
        intercept = raw[:, -1] - raw[:, :-1] @ likelihood.origin
        fits.append(Fit(alpha, raw[:, :-1], intercept, solver.point.accuracy, converged))
    return fits


class _Solver:
    """It keeps its place and what it knows of the curvature from one penalty to the next."""

    def __init__(self, likelihood: Likelihood, weights: Array, settings: Settings) -> None:
        self.point = likelihood.at(weights)
        self._likelihood, self._settings = likelihood, settings
        self._is_l1 = settings.penalty == "l1"
        self._history: deque[tuple[Array, Array]] = deque(maxlen=REMEMBERED)
        self._blocks = np.empty((0, 0, 0))
        self._factored: list[tuple[Array, bool]] = []
        self._age, self._sampled_at = STALE_AFTER, 0.0

    def minimise(self, costs: Array) -> bool:
        """`costs` are those of each unit's |weight|, or of half its square."""
        self._factored, calm = [], 0
        for _ in range(self._settings.max_iter):
            self._refresh()
            start = self.point
            objective = start.loss + self._penalty(start.weights, costs)
            step = self._sparse_step(costs) if self._is_l1 else self._smooth_step(costs)
            change = self._penalty(start.weights + step, costs) - objective + start.loss
            promised = -(np.vdot(start.slope, step) + change)
            is_small = promised <= self._settings.tolerance * objective / 4
            calm = calm + 1 if is_small else 0
            if calm == 2 or promised <= 1e-14 * objective:
                return True
            if not self._search(step, costs, objective, promised, 1 if is_small else 12):
                if is_small or not (self._history or self._age):
                    return bool(is_small)
                self._history.clear()
                self._age = STALE_AFTER
        return False

    def _penalty(self, weights: Array, costs: Array) -> float:
        return float((np.abs(weights) if self._is_l1 else weights**2 / 2).sum(axis=0) @ costs)

    def _search(
        self, step: Array, costs: Array, objective: float, promised: float, tries: int
    ) -> bool:
        """Take as much of the step as pays."""
        start, length = self.point, 1.0
        for _ in range(tries):
            point: Point = self._likelihood.at(self._recentred(start.weights + length * step))
            gained = objective - point.loss - self._penalty(point.weights, costs)
            if gained > 1e-4 * length * promised:
                moved, turned = point.weights - start.weights, point.slope - start.slope
                if np.vdot(moved, turned) > 1e-8 * np.linalg.norm(moved) * np.linalg.norm(turned):
                    self._history.append((moved, turned))
                self.point = point
                self._age += 1
                return True
            length *= max(0.1, length * promised / (2 * (length * promised - gained)))
        return False

    def _recentred(self, weights: Array) -> Array:
        """Adding one vector to every class changes only the penalty. This makes that least."""
        if len(weights) == 1:
            return weights
        if not self._is_l1:
            return weights - weights.mean(axis=0)
        middle = np.sort(weights, axis=0)[[(len(weights) - 1) // 2, len(weights) // 2]]
        return weights - np.clip(0, *middle)

    def _refresh(self) -> None:
        bend = max(float(self.point.bends.sum()), 1e-300)
        if self._age < STALE_AFTER and 1 / STALE_BEND < self._sampled_at / bend < STALE_BEND:
            return
        self._blocks, self._factored = np.empty((0, 0, 0)), []  # to free their memory first
        self._blocks = self._likelihood.curvature(self.point)
        for block in self._blocks:
            block[np.diag_indices_from(block)] += DAMPING * block.diagonal().max() + 1e-15
        self._age, self._sampled_at = 0, bend

    def _smooth_step(self, costs: Array) -> Array:
        """The two-loop recursion."""
        self._factored = self._factored or [
            scipy.linalg.cho_factor(block + np.diag(costs), check_finite=False)
            for block in self._blocks
        ]
        pairs = [(moved, turned + costs * moved) for moved, turned in self._history]
        step, amounts = -(self.point.slope + costs * self.point.weights), []
        for moved, turned in reversed(pairs):
            amounts.append(np.vdot(moved, step) / np.vdot(moved, turned))
            step -= amounts[-1] * turned
        parts = zip(self._factored, np.split(step, len(self._factored)), strict=True)
        solved = [scipy.linalg.cho_solve(own, part.T, check_finite=False).T for own, part in parts]
        step = self._recentred(np.vstack(solved))
        for moved, turned in pairs:
            step += (amounts.pop() - np.vdot(turned, step) / np.vdot(moved, turned)) * moved
        return step

    def _sparse_step(self, costs: Array) -> Array:
        from actstore.queries.probes.descent import descend

        weights = self.point.weights
        factors = np.zeros((*weights.shape, 2 * len(self._history)))
        signs = np.tile([-1.0, 1.0], len(self._history))
        for number, (moved, turned) in enumerate(self._history):
            expected = (self._blocks @ moved[:, :, None])[:, :, 0]
            expected += factors @ (signs * np.tensordot(moved, factors))
            if (bend := np.vdot(moved, expected)) > 0:
                factors[:, :, 2 * number] = expected / np.sqrt(bend)
                factors[:, :, 2 * number + 1] = turned / np.sqrt(np.vdot(moved, turned))
        goal = weights.copy()
        descend(goal, self.point.slope, self._blocks, factors, signs, costs, SWEEPS, INEXACT)
        return goal - weights
