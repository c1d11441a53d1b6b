"""The analyses that are one query, and so are planned like any other."""

import functools
from collections.abc import Callable, Iterator

import pyarrow as pa

from actstore.common.errors import positive, whole_number
from actstore.queries.data import Data
from actstore.queries.sql.parse.arguments import Expressions, expression, named
from actstore.queries.sql.parse.dialect import quote
from actstore.queries.sql.run import query as engine
from actstore.store.reader import Store

Query = Callable[[], Iterator[pa.RecordBatch]]


def correlate(data: Data, layer: str, target: str, where: str | None, by: Expressions) -> Query:
    store = data.store
    width = store.layer(layer).spec.units
    _, value = expression(store, target, "target")
    keys = named(store, by, "by", taken=("unit", "r", "n"))
    tokens, shown = _tokens(store, layer, keys, where, __target=f"{value}::DOUBLE")
    listed = "".join(f"{quote(name)}, " for name in keys)
    query = f"""
        SELECT {listed} unnest(range({width})) AS unit, unnest(r) AS r, unnest(n)::BIGINT AS n
        FROM (
            SELECT {listed} corr(__layer, __target) AS r, regr_count(__layer, __target) AS n
            FROM {tokens} GROUP BY ALL
        ) ORDER BY {listed} unit"""
    return functools.partial(engine.run, store, query, data.resources, shown=shown)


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
    tokens, shown = _tokens(store, layer, keys, where)
    listed = ", ".join(map(quote, keys))
    average = "avg(__layer)"
    if threshold is not None:
        bound = f"{positive('threshold', threshold)!r}::FLOAT"
        average = f"avg((__layer > {bound})::INT) - avg((__layer < -{bound})::INT)"
    query = f"""
        SELECT * FROM (
            SELECT {listed}{listed and ","} list_max(count(__layer)) AS n, {average} AS mean
            FROM {tokens} {listed and f"GROUP BY {listed}"}
        ) WHERE n >= {whole_number("min_count", min_count, 0)} {listed and f"ORDER BY {listed}"}"""
    return functools.partial(engine.run, store, query, data.resources, shown=shown)


def _tokens(
    store: Store, layer: str, keys: dict[str, str], where: str | None, **more: str
) -> tuple[str, dict[str, str]]:
    """What follows FROM, and the SQL that each of its internal columns stands for.

    Keys and targets are evaluated before `where`, so lead(pos) is the next token's.
    """
    _, keep = expression(store, "true" if where is None else where, "where")
    shown = {"__layer": quote(store.layer(layer).name), "__keep": keep, **more}
    columns = [f"{value} AS {name}" for name, value in shown.items()]
    columns += [f"{value} AS {quote(name)}" for name, value in keys.items()]
    return f"(SELECT {', '.join(columns)} FROM tokens) WHERE __keep", shown
