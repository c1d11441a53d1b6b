"""The analyses that are one query, and so are planned like any other."""

import functools
from collections.abc import Callable, Iterator

import pyarrow as pa

from actstore.common.errors import positive, whole_number
from actstore.queries.data import Data
from actstore.queries.selection.selection import Selection
from actstore.queries.sql.parse.arguments import Expressions, named
from actstore.queries.sql.parse.dialect import quote
from actstore.queries.sql.run.query import run

Query = Callable[[], Iterator[pa.RecordBatch]]


def correlate(data: Data, layer: str, target: str, where: str | None, by: Expressions) -> Query:
    width = data.store.layer(layer).spec.units
    _, value = data.expression(target, "target")
    keys = named(data.store, by, "by", taken=("unit", "r", "n"))
    selection = _selection(data, layer, where, keys, __target=f"{value}::DOUBLE")
    listed = "".join(f"{quote(name)}, " for name in keys)
    query = f"""
        SELECT {listed} unnest(range({width})) AS unit, unnest(r) AS r, unnest(n)::BIGINT AS n
        FROM (
            SELECT {listed} corr(__layer, __target) AS r, regr_count(__layer, __target) AS n
            FROM ({selection.query()}) GROUP BY ALL
        ) ORDER BY {listed} unit"""
    return functools.partial(run, data.store, query, data.resources, shown=selection.shown)


def mean(
    data: Data,
    layer: str,
    where: str | None,
    by: Expressions,
    min_count: int,
    threshold: float | None,
) -> Query:
    keys = named(data.store, by, "by", taken=("n", "mean"))
    selection = _selection(data, layer, where, keys)
    listed = ", ".join(map(quote, keys))
    average = "avg(__layer)"
    if threshold is not None:
        bound = f"{positive('threshold', threshold)!r}::FLOAT"
        average = f"avg((__layer > {bound})::INT) - avg((__layer < -{bound})::INT)"
    query = f"""
        SELECT * FROM (
            SELECT {listed}{listed and ","} list_max(count(__layer)) AS n, {average} AS mean
            FROM ({selection.query()}) {listed and f"GROUP BY {listed}"}
        ) WHERE n >= {whole_number("min_count", min_count, 0)} {listed and f"ORDER BY {listed}"}"""
    return functools.partial(run, data.store, query, data.resources, shown=selection.shown)


def _selection(
    data: Data, layer: str, where: str | None, keys: dict[str, str], **columns: str
) -> Selection:
    columns = {"__layer": quote(data.store.layer(layer).name), **columns}
    return data.selection(where, columns, {quote(name): sql for name, sql in keys.items()})
