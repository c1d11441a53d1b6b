"""One unit, or any number about a token, at each value of a target."""

import numpy as np
import pyarrow as pa

from actstore.common.errors import ActstoreError, whole_number
from actstore.queries.analyses.classes import classes
from actstore.queries.data import Data
from actstore.queries.selection.targets import as_numbers, is_number
from actstore.queries.sql.parse.arguments import named

QUARTILES = {"q1": 0.25, "median": 0.5, "q3": 0.75}


def profile(data: Data, value: str, target: str, where: str | None, bins: int) -> pa.Table:
    """Summarise `value` by `target`, in quantile bins if that has over `bins` numeric values."""
    bins, (shown, sql) = whole_number("bins", bins, 1), data.expression(value, "value")
    taken = "n", "mean", "sd", *QUARTILES
    ((name, key),) = named(data.store, [target], "target", taken).items()
    tokens = data.select(where, {"x": key, "y": sql})
    rows, columns = tokens.rows, tokens.values
    y = as_numbers(columns["y"], shown, rows)
    known = ~np.isnan(y) & np.asarray(columns["x"].is_valid())
    if not known.any():
        raise ActstoreError(f"No selected token has a value of both {shown} and {name}.")
    column, y = columns["x"].filter(known), y[known]
    codes, labels = classes(column)
    if is_number(column) and len(labels) > bins:
        x = as_numbers(column, name, rows[known])
        edges = np.quantile(x, np.arange(1, bins) / bins)
        codes = np.unique(np.searchsorted(edges, x), return_inverse=True)[1]
        labels = np.bincount(codes, x) / np.bincount(codes)
    quartiles = ", ".join(f"q[{number}] AS {name}" for number, name in enumerate(QUARTILES, 1))
    table = data.sql(
        f"""SELECT n, mean, sd, {quartiles} FROM (
            SELECT code, count(*) AS n, avg(y) AS mean, stddev(y) AS sd,
                   quantile_cont(y, {list(QUARTILES.values())}) AS q
            FROM pairs GROUP BY code
        ) ORDER BY code""",
        {"pairs": pa.table({"code": codes, "y": y})},
    )
    return table.add_column(0, name, [labels])
