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


def histogram(shape: Shape, asked: Asked) -> dict[str, Any]:
    chosen_unit(shape, asked)
    layer, unit, where = asked["layer"], asked.number("unit"), asked.given("where")
    return {"bins": call(shape, "histogram", layer, unit, where=where, bins=BINS).json()}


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


def extremes(shape: Shape, asked: Asked) -> dict[str, Any]:
    unit = chosen_unit(shape, asked)
    summary = query(
        shape,
        f"SELECT count({unit}) AS n, avg({unit}) AS mean, stddev({unit}) AS sd,",
        f"       min({unit}) AS min, max({unit}) AS max,",
        f"       arg_max(token_id, {unit}, {LISTED}) AS highest,",
        f"       arg_min(token_id, {unit}, {LISTED}) AS lowest",
        f"FROM {shape.selection(asked.given('where'))}",
    ).json()
    (row,) = summary["rows"]
    centres = [*(row["highest"] or []), *(row["lowest"] or [])]
    return {"summary": summary, "contexts": contexts(shape, centres, f"{unit} AS value").json()}


def types(shape: Shape, asked: Asked) -> dict[str, Any]:
    """The word types with the highest and the lowest means."""
    if not (text := shape.text()):
        raise actstore.ActstoreError("Word types need the column `word`, which this store lacks.")
    unit, least = chosen_unit(shape, asked), asked.number("count") or LEAST_COUNT
    where = asked.given("where")
    found = query(
        shape,
        "SELECT * FROM (",
        f"  SELECT {shape.word()}, count({unit}) AS n, avg({unit}) AS mean",
        f"  FROM {shape.selection(where)} GROUP BY {text}",
        f") WHERE n >= {least}",
        f"QUALIFY row_number() OVER (ORDER BY mean DESC, word) <= {LISTED}",
        f"     OR row_number() OVER (ORDER BY mean, word DESC NULLS FIRST) <= {LISTED}",
        "ORDER BY mean DESC, word",
    )
    condition = where and shape.expression(where)  # for the links to each type's sentences
    return {"least": least, "condition": condition, "types": found.json()}


def warm_up(shape: Shape) -> None:
    """Load the libraries and kernels that this view needs, on a few tokens."""
    asked = Asked(layer=next(iter(shape.layers), ""), where="token_id < 100", by="token_id")
    shape.dataset.sql("SELECT count(*) FROM tokens")
    for handler in (extremes, histogram, profile, types):
        handler(shape, asked)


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
