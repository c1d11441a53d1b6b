"""Partial correlations of a sparse layer, in time that follows its entries.

The dense way keeps a sum for every unit in every stratum, of which a control such as the word has
hundreds of thousands. Here the entries are gathered, and then visited one category at a time.
"""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from actstore.common.arrays import Array
from actstore.queries.analyses.classes import add_up
from actstore.queries.analyses.correlation import Design, Strata, residuals, scores
from actstore.queries.analyses.resampling import FOLDS, leaving_out
from actstore.queries.engine.kernels import kernel, load
from actstore.queries.engine.row_job import Units
from actstore.queries.engine.sparse_reductions import Entries, SparseReduction
from actstore.queries.engine.unit_job import UnitJob

ENTRY_BYTES = 16  # a unit and a value, and their copies when the pieces are joined
ROW_BYTES = 64
# With so many tokens, a task has room for so few units that each entry has a row to itself.
MANY_TOKENS = 1 << 25


def partial(source: Units, design: Design, is_tested: bool) -> UnitJob:
    """As `correlation.partial`."""
    selected, numeric, strata = design
    reduction: Any = _Within(None, 0.0, strata, numeric)
    summary = functools.partial(_partial, _design_within(strata), strata, is_tested)
    groups = len(strata.counts)
    return UnitJob(*source, selected, groups, reduction, statistics={"within"}, summary=summary)


class _Piece(NamedTuple):
    """Some rows that have entries, and those entries."""

    lengths: Array
    strata: Array
    targets: Array
    columns: Array
    values: Array


@dataclass(frozen=True, eq=False)
class _Within(SparseReduction):
    """The products [unit, item, 1 + fold] of the values with each item, and lastly with themselves.

    They are around the means of the categories: first of all rows, and then without each fold.
    One more place after the folds has the plain products of all rows.
    """

    strata: Strata
    numeric: int
    keeps_entries = True

    def bytes_per_unit(self, groups: int, entries: Array | int) -> Array | int:
        size = ENTRY_BYTES + min(ROW_BYTES * self.strata.counts.sum() // MANY_TOKENS, ROW_BYTES)
        return int(size) * entries + 8 * (FOLDS + 2) * (len(self.strata.sizes) + 8)

    def start(self, groups: int, units: Array) -> tuple[int, list[_Piece]]:
        return len(units), []

    def step(self, state: Any, entries: Entries, groups: Array, targets: Array) -> None:
        lengths = np.diff(entries.starts).astype(np.int32)
        kept, copies = np.flatnonzero(lengths), (entries.columns.copy(), entries.values.copy())
        state[1].append(_Piece(lengths[kept], groups[kept], targets[kept], *copies))

    def merge(self, earlier: Any, later: Any) -> tuple[int, list[_Piece]]:
        return earlier[0], earlier[1] + later[1]

    def finish(self, state: Any, statistic: str) -> Array:
        (width, pieces), strata = state, self.strata
        found = np.zeros((width, len(strata.sizes) + 1, FOLDS + 2))
        if pieces:
            rows = _Piece(*map(np.concatenate, zip(*pieces, strict=True)))
            by_category = np.argsort(strata.categories, kind="stable")
            sums = strata.sums[by_category].toarray() * strata.sizes
            groups = strata.folds[by_category], strata.counts[by_category], sums
            ends = np.flatnonzero(np.diff(strata.categories[by_category], prepend=-1, append=-1))
            places = np.argsort(by_category)[rows.strata]
            order = np.argsort(places, kind="stable")
            firsts = np.append(0, np.cumsum(np.bincount(places, minlength=len(sums))))
            stops = np.cumsum(rows.lengths)[order]
            ordered = stops - rows.lengths[order], stops, rows.targets[order], self.numeric
            _add_within(ends, *groups, firsts, *ordered, rows.columns, rows.values, found)
        return found / np.append(strata.sizes, 1)[:, None]


@kernel
def _add_within(
    ends: Array,
    folds: Array,
    counts: Array,
    sums: Array,
    firsts: Array,
    starts: Array,
    stops: Array,
    targets: Array,
    numeric: int,
    columns: Array,
    values: Array,
    found: Array,
) -> None:
    """Fill `found` as `_Within` describes.

    `ends` cuts the strata into categories, and `firsts` cuts the rows into strata. Without a fold,
    each other row adds x (t - mean t) and x (x - mean x). That is first added for all of a
    category's rows at once, and then taken off again for those of the fold.
    """
    width, last = found.shape[0], found.shape[1] - 1
    means, weights, items = np.empty((last, FOLDS + 1)), np.empty(FOLDS + 1), np.empty(last)
    totals, parts, plain = np.zeros(width), np.zeros(width), np.zeros((width, last + 1))
    seen, touched = np.full(width, -1), np.empty(width + 1, np.int64)
    for category in range(len(ends) - 1):
        first, stop, count = ends[category], ends[category + 1], 0
        _find_means(folds[first:stop], counts[first:stop], sums[first:stop], means, weights)
        for row in range(firsts[first], firsts[stop]):
            for entry in range(starts[row], stops[row]):
                unit = touched[count] = columns[entry]
                is_new, seen[unit] = seen[unit] != category, category
                totals[unit] = load(values[entry]) + (0 if is_new else totals[unit])
                count += is_new
        for unit in touched[:count]:
            total, products = totals[unit], found[unit]
            for item in range(last):
                for fold in range(FOLDS + 1):
                    products[item, fold] -= total * means[item, fold]
            for fold in range(FOLDS + 1):
                products[last, fold] -= total * total * weights[fold]
        for stratum in range(first, stop):
            fold = 1 + folds[stratum]
            for row in range(firsts[stratum], firsts[stratum + 1]):
                _read_items(targets[row], numeric, items)
                for entry in range(starts[row], stops[row]):
                    x, unit = np.float64(load(values[entry])), columns[entry]
                    for item in range(last):
                        plain[unit, item] += x * items[item]
                        found[unit, item, fold] -= x * (items[item] - means[item, fold])
                    rest = totals[unit] - parts[unit]  # whose square falls as x leaves it
                    plain[unit, last] += x * x
                    found[unit, last, fold] += x * ((2 * rest - x) * weights[fold] - x)
                    parts[unit] += x
            for row in range(firsts[stratum], firsts[stratum + 1]):
                for entry in range(starts[row], stops[row]):
                    parts[columns[entry]] = 0
    for unit in range(width):
        for item in range(last + 1):
            for fold in range(FOLDS + 2):
                found[unit, item, fold] += plain[unit, item]


@kernel
def _find_means(folds: Array, counts: Array, sums: Array, means: Array, weights: Array) -> None:
    """From a category's strata, its `means` [item, 1 + fold] and 1 / n, without each fold."""
    n = counts.sum()
    for fold in range(FOLDS + 1):
        weights[fold] = 1 / n
    for item in range(len(means)):
        total = sums[:, item].sum()
        for fold in range(FOLDS + 1):
            means[item, fold] = total / n
        for stratum in range(len(folds)):
            weight = 1 / (n - counts[stratum]) if counts[stratum] < n else 0
            weights[1 + folds[stratum]] = weight
            means[item, 1 + folds[stratum]] = (total - sums[stratum, item]) * weight


@kernel
def _read_items(targets: Array, numeric: int, items: Array) -> None:
    """One row of the design matrix, from its numbers and then its indicators' places."""
    for item in range(len(items)):
        items[item] = targets[item] if item < numeric else 0
    for place in range(numeric, len(targets)):
        items[int(targets[place])] = 1


def _design_within(strata: Strata) -> Array:
    """The products [1 + fold, item, item] of the design, around the means of the categories."""

    def between(n: Array, t: Array) -> Array:
        return (t / np.maximum(n, 1)[:, None]).T @ t

    counts, sums = strata.counts, strata.sums.toarray()[: len(strata.counts)]
    n, t = np.bincount(strata.categories, counts), add_up(sums, strata.categories)
    within = leaving_out(strata.products) - between(n, t[: len(n)])
    for fold in range(FOLDS):
        here = strata.folds == fold
        all_n, all_t = n[strata.categories[here]], t[strata.categories[here]]
        without = between(all_n - counts[here], all_t - sums[here])
        within[1 + fold] += between(all_n, all_t) - without
    return within


def _partial(
    design: Array, strata: Strata, is_tested: bool, statistics: dict[str, Array], units: Array
) -> dict[str, Array]:
    *within, plain = statistics["within"].transpose(2, 1, 0)
    xx, yy, xy = map(np.array, zip(*map(residuals, design, within), strict=True))
    n = np.bincount(strata.folds, strata.counts, FOLDS)[:, None]
    return scores(xx, yy, xy, plain[-1], strata.products[:, 0, 0].sum(), n, is_tested)
