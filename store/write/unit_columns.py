"""Writing columns for the units of layers."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import UNSET
from msgspec.structs import replace

from actstore.common.errors import ActstoreError
from actstore.store.format.manifest import UNITS, ColumnGroup, Manifest, without_columns
from actstore.store.format.names import check_unit_names
from actstore.store.reader import Store
from actstore.store.tables.columns import to_table
from actstore.store.tables.table_writer import TableWriter
from actstore.store.tables.unit_columns import shared_schema
from actstore.store.write.lock import new_group_folder


def with_unit_columns(
    store: Store, manifest: Manifest, root: Path, tables: Mapping[str, Any]
) -> Manifest:
    """Write columns for the units of some layers of `manifest`, and return it with them listed.

    Each table has a row for each unit, in order. Its columns replace those of the same names, and
    one that is all NULL is only removed. `store` holds the earlier columns; files go to `root`.
    """
    layers, added = dict(manifest.layers), {}
    for layer, given in tables.items():
        table, spec = to_table(given, "units"), layers[layer]
        check_unit_names(table.column_names)
        if len(table) != spec.units:
            raise ActstoreError(
                f"Layer {layer!r} has {spec.units:,} units, but their columns have "
                f"{len(table):,} rows. Give them one row for each unit, in order."
            )
        groups = without_columns(spec.unit_groups, table.column_names)
        layers[layer] = replace(spec, unit_columns=groups or UNSET)
        if filled := [name for name in table.column_names if table[name].null_count < len(table)]:
            added[layer] = table.select(filled)
    if added:  # what could not be read as one table is refused
        kept = [store.unit_files(g).schema for spec in layers.values() for g in spec.unit_groups]
        shared_schema([*kept, *(table.schema for table in added.values())])
    for layer, table in added.items():
        group = write_group(root, new_group_folder(UNITS), table)
        layers[layer] = replace(layers[layer], unit_columns=[*layers[layer].unit_groups, group])
    return replace(manifest, layers=layers)


def write_group(root: Path, folder: str, table: pa.Table) -> ColumnGroup:
    writer = TableWriter(root, folder)
    writer.write(table.add_column(0, "unit", [np.arange(len(table), dtype=np.int64)]))
    return ColumnGroup(folder=folder, names=table.column_names, parts=writer.finish())
