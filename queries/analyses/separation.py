"""How well each unit separates classes: by their means, or by their histograms."""

import functools

import numpy as np

from actstore.common.arrays import Array
from actstore.queries.analyses import significance
from actstore.queries.analyses.correlation import centred_sums
from actstore.queries.analyses.probes.roc import Sizes
from actstore.queries.analyses.resampling import FOLDS, Z, interval, leaving_out, score_interval
from actstore.queries.engine.reductions import Histogram, Moments, Sums
from actstore.queries.engine.row_job import Units
from actstore.queries.engine.unit_job import Piecewise, UnitJob
from actstore.queries.selection.rows import Rows


def mean_difference(source: Units, selected: Rows, count: int) -> UnitJob:
    """The groups of `selected` count through the `count` classes of each fold in turn."""
    wanted, summary = {"total", "count"}, Piecewise(_differences)
    return UnitJob(*source, selected, FOLDS * count, Sums(), statistics=wanted, summary=summary)


def equal_means(source: Units, selected: Rows, alike: Array) -> UnitJob:
    """The job for the p of `mean_difference`, from each class's `likeness`."""
    wanted = {"regr_count", "regr_avgx", "regr_sxx"}
    summary, groups = Piecewise(functools.partial(_equal_means, alike)), FOLDS * len(alike)
    return UnitJob(*source, selected, groups, Moments(), statistics=wanted, summary=summary)


def _equal_means(alike: Array, statistics: dict[str, Array], units: Array) -> dict[str, Array]:
    (sums, squares), shape = centred_sums(statistics), (FOLDS, -1, len(units))
    sizes = statistics["regr_count"].reshape(shape)
    each = significance.against_the_rest(sizes, sums.reshape(shape), squares, alike)
    return {"p": significance.any_of(each, axis=0)[None]}


def _differences(statistics: dict[str, Array], units: Array) -> dict[str, Array]:
    """The sum over pairs of classes of |difference of means|."""
    sums, n = (statistics[name].reshape(FOLDS, -1, len(units)) for name in ("total", "count"))
    counts = leaving_out(n)
    means = leaving_out(sums) / counts
    order = np.argsort(means[0], axis=0)
    means = np.sort(np.where(counts > 0, means, means[0]), axis=1)  # absent classes go last
    # Of m sorted means, the i-th is the larger in i pairs and the smaller in m - 1 - i.
    present = (counts[0] > 0).sum(axis=0)
    times = 2 * np.arange(n.shape[1])[:, None] - present + 1
    scores = np.where(present > 1, np.nansum(times * (means - means[:, :1]), axis=1), np.nan)
    low, high = interval(scores, n.sum(axis=1))
    variances, folds = _variances_of_means(sums, n)
    # The jackknife cannot see how the mean of a class varies that lies in a single fold.
    unseen = (times**2 * np.take_along_axis(np.where(folds == 1, variances, 0), order, 0)).sum(0)
    wider = np.sqrt((high - scores[0]) ** 2 + Z**2 * np.nan_to_num(unseen)) - (high - scores[0])
    low, high = low - wider - _noise_in_differences(sums, n, variances), high + wider
    parts = {"score": scores[0], "low": np.maximum(low, 0), "high": high, "n": n.sum(axis=(0, 1))}
    return {name: part[None] for name, part in parts.items()}


def _variances_of_means(sums: Array, n: Array) -> tuple[Array, Array]:
    """Each class's, from its variance between folds or the pooled one if larger; and its folds."""
    counts, folds = n.sum(axis=0), (n > 0).sum(axis=0)
    means = sums.sum(axis=0) / counts
    squares = np.nansum((sums - n * means) ** 2 / n, axis=0)
    pooled = squares.sum(axis=0) / np.maximum(folds - 1, 0).sum(axis=0)
    return np.maximum(squares / np.maximum(folds - 1, 1), pooled) / counts, folds


def _noise_in_differences(sums: Array, n: Array, variances: Array) -> Array:
    """The score's bias."""
    means = sums.sum(axis=0) / n.sum(axis=0)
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
    source: Units, selected: Rows, count: int, method: str, edges: Array, alike: Array | None
) -> UnitJob:
    """`auroc` or `overlap` of each class. `edges` are float32, for every unit of the layer."""
    is_exact = np.pad(edges[:, 1:] == np.nextafter(edges[:, :-1], np.inf), [(0, 0), (1, 1)])
    summary = Piecewise(functools.partial(_from_histograms, method, is_exact, alike))
    counting = *source, selected, FOLDS * count, Histogram(edges)
    return UnitJob(*counting, statistics={"counts"}, summary=summary)


def _from_histograms(
    method: str, is_exact: Array, alike: Array | None, statistics: dict[str, Array], units: Array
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
    else:
        margin = _margin_if_apart(scores[0], total.sum(axis=2))
        low, high = low - margin, high + margin
    low, high = np.clip([low, high], 0, 1)
    p, q = (part * ~is_exact for part in _fractions(total))
    # Pairs within a bin count as ties. Within a bin, two histograms may not overlap at all.
    doubt = (p * q).sum(axis=2) / 2 if method == "auroc" else np.minimum(p, q).max(axis=2)
    n = np.broadcast_to(n.sum(axis=0), low.shape)
    found = {"score": scores[0], "low": low, "high": high, "n": n, "tolerance": doubt}
    if alike is not None:
        found["p"] = (_p_of_ranks if method == "auroc" else _p_of_bins)(counts, total, alike)
    return found


def _margin_if_apart(areas: Array, sizes: Array) -> Array:
    """Newcombe's margin [class, unit] for an AUROC of 0 or 1, where the jackknife sees none."""
    margin, is_apart = np.zeros(areas.shape), (areas == 0) | (areas == 1)
    pairs = np.column_stack([sizes[is_apart], (sizes.sum(axis=0) - sizes)[is_apart]])
    pairs, places = np.unique(pairs, axis=0, return_inverse=True)
    highs = [score_interval(0.0, Sizes(*pair).area_variance, 0, 1)[1] for pair in pairs]
    margin[is_apart] = np.array(highs)[places.ravel()]
    return margin


def _p_of_ranks(counts: Array, total: Array, alike: Array) -> Array:
    """The test of a class's mean rank: Mann and Whitney's, for tokens in groups."""
    pooled = total.sum(axis=0)
    ranks = pooled.cumsum(axis=1) - pooled / 2 - pooled.sum(axis=1, keepdims=True) / 2
    sums, squares = np.einsum("fcub,ub->fcu", counts, ranks), (pooled * ranks**2).sum(axis=1)
    return significance.against_the_rest(counts.sum(axis=3), sums, squares, alike)


def _p_of_bins(counts: Array, total: Array, alike: Array) -> Array:
    """The test of whether any bin holds another share of a class than of the rest."""
    pooled, sizes = total.sum(axis=0), counts.sum(axis=3, keepdims=True)
    shares = pooled / pooled.sum(axis=1, keepdims=True)
    sums, squares = counts - sizes * shares, pooled * (1 - shares)
    each = significance.against_the_rest(sizes, sums, squares, alike[..., None])
    return significance.any_of(each, axis=2)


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
