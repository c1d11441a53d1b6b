"""Minimising a quadratic plus an L1 penalty: the lasso, and each step of a sparse logistic fit.

Coordinate descent finds which weights are not zero, but crawls if units are correlated. So it takes
turns with exact solutions for those weights.
"""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from actstore.common.arrays import Array

JITTER = 1e-10  # of the diagonal, in case two units are the same
SOLUTIONS = 10  # in a turn, at most
SWEEPS = 10  # likewise
TURNS = 20
INEXACT = 1e-3  # a turn that adds under this fraction of the gain is the last


class Quadratic(NamedTuple):
    """The curvature for weights [output, unit]: `blocks` along the diagonal, plus the outer product
    of each of `factors` with itself, times its sign."""

    blocks: Array  # [output or 1, unit, unit]
    factors: Array  # [output, unit, factor]
    signs: Array

    @classmethod
    def of(cls, blocks: Array, outputs: int, history: Iterable[tuple[Array, Array]] = ()) -> Self:
        """Corrected, as in BFGS, by some steps and their changes of slope."""
        pairs = list(history)
        factors = np.zeros((outputs, blocks.shape[1], 2 * len(pairs)))
        found = cls(blocks, factors, np.tile([-1.0, 1.0], len(pairs)))
        for number, (moved, turned) in enumerate(pairs):
            expected = found.times(moved)
            if (bend := np.vdot(moved, expected)) > 0:
                factors[:, :, 2 * number] = expected / np.sqrt(bend)
                factors[:, :, 2 * number + 1] = turned / np.sqrt(np.vdot(moved, turned))
        return found

    def times(self, vector: Array) -> Array:
        along = self.signs * np.tensordot(vector, self.factors)
        return (self.blocks @ vector[:, :, None])[:, :, 0] + self.factors @ along

    def least(self, weights: Array, slope: Array, costs: Array) -> Array:
        """Nearly the best weights, given the slope at `weights` and the cost of each |weight|."""
        gained = 0.0
        for _ in range(TURNS):
            later = self.improved(weights, slope, costs, SWEEPS)
            turned = self.times(later - weights)
            gain = _gain(weights, later, slope + turned / 2, costs)
            weights, slope, gained = later, slope + turned, gained + gain
            if gain <= INEXACT * gained:
                break
        return weights

    def improved(self, weights: Array, slope: Array, costs: Array, sweeps: int) -> Array:
        """The weights after one turn."""
        from actstore.queries.analyses.probes.descent import descend

        weights, slope = weights.copy(), slope.copy()
        descend(weights, slope, *self, costs, sweeps)
        for _ in range(SOLUTIONS):
            if self._solve(weights, slope, np.broadcast_to(costs, weights.shape)):
                break
        return weights

    def _solve(self, weights: Array, slope: Array, costs: Array) -> bool:
        """Move towards the best weights with the same signs. Return whether that is all to do.

        Those that would change sign stop at zero. `slope` is kept up for those that are not zero.
        """
        used = (weights != 0) | (costs == 0)
        blocks = [self.blocks[k % len(self.blocks)][np.ix_(u, u)] for k, u in enumerate(used)]
        start, factors, costs = weights[used], self.factors[used], costs[used]
        cuts = used.sum(axis=1).cumsum()[:-1]

        # Woodbury's identity gives the step from solutions with the blocks alone.
        sides = np.split(np.column_stack([-slope[used] - costs * np.sign(start), factors]), cuts)
        steadied = (block + JITTER * np.diag(block.diagonal()) for block in blocks)
        solved = np.vstack(list(map(np.linalg.solve, steadied, sides)))
        along = factors.T @ solved
        amounts = np.linalg.lstsq(np.diag(self.signs) + along[:, 1:], along[:, 0])[0]
        step = solved[:, 0] - solved[:, 1:] @ amounts

        reach = np.full(len(step), np.inf)  # the length of step at which each weight is zero
        np.divide(-start, step, out=reach, where=(start * step < 0) & (costs > 0))
        first = reach.min(initial=1)
        lengths = np.array([first, *(each for each in 0.5 ** np.arange(6) if each > first)])
        tried = np.where(reach[:, None] <= lengths, 0, start[:, None] + step[:, None] * lengths)
        moves = tried - start[:, None]
        turns = np.vstack(list(map(np.matmul, blocks, np.split(moves, cuts))))
        turns += factors @ (self.signs[:, None] * (factors.T @ moves))
        pairs = zip(tried.T, turns.T, strict=True)
        gains = [_gain(start, later, slope[used] + turned / 2, costs) for later, turned in pairs]
        if not gains[best := int(np.argmax(gains))] > 0:
            return True
        weights[used] = tried[:, best]
        slope[used] += turns[:, best]
        return bool(first == 1)


def _gain(weights: Array, later: Array, mean_slope: Array, costs: Array) -> float:
    return float((mean_slope * (weights - later) + costs * (np.abs(weights) - np.abs(later))).sum())
