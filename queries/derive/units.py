"""Merging a user's table of units into the columns that a store has for them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError, did_you_mean
from actstore.common.mismatches import MAX_LISTED, report_mismatches
from actstore.store.format.names import check_unit_names
from actstore.store.reader import Store
from actstore.store.tables.unit_columns import shared_schema


def rows_by_layer(store: Store, table: pa.Table, skip_bad: bool) -> dict[str, pa.Table]:
    """The rows for each layer, one for each unit that they name. The rest are mismatches."""
    check_unit_names(table.drop_columns(["layer", "unit"]).column_names)
    known = {name.lower(): name for name in store.layers}
    lowered = pc.utf8_lower(table["layer"].fill_null(""))
    found: dict[str, pa.Table] = {}
    faults: list[str] = []
    count = 0
    for name in lowered.unique().to_pylist():
        rows = table.filter(pc.equal(lowered, name))
        given, rows = rows["layer"][0].as_py(), rows.drop_columns("layer")
        if name not in known:
            store.refuse_unfinished(name)
            faults.append(f"There is no layer {given!r}.{did_you_mean(name, store.layers)}")
            count += 1
            continue
        layer = known[name]
        width, units = store.layers[layer].spec.units, np.asarray(rows["unit"].fill_null(-1))
        is_outside = (units < 0) | (units >= width)
        outside = rows["unit"].filter(is_outside)
        faults += [
            f"{layer} has no unit {unit}: they count from 0 to {width - 1}."
            for unit in outside[:MAX_LISTED].to_pylist()
        ]
        found[layer], twice = _first_rows(rows.filter(~is_outside))
        faults += [f"{layer}[{unit}] has two rows that differ." for unit in twice[:MAX_LISTED]]
        count += len(outside) + len(twice)
    report_mismatches("the table of units", faults, count, skip_bad)
    return found


def merged(store: Store, layer: str, rows: pa.Table, overwrite: bool) -> pa.Table:
    """The columns of `rows` for all units of a layer. Other units keep what is stored.

    Without `overwrite`, only missing values are filled in.
    """
    width, units = store.layer(layer).spec.units, np.asarray(rows["unit"])
    spelling = {name.lower(): name for name in store.unit_schema.names}
    columns = {}
    for name in rows.drop_columns("unit").column_names:
        new, old = rows[name], store.unit_column(layer, name)
        old = pa.chunked_array([pa.nulls(width)]) if old is None else old
        type = shared_schema(pa.schema({name: c.type}) for c in (old, new)).types[-1]
        old, new = old.cast(type, safe=False), new.cast(type, safe=False)
        taken = np.full(len(new), True) if overwrite else np.asarray(new.is_valid())
        if not overwrite:
            _refuse_changes(layer, name, units[taken], old.take(units[taken]), new.filter(taken))
        places = np.arange(width)
        places[units[taken]] = width + np.flatnonzero(taken)
        both = pa.chunked_array([*old.chunks, *new.chunks], type)
        columns[spelling.get(name.lower(), name)] = both.take(places)
    return pa.table(columns)


def _first_rows(rows: pa.Table) -> tuple[pa.Table, list[int]]:
    """The first row of each unit, and the units that have another with other values."""
    units = np.asarray(rows["unit"])
    _, firsts, inverse = np.unique(units, return_index=True, return_inverse=True)
    later = np.flatnonzero(firsts[inverse] != np.arange(len(units)))
    pairs = zip(
        rows.take(later).to_pylist(), rows.take(firsts[inverse[later]]).to_pylist(), strict=True
    )
    return rows.take(firsts), sorted({row["unit"] for row, first in pairs if row != first})


def _refuse_changes(
    layer: str, name: str, units: Array, old: pa.ChunkedArray, new: pa.ChunkedArray
) -> None:
    has = np.flatnonzero(old.is_valid())
    values = zip(units[has], old.take(has).to_pylist(), new.take(has).to_pylist(), strict=True)
    if changed := [(unit, before) for unit, before, after in values if before != after]:
        unit, before = changed[0]
        others = f", and {len(changed) - 1:,} more units have one" if len(changed) > 1 else ""
        raise ActstoreError(
            f"{layer}[{unit}] already has another {name}, {before!r:.80}{others}. Nothing was "
            "added. Replace them with --overwrite (overwrite=True), or name the column otherwise."
        )
