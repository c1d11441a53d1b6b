"""Looking in the table `units`: searching it, and what it holds for given units."""

from typing import Any

import actstore
from actstore._explorer.handlers.shape import Asked, Shape, literal
from actstore._explorer.handlers.steps import query
from actstore._explorer.handlers.units import chosen_unit

PAGE = 20
STATISTICS = ("density", "mean", "std", "min", "max")
DECODER = ("promotes", "promotes_weights", "suppresses", "suppresses_weights")


def catalogue(shape: Shape, asked: Asked) -> dict[str, Any]:
    """A page of the units that fit, in the order of a statistic; descending after a minus."""
    conditions = []
    if layer := asked.given("layer"):
        conditions.append(f"layer = {literal(layer)}")
    if label := asked.given("label"):
        conditions.append(f"contains(lower(label), lower({literal(label)}))")
    if condition := asked.given("condition"):
        conditions.append(f"({condition})")
    source = f"FROM units WHERE {' AND '.join(conditions)}" if conditions else "FROM units"
    order = [f"list_position({list(shape.layers)}, layer)"] if len(shape.layers) > 1 else []
    if key := asked["order"].removeprefix("-"):
        if key not in STATISTICS:
            raise actstore.ActstoreError(f"Choose an order from: {', '.join(STATISTICS)}.")
        order.insert(0, key if key == asked["order"] else f"{key} DESC")
    units = query(
        shape,
        f"SELECT layer, unit, label, {', '.join(STATISTICS)}",
        source,
        f"ORDER BY {', '.join([*order, 'unit'])} LIMIT {PAGE} OFFSET {asked.number('page') * PAGE}",
    )
    total = query(shape, f"SELECT count(*) AS n {source}")
    return {"page_size": PAGE, "units": units.json(), "total": total.json()}


def labels(shape: Shape, asked: Asked) -> dict[str, Any]:
    """The labels of a list of units such as "c[3], u[17]"."""
    by_layer: dict[str, list[str]] = {}
    for layer, unit in shape.listed_units(asked["units"]).values():
        by_layer.setdefault(layer, []).append(str(unit))
    selects = [
        f"SELECT layer, unit, label FROM units "
        f"WHERE layer = {literal(layer)} AND unit IN ({', '.join(units)})"
        for layer, units in by_layer.items()
    ]
    return {"labels": query(shape, "\nUNION ALL ".join(selects)).json()}


def decoder(shape: Shape, asked: Asked) -> dict[str, Any]:
    """The tokens that a feature's decoder direction promotes and suppresses."""
    chosen_unit(shape, asked)
    stored = shape.info["layers"][asked["layer"]]["unit_columns"]
    found = query(
        shape,
        f"SELECT {', '.join(['unit', *(name for name in DECODER if name in stored)])} FROM units",
        f"WHERE layer = {literal(asked['layer'])} AND unit = {asked.number('unit')}",
    )
    return {"decoder": found.json()}
