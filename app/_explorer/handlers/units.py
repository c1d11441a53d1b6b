"""What there is to know about one unit."""

from typing import Any

import numpy as np
import pyarrow as pa

import actstore
from actstore._explorer.handlers.sentences import contexts
from actstore._explorer.handlers.shape import Asked, Shape, quoted
from actstore._explorer.handlers.steps import Step, call, query

BINS = 40
GROUPS = 50
LISTED = 10
LEAST_COUNT = 5
STATISTICS = ("n", "mean", "sd", "q1", "median", "q3")  # the columns of a profile


def extremes(shape: Shape, asked: Asked) -> dict[str, Any]:
    """The highest and the lowest tokens, among their neighbours."""
    found = query(shape, _extremes_query(shape, asked)).json()
    value = f"{chosen_unit(shape, asked)} AS value"
    return {"extremes": found, "contexts": contexts(shape, _centres(found), value).json()}


def preview(shape: Shape, asked: Asked) -> dict[str, Any]:
    """The `extremes` if the index lists them, and the bytes that the other questions would read.

    It reads no tile, so the neighbours come without their values.
    """
    unit, by = chosen_unit(shape, asked), asked["by"]
    read = f"{unit}, {quoted(by) if by in shape.named() else by}"
    rest = _bytes_read(shape, f"SELECT {read} FROM {shape.selection(asked.given('where'))}")
    if asked.given("where") or _bytes_read(shape, sql := _extremes_query(shape, asked)):
        return {"bytes": rest}
    found = query(shape, sql).json()
    return {"bytes": rest, "extremes": found, "contexts": contexts(shape, _centres(found)).json()}


def histogram(shape: Shape, asked: Asked) -> dict[str, Any]:
    """The counts in equal bins. Each row also has the unit's statistics, from the same scan."""
    bins = query(
        shape,
        f"WITH unit AS MATERIALIZED {_values(shape, asked)}, summary AS (",
        "  SELECT count(value) AS tokens, avg(value) AS mean, stddev(value) AS sd,",
        "         min(value)::DOUBLE AS min, max(value)::DOUBLE AS max,",
        "         if(min = max, greatest(1, abs(min) / 2 ** 20), max - min) AS span,",
        "         if(min = max, min - span / 2, min) AS start",
        "  FROM unit",
        "), counts AS (",
        f"  SELECT least(floor((value - start) * {BINS} / span), {BINS - 1}) AS bin,",
        "         count(value) AS n FROM unit, summary GROUP BY bin",
        ")",
        f"SELECT start + bin / {BINS} * span AS low, start + (bin + 1) / {BINS} * span AS high,",
        "       coalesce(n, 0) AS n, coalesce(n / nullif(tokens, 0), 0) AS share,",
        "       tokens, mean, sd, min, max",
        f"FROM summary, range({BINS}) AS bins(bin) LEFT JOIN counts USING (bin) ORDER BY bin",
    )
    return {"bins": bins.json()}


def profile(shape: Shape, asked: Asked) -> dict[str, Any]:
    """A unit at each of the commonest classes of `by`, or in bins if that has many numbers."""
    unit, by, where = chosen_unit(shape, asked), asked["by"], asked.given("where")
    if asked.number("fires"):
        where = shape.condition(f"{unit} > 0", where)
        if not len(query(shape, f"SELECT 1 FROM {shape.selection(where)} LIMIT 1").table):
            return {}
    if by.lower() in STATISTICS:
        by = f"{quoted(by)} AS by_{by}"
    found = call(shape, "profile", unit, by, where=where, bins=GROUPS)
    sizes = found.table["n"].to_numpy()
    commonest = np.sort(np.argsort(-sizes, kind="stable")[:GROUPS])
    pandas = f"nlargest({GROUPS}, 'n').sort_index()" if len(sizes) > GROUPS else ""
    ranges = _ranges(shape, unit, by, where, sizes) if _may_be_binned(found.table) else None
    return {
        "key": found.table.column_names[0],
        "ranges": ranges and ranges.json(),
        "count": len(sizes),
        "groups": found.keep(commonest, pandas).json(),
    }


def types(shape: Shape, asked: Asked) -> dict[str, Any]:
    """The word types with the highest and the lowest means."""
    if not shape.text():
        raise actstore.ActstoreError("Word types need the column `word`, which this store lacks.")
    least, where = asked.number("count") or LEAST_COUNT, asked.given("where")
    found = query(
        shape,
        "SELECT * FROM (",
        "  SELECT word, count(value) AS n, avg(value) AS mean",
        f"  FROM {_values(shape, asked, shape.word())} GROUP BY word",
        f") WHERE n >= {least}",
        f"QUALIFY row_number() OVER (ORDER BY mean DESC, word) <= {LISTED}",
        f"     OR row_number() OVER (ORDER BY mean, word DESC NULLS FIRST) <= {LISTED}",
        "ORDER BY mean DESC, word",
    )
    condition = where and shape.expression(where)  # for the links to each type's sentences
    return {"least": least, "condition": condition, "types": found.json()}


def _extremes_query(shape: Shape, asked: Asked) -> str:
    unit = chosen_unit(shape, asked)
    return (
        f"SELECT arg_max(token_id, {unit}, {LISTED}) AS highest, max({unit}, {LISTED}) AS maxima,\n"
        f"       arg_min(token_id, {unit}, {LISTED}) AS lowest, min({unit}, {LISTED}) AS minima\n"
        f"FROM {shape.selection(asked.given('where'))}"
    )


def _centres(extremes: dict[str, Any]) -> list[int]:
    (row,) = extremes["rows"]
    return [*(row["highest"] or []), *(row["lowest"] or [])]


def _bytes_read(shape: Shape, sql: str) -> int:
    return sum(query(shape, f"EXPLAIN {sql}").table["bytes"].to_pylist())


def _values(shape: Shape, asked: Asked, *more: str) -> str:
    """A subquery with the unit's `value` at each selected token.

    DuckDB aggregates it. For one unit that is nearly as quick as the engine's kernels, which a
    new worker would take longer to load, or to compile, than to draw the whole view.
    """
    items = ", ".join([*more, f"{chosen_unit(shape, asked)} AS value"])
    return f"(SELECT {items} FROM {shape.selection(asked.given('where'))})"


def _may_be_binned(profile: pa.Table) -> bool:
    return pa.types.is_floating(profile[0].type) and len(profile) <= GROUPS


def _ranges(shape: Shape, unit: str, by: str, where: str | None, sizes: np.ndarray) -> Step | None:
    """The least and the greatest `by` in each group of a profile, unless the groups are no bins.

    Bins hold the tokens in order of `by`, so their sizes tell which values each has.
    """
    fits = f"{shape.expression(where or 'true')} AND {unit} IS NOT NULL"
    found = query(
        shape,
        "SELECT min(x) AS low, max(x) AS high FROM (",
        "  SELECT x, sum(count(*)) OVER (ORDER BY x) AS tokens",
        f"  FROM (SELECT {quoted(by) if by in shape.named() else by}, {fits} FROM tokens)",
        "  AS pairs(x, fits) WHERE fits AND x IS NOT NULL GROUP BY x",
        f") AS seen ASOF JOIN unnest({sizes.cumsum().tolist()}) AS bins(tokens)",
        "ON seen.tokens <= bins.tokens GROUP BY bins.tokens ORDER BY low",
    )
    return None if found.table["low"] == found.table["high"] else found


def chosen_unit(shape: Shape, asked: Asked) -> str:
    return shape.unit(asked["layer"], asked.number("unit"))
