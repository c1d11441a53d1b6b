"""Putting the rows of one store after those of another.

Files are written in the locked store, and each step gives a draft: a `Store` that reads them
although no manifest on the disk lists them yet.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError
from actstore.common.progress import progress_bar
from actstore.store.format.manifest import ColumnGroup, LayerSpec, Part, TableName
from actstore.store.format.stale import STALE, stale_columns
from actstore.store.layers.activations import Activations, SparseActivations, as_activations
from actstore.store.layers.attention import Weights
from actstore.store.layers.layer import Layer
from actstore.store.layers.layer_writer import PartialWriter, appending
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
    others = [*store.manifest.added_columns, *store.all_layers] if table == "tokens" else []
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


def with_tables(store: Store, more: Store, depths: Sequence[str]) -> Store:
    """A draft with the tables of both stores, renumbered, and no added columns or layers.

    A column that only one store has is NULL in the other. One of the `depths` is 0 instead, as
    the other's trees lack its label.
    """
    manifest, offsets = store.manifest, _offsets(store, more)
    tables = dict(manifest.tables)
    for table in more.manifest.tables:
        schema, parts = joint_schema(store, more, table), tables.get(table, [])
        is_alike, zeros = schema == base_schema(store, table), depths if table == "tokens" else ()
        writer = TableWriter(store.root, table, parts if is_alike else [])
        writer.write(schema.empty_table())
        for rows in _rows(store, table) if parts and not is_alike else ():
            writer.write(_fitted(_with_zeros(rows, zeros), schema))
        for rows in _rows(more, table):
            for name in offsets[table].keys() & rows.column_names:
                shifted = pc.add(rows[name], offsets[table][name]).cast(rows[name].type)
                rows = rows.set_column(rows.column_names.index(name), name, shifted)
            writer.write(_fitted(_with_zeros(rows, zeros), schema))
        tables[table] = writer.finish()
    total = manifest.rows + more.manifest.rows
    return Store(store.place, replace(manifest, rows=total, tables=tables, columns=[], layers={}))


def with_added(store: Store, more: Store, draft: Store, columns: Mapping[str, str]) -> Store:
    """The `draft` with the store's added columns, continued by these of `more`, or else stale."""
    groups = [_longer_group(store, more, group, columns) for group in store.manifest.columns]
    return Store(store.place, replace(draft.manifest, columns=groups))


def with_layers(
    store: Store, more: Store, draft: Store, layers: Mapping[str, str | None], progress: bool
) -> Store:
    """The `draft` with the store's layers, continued by these of `more`, or else stale.

    None continues a partial layer that holds none of the new tokens.
    """
    rows, specs = more.manifest.rows, {}
    sources = {name: more.all_layers[source] for name, source in layers.items() if source}
    store.place.check_room(sum(source.nbytes for source in sources.values()))
    with progress_bar("Appending", len(store.all_layers), progress and bool(sources)) as advance:
        for name, layer in store.all_layers.items():
            writer, source = appending(store.root, layer.spec), sources.get(name)
            if isinstance(writer, PartialWriter):
                if source:
                    for places, batch in _values(source.stored, layer.spec):
                        writer.add(source.held()[places] + writer.tokens, batch)
                writer.tokens += rows
            elif source:
                for _, batch in _values(source, layer.spec):
                    writer.write(batch)
            else:
                for batch in _missing(layer, rows):
                    writer.write(batch)
            spec = writer.finish()
            added = source.spec.error.then(writer.rounding) if source else writer.rounding
            specs[name] = spec = spec.with_error(layer.spec.error.beside(added))
            if name not in layers:
                specs[name] = replace(spec, provenance={STALE: layer.spec.rows} | spec.provenance)
            advance(1)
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


def _fitted(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    return conform(with_columns(rows, schema), schema, "the appended rows")


def _with_zeros(tokens: pa.Table, depths: Sequence[str]) -> pa.Table:
    for name in depths if "depth" in tokens.column_names else ():
        if name not in tokens.column_names:
            tokens = tokens.append_column(name, pc.multiply(tokens["depth"], 0))
    return tokens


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
        writer.write(_fitted(rows, writer.schema))
    parts: list[Part] = writer.finish()
    stale = {name: earlier.get(name, first) for name in group.names if name not in known}
    marked = group.provenance | ({STALE: stale} if stale else {})
    return replace(group, parts=parts, provenance=marked)


def _values(source: Layer, spec: LayerSpec) -> Iterator[tuple[Array, Activations]]:
    """The rows of `source` and their values, in the units that a copied layer has kept."""
    units = np.array(spec.provenance.get("original_units", range(spec.units)))
    units = units if source.spec.units > spec.units else np.arange(spec.units)
    step = source.batch_rows(len(units))
    for start in range(0, source.spec.rows, step):
        rows = np.arange(start, min(start + step, source.spec.rows))
        yield rows, source.batch(rows, units)


def _missing(layer: Layer, rows: int) -> Iterator[Activations]:
    from scipy import sparse

    units = layer.spec.units
    step = layer.batch_rows(units)
    for start in range(0, rows, step):
        shape = min(step, rows - start), units
        if layer.spec.is_attention:
            yield Weights.none(layer.name, *shape)
        elif layer.is_sparse:
            yield SparseActivations.of(layer.name, sparse.csr_array(shape), np.ones(shape[0], bool))
        else:
            yield as_activations(layer.name, np.full(shape, np.nan, np.float32))
