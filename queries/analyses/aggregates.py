"""The analyses that are one query, and so are planned like any other."""

import functools
from collections.abc import Callable, Iterator

import pyarrow as pa

from actstore.queries.analyses.data import Data
from actstore.queries.analyses.expressions import Expressions, expression, named
from actstore.queries.sql import engine
from actstore.queries.sql.dialect import quote
from actstore.store.errors import positive, whole_number
from actstore.store.reader import Store

Query = Callable[[], Iterator[pa.RecordBatch]]


def correlate(data: Data, layer: str, target: str, where: str | None, by: Expressions) -> Query:
    store = data.store
    width = store.layer(layer).spec.units
    _, value = expression(store, target, "target")
    keys = named(store, by, "by", taken=("unit", "r", "n"))
    tokens = _tokens(store, layer, keys, where, f"({value})::DOUBLE AS __target")
    listed = "".join(f"{quote(name)}, " for name in keys)
    query = f"""
        SELECT {listed} unnest(range({width})) AS unit, unnest(r) AS r, unnest(n)::BIGINT AS n
        FROM (
            SELECT {listed} corr(__layer, __target) AS r, regr_count(__layer, __target) AS n
            FROM {tokens} GROUP BY ALL
        ) ORDER BY {listed} unit"""
    return functools.partial(engine.run, store, query, data.resources)


def mean(
    data: Data,
    layer: str,
    where: str | None,
    by: Expressions,
    min_count: int,
    threshold: float | None,
) -> Query:
    store = data.store
    keys = named(store, by, "by", taken=("n", "mean"))
    listed = ", ".join(map(quote, keys))
    average = "avg(__layer)"
    if threshold is not None:
        bound = f"{positive('threshold', threshold)!r}::FLOAT"
        average = f"avg((__layer > {bound})::INT) - avg((__layer < -{bound})::INT)"
    query = f"""
        SELECT * FROM (
            SELECT {listed}{listed and ","} list_max(count(__layer)) AS n, {average} AS mean
            FROM {_tokens(store, layer, keys, where)} {listed and f"GROUP BY {listed}"}
        ) WHERE n >= {whole_number("min_count", min_count, 0)} {listed and f"ORDER BY {listed}"}"""
    return functools.partial(engine.run, store, query, data.resources)


def _tokens(store: Store, layer: str, keys: dict[str, str], where: str | None, *more: str) -> str:
    """Keys and targets are evaluated before `where`, so lead(pos) is the next token's."""
    _, keep = expression(store, "true" if where is None else where, "where")
    columns = [f"{quote(store.layer(layer).name)} AS __layer", f"{keep} AS __keep", *more]
    columns += [f"{value} AS {quote(name)}" for name, value in keys.items()]
    return f"(SELECT {', '.join(columns)} FROM tokens) WHERE __keep"
