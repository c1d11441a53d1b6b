"""How well a unit's firing predicts a class: precision, recall and F1."""

import functools
import math
from typing import Any

import numpy as np
from scipy.special import ndtri

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError
from actstore.queries.analyses import significance
from actstore.queries.analyses.resampling import CONFIDENCE, FOLDS, interval, leaving_out
from actstore.queries.engine.reductions import Sums
from actstore.queries.engine.row_job import Units
from actstore.queries.engine.unit_job import Piecewise, UnitJob
from actstore.queries.selection.rows import Rows
from actstore.queries.vectors.expression import LIMITS, Apply, Constant, Element
from actstore.queries.vectors.program import EVERY_UNIT, Program

METHODS = ("precision", "recall", "f1")


def bound(threshold: Any) -> float:
    """The threshold as a float32, which is how SQL compares it with a value."""
    is_number = isinstance(threshold, int | float | np.number) and not isinstance(threshold, bool)
    if not (is_number and math.fabs(threshold) <= LIMITS["FLOAT"]):
        raise ActstoreError(f"`threshold` is {threshold!r:.40}. Give a finite number, such as 0.")
    return float(np.float32(threshold))


def metrics(both: Array, fired: Array, labelled: Array) -> dict[str, Array]:
    """The scores, from the numbers of tokens that fire, that have the label, and that do both."""
    return {method: _score(method, both, fired, labelled) for method in METHODS}


def _score(method: str, both: Array, fired: Array, labelled: Array) -> Array:
    whole = {"precision": fired, "recall": labelled}.get(method)
    with np.errstate(invalid="ignore"):
        return both / ((fired + labelled) / 2 if whole is None else whole)


def against_the_rest(
    source: Units, selected: Rows, count: int, method: str, above: float, alike: Array | None
) -> UnitJob:
    """The job that scores each unit's being `above` a bound, for each of `count` classes."""
    test = Apply(">", (Element(0, "FLOAT"), Constant(0, "FLOAT")), "BOOLEAN")
    fires = Program((test,), (EVERY_UNIT,), (above,))
    summary = Piecewise(functools.partial(_of, method, alike))
    return UnitJob(*source, selected, FOLDS * count, Sums(), fires, {"total", "count"}, summary)


def _of(
    method: str, alike: Array | None, statistics: dict[str, Array], units: Array
) -> dict[str, Array]:
    """The columns [class, unit] of a ranking, from counts for each fold and class."""
    hits, sizes = (statistics[name].reshape(FOLDS, -1, len(units)) for name in ("total", "count"))
    fires, n = hits.sum(axis=1), sizes.sum(axis=1)
    both, fired, labelled = hits.sum(axis=0), fires.sum(axis=0), sizes.sum(axis=0)
    low, high = _wilson(method, both, fired, labelled)
    # Where a unit never fires in a class, the score is 0 without any fold too.
    code, unit = both.nonzero()
    by_fold = map(leaving_out, (hits[:, code, unit], fires[:, unit], sizes[:, code, unit]))
    lowest, highest = interval(_score(method, *by_fold), n[:, unit])
    low[code, unit] = np.minimum(low[code, unit], lowest)
    high[code, unit] = np.maximum(high[code, unit], highest)
    low, high = np.where((n > 0).sum(axis=0) > 1, np.clip([low, high], 0, 1), np.nan)
    scores = metrics(both, fired, labelled)
    columns = {"score": scores[method], "low": low, "high": high, "n": n.sum(axis=0)}
    columns |= {name: scores[name] for name in ("precision", "recall")}
    columns["fires"] = fired.astype(np.int64)
    if alike is not None:
        rate = fired / n.sum(axis=0)
        sums, squares = hits - sizes * rate, fired * (1 - rate)
        columns["p"] = significance.against_the_rest(sizes, sums, squares, alike, one_sided=True)
    return {name: np.broadcast_to(column, both.shape) for name, column in columns.items()}


def _wilson(method: str, both: Array, fired: Array, labelled: Array) -> Array:
    """Wilson's interval, which does not vanish at 0 and 1 as the jackknife's does.

    F1 is no proportion, but it is 2J / (1 + J) of Jaccard's index J, which is one.
    """
    n = {"precision": fired, "recall": labelled}.get(method, fired + labelled - both)
    z = ndtri((1 + CONFIDENCE) / 2)
    margin = z * np.sqrt(both * (n - both) / n + z * z / 4)
    ends = (both + z * z / 2 + np.array([-margin, margin])) / (n + z * z)
    return 2 * ends / (1 + ends) if method == "f1" else ends
