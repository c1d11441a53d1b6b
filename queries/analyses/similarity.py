"""How alike two layers are, as wholes and unit by unit."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from actstore.common.aliases import Names
from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError, positive, warn
from actstore.queries.analyses import dominance, held_out, resampling
from actstore.queries.analyses.scatter import scatter
from actstore.queries.analyses.tables import table_of
from actstore.queries.data import Data
from actstore.queries.engine.row_job import Arrays, RowJob, Units
from actstore.queries.selection.rows import SelectedRows
from actstore.queries.selection.tokens import Tokens
from actstore.queries.sql.parse.arguments import Expressions, listed
from actstore.store.layers.layer import Layer

MOST_BIAS = 0.05  # of a CKA, without a warning
TOKENS_PER_DIMENSION = 10  # that a canonical correlation needs (Raghu and others 2017)
LEAST_VARIANCE = 1e-10  # of a component that is not rounding error, as a share of the largest


class _Correlations:
    """Correlations between these layers' units, over the tokens that lack no value in any."""

    def __init__(self, data: Data, layers: list[Layer], tokens: Tokens) -> None:
        sources = [*map(Units.every, dict.fromkeys(layers))]
        self._data, self.rows = data, data.complete(sources, tokens).rows()
        self._sums = {s.layer: scatter(data, s, self.rows, diagonal=True) for s in sources}
        self.n = self._sums[layers[0]].n

    def warn_if_dominated(self) -> None:
        found = (dominance.Lengths(Units.every(k), v.lengths) for k, v in self._sums.items())
        dominance.warn_if_dominated(self._data, found)

    def spread(self, layer: Layer) -> Array:
        """Each unit's standard deviation."""
        return np.sqrt(self._sums[layer].xx / self.n)

    def reduce(
        self, a: Layer, b: Layer, summary: Callable[[Array], Arrays], dtype: Any = np.float32
    ) -> Arrays:
        """Apply `summary` to the correlations [unit of a, unit of b], with 0 for constant units.

        One more result follows: the mean product of a token's squared distances from the means.
        """
        sums = [self._sums[layer] for layer in dict.fromkeys((a, b))]
        origin = np.concatenate([s.mean for s in sums]).astype(dtype)
        factors = np.concatenate([(s.xx > 0) / s.spread for s in sums]).astype(dtype)
        job = RowJob(
            [*map(Units.every, dict.fromkeys((a, b)))],
            self.rows,
            functools.partial(_products, origin, factors, a.spec.units, b.spec.units),
            state_bytes=8 * a.spec.units * b.spec.units,
            summary=functools.partial(_centred, summary, self.n),
        )
        self._data.run(job)
        return job.results


def _products(
    origin: Array, factors: Array, a: int, b: int, block: Array, _: SelectedRows
) -> Arrays:
    block = block.astype(origin.dtype, copy=False)
    block -= origin
    x, y = block[:, :a], block[:, -b:]
    squares = [np.einsum("ru,ru->r", part, part, dtype=np.float64) for part in (x, y)]
    block *= factors
    return x.T @ y, block.sum(axis=0, dtype=np.float64), np.dot(*squares)


def _centred(summary: Callable[[Array], Arrays], n: int, totals: Arrays) -> Arrays:
    products, sums, own = totals
    a, b = products.shape
    return *summary(np.clip((products - np.outer(sums[:a] / n, sums[-b:])) / n, -1, 1)), own / n


def _pairs(
    data: Data, layers: Names, others: Names | None, where: str | None
) -> tuple[list[tuple[Layer, Layer]], _Correlations]:
    rows, columns = data.layers(layers), data.layers(layers if others is None else others)
    widest = max(map(Units.every, rows + columns), key=lambda source: len(source.units))
    data.check_products(widest, widest)
    correlations = _Correlations(data, rows + columns, data.select(where))
    correlations.warn_if_dominated()
    return list(itertools.product(rows, columns)), correlations


def _named(pairs: list[tuple[Layer, Layer]]) -> dict[str, list[str]]:
    return {"layer": [a.name for a, _ in pairs], "other": [b.name for _, b in pairs]}


def cka(
    data: Data, layers: Names, others: Names | None, where: str | None, debiased: bool
) -> pa.Table:
    pairs, correlations = _pairs(data, layers, others, where)
    n = correlations.n

    @functools.cache
    def hsic(a: Layer, b: Layer) -> Array:
        """The sum of two layers' squared covariances, and the same without its bias.

        That is Song and others' (2012) estimator, but for a factor that depends on n alone.
        """
        if a.name > b.name:
            return hsic(b, a)
        x, y = (correlations.spread(layer) ** 2 for layer in (a, b))
        squares, own = correlations.reduce(a, b, functools.partial(_squares, x, y))
        bias = (own - x.sum() * y.sum() / (n - 1)) / (n - 2) if n > 3 else np.nan
        return np.array([squares, squares - bias])

    def size(a: Layer) -> Array:
        return np.sqrt(np.where(hsic(a, a) > 1e-9 * hsic(a, a)[0], hsic(a, a), np.nan))

    biased, fair = np.clip([hsic(a, b) / size(a) / size(b) for a, b in pairs], -1, 1).T
    if debiased:
        return table_of({**_named(pairs), "cka": fair, "biased": biased, "n": n})
    if (biased - fair > MOST_BIAS).any():
        a, b = pairs[worst := np.nanargmax(biased - fair)]
        warn(
            f"With {n:,} tokens, CKA is biased: it is {biased[worst]:.2f} for {a.name} and "
            f"{b.name}, and {fair[worst]:.2f} without the bias. Give debiased=True (--debiased)."
        )
    return table_of({**_named(pairs), "cka": biased, "n": n})


def _squares(a: Array, b: Array, r: Array) -> Arrays:
    return (a @ r**2 @ b,)


def svcca(
    data: Data, layers: Names, others: Names | None, where: str | None, variance: float
) -> pa.Table:
    if positive("variance", variance) > 1:
        raise ActstoreError(f"variance is {variance!r}. Give a share of at most 1, such as 0.99.")
    pairs, correlations = _pairs(data, layers, others, where)

    @functools.cache
    def whitening(layer: Layer) -> Array:
        summary = functools.partial(_whitening, correlations.spread(layer), variance)
        return correlations.reduce(layer, layer, summary, np.float64)[0]

    @functools.cache
    def score(a: Layer, b: Layer) -> float:
        if a.name > b.name:
            return score(b, a)
        if not (whitening(a).size and whitening(b).size):
            return np.nan
        summary = functools.partial(_canonical, whitening(a), whitening(b))
        return 1.0 if a is b else float(correlations.reduce(a, b, summary, np.float64)[0])

    sizes = np.array([[whitening(layer).shape[1] for layer in pair] for pair in pairs])
    if (n := correlations.n) < TOKENS_PER_DIMENSION * (most := sizes.max()):
        warn(
            f"SVCCA keeps up to {most:,} dimensions, and on {n:,} tokens even noise would score "
            f"about {0.85 * np.sqrt(most / n):.1f}. Select {TOKENS_PER_DIMENSION} tokens for each "
            "dimension, or lower `variance`."
        )
    columns = {**_named(pairs), "svcca": list(itertools.starmap(score, pairs))}
    return table_of({**columns, "dimensions": sizes[:, 0], "other_dimensions": sizes[:, 1], "n": n})


def _whitening(spread: Array, share: float, r: Array) -> Arrays:
    """The map [unit, component] from standardised units to the fewest components that hold this
    share of the variance, each scaled to variance 1."""
    variances, axes = (found[..., ::-1] for found in np.linalg.eigh(r * np.outer(spread, spread)))
    before = variances.cumsum() - variances
    kept = (before < share * variances.sum()) & (variances > LEAST_VARIANCE * variances[0])
    return (spread[:, None] * axes[:, kept] / np.sqrt(variances[kept]),)


def _canonical(a: Array, b: Array, r: Array) -> Arrays:
    return (np.minimum(np.linalg.svd(a.T @ r @ b, compute_uv=False), 1).mean(),)


def match_units(
    data: Data,
    layer: str,
    other: str,
    where: str | None,
    one_to_one: bool,
    test: str | None,
    group: Expressions,
) -> pa.Table:
    a, b = data.store.layer(layer), data.store.layer(other)
    data.check_products(Units.every(a), Units.every(b))
    if test is None:
        if listed(group):
            raise ActstoreError("`group` says what `held_out` must not cut. Give both or neither.")
        sides = [data.select(where)]
    else:
        keys = resampling.group_keys(data, group)
        held_out.check(data, tokens := data.select(where, {**keys, **held_out.column(data, test)}))
        sides = [tokens.where(functools.partial(held_out.is_on, side)) for side in (0, 1)]
    chosen, *tested = (_Correlations(data, [a, b], tokens) for tokens in sides)
    chosen.warn_if_dominated()
    best = functools.partial(_best, chosen.spread(a) > 0, chosen.spread(b) > 0, a is b, one_to_one)
    match, r, _ = chosen.reduce(a, b, best)
    columns = {"unit": np.arange(len(r)), "match": pa.array(match, mask=np.isnan(r))}
    columns |= {"r": r, "n": chosen.n}
    for again in tested:
        there, _ = again.reduce(a, b, functools.partial(_at, match))
        is_defined = ~np.isnan(r) & (again.spread(a) > 0) & (again.spread(b)[match] > 0)
        columns |= {"held_out_r": np.where(is_defined, there, np.nan), "held_out_n": again.n}
    return table_of(columns)


def _best(a: Array, b: Array, is_same_layer: bool, one_to_one: bool, r: Array) -> Arrays:
    """Each unit's match and its r, which is NaN if it has none. `a` and `b` say which vary."""
    r[~a], r[:, ~b] = np.nan, np.nan
    if is_same_layer:
        np.fill_diagonal(r, np.nan)
    if not one_to_one:
        match = np.nan_to_num(np.abs(r), nan=-1).argmax(axis=1)
        return match, *_at(match, r)
    from scipy.optimize import linear_sum_assignment

    units, partners = linear_sum_assignment(np.nan_to_num(np.abs(r)), maximize=True)
    match, found = np.zeros(len(r), np.int64), np.full(len(r), np.nan)
    match[units], found[units] = partners, r[units, partners]
    return match, found


def _at(match: Array, r: Array) -> Arrays:
    return (r[range(len(r)), match],)
