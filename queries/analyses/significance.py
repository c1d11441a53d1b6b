"""Tests of whether a unit is independent of a target, among tokens that come in groups.

Each asks whether a covariance is zero. It is a sum of one term for each fold, and folds are
independent, so Student's t of those terms is a test whatever happens within a sentence.

That fails where a rare feature never meets a rare class, as is likely by chance: all terms are
then small and negative, and t is large. So the covariance must also be large beside the variance
that independence implies, and p is the larger of the two tests'.
"""

from collections.abc import Iterable

import numpy as np
from scipy.special import ndtr, stdtr

from actstore.common.arrays import Array

BUCKETS = 2048  # groups are hashed into so many, which measures their sizes to about 3%
MANY_FOLDS = 10  # with fewer, the user is told that p is rough


def likeness(blocks: Iterable[tuple[Array, Array]], classes: int) -> Array:
    """The intraclass correlation [class or 1, 1]: how alike a target is within groups.

    A block has the hash of each token's group, and its class, or if there are none its number.
    """
    sums, sizes, squares, origin = np.zeros((max(classes, 1), BUCKETS)), np.zeros(BUCKETS), 0, None
    for hashes, y in (block for block in blocks if len(block[0])):
        buckets = (hashes % BUCKETS).astype(np.int64)
        sizes += np.bincount(buckets, minlength=BUCKETS)
        if classes:
            sums += np.bincount(y * BUCKETS + buckets, minlength=sums.size).reshape(sums.shape)
        else:
            origin = y[0] if origin is None else origin
            sums += np.bincount(buckets, y - origin, BUCKETS)
            squares += ((y - origin) ** 2).sum()
    n, totals = max(sizes.sum(), 1), sums.sum(axis=1, keepdims=True)
    spread = (totals if classes else squares) - totals**2 / n
    between = ((sums - sizes * totals / n) ** 2).sum(axis=1, keepdims=True)
    size = ((sizes - n / BUCKETS) ** 2).sum() / n  # of a token's group, on average
    return np.clip((between / np.where(spread > 0, spread, 1) - 1) / max(size - 1, 0.5), -1, 1)


def design_effect(sums: Array, squares: Array, alike: Array) -> Array:
    """By how much groups multiply a covariance's variance (Moulton 1986).

    `sums` [fold, ...] and `squares` are of a unit's values around their mean.
    """
    return np.maximum(1 + alike * ((sums**2).sum(axis=0) / squares - 1), 1e-9)


def between_folds(total: Array, terms: Array, counts: Array, one_sided: bool = False) -> Array:
    """The p of Student's t, from each fold's term and its number of tokens [fold, ...]."""
    used = np.broadcast_to(counts > 0, terms.shape)
    folds = used.sum(axis=0)
    centre = np.sum(terms, axis=0, where=used) / folds
    t = total / np.sqrt(np.sum((terms - centre) ** 2, axis=0, where=used) * folds / (folds - 1))
    return stdtr(folds - 1, -t) if one_sided else 2 * stdtr(folds - 1, -np.abs(t))


def if_independent(r: Array, n: Array, effect: Array, one_sided: bool = False) -> Array:
    """The p of a correlation of n tokens, by the variance that independence implies."""
    z = r * np.sqrt(n / effect)
    return ndtr(-z) if one_sided else 2 * ndtr(-np.abs(z))


def against_the_rest(
    sizes: Array, sums: Array, squares: Array, alike: Array, one_sided: bool = False
) -> Array:
    """The p [class, ...] of each class's mean being that of the others, or not above it.

    `sizes` and `sums` are [fold, class, ...]. Sums and `squares` are around the mean of all.
    """
    counts, by_fold = sizes.sum(axis=1, keepdims=True), sums.sum(axis=1, keepdims=True)
    n = counts.sum(axis=0)
    share = sizes.sum(axis=0) / n
    terms = sums - share * by_fold
    total, spread = terms.sum(axis=0), squares * n * share * (1 - share)
    r = total / np.sqrt(np.where(spread > 0, spread, np.nan))
    return np.maximum(
        between_folds(total, terms, counts, one_sided),
        if_independent(r, n, design_effect(by_fold, squares, alike), one_sided),
    )


def any_of(p: Array, axis: int) -> Array:
    """One p for the parts of a whole, by Šidák's correction. Two parts are the same test."""
    tests = (~np.isnan(p)).sum(axis=axis)
    return -np.expm1(np.where(tests == 2, 1, tests) * np.log1p(-np.fmin.reduce(p, axis=axis)))


def q_values(p: Array) -> Array:
    """Benjamini and Hochberg's adjusted p. NaN stays, and does not count as a test."""
    order = np.argsort(p)[: np.count_nonzero(~np.isnan(p))]
    q = np.full(len(p), np.nan)
    scaled = p[order] * len(order) / np.arange(1, len(order) + 1)
    q[order] = np.minimum.accumulate(scaled[::-1])[::-1]
    return q
