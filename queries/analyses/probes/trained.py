"""Fitted probes, and the columns that say how they did on a test."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.special import expit, softmax

from actstore.common.arrays import Array
from actstore.queries.analyses.probes.fit import Fit, Settings
from actstore.queries.analyses.probes.metrics import Metric, Score
from actstore.queries.analyses.probes.scoring import Sheet
from actstore.queries.engine.row_job import Units


class Test(NamedTuple):
    score: Score
    marks: Array  # as a `Sheet` has them
    groups: int


class Trained(NamedTuple):
    """One fitted probe, which is one row of the table."""

    source: Units
    fit: Fit
    labels: pa.Array | None
    centre: float | Array  # as a `Learner` has it
    seen: Array  # as its `Task` has them
    test: Test

    def predict(self, vectors: Array) -> Array:
        """The predicted number, or the probability of the second class, or of each of more.

        A difference of means has no probabilities, and gives its scores.
        """
        outputs = vectors @ self.fit.weights.T + self.fit.intercept
        is_raw = self.labels is None or self.fit.means is not None
        if outputs.shape[1] > 1:
            return outputs if is_raw else softmax(outputs, axis=1)
        return outputs[:, 0] if is_raw else expit(outputs[:, 0])


class Probes(NamedTuple):
    table: pa.Table
    target: str
    settings: Settings
    metric: Metric
    trained: list[Trained]
    merits: Array  # the score of each row on dev, or else in cross-validation
    expression: str  # the target, as it was given

    def best(self, rows: Sequence[int]) -> int:
        return rows[best_of(self.merits[list(rows)])]

    def best_of_layers(self) -> dict[str, int]:
        rows: dict[str, list[int]] = {}
        for number, trained in enumerate(self.trained):
            rows.setdefault(trained.source.layer.name, []).append(number)
        return {name: self.best(numbers) for name, numbers in rows.items()}


def best_of(merits: Array) -> int:
    """The first of equals wins."""
    return int(np.nan_to_num(merits, nan=-np.inf).argmax())


def tested(
    sheets: Sequence[Sheet], metric: Metric, groups: int, classes: int
) -> tuple[list[Test], dict[str, Array]]:
    """The test of each fit, and the columns from `test` on, for fits with so many classes."""
    tests = [Test(sheet.score(metric), sheet.marks, groups) for sheet in sheets]
    low, high = np.array([test.score.interval(groups) for test in tests]).T
    columns = {"test": np.array([test.score.value for test in tests]), "low": low, "high": high}
    others = ["accuracy", "macro_f1", *["auroc"] * (classes == 2)] if classes else ["r"]
    for name in others:
        if name != metric.name:
            columns[name] = np.array([sheet.score(Metric(name)).value for sheet in sheets])
    return tests, columns
