"""Pearson's r of each unit with a target, plain or partial, with a jackknife interval."""

import functools
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from actstore.common.arrays import Array
from actstore.queries.analyses.classes import add_up
from actstore.queries.analyses.resampling import FOLDS, interval, leaving_out
from actstore.queries.data import typical
from actstore.queries.engine.reductions import Moments, Products
from actstore.queries.engine.row_job import Units
from actstore.queries.engine.unit_job import UnitJob
from actstore.queries.selection.rows import SelectedRows

# Less than this fraction of a variance is rounding error.
NOISE = 1e-11
_MOMENTS = ("regr_count", "regr_avgx", "regr_avgy", "regr_sxx", "regr_syy", "regr_sxy")


def pearson(source: Units, rows: Array, folds: Array, y: Array) -> UnitJob:
    selected = SelectedRows(rows, folds, y)
    return UnitJob(*source, selected, FOLDS, Moments(), statistics={*_MOMENTS}, summary=_plain)


def _plain(statistics: dict[str, Array], units: Array) -> dict[str, Array]:
    n, x, y, xx, yy, xy = (statistics[name] for name in _MOMENTS)
    # Around one fold's mean, so that a constant stays exactly constant.
    x, y = (mean - np.fmax.reduce(mean) for mean in (x, y))
    count, sx, sy, sxx, syy, sxy = (
        leaving_out(np.nan_to_num(sums))
        for sums in (n, n * x, n * y, xx + n * x * x, yy + n * y * y, xy + n * x * y)
    )
    centred = sxx - sx * sx / count, syy - sy * sy / count, sxy - sx * sy / count
    return scores(*centred, sxx[0], syy[0], n)


def scores(
    xx: Array, yy: Array, xy: Array, all_xx: Array, all_yy: Array, n: Array
) -> dict[str, Array]:
    """r and the interval of its Fisher's z, from centred sums [1 + fold, unit]."""
    varies = (xx > NOISE * all_xx) & (yy > NOISE * all_yy)
    r = np.where(varies, np.clip(xy / np.sqrt(xx) / np.sqrt(yy), -1, 1), np.nan)
    low, high = np.tanh(interval(np.arctanh(r * (1 - 1e-15)), n))
    count = np.broadcast_to(n.sum(axis=0), low.shape)
    return {"score": r[:1], "low": low[None], "high": high[None], "n": count[None]}


class Strata(NamedTuple):
    """Sums for each stratum: the tokens of one category in one fold. Ordered by fold."""

    folds: Array
    categories: Array
    counts: Array
    sums: Any  # sparse [stratum, item] of the target, the numeric controls and the indicators
    products: Array  # [fold, item, item] of the same
    sizes: Array  # by which each item was divided


class Design(NamedTuple):
    """The design matrix. The targets of `selected` are its numbers, then its indicators' places."""

    selected: SelectedRows
    numeric: int
    strata: Strata


def design(
    rows: Array, folds: Array, y: Array, controls: Array, small: Array, categories: Array
) -> Design:
    """Build it from numeric `controls`, `small` codes [row, item] and each row's category."""
    numbers = np.column_stack([y, controls])
    numbers -= np.median(numbers[:: len(rows) // 1000 + 1], axis=0) if len(rows) else 0
    numeric = numbers.shape[1]
    starts = np.cumsum([numeric, *(small.max(axis=0, initial=0) + 1)])
    ones = small + starts[:-1]
    places = np.column_stack([np.broadcast_to(np.arange(numeric), numbers.shape), ones])
    values = np.column_stack([numbers, np.ones(ones.shape)])
    sizes = np.sqrt(np.bincount(places.ravel(), values.ravel() ** 2, starts[-1]))
    sizes = np.where(sizes > 0, sizes, 1)
    entries = (values / sizes[places]).ravel(), places.ravel()
    ends = np.arange(len(rows) + 1) * places.shape[1]
    items = scipy.sparse.csr_array((*entries, ends), (len(rows), starts[-1]))
    width = int(categories.max(initial=0)) + 1
    keys, stratum, counts = np.unique(
        folds * width + categories, return_inverse=True, return_counts=True
    )
    by_fold = (items[np.flatnonzero(folds == fold)] for fold in range(FOLDS))
    products = np.array([(part.T @ part).toarray() for part in by_fold])
    strata = Strata(*np.divmod(keys, width), counts, add_up(items, stratum), products, sizes)
    return Design(SelectedRows(rows, stratum, np.column_stack([numbers, ones])), numeric, strata)


def partial(source: Units, design: Design) -> UnitJob:
    """The job for each unit's partial correlation. The design's rows must lack no value."""
    selected, numeric, strata = design
    origin = typical(Units.every(source.layer), selected.rows)
    return UnitJob(
        *source,
        selected,
        len(strata.counts),
        Products(origin, strata.folds, FOLDS, numeric, len(strata.sizes)),
        statistics={"sums", "products"},
        summary=functools.partial(_partial, strata),
    )


def _partial(strata: Strata, statistics: dict[str, Array], units: Array) -> dict[str, Array]:
    """Partial r: categories are taken out by their means, then the controls by least squares.

    Both are estimated anew without each fold.
    """
    counts = strata.counts
    by_stratum = counts[:, None], strata.sums.toarray()[: len(counts)], statistics["sums"]
    totals = [add_up(sums, strata.categories) for sums in by_stratum]
    between = _between(*totals)
    products = (
        leaving_out(strata.products),
        leaving_out(statistics["products"] / np.append(strata.sizes, 1)[:, None]),
    )
    left = []
    for fold, tt, tx in zip(range(-1, FOLDS), *products, strict=True):
        here = strata.folds == fold
        before = [total[strata.categories[here]] for total in totals]
        after = [total - sums[here] for total, sums in zip(before, by_stratum, strict=True)]
        changes = zip(between, _between(*before), _between(*after), strict=True)
        explained_tt, explained_tx = (whole - old + new for whole, old, new in changes)
        left.append(residuals(tt - explained_tt, tx - explained_tx))
    xx, yy, xy = map(np.array, zip(*left, strict=True))
    n = np.bincount(strata.folds, counts, FOLDS)[:, None]
    return scores(xx, yy, xy, products[1][0, -1], products[0][0, 0, 0], n)


def _between(n: Array, t: Array, x: Array) -> tuple[Array, Array]:
    """The part of the products that categories with these sums explain."""
    n = np.maximum(n, 1)
    return (t / n).T @ t, np.vstack([(t / n).T @ x, np.einsum("cu,cu->u", x / n, x)])


def residuals(tt: Array, tx: Array) -> tuple[Array, Array, Array]:
    """The sums xx, yy and xy that are left after regression on the controls."""
    variances, axes = np.linalg.eigh(tt[1:, 1:])
    whitening = (axes[:, variances > NOISE] / np.sqrt(variances[variances > NOISE])).T
    x, y = whitening @ tx[1:-1], whitening @ tt[1:, :1]
    return tx[-1] - (x * x).sum(axis=0), tt[0, :1] - (y * y).sum(), tx[0] - (x * y).sum(axis=0)
