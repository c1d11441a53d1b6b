"""Pearson's r of each unit with a target, plain or partial, with a jackknife interval."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from actstore.common.arrays import Array
from actstore.queries.analyses import significance
from actstore.queries.analyses.classes import add_up
from actstore.queries.analyses.resampling import FOLDS, interval, leaving_out
from actstore.queries.data import Data, typical
from actstore.queries.engine.reductions import Moments, Products
from actstore.queries.engine.row_job import Units
from actstore.queries.engine.unit_job import Piecewise, UnitJob
from actstore.queries.selection.labels import places
from actstore.queries.selection.rows import Rows, SelectedRows
from actstore.queries.selection.tokens import Block, Tokens

# Less than this fraction of a variance is rounding error.
NOISE = 1e-11
_MOMENTS = ("regr_count", "regr_avgx", "regr_avgy", "regr_sxx", "regr_syy", "regr_sxy")


def pearson(source: Units, selected: Rows, alike: Array | None) -> UnitJob:
    """The groups of `selected` are its folds. With the target's `likeness`, it also gives p."""
    summary = Piecewise(functools.partial(_plain, alike))
    return UnitJob(*source, selected, FOLDS, Moments(), statistics={*_MOMENTS}, summary=summary)


def design_effects(source: Units, selected: Rows, alike: Array) -> UnitJob:
    """The job for what a partial correlation's p needs to know of the plain values."""
    summary = Piecewise(functools.partial(_design_effects, alike))
    return UnitJob(*source, selected, FOLDS, Moments(), statistics={*_MOMENTS}, summary=summary)


def _design_effects(alike: Array, statistics: dict[str, Array], units: Array) -> dict[str, Array]:
    return {"design_effect": significance.design_effect(*centred_sums(statistics), alike)}


def centred_sums(statistics: dict[str, Array]) -> tuple[Array, Array]:
    """From `Moments`, the sums [group, unit] and squares [unit] around the mean of all groups."""
    n, means, within = (statistics[name] for name in ("regr_count", "regr_avgx", "regr_sxx"))
    means = np.nan_to_num(means - np.fmax.reduce(means))
    means -= (n * means).sum(axis=0) / n.sum(axis=0)
    return n * means, np.nansum(within, axis=0) + (n * means**2).sum(axis=0)


def _plain(alike: Array | None, statistics: dict[str, Array], units: Array) -> dict[str, Array]:
    n, x, y, xx, yy, xy = (statistics[name] for name in _MOMENTS)
    # Around one fold's mean, so that a constant stays exactly constant.
    x, y = (mean - np.fmax.reduce(mean) for mean in (x, y))
    count, sx, sy, sxx, syy, sxy = (
        leaving_out(np.nan_to_num(sums))
        for sums in (n, n * x, n * y, xx + n * x * x, yy + n * y * y, xy + n * x * y)
    )
    centred = sxx - sx * sx / count, syy - sy * sy / count, sxy - sx * sy / count
    found = scores(*centred, sxx[0], syy[0], n, alike is not None)
    return found if alike is None else found | _design_effects(alike, statistics, units)


def scores(
    xx: Array, yy: Array, xy: Array, all_xx: Array, all_yy: Array, n: Array, is_tested: bool
) -> dict[str, Array]:
    """r and the interval of its Fisher's z, from centred sums [1 + fold, unit].

    Its p is only that of `between_folds`, and has yet to be compared with `if_independent`.
    """
    varies = (xx > NOISE * all_xx) & (yy > NOISE * all_yy)
    r = np.where(varies, np.clip(xy / np.sqrt(xx) / np.sqrt(yy), -1, 1), np.nan)
    low, high = np.tanh(interval(np.arctanh(r * (1 - 1e-15)), n))
    count = np.broadcast_to(n.sum(axis=0), low.shape)
    found = {"score": r[:1], "low": low[None], "high": high[None], "n": count[None]}
    if is_tested:
        found["p"] = significance.between_folds(xy[0], xy[0] - xy[1:], n)[None]
    return found


class Strata(NamedTuple):
    """Sums for each stratum: the tokens of one category in one fold. Ordered by fold."""

    folds: Array
    categories: Array
    counts: Array
    sums: Any  # sparse [stratum, item] of the target, the numeric controls and the indicators
    products: Array  # [fold, item, item] of the same
    sizes: Array  # by which each item was divided


class Predictors(NamedTuple):
    """What a partial correlation knows of some tokens."""

    rows: Array
    folds: Array
    numbers: Array  # [row, item]: the target, then the numeric controls
    small: Array  # [row, item]: the codes of the categorical controls but the largest
    categories: Array  # the codes of that one


class _Encoding(NamedTuple):
    """Makes rows whose group is their stratum, and whose targets are their numbers and then the
    places of their indicators."""

    read: Callable[[Block], Predictors]
    origin: Array  # of the numbers
    starts: Array  # the first item of each small control
    width: int  # the number of categories
    strata: pa.Array  # fold * width + category, for those that occur

    def rows(self, block: Block) -> SelectedRows:
        rows, folds, numbers, small, categories = self.read(block)
        targets = np.column_stack([numbers - self.origin, small + self.starts])
        return SelectedRows(
            rows, places(pa.array(folds * self.width + categories), self.strata), targets
        )


class Design(NamedTuple):
    """The design matrix, and its sums."""

    selected: Rows
    numeric: int
    strata: Strata


def design(tokens: Tokens, read: Callable[[Block], Predictors], sizes: Sequence[int]) -> Design:
    """`sizes` are the numbers of codes: of the largest categorical control, then of the others."""
    width, numeric = max(sizes[0], 1), read(tokens.empty).numbers.shape[1]
    keys, origin = np.empty(0, np.int64), np.zeros(numeric)
    for found in map(read, tokens):
        if len(found.rows) and not len(keys):
            origin = np.median(found.numbers[:: len(found.rows) // 1000 + 1], axis=0)
        keys = np.union1d(keys, pc.unique(found.folds * width + found.categories))
    *starts, items = np.cumsum([numeric, *sizes[1:]])
    encoding = _Encoding(read, origin, np.array(starts, np.int64), width, pa.array(keys))
    folds, counts = keys // width, np.zeros(len(keys), np.int64)
    sums = scipy.sparse.csr_array((max(len(keys), 1), items))
    products = np.zeros((FOLDS, items, items))
    for _, stratum, targets in map(encoding.rows, tokens):
        matrix = _matrix(targets, numeric, items)
        counts += np.bincount(stratum, minlength=len(keys))
        sums += add_up(matrix, stratum, len(keys) or 1)
        for fold in np.unique(folds[stratum]):
            part = matrix[np.flatnonzero(folds[stratum] == fold)]
            products[fold] += (part.T @ part).toarray()
    norms = np.sqrt(products.sum(axis=0).diagonal())
    norms = np.where(norms > 0, norms, 1)
    scaled = sums @ scipy.sparse.diags_array(1 / norms), products / np.outer(norms, norms)
    return Design(
        tokens.rows(encoding.rows), numeric, Strata(folds, keys % width, counts, *scaled, norms)
    )


def _matrix(targets: Array, numeric: int, items: int) -> Any:
    """Encoded rows as a sparse array [row, item]."""
    columns, values = targets.copy(), targets.copy()
    columns[:, :numeric], values[:, numeric:] = np.arange(numeric), 1
    ends = np.arange(len(targets) + 1) * targets.shape[1]
    entries = values.ravel(), columns.ravel().astype(np.int64), ends
    return scipy.sparse.csr_array(entries, (len(targets), items))


def partial(data: Data, source: Units, design: Design, is_tested: bool) -> UnitJob:
    """The job for each unit's partial correlation. The design's rows must lack no value."""
    selected, numeric, strata = design
    origin = typical(Units.every(source.layer), data.head(selected).rows)
    return UnitJob(
        *source,
        selected,
        len(strata.counts),
        Products(origin, strata.folds, FOLDS, numeric, len(strata.sizes)),
        statistics={"sums", "products"},
        summary=functools.partial(_partial, strata, is_tested),
    )


def _partial(
    strata: Strata, is_tested: bool, statistics: dict[str, Array], units: Array
) -> dict[str, Array]:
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
    return scores(xx, yy, xy, products[1][0, -1], products[0][0, 0, 0], n, is_tested)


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
