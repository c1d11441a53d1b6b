"""Finding the units that follow a target."""

from typing import Any

import numpy as np

import actstore
from actstore._explorer.handlers.shape import Asked, Shape, literal, quoted
from actstore._explorer.handlers.steps import call, query

FIRING = ("precision", "recall", "f1")
BEST = 200
BEST_OF_LAYER = 10
MANY_CLASSES = 200  # a ranking may refuse a column with more
COMMONEST = 40
MOST_UNITS = 20_000  # with more in the store, a ranking keeps only its best, and has no q


def rank(shape: Shape, asked: Asked) -> dict[str, Any]:
    """The best units for a target. If each of its classes has a ranking, one of them is shown."""
    if not (target := asked.given("target")):
        raise actstore.ActstoreError("Give a target, such as a column or pos = 'NN'.")
    options: dict[str, Any] = {name: asked.given(name) for name in ("method", "where", "held_out")}
    options["control"] = asked.controls or None
    options["group"] = asked.given("group") or (None if shape.keys else "token_id")
    if options["method"] in FIRING and (threshold := asked.given("threshold")):
        options["threshold"] = _number(threshold)
    options["top"] = BEST if sum(shape.layers.values()) > MOST_UNITS else None
    options["significance"] = None if options["top"] else True
    try:
        ranked = call(shape, "rank", asked.given("layers") or "*", target, **options)
    except actstore.ActstoreError as error:
        if values := _values(shape, target, options["where"]):
            return {**values, "why": str(error)}
        raise
    frame = ranked.table.select(["target", "layer"]).to_pandas()
    targets = list(frame["target"].unique())
    shown = asked["class"] if asked["class"] in targets else targets[0]
    frame = frame[frame["target"] == shown]
    of_class = f"groupby('target').get_group({shown!r})" if len(targets) > 1 else ""
    by_layer = frame.groupby("layer").head(BEST_OF_LAYER)
    return {
        "targets": targets,
        "controls": asked.controls,
        "units": len(frame),
        "cut": len(frame) == options["top"],
        "best": ranked.keep(np.array(frame.index[:BEST]), of_class).json(),
        "layers": ranked.keep(np.array(by_layer.index), of_class).json(),
    }


def _values(shape: Shape, column: str, where: str | None) -> dict[str, Any] | None:
    """The commonest values of a column of text, if it has too many or too few to be a target."""
    if "string" not in shape.named().get(column, ""):
        return None
    name = quoted(column)
    found = query(
        shape,
        f"SELECT {name} AS value, count(*) AS n, count(*) OVER () AS total",
        f"FROM {shape.selection(f'{name} IS NOT NULL', where)}",
        f"GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT {COMMONEST}",
    )
    if len(found.table) > 1 and found.table["total"][0].as_py() <= MANY_CLASSES:
        return None
    conditions = [f"{name} = {literal(value)}" for value in found.table["value"].to_pylist()]
    return {"values": found.json(), "conditions": conditions}


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise actstore.ActstoreError(f"The threshold is {text!r:.80}. Give a number.") from None
