"""How alike two layers are, as wholes and unit by unit."""

import functools
import itertools
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from actstore.common.aliases import Names
from actstore.common.arrays import Array
from actstore.queries.analyses.scatter import scatter
from actstore.queries.analyses.tables import table_of
from actstore.queries.data import Data
from actstore.queries.engine.row_job import Arrays, RowJob, Units
from actstore.queries.selection.rows import SelectedRows
from actstore.store.layers.layer import Layer


class _Correlations:
    """Correlations between these layers' units, over the tokens that lack no value in any."""

    def __init__(self, data: Data, layers: list[Layer], where: str | None) -> None:
        sources = [*map(Units.every, dict.fromkeys(layers))]
        self._data, self._rows = data, data.complete(sources, data.select(where)).rows()
        self._sums = {s.layer: scatter(data, s, self._rows, diagonal=True) for s in sources}
        self.n = self._sums[layers[0]].n

    def spread(self, layer: Layer) -> Array:
        """Each unit's standard deviation."""
        return np.sqrt(self._sums[layer].xx / self.n)

    def reduce(self, a: Layer, b: Layer, summary: Callable[[Array], Arrays]) -> Arrays:
        """Apply `summary` to the correlations [unit of a, unit of b], with 0 for constant units."""
        sums = [self._sums[layer] for layer in dict.fromkeys((a, b))]
        origin = np.concatenate([s.mean for s in sums]).astype(np.float32)
        factors = np.concatenate([(s.xx > 0) / s.spread for s in sums]).astype(np.float32)
        job = RowJob(
            [*map(Units.every, dict.fromkeys((a, b)))],
            self._rows,
            functools.partial(_products, origin, factors, a.spec.units, b.spec.units),
            state_bytes=8 * a.spec.units * b.spec.units,
            summary=functools.partial(_centred, summary, self.n),
        )
        self._data.run(job)
        return job.results


def _products(
    origin: Array, factors: Array, a: int, b: int, block: Array, _: SelectedRows
) -> Arrays:
    block -= origin
    block *= factors
    return block[:, :a].T @ block[:, -b:], block.sum(axis=0, dtype=np.float64)


def _centred(summary: Callable[[Array], Arrays], n: int, totals: Arrays) -> Arrays:
    products, sums = totals
    a, b = products.shape
    return summary(np.clip((products - np.outer(sums[:a] / n, sums[-b:])) / n, -1, 1))


def cka(data: Data, layers: Names, others: Names | None, where: str | None) -> pa.Table:
    rows, columns = data.layers(layers), data.layers(layers if others is None else others)
    widest = max(map(Units.every, rows + columns), key=lambda source: len(source.units))
    data.check_products(widest, widest)
    correlations = _Correlations(data, rows + columns, where)

    @functools.cache
    def squares(a: Layer, b: Layer) -> float:
        """The sum of the squared covariances between two layers' units."""
        if a.name > b.name:
            return squares(b, a)
        variances = (correlations.spread(layer) ** 2 for layer in (a, b))
        return float(correlations.reduce(a, b, functools.partial(_squares, *variances))[0])

    pairs = list(itertools.product(rows, columns))
    scores = [
        squares(a, b) / (np.sqrt(squares(a, a)) * np.sqrt(squares(b, b)) or np.nan)
        for a, b in pairs
    ]
    names = {"layer": [a.name for a, _ in pairs], "other": [b.name for _, b in pairs]}
    return table_of({**names, "cka": np.minimum(scores, 1), "n": correlations.n})


def _squares(a: Array, b: Array, r: Array) -> Arrays:
    return (a @ r**2 @ b,)


def match_units(data: Data, layer: str, other: str, where: str | None) -> pa.Table:
    a, b = data.store.layer(layer), data.store.layer(other)
    data.check_products(Units.every(a), Units.every(b))
    correlations = _Correlations(data, [a, b], where)
    best = functools.partial(_best, correlations.spread(b) > 0, a is b)
    match, r = correlations.reduce(a, b, best)
    undefined = (correlations.spread(a) == 0) | np.isnan(r)
    found = {"match": pa.array(match, mask=undefined), "r": pa.array(r, mask=undefined)}
    return table_of({"unit": np.arange(len(r)), **found, "n": correlations.n})


def _best(varies: Array, is_same_layer: bool, r: Array) -> Arrays:
    r[:, ~varies] = np.nan
    if is_same_layer:
        np.fill_diagonal(r, np.nan)
    match = np.nan_to_num(np.abs(r), nan=-1).argmax(axis=1)
    return match, r[range(len(r)), match]
