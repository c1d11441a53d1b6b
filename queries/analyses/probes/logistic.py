"""Logistic regression in few passes over the rows, with scikit-learn's objective at C = 1 / alpha.

Each step minimises a quadratic model plus the penalty. The model's curvature is a sampled Hessian
for each class, corrected by the last steps' changes of slope, as in L-BFGS. With many classes and
an L2 penalty, it is the whole Hessian of the hard rows, whenever those are few.
"""

import functools
from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np

from actstore.common.arrays import Array
from actstore.queries.analyses.probes.examples import Examples
from actstore.queries.analyses.probes.fit import Fit, Settings
from actstore.queries.analyses.probes.hard_rows import HardRows
from actstore.queries.analyses.probes.hessians import Hessians
from actstore.queries.analyses.probes.likelihood import Likelihood, Point
from actstore.queries.analyses.probes.quadratic import Quadratic
from actstore.queries.analyses.probes.task import Task
from actstore.queries.data import Data
from actstore.queries.engine.dask_graph import blas_threads
from actstore.queries.engine.row_job import Units

REMEMBERED = 12  # steps
# Until a step promises less than this fraction of the objective, classes share one Hessian. That
# is cheap, and keeps rare classes from overshooting.
NEAR = 0.02
LEVEL = 0.05
ROUNDING = 1e-7  # of the objective; a smaller gain may not show in float32
SLACK = 10  # about the least by which the slope overstates what is left to gain
STALE_AFTER = 20  # steps
STALE_BEND = 1.5  # the factor by which the mean bend may drift before Hessians are sampled anew
STALE_PRODUCTS = 16  # a step that takes more with the hard rows' Hessian calls for new Hessians
SETBACKS = 3  # after so many steps in a row that were too long, hard rows are given up
DOUBT = 0.75, 0.5  # for `hard_rows`: its ratio to the fraction that was last promised, and its most
DEAR = 4  # passes; a Hessian or its factor that takes longer is used sparingly
PLAIN_STEPS = 150  # that are tried without a Hessian, if its factor is dear


class Logistic:
    centre: float | Array

    def __init__(self, data: Data, source: Units, task: Task) -> None:
        self._examples = Examples(data, source, task)
        self._likelihood = Likelihood(self._examples, data.resources.memory)
        self.n, self.centre = self._examples.sums.n, np.flatnonzero(self._examples.counts)

    @functools.cached_property
    def _solver(self) -> "_Solver":
        priors = np.log(self._examples.counts[self._examples.counts > 0])
        weights = np.zeros((1 if len(priors) == 2 else len(priors), len(self._likelihood.factors)))
        weights[:, -1] = priors[1] - priors[0] if len(priors) == 2 else priors - priors.mean()
        return _Solver(self._likelihood, weights)

    def path(self, settings: Settings) -> list[float]:
        """Ask before any fit."""
        sums = self._examples.sums
        pulls = self._solver.point.slope[:, :-1] / settings.unit_costs(sums)
        return settings.path(self.n * float(np.abs(pulls).max()), sums)

    def fits(
        self, settings: Settings, alphas: Sequence[float], start: Fit | None = None
    ) -> Iterator[Fit]:
        solver, origin, factors = self._solver, self._examples.origin, self._likelihood.factors
        if start is not None:
            raw = np.column_stack([start.weights, start.intercept + start.weights @ origin])
            solver.move_to(raw / np.where(factors > 0, factors, 1))
        costs = settings.unit_costs(self._examples.sums) ** (1 if settings.penalty == "l1" else 2)
        for alpha in alphas:
            converged = solver.minimise(np.append(alpha / self.n * costs, 0), settings)
            raw = solver.point.weights * factors
            intercept = raw[:, -1] - raw[:, :-1] @ origin
            yield Fit(alpha, raw[:, :-1], intercept, solver.point.accuracy, converged)


class _Solver:
    """A quasi-Newton solver that keeps its weights and curvature from one penalty to the next."""

    def __init__(self, likelihood: Likelihood, weights: Array) -> None:
        self._dtype = likelihood.dtype  # in which the loss is computed
        self.point = likelihood.at(weights, self._dtype)
        self._likelihood, self._is_l1 = likelihood, False
        self._is_far = len(weights) > 1
        self._is_plain = len(weights) == 1 and likelihood.factoring_cost > DEAR
        self._history: deque[tuple[Array, Array]] = deque(maxlen=REMEMBERED)
        self._hessians = Hessians(np.empty((0, 0, 0)), 0)
        self._hard: HardRows | None = None
        self._setbacks = 0  # steps by the hard rows that were too long, since the last good one
        self._age = STALE_AFTER  # of the Hessians
        self._progress = 1.0  # the fraction of the objective that the last step promised

    def move_to(self, weights: Array) -> None:
        self.point = self._likelihood.at(weights, self._dtype)
        self._history.clear()

    def minimise(self, costs: Array, settings: Settings) -> bool:
        """Return whether it converged. `costs` are of each unit's |weight|, or half its square."""
        self._is_l1, self._dtype = settings.penalty == "l1", self._likelihood.dtype
        self._is_plain &= not self._is_l1
        past: list[float] = []
        for number in range(settings.max_iter):
            self._is_plain &= number < min(PLAIN_STEPS, settings.max_iter // 2)
            if not self._is_plain:
                self._refresh(costs)
            objective = self.point.loss + self._penalty(self.point.weights, costs)
            step, promised = self._step(costs)
            self._progress = abs(promised) / objective
            if self._is_far and self._progress < NEAR:
                self._is_far, self._age = False, STALE_AFTER
                continue
            enough = settings.tolerance * objective
            # Without a Hessian, what a step promises says little about what is left to gain.
            left = min(SLACK * enough, LEVEL * objective) if self._is_plain else LEVEL * objective
            is_small = abs(promised) <= enough / 4 and self._is_level(costs, left)
            # The slower the fit has been, the more steps must have gained next to nothing.
            lately = past[-1 - len(past) // 8] - objective if past else np.inf
            past.append(objective)
            if is_small and (lately <= enough or abs(promised) <= 1e-14 * objective):
                return True
            if not self._search(step, costs, objective, promised, 1 if is_small else 12):
                if self._dtype == np.float32 and not is_small:  # rounding may hide what is left
                    self._dtype = np.dtype(np.float64)
                    self.point = self._likelihood.at(self.point.weights, self._dtype)
                    continue
                if is_small or not (self._history or self._age or self._hard):
                    return is_small
                self._history.clear()
                self._age, self._is_plain = STALE_AFTER, False
                self._hard, self._setbacks = None, SETBACKS
        return False

    def _step(self, costs: Array) -> tuple[Array, float]:
        """The next step, and what it would gain if the loss were flat."""
        weights = self.point.weights
        with blas_threads(1):  # more only slow such small work
            if self._is_l1:
                step = self._sparse_step(costs)
            elif self._hard:
                step = self._newton_step(self._hard, costs)
            else:
                step = self._smooth_step(costs)
        if self._is_l1:
            change = self._penalty(weights + step, costs) - self._penalty(weights, costs)
        else:
            change = float(np.vdot(costs * weights, step))
        return step, -float(np.vdot(self.point.slope, step) + change)

    def _is_level(self, costs: Array, gain: float) -> bool:
        """Whether the gradient is small. A poor model of the curvature promises little too."""
        weights, slope, costs = self.point.weights[:, :-1], self.point.slope[:, :-1], costs[:-1]
        if not self._is_l1:  # this bounds what is left to gain
            return bool(((slope + costs * weights) ** 2 / costs).sum() / 2 <= gain)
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
            weights = self._recentred(start.weights + length * step)
            point: Point = self._likelihood.at(weights, self._dtype)
            gained = objective - point.loss - self._penalty(point.weights, costs)
            if gained > 1e-4 * length * promised:
                moved, turned = point.weights - start.weights, point.slope - start.slope
                if np.vdot(moved, turned) > 1e-8 * np.linalg.norm(moved) * np.linalg.norm(turned):
                    self._history.append((moved, turned))
                self.point = point
                self._age += 1
                if self._hard:
                    self._setbacks = 0 if length == 1 else self._setbacks + 1
                return True
            if self._dtype == np.float32 and length * promised < ROUNDING * objective:
                break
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

    def _refresh(self, costs: Array) -> None:
        """Follow the loss's bend: by scaling the Hessians, until new ones are worth their cost."""
        point, likelihood = self.point, self._likelihood
        bend, is_old = max(float(point.bends.sum()), 1e-300), self._age >= STALE_AFTER
        has_drifted = not 1 / STALE_BEND < self._hessians.bend / bend < STALE_BEND
        is_first, was_hard = not len(self._hessians.blocks), self._hard is not None
        is_due = is_old or has_drifted
        self._hard = None  # to free its memory first
        may_be_hard = len(point.weights) > 1 and not self._is_l1 and self._setbacks < SETBACKS
        if may_be_hard and (is_due or was_hard) and not is_first:
            self._hard = likelihood.hard_rows(point, min(DOUBT[0] * self._progress, DOUBT[1]))
        if was_hard or self._hard:  # Hessians then serve until steps take many products
            self._is_far, is_due = False, is_old or not (was_hard and self._hard)
        if not is_due:
            return
        cost = likelihood.curvature_cost if len(point.weights) == 1 else 0
        if not is_old and self._age < cost / 2:
            self._hessians.scale_to(bend)
            return
        self._hessians = Hessians(np.empty((0, 0, 0)), 0)  # likewise
        if self._hard and likelihood.has_room(point, np.float32):
            least = 1 / float((1 / costs[:-1]).sum())  # then a row weighs as much as the penalty
            blocks = self._hard.blocks(len(point.weights), least)
        else:
            blocks = likelihood.curvature(point, self._is_far, is_rough=is_first and cost > DEAR)
        self._hessians, self._age = Hessians(blocks, bend), 0

    def _stiffness(self, ridge: Array) -> float:
        """How much more the loss bent in the last step than the Hessians say. They are from a
        sample, and do not know that one class loses what another gains."""
        if not self._history:
            return min(len(self.point.weights), 2)
        moved, turned = self._history[-1]
        turned = turned + ridge * moved
        solved = self._hessians.solve(turned, ridge)
        return max(float(np.vdot(turned, solved) / np.vdot(moved, turned)), 1)

    def _newton_step(self, hard: HardRows, costs: Array) -> Array:
        """The step for an L2 penalty, by the Hessian of the hard rows."""
        slope = self._recentred(self.point.slope + costs * self.point.weights)
        step, products = hard.step(
            slope, costs, lambda left: self._recentred(self._hessians.solve(left, costs))
        )
        if products > STALE_PRODUCTS and len(self._hessians.blocks) > 1:
            self._age = STALE_AFTER
        return step

    def _smooth_step(self, costs: Array) -> Array:
        """The step for an L2 penalty, by L-BFGS's two-loop recursion."""
        pairs = [(moved, turned + costs * moved) for moved, turned in self._history]
        step, amounts = -(self.point.slope + costs * self.point.weights), []
        for moved, turned in reversed(pairs):
            amounts.append(np.vdot(moved, step) / np.vdot(moved, turned))
            step -= amounts[-1] * turned
        if self._is_plain:
            scales = 1 / (self.point.bends + costs + 1e-15)
            moved, turned = pairs[-1] if pairs else (step, step / scales * step.size**0.5)
            step *= scales * np.vdot(moved, turned) / (np.vdot(turned, scales * turned) or 1)
        else:
            step = self._recentred(self._hessians.solve(step, costs)) / self._stiffness(costs)
        for moved, turned in pairs:
            step += (amounts.pop() - np.vdot(turned, step) / np.vdot(moved, turned)) * moved
        return step

    def _sparse_step(self, costs: Array) -> Array:
        """The step for an L1 penalty."""
        weights, stiffness = self.point.weights, self._stiffness(0 * costs)
        history = ((moved, turned / stiffness) for moved, turned in self._history)
        model = Quadratic.of(self._hessians.blocks, len(weights), history)
        return model.least(weights, self.point.slope / stiffness, costs / stiffness) - weights
