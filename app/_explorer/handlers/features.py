"""What there is to know about a unit that is mostly zero, from the tokens where it fires."""

from typing import Any

from actstore._explorer.handlers.sentences import contexts
from actstore._explorer.handlers.shape import Asked, Shape, literal, quoted
from actstore._explorer.handlers.steps import call, query
from actstore._explorer.handlers.units import BINS, LISTED, chosen_unit

QUANTILES = 5
SAMPLED = 4  # examples from each quantile


def density(shape: Shape, asked: Asked) -> dict[str, Any]:
    """How often a unit is not zero, and the histogram of those values."""
    unit, where = chosen_unit(shape, asked), asked.given("where")
    if _is_whole_sparse_layer(shape, asked):
        source = f"FROM {_rows_of_units(asked)} AND unit = {asked.number('unit')}"
        counts = query(shape, f"SELECT n, density {source}")
    else:
        items = f"count({unit}) AS n, avg(({unit} <> 0)::INT) AS density"
        counts = query(shape, f"SELECT {items} FROM {shape.selection(where)}")
    found = {"counts": counts.json()}
    if counts.table["density"][0].as_py():
        options = {"where": shape.condition(f"{unit} <> 0", where), "bins": BINS}
        bins = call(shape, "histogram", asked["layer"], asked.number("unit"), **options)
        found["bins"] = bins.json()
    return found


def examples(shape: Shape, asked: Asked) -> dict[str, Any]:
    """The tokens where a unit is highest, and a sample from each quantile of where it fires."""
    unit = chosen_unit(shape, asked)
    quantiles = query(
        shape,
        "SELECT quantile, count(*) AS n, avg(value) AS mean, min(value) AS min, max(value) AS max,",
        f"       CASE WHEN quantile IS NULL THEN arg_min(token_id, (-value, token_id), {LISTED})",
        f"       ELSE arg_min(token_id, hash(token_id), {SAMPLED}) END AS tokens",
        "FROM (",
        f"  SELECT *, ntile({QUANTILES}) OVER (ORDER BY value, token_id DESC) AS quantile FROM (",
        f"    SELECT token_id, {unit} AS value",
        f"    FROM {shape.selection(f'{unit} > 0', asked.given('where'))}",
        "  )",
        ") GROUP BY ROLLUP (quantile) ORDER BY quantile DESC NULLS FIRST",
    ).json()
    centres = sorted({token for row in quantiles["rows"] for token in row["tokens"] or []})
    return {"quantiles": quantiles, "contexts": contexts(shape, centres, f"{unit} AS value").json()}


def predictors(shape: Shape, asked: Asked) -> dict[str, Any]:
    """The labels of tokens that go best with a unit's firing."""
    chosen_unit(shape, asked)
    layer, unit, where = asked["layer"], asked.number("unit"), asked.given("where")
    return {"labels": call(shape, "rank_labels", layer, unit, where=where).json()}


def together(shape: Shape, asked: Asked) -> dict[str, Any]:
    """The units of the same layer whose tokens overlap most with this one's, by Jaccard's index."""
    unit, where = chosen_unit(shape, asked), asked.given("where")
    layer, number = quoted(asked["layer"]), asked.number("unit")
    width, units = shape.layers[asked["layer"]], _rows_of_units(asked)

    def firings(*conditions: str | None) -> str:
        return (
            f"  SELECT unnest(range({width})) AS unit, unnest(n)::BIGINT AS n\n"
            f"  FROM (SELECT count_if({layer} > 0) AS n FROM {shape.selection(*conditions)})"
        )

    anywhere = firings(where)
    if _is_whole_sparse_layer(shape, asked):
        negative = query(shape, f"SELECT 1 FROM {units} AND min < 0 LIMIT 1")
        if not len(negative.table):  # so the density is the share of tokens where a unit fires
            anywhere = f"  SELECT unit, round(n * density)::BIGINT AS n FROM {units}"
    found = query(
        shape,
        f"WITH here AS (\n{firings(f'{unit} > 0', where)}\n), anywhere AS (\n{anywhere}\n)",
        "SELECT unit, here.n AS together, fires, anywhere.n AS other,",
        "       together / (fires + other - together) AS jaccard",
        "FROM here JOIN anywhere USING (unit),",
        f"     (SELECT n AS fires FROM here WHERE unit = {number})",
        f"WHERE here.n > 0 AND unit <> {number}",
        f"ORDER BY jaccard DESC, unit LIMIT {LISTED}",
    )
    return {"units": found.json()}


def active(shape: Shape, asked: Asked) -> dict[str, Any]:
    """The units of the sparse layers that are highest at one token."""
    token = f"token_id = {asked.number('token')}"
    layers = ", ".join(map(literal, shape.sparse)) or "NULL"
    found = query(
        shape,
        f"SELECT {shape.word()}, layer, unit, value FROM activations",
        f"WHERE layer IN ({layers}) AND {token} AND value > 0",
        f"ORDER BY value DESC, layer, unit LIMIT {LISTED}",
    )
    return {"units": found.json()}


def _is_whole_sparse_layer(shape: Shape, asked: Asked) -> bool:
    """Then it is quicker to ask the table `units`, whose statistics a worker remembers."""
    return asked["layer"] in shape.sparse and not asked.given("where")


def _rows_of_units(asked: Asked) -> str:
    return f"units WHERE layer = {literal(asked['layer'])}"
