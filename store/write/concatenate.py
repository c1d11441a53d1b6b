"""Putting the rows of one store after those of another.

Files are written in the locked store, and each step gives a draft: a `Store` that reads them
although no manifest on the disk lists them yet.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from actstore.common.errors import ActstoreError
from actstore.common.progress import progress_bar
from actstore.store.format.manifest import ColumnGroup, LayerSpec, Part, TableName
from actstore.store.format.stale import STALE, stale_columns
from actstore.store.layers.activations import Activations, SparseActivations, as_activations
from actstore.store.layers.layer import Layer
from actstore.store.layers.layer_writer import appending
from actstore.store.reader import Store
from actstore.store.tables.columns import conform, with_columns
from actstore.store.tables.table_writer import TableWriter
from actstore.store.tokens.words import has_pieces


def base_schema(store: Store, table: TableName) -> pa.Schema:
    """A table's columns, without those that were added later."""
    return store.table(table).files[0].schema if table in store.manifest.tables else pa.schema([])


def joint_schema(store: Store, more: Store, table: TableName) -> pa.Schema:
    """The columns of a table in either store, with types that hold the values of both."""
    fields = {field.name: field for field in base_schema(store, table)}
    others = [*store.manifest.added_columns, *store.layers] if table == "tokens" else []
    taken = {name.lower(): name for name in (*fields, *others)}
    for new in base_schema(more, table):
        old = fields.get(new.name)
        if old is None and new.name.lower() in taken:
            raise ActstoreError(
                f"The new `{table}` have a column {new.name!r}, and {store.root} uses the name "
                f"{taken[new.name.lower()]!r} for something else. Rename that column in the corpus."
            )
        if old is not None and (old.type == new.type or _is_empty(more, table, new.name)):
            continue
        if old is None or _is_empty(store, table, new.name):
            fields[new.name] = new
        elif {old.type, new.type} == {pa.int64(), pa.float64()}:
            fields[new.name] = new.with_type(pa.float64())
        else:
            raise ActstoreError(
                f"The column {new.name!r} of `{table}` is {old.type} in {store.root}, and "
                f"{new.type} in the new rows. Give it one type in the corpus, or another name."
            )
    return pa.schema(fields.values())


def with_tables(
    store: Store, more: Store, columns: Mapping[str, str], zeros: Sequence[str] = ()
) -> Store:
    """A draft with the tables of both stores, renumbered, and no layers.

    `columns` says which column of `more` continues each added one; the others become stale.
    A column that only one store has is NULL in the other, or 0 if it is among the `zeros`.
    """
    manifest, offsets = store.manifest, _offsets(store, more)
    tables = dict(manifest.tables)
    for table in more.manifest.tables:
        schema, parts = joint_schema(store, more, table), tables.get(table, [])
        is_alike = schema == base_schema(store, table)
        writer = TableWriter(store.root, table, parts if is_alike else [])
        writer.write(schema.empty_table())
        for rows in _rows(store, table) if parts and not is_alike else ():
            writer.write(_fitted(rows, schema, zeros, table))
        for rows in _rows(more, table):
            for name in offsets[table].keys() & rows.column_names:
                shifted = pc.add(rows[name], offsets[table][name]).cast(rows[name].type)
                rows = rows.set_column(rows.column_names.index(name), name, shifted)
            writer.write(_fitted(rows, schema, zeros, table))
        tables[table] = writer.finish()
    groups = [_longer_group(store, more, group, columns) for group in manifest.columns]
    total = manifest.rows + more.manifest.rows
    draft = replace(manifest, rows=total, tables=tables, columns=groups, layers={})
    return Store(store.place, draft)


def with_layers(
    store: Store, more: Store, draft: Store, layers: Mapping[str, str], progress: bool
) -> Store:
    """The `draft` with the store's layers, continued by these of `more`, or else stale."""
    rows, specs = more.manifest.rows, {}
    store.place.check_room(sum(more.layers[name].nbytes for name in layers.values()))
    with progress_bar("Appending", rows * len(store.layers), progress and bool(layers)) as advance:
        for name, layer in store.layers.items():
            writer = appending(store.root, layer.spec)
            source = more.layers[layers[name]] if name in layers else None
            for batch in _missing(layer, rows) if source is None else _values(source, layer.spec):
                writer.write(batch)
                advance(batch.rows)
            specs[name] = spec = writer.finish()
            if source is None:
                specs[name] = replace(spec, provenance={STALE: layer.spec.rows} | spec.provenance)
    return Store(store.place, replace(draft.manifest, layers=specs))


def _offsets(store: Store, more: Store) -> dict[TableName, dict[str, int]]:
    """What to add to each column of `more` that counts over a whole store."""
    ids = {name: _next_id(store, "sentences", name) for name in ("sentence_id", "document_id")}
    ids |= dict.fromkeys(["token_id", "first_token", "last_token", "head"], store.manifest.rows)
    if has_pieces(more):
        ids["word_id"] = _next_id(store, "tokens", "word_id")
    if "," in more.manifest.provenance["corpus"].get("field", ""):  # pairs
        ids["record_id"] = _next_id(store, "sentences", "record_id")
    names: dict[TableName, list[str]] = {
        "tokens": ["token_id", "head", "word_id"],
        "sentences": ["first_token", "last_token", "record_id"],
        "spans": ["first_token", "last_token"],
    }
    return {
        table: {name: ids[name] for name in ("sentence_id", "document_id", *some) if name in ids}
        for table, some in names.items()
    }


def _next_id(store: Store, table: TableName, name: str) -> int:
    """One more than the largest id in this table or in `tokens`, where a writer may have put it."""
    largest = [
        pc.max(batch[0]).as_py()
        for source in {table, "tokens"}
        if name in base_schema(store, source).names
        for batch in store.batches(source, [name])
    ]
    return max((id for id in largest if isinstance(id, int)), default=-1) + 1


def _is_empty(store: Store, table: TableName, name: str) -> bool:
    return all(batch[0].null_count == len(batch) for batch in store.batches(table, [name]))


def _rows(store: Store, table: TableName) -> Iterator[pa.Table]:
    return map(pa.table, store.batches(table, base_schema(store, table).names))


def _fitted(rows: pa.Table, schema: pa.Schema, zeros: Sequence[str], table: str) -> pa.Table:
    for name in {*zeros} & {*schema.names} - {*rows.column_names} if table == "tokens" else ():
        rows = rows.append_column(name, [np.zeros(len(rows), np.int32)])
    return conform(with_columns(rows, schema), schema, table)


def _longer_group(
    store: Store, more: Store, group: ColumnGroup, columns: Mapping[str, str]
) -> ColumnGroup:
    first, earlier = store.manifest.rows, stale_columns(store.manifest)
    known = {name: columns[name] for name in group.names if name in columns}
    writer = TableWriter(store.root, group.folder, group.parts)
    assert writer.schema is not None
    for batch in more.batches("tokens", list(dict.fromkeys(["token_id", *known.values()]))):
        values = {name: batch[source] for name, source in known.items()}
        rows = pa.table({"token_id": pc.add(batch["token_id"], first), **values})
        writer.write(_fitted(rows, writer.schema, (), "tokens"))
    parts: list[Part] = writer.finish()
    stale = {name: earlier.get(name, first) for name in group.names if name not in known}
    marked = group.provenance | ({STALE: stale} if stale else {})
    return replace(group, parts=parts, provenance=marked)


def _values(source: Layer, spec: LayerSpec) -> Iterator[Activations]:
    """The rows of `source`, with the units that a layer kept of it when it was copied."""
    units = np.array(spec.provenance.get("original_units", range(spec.units)))
    units = units if source.spec.units > spec.units else np.arange(spec.units)
    step = source.batch_rows(len(units))
    for start in range(0, source.spec.rows, step):
        yield source.batch(np.arange(start, min(start + step, source.spec.rows)), units)


def _missing(layer: Layer, rows: int) -> Iterator[Activations]:
    from scipy import sparse

    units = layer.spec.units
    step = layer.batch_rows(units)
    for start in range(0, rows, step):
        shape = min(step, rows - start), units
        if layer.is_sparse:
            yield SparseActivations.of(layer.name, sparse.csr_array(shape), np.ones(shape[0], bool))
        else:
            yield as_activations(layer.name, np.full(shape, np.nan, np.float32))
