"""What a solver is asked, and what it answers."""

from typing import NamedTuple

import numpy as np

from actstore.common.arrays import Array
from actstore.queries.analyses.scatter import Scatter

PATH_STEPS = 12
PATH_DEPTH = 1e-3  # the last alpha of an L1 path, as a fraction of the first
L2_PATH = 1e3, 1e-5  # the first and last alpha, for each training token


class Settings(NamedTuple):
    model: str
    penalty: str | None  # l1, l2, or None for plain least squares
    alphas: tuple[float, ...]  # descending; empty for a path
    steps: int
    standardise: bool
    tolerance: float
    max_iter: int

    def path(self, largest: float, n: int) -> list[float]:
        """The alphas to fit. `largest` is the least L1 penalty that leaves every weight at zero."""
        if self.alphas:
            return list(self.alphas)
        if self.penalty == "l2":
            return (n * np.geomspace(*L2_PATH, self.steps)).tolist()
        # A hair above it, so that rounding lets no unit in.
        return ((largest or 1) * (1 + 1e-6) * np.geomspace(1, PATH_DEPTH, self.steps)).tolist()

    def unit_costs(self, sums: Scatter) -> Array:
        """What the penalty charges for a weight of 1 on each standardised unit."""
        return np.ones(len(sums.mean)) if self.standardise else 1 / sums.spread


class Fit(NamedTuple):
    """A linear model of raw activations. Two classes have one output, as has a regression."""

    alpha: float
    weights: Array  # [output, unit]
    intercept: Array
    train: float  # R squared, or accuracy
    converged: bool
