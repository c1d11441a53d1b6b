"""Logistic regression in few passes over the rows, with scikit-learn's objective at C = 1 / alpha.

Each step minimises a quadratic model plus the penalty. The model's curvature is a sampled Hessian
for each class, corrected by the last steps' changes of slope, as in L-BFGS.
"""

from collections import deque

import numpy as np
import scipy.linalg

from actstore.common.arrays import Array
from actstore.queries.analyses.probes.fit import Fit, Settings
from actstore.queries.analyses.probes.likelihood import Likelihood, Point
from actstore.queries.analyses.scatter import scatter
from actstore.queries.data import Data
from actstore.queries.engine.dask_graph import blas_threads
from actstore.queries.engine.row_job import Units
from actstore.queries.selection.rows import Rows

REMEMBERED = 12  # steps
# Until a step promises less than this fraction of the objective, classes share one Hessian. That
# is cheap, and keeps rare classes from overshooting.
NEAR = 0.02
LEVEL = 0.05
DAMPING = 1e-5
STALE_AFTER = 20  # steps
STALE_BEND = 1.5  # the factor by which the mean bend may drift before Hessians are sampled anew
SWEEPS = 300
INEXACT = 1e-4


def classify(data: Data, source: Units, rows: Rows, counts: Array, settings: Settings) -> list[Fit]:
    """Fit a model for each alpha. `counts` says how many whole rows are in each group, and the
    classes are the groups that have some."""
    sums = scatter(data, source, rows, diagonal=True)
    likelihood = Likelihood(data, source, rows, (counts > 0).cumsum() - 1, sums)
    priors = np.log(counts[counts > 0])
    weights = np.zeros((1 if len(priors) == 2 else len(priors), len(source.units) + 1))
    weights[:, -1] = priors[1] - priors[0] if len(priors) == 2 else priors - priors.mean()
    solver = _Solver(likelihood, weights, settings)
    costs, n = settings.unit_costs(sums), sums.n
    fits = []
    for alpha in settings.path(n * float(np.abs(solver.point.slope[:, :-1] / costs).max()), n):
        power = 1 if settings.penalty == "l1" else 2
        converged = solver.minimise(np.append(alpha / n * costs**power, 0))
        raw = solver.point.weights * likelihood.factors
        intercept = raw[:, -1] - raw[:, :-1] @ likelihood.origin
        fits.append(Fit(alpha, raw[:, :-1], intercept, solver.point.accuracy, converged))
    return fits


class _Solver:
    """A quasi-Newton solver that keeps its weights and curvature from one penalty to the next."""

    def __init__(self, likelihood: Likelihood, weights: Array, settings: Settings) -> None:
        self.point = likelihood.at(weights)
        self._likelihood, self._settings = likelihood, settings
        self._is_l1 = settings.penalty == "l1"
        self._is_far = len(weights) > 1
        self._history: deque[tuple[Array, Array]] = deque(maxlen=REMEMBERED)
        self._blocks = np.empty((0, 0, 0))
        self._factored: list[tuple[Array, bool]] = []
        self._age, self._sampled_at = STALE_AFTER, 0.0

    def minimise(self, costs: Array) -> bool:
        """Return whether it converged. `costs` are of each unit's |weight|, or half its square."""
        self._factored = []
        past: list[float] = []
        for _ in range(self._settings.max_iter):
            self._refresh()
            objective = self.point.loss + self._penalty(self.point.weights, costs)
            step, promised = self._step(costs)
            if self._is_far and promised < NEAR * objective:
                self._is_far, self._age = False, STALE_AFTER
                continue
            enough = self._settings.tolerance * objective
            is_small = abs(promised) <= enough / 4 and self._is_level(costs, objective)
            # The slower the fit has been, the more steps must have gained next to nothing.
            lately = past[-1 - len(past) // 8] - objective if past else np.inf
            past.append(objective)
            if is_small and (lately <= enough or abs(promised) <= 1e-14 * objective):
                return True
            if not self._search(step, costs, objective, promised, 1 if is_small else 12):
                if is_small or not (self._history or self._age):
                    return is_small
                self._history.clear()
                self._age = STALE_AFTER
        return False

    def _step(self, costs: Array) -> tuple[Array, float]:
        """The next step, and what it would gain if the loss were flat."""
        weights = self.point.weights
        with blas_threads(1):  # more only slow such small work
            step = self._sparse_step(costs) if self._is_l1 else self._smooth_step(costs)
        if self._is_l1:
            change = self._penalty(weights + step, costs) - self._penalty(weights, costs)
        else:
            change = float(np.vdot(costs * weights, step))
        return step, -float(np.vdot(self.point.slope, step) + change)

    def _is_level(self, costs: Array, objective: float) -> bool:
        """Whether the gradient is small. A poor model of the curvature promises little too."""
        weights, slope, costs = self.point.weights[:, :-1], self.point.slope[:, :-1], costs[:-1]
        if not self._is_l1:  # this bounds what is left to gain
            return bool(((slope + costs * weights) ** 2 / costs).sum() / 2 <= LEVEL * objective)
        left = np.abs(slope + costs * np.sign(weights)) - costs * (weights == 0)
        return bool((left <= LEVEL * costs).all())

    def _penalty(self, weights: Array, costs: Array) -> float:
        return float((np.abs(weights) if self._is_l1 else weights**2 / 2).sum(axis=0) @ costs)

    def _search(
        self, step: Array, costs: Array, objective: float, promised: float, tries: int
    ) -> bool:
        """A backtracking line search. Return whether it moved."""
        start, length = self.point, 1.0
        for _ in range(tries if promised > 0 else 0):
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
        """Add to every class the vector that makes the penalty least. The loss does not change."""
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
        self._blocks = self._likelihood.curvature(self.point, self._is_far)
        for block in self._blocks:
            block[np.diag_indices_from(block)] += DAMPING * block.diagonal().max() + 1e-15
        self._age, self._sampled_at = 0, bend

    def _solve(self, vectors: Array, ridge: Array) -> Array:
        """Solve with the Hessians, after adding `ridge` to their diagonal."""
        self._factored = self._factored or [
            scipy.linalg.cho_factor(block + np.diag(ridge), check_finite=False)
            for block in self._blocks
        ]
        parts = zip(self._factored, np.split(vectors, len(self._factored)), strict=True)
        solved = [scipy.linalg.cho_solve(factor, b.T, check_finite=False).T for factor, b in parts]
        return np.vstack(solved)

    def _stiffness(self, ridge: Array) -> float:
        """How much more the loss bent in the last step than the Hessians say. They are from a
        sample, and do not know that one class loses what another gains."""
        if not self._history:
            return min(len(self.point.weights), 2)
        moved, turned = self._history[-1]
        turned = turned + ridge * moved
        return max(float(np.vdot(turned, self._solve(turned, ridge)) / np.vdot(moved, turned)), 1)

    def _smooth_step(self, costs: Array) -> Array:
        """The step for an L2 penalty, by L-BFGS's two-loop recursion."""
        pairs = [(moved, turned + costs * moved) for moved, turned in self._history]
        step, amounts = -(self.point.slope + costs * self.point.weights), []
        for moved, turned in reversed(pairs):
            amounts.append(np.vdot(moved, step) / np.vdot(moved, turned))
            step -= amounts[-1] * turned
        step = self._recentred(self._solve(step, costs)) / self._stiffness(costs)
        for moved, turned in pairs:
            step += (amounts.pop() - np.vdot(turned, step) / np.vdot(moved, turned)) * moved
        return step

    def _sparse_step(self, costs: Array) -> Array:
        from actstore.queries.analyses.probes.descent import descend

        weights, stiffness = self.point.weights, self._stiffness(0 * costs)
        factors = np.zeros((*weights.shape, 2 * len(self._history)))
        signs = np.tile([-1.0, 1.0], len(self._history))
        for number, (moved, turned) in enumerate(self._history):
            turned = turned / stiffness
            expected = (self._blocks @ moved[:, :, None])[:, :, 0]
            expected += factors @ (signs * np.tensordot(moved, factors))
            if (bend := np.vdot(moved, expected)) > 0:
                factors[:, :, 2 * number] = expected / np.sqrt(bend)
                factors[:, :, 2 * number + 1] = turned / np.sqrt(np.vdot(moved, turned))
        goal, slope = weights.copy(), self.point.slope / stiffness
        descend(goal, slope, self._blocks, factors, signs, costs / stiffness, SWEEPS, INEXACT)
        return goal - weights
