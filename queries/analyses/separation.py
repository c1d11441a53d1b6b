"""How well each unit separates classes: by their means, or by their histograms."""

import functools

import numpy as np

from actstore.common.arrays import Array
from actstore.queries.analyses.resampling import FOLDS, interval, leaving_out
from actstore.queries.engine.reductions import Histogram, Sums
from actstore.queries.engine.row_job import Units
from actstore.queries.engine.unit_job import Piecewise, UnitJob
from actstore.queries.selection.rows import Rows


def mean_difference(source: Units, selected: Rows, count: int) -> UnitJob:
    """The groups of `selected` count through the `count` classes of each fold in turn."""
    wanted, summary = {"total", "count"}, Piecewise(_differences)
    return UnitJob(*source, selected, FOLDS * count, Sums(), statistics=wanted, summary=summary)


def _differences(statistics: dict[str, Array], units: Array) -> dict[str, Array]:
    """The sum over pairs of classes of |difference of means|."""
    sums, n = (statistics[name].reshape(FOLDS, -1, len(units)) for name in ("total", "count"))
    counts = leaving_out(n)
    means = leaving_out(sums) / counts
    means = np.sort(np.where(counts > 0, means, means[0]), axis=1)  # absent classes go last
    # Of m sorted means, the i-th is the larger in i pairs and the smaller in m - 1 - i.
    present = (counts[0] > 0).sum(axis=0)
    times = 2 * np.arange(n.shape[1])[:, None] - present + 1
    scores = np.where(present > 1, np.nansum(times * (means - means[:, :1]), axis=1), np.nan)
    low, high = interval(scores, n.sum(axis=1))
    low = low - _noise_in_differences(sums, n)
    parts = {"score": scores[0], "low": np.maximum(low, 0), "high": high, "n": n.sum(axis=(0, 1))}
    return {name: part[None] for name, part in parts.items()}


def _noise_in_differences(sums: Array, n: Array) -> Array:
    """The score's bias, from each class's variance between folds, or the pooled one if larger."""
    counts, folds = n.sum(axis=0), (n > 0).sum(axis=0)
    means = sums.sum(axis=0) / counts
    squares = np.nansum((sums - n * means) ** 2 / n, axis=0)
    pooled = squares.sum(axis=0) / np.maximum(folds - 1, 0).sum(axis=0)
    variances = np.maximum(squares / np.maximum(folds - 1, 1), pooled) / counts
    pairs = (
        _noise(means[k] - means[:k], variances[k] + variances[:k]).sum(axis=0)
        for k in range(1, len(means))
    )
    return sum(pairs, np.zeros(means.shape[1]))


def _noise(differences: Array, variances: Array) -> Array:
    """The most that noise adds, on average, to the size of each difference.

    Sizes are never negative, so it adds up rather than cancels, and the jackknife misses it.
    """
    return np.where(differences**2 < 9 * variances, np.sqrt(2 / np.pi * variances), 0)


def quantile_edges(sample: Array, bins: int) -> Array:
    """The edges [unit, edge] of bins of equal counts. A value that fills a bin gets one alone."""
    ordered = np.sort(sample.T, axis=1)
    counts = (~np.isnan(ordered)).sum(axis=1, keepdims=True)
    edges = np.nan_to_num(np.take_along_axis(ordered, counts * np.arange(1, bins) // bins, axis=1))
    repeats = np.diff(edges, axis=1, prepend=-np.inf) == 0
    return np.where(repeats, np.nextafter(edges, np.inf), edges)


def against_the_rest(
    source: Units, selected: Rows, count: int, method: str, edges: Array
) -> UnitJob:
    """`auroc` or `overlap` of each class. `edges` are float32, for every unit of the layer."""
    is_exact = np.pad(edges[:, 1:] == np.nextafter(edges[:, :-1], np.inf), [(0, 0), (1, 1)])
    summary = Piecewise(functools.partial(_from_histograms, method, is_exact))
    counting = *source, selected, FOLDS * count, Histogram(edges)
    return UnitJob(*counting, statistics={"counts"}, summary=summary)


def _from_histograms(
    method: str, is_exact: Array, statistics: dict[str, Array], units: Array
) -> dict[str, Array]:
    counts, is_exact = _without_empty_bins(statistics["counts"], is_exact[units])
    counts = counts.reshape(FOLDS, -1, *counts.shape[1:])
    total = counts.sum(axis=0, dtype=np.float64)  # [class, unit, bin]
    score = _auroc if method == "auroc" else _overlap
    scores = np.array([score(total), *(score(total - fold) for fold in counts)])
    n = counts.sum(axis=(1, 3))
    low, high = interval(scores, n[:, None])
    if method == "overlap":
        high = high + _noise_in_overlap(counts, total)
    low, high = np.clip([low, high], 0, 1)
    p, q = (part * ~is_exact for part in _fractions(total))
    # Pairs within a bin count as ties. Within a bin, two histograms may not overlap at all.
    doubt = (p * q).sum(axis=2) / 2 if method == "auroc" else np.minimum(p, q).max(axis=2)
    n = np.broadcast_to(n.sum(axis=0), low.shape)
    return {"score": scores[0], "low": low, "high": high, "n": n, "tolerance": doubt}


def _without_empty_bins(counts: Array, is_exact: Array) -> tuple[Array, Array]:
    """Keep only as many bins as any unit uses. A unit that is mostly zero uses two or three."""
    is_used = counts.max(axis=0) > 0
    most = max(is_used.sum(axis=1).max(), 1)
    if 2 * most > is_used.shape[1]:
        return counts, is_exact
    kept = np.arange(len(is_used))[:, None], np.argsort(~is_used, axis=1, kind="stable")[:, :most]
    return np.ascontiguousarray(counts[:, *kept]), is_exact[kept]


def _fractions(counts: Array) -> tuple[Array, Array]:
    rest = counts.sum(axis=0) - counts
    return counts / counts.sum(axis=2, keepdims=True), rest / rest.sum(axis=2, keepdims=True)


def _noise_in_overlap(counts: Array, total: Array) -> Array:
    """The overlap's bias, from each bin's jackknife variance, or the binomial one if larger."""
    differences = np.subtract(*_fractions(total))
    changes = (np.subtract(*_fractions(total - fold)) - differences for fold in counts)
    sizes = total.sum(axis=2, keepdims=True)
    pooled = total.sum(axis=0) / sizes.sum(axis=0)
    least = pooled * (1 - pooled) * (1 / sizes + 1 / (sizes.sum(axis=0) - sizes))
    return _noise(differences, np.fmax(sum(change**2 for change in changes), least)).sum(axis=2) / 2


def _overlap(counts: Array) -> Array:
    return np.minimum(*_fractions(counts)).sum(axis=2)


def _auroc(counts: Array) -> Array:
    """Each class's AUROC, from the sum of its ranks, as in the Mann-Whitney test."""
    pooled = counts.sum(axis=0)
    ranks = pooled.cumsum(axis=1) - pooled / 2
    n = counts.sum(axis=2)
    return (np.einsum("cub,ub->cu", counts, ranks) - n**2 / 2) / (n * (n.sum(axis=0) - n))
