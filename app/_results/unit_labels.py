"""Showing the labels of units in the results of analyses."""

import re
from typing import TYPE_CHECKING, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from actstore._plots.style import LABEL_OF
from actstore._results.result import Result
from actstore.common.aliases import Names
from actstore.store.tables.unit_columns import LABEL

if TYPE_CHECKING:
    from actstore.queries.data import Data

R = TypeVar("R", bound=Result)

_ONE_UNIT = re.compile(r'\s*"?(\w+)"?\s*\[\s*(-?[0-9]+)\s*\]\s*')


def with_labels(result: R, data: "Data", layers: Names, column: str = "unit") -> R:
    """Append the labels of the units in a column, if there is one and any of `layers` has labels.

    With several layers, the result's column `layer` says which one each unit is of.
    """
    if column not in result.columns or not data.store.manifest.unit_groups:
        return result
    from actstore.queries.analyses.column_layer import layers_or_columns

    names = [source.layer.name for source in layers_or_columns(data, layers)]
    stored = (name for name in names if name in data.store.layers)
    by_layer = {name: labels for name in stored if (labels := data.store.unit_column(name, LABEL))}
    name = LABEL if column == "unit" else f"{column}_{LABEL}"
    while name in map(str.lower, result.columns):
        name = f"unit_{name}"

    def append(batch: pa.RecordBatch) -> pa.RecordBatch:
        found = pa.nulls(len(batch), pa.string())
        for layer, labels in by_layer.items():
            fits = pc.equal(batch["layer"], layer) if len(names) > 1 else True
            units = pc.if_else(fits, batch[column], None)
            found = pc.coalesce(found, labels.take(units).combine_chunks())
        return batch.append_column(pa.field(name, found.type, metadata={LABEL_OF: column}), found)

    return result._mapped(append) if by_layer else result


def titled(data: "Data", value: str) -> str:
    """An expression as it is shown: `c[17]: nouns` if it is one unit that has a label."""
    layers = {name.lower(): name for name in data.store.layers}
    if (found := _ONE_UNIT.fullmatch(value)) and (layer := layers.get(found[1].lower())):
        labels, unit = data.store.unit_column(layer, LABEL), int(found[2])
        if labels and -len(labels) <= unit < len(labels) and labels[unit].is_valid:
            return f"{value}: {labels[unit].as_py()}"
    return value
