"""What a solver is asked, and what it answers."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from actstore.common.arrays import Array
from actstore.queries.analyses.scatter import Scatter

PATH_STEPS = 12
PATH_DEPTH = 1e-3  # the last alpha of an L1 path, as a fraction of the first
L2_PATH = 1e3, 1e-5  # the first and last alpha, for each training token
TUNED_PATH = {"ridge": (1e3, 1e-7), "logistic": (10, 1e-7)}  # likewise, for units of variance 1


class Settings(NamedTuple):
    model: str
    penalty: str | None  # l1, l2, or None
    alphas: tuple[float, ...]  # descending; empty for a path
    steps: int
    standardise: bool
    tolerance: float
    max_iter: int
    is_tuned: bool = False  # whether only the best alpha of the path is wanted
    is_default: bool = False  # whether nobody chose the alpha

    @property
    def has_classes(self) -> bool:
        return self.model in ("logistic", "mean_difference")

    def path(self, largest: float, sums: Scatter) -> list[float]:
        """The alphas to fit. `largest` is the least L1 penalty that leaves every weight at zero."""
        if self.alphas:
            return list(self.alphas)
        if self.penalty == "l1":  # a hair above it, so that rounding lets no unit in
            return ((largest or 1) * (1 + 1e-6) * np.geomspace(1, PATH_DEPTH, self.steps)).tolist()
        if not self.is_tuned:
            return (sums.n * np.geomspace(*L2_PATH, self.steps)).tolist()
        variances = self.unit_costs(sums) ** -2
        ends = sums.n * np.array(TUNED_PATH[self.model]) * [variances.mean(), np.median(variances)]
        first, last = np.round(2 * np.log10(ends))
        return (10 ** (np.arange(first, last - 1, -1) / 2)).tolist()

    def unit_costs(self, sums: Scatter) -> Array:
        """What the penalty charges for a weight of 1 on each standardised unit."""
        return np.ones(len(sums.mean)) if self.standardise else 1 / sums.spread


class Fit(NamedTuple):
    """A linear model of raw activations. Two classes have one output, as has a regression."""

    alpha: float
    weights: Array  # [output, unit]
    intercept: Array
    train: float  # R squared or accuracy, or NaN if the solver does not know
    converged: bool
    means: Array | None = None  # [class, unit], if the model is their difference


class Learner(Protocol):
    """A model that has read its training rows, and can be fitted to them with any alpha."""

    n: int  # of the rows that lack no value
    centre: float | Array  # the mean target, or the codes of the classes that the rows have

    def path(self, settings: Settings) -> list[float]:
        """The alphas that `settings` stand for, descending."""

    def fits(
        self, settings: Settings, alphas: Sequence[float], start: Fit | None = None
    ) -> Iterator[Fit]:
        """A fit for each alpha, as it is asked for. `start` is an earlier one that lies near."""
