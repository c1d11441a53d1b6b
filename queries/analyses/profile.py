"""One unit, or any number about a token, at each value of a target."""

import math

import numpy as np
import pyarrow as pa

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError, whole_number
from actstore.queries.analyses.classes import labels_of
from actstore.queries.analyses.tables import table_of
from actstore.queries.analyses.tally import Tally
from actstore.queries.data import Data
from actstore.queries.selection.labels import places
from actstore.queries.selection.targets import as_numbers, is_number
from actstore.queries.selection.tokens import Block
from actstore.queries.sql.parse.arguments import named

QUARTILES = {"q1": 0.25, "median": 0.5, "q3": 0.75}


def profile(data: Data, value: str, target: str, where: str | None, bins: int) -> pa.Table:
    """Summarise `value` by `target`, in quantile bins if that has over `bins` numeric values."""
    bins, (shown, sql) = whole_number("bins", bins, 1), data.expression(value, "value")
    taken = "n", "mean", "sd", *QUARTILES
    ((name, key),) = named(data.store, [target], "target", taken).items()
    tokens = data.select(where, {"x": key, "y": sql})
    tokens = tokens.where(lambda block: block.is_known("x") & block.is_known("y"))
    if next(iter(tokens), None) is None:
        raise ActstoreError(f"No selected token has a value of both {shown} and {name}.")

    def x_of(block: Block) -> Array:
        return as_numbers(block.values["x"], name, block.rows)

    is_numeric, edges = is_number(tokens.empty.values["x"]), None
    labels = labels_of(tokens, "x", bins if is_numeric else math.inf)
    if is_numeric and len(labels) > bins:
        edges = Tally(map(x_of, tokens), data.resources).quantiles(np.arange(1, bins) / bins)
    size = len(labels) if edges is None else bins
    n, sum_x = np.zeros(size, np.int64), np.zeros(size)

    def pairs(block: Block) -> Array:
        if edges is None:
            codes = places(block.values["x"], labels)
        else:
            codes = edges.searchsorted(x := x_of(block))
            sum_x[:] += np.bincount(codes, x, size)
        n[:] += np.bincount(codes, None, size)
        return codes + 1j * as_numbers(block.values["y"], shown, block.rows)

    summary = _summary(Tally(map(pairs, tokens), data.resources), n)
    labels = labels if edges is None else sum_x / np.maximum(n, 1)
    return table_of({name: labels, **summary}).filter(n > 0)


def _summary(pairs: Tally, n: Array) -> dict[str, Array]:
    """The statistics of each group, from a tally of group + value * i, and the groups' sizes."""
    ranks = np.maximum(n - 1, 0) * np.array(list(QUARTILES.values()))[:, None]
    below, above = pairs.at(n.cumsum() - n + np.array([np.floor(ranks), np.ceil(ranks)])).imag
    quartiles = dict(zip(QUARTILES, below + (above - below) * (ranks % 1), strict=True))
    sums, squares, origin = np.zeros(len(n)), np.zeros(len(n)), quartiles["median"]
    for values, counts in pairs:
        groups = values.real.astype(np.int64)
        y = values.imag - origin[groups]
        sums += np.bincount(groups, counts * y, len(n))
        squares += np.bincount(groups, counts * y * y, len(n))
    with np.errstate(invalid="ignore", divide="ignore"):
        sd = np.sqrt(np.maximum(squares - sums**2 / n, 0) / (n - 1))
        return {"n": n, "mean": origin + sums / n, "sd": sd, **quartiles}
