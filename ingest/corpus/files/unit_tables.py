"""A user's table of units and their labels, or Neuronpedia's explanations."""

import os
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from actstore.common.errors import ActstoreError
from actstore.common.files import local_path
from actstore.ingest.corpus.files.user_tables import as_table
from actstore.store.layers.layer import Layer
from actstore.store.reader import Store
from actstore.store.tables.unit_columns import LABEL

KEYS = "layer", "unit"
VERBATIM = LABEL, LABEL.title(), LABEL.upper(), "description"  # in CSV, even if they spell numbers
SEPARATOR = "; "  # between the explanations of one feature


def unit_table(store: Store, source: Any, layer: str | None) -> pa.Table:
    """The columns `layer` (text), `unit` (int64) and the user's, from a table, file or folder."""
    try:
        tables = [_kept_columns(as_table(each, "units", VERBATIM)) for each in _sources(source)]
        table = pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise ActstoreError(
            f"The files in {source} are not one table ({error}). Add them one by one."
        ) from None
    if not len(table):
        raise ActstoreError("The table of units has no rows. Give it one for each unit to label.")
    is_neuronpedia = "unit" not in table.column_names
    table = table.rename_columns({"index": "unit", "description": LABEL} if is_neuronpedia else {})
    for name, type in {"layer": pa.string(), "unit": pa.int64(), LABEL: pa.string()}.items():
        if name in table.column_names:
            table = _cast(table, name, type)
    if target := _only_layer(store, table, layer, is_neuronpedia):
        table = table.select([name for name in table.column_names if name != "layer"])
        table = _explanations(table, target) if is_neuronpedia else table
        return table.add_column(0, "layer", pa.repeat(target.name, len(table)))
    return table


def _sources(source: Any) -> Iterator[Any]:
    """Each file of a folder, since Neuronpedia exports in batches; or else the source itself."""
    if not isinstance(source, str | os.PathLike) or not (folder := local_path(source)).is_dir():
        yield source
    elif files := sorted(path for path in folder.glob("[!.]*") if path.is_file()):
        yield from files
    else:
        raise ActstoreError(f"{folder} holds no files. Give a table of units, or its folder.")


def _kept_columns(table: pa.Table) -> pa.Table:
    """All columns of a table with `unit`, and of Neuronpedia's those that are used."""
    names = [n.lower() if n.lower() in (*KEYS, LABEL) else n for n in table.column_names]
    table = table.rename_columns(names)
    if "unit" in names and set(names) - set(KEYS):
        return table
    if {"index", "description"} <= set(names):
        return table.select([name for name in ("layer", "index", "description") if name in names])
    raise ActstoreError(
        f"The table of units has the columns {', '.join(names) or 'none'}. It needs `unit` and "
        "something to add, such as `label`; or Neuronpedia's `index` and `description`."
    )


def _cast(table: pa.Table, name: str, type: pa.DataType) -> pa.Table:
    try:
        if pa.types.is_boolean(table[name].type) and name == "unit":
            raise pa.ArrowInvalid("it holds true and false")
        column = table[name].cast(type)
    except pa.ArrowException as error:
        wanted = "the numbers of units, from 0" if name == "unit" else "text"
        raise ActstoreError(
            f"The column {name!r} of `units` must hold {wanted} ({error}). Correct it."
        ) from None
    if name == LABEL:
        column = pc.if_else(pc.equal(column, ""), None, column)
    return table.set_column(table.column_names.index(name), name, column)


def _only_layer(
    store: Store, table: pa.Table, layer: str | None, is_neuronpedia: bool
) -> Layer | None:
    """The layer that all rows are for, or None if each row's `layer` says."""
    named = table["layer"].unique().to_pylist() if "layer" in table.column_names else []
    if layer is None and "layer" in table.column_names and not is_neuronpedia:
        return None
    if len(named) > 1:
        raise ActstoreError(
            f"The table of units is for several layers, such as {named[0]!r} and {named[1]!r}, so "
            "it cannot all go to one. Give the rows of one layer at a time."
        )
    if layer is not None or (named and named[0] in store.layers):
        return store.layer(named[0] if layer is None else layer)
    layers = list(store.layers.values())
    sparse = [each for each in layers if is_neuronpedia and each.is_sparse]
    if len(candidates := sparse or layers) != 1:
        raise ActstoreError(
            "The table of units names no layer of the store. Say which it is for with --layer "
            f"(layer= in Python): {', '.join(store.layers) or 'there are none yet'}."
        )
    return candidates[0]


def _explanations(table: pa.Table, layer: Layer) -> pa.Table:
    """A row for each feature, with its distinct explanations joined.

    A copy of some units gets those of its units, which it finds by their original numbers.
    """
    texts: dict[int | None, dict[str, None]] = {}
    for unit, text in zip(table["unit"].to_pylist(), table[LABEL].to_pylist(), strict=True):
        if text and text.strip():
            texts.setdefault(unit, {})[text.strip()] = None
    if isinstance(original := layer.spec.provenance.get("original_units"), list):
        texts = {unit: texts[old] for unit, old in enumerate(original) if old in texts}
    labels = pa.array(map(SEPARATOR.join, texts.values()), pa.string())
    return pa.table({"unit": pa.array(list(texts), pa.int64()), LABEL: labels})
