"""Adding layers, token columns and spans to a store. All are committed together, or none."""

import shutil
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import msgspec

from actstore.store.columns import conform, number_tokens, to_table, with_columns
from actstore.store.destination import lock, write_errors
from actstore.store.errors import ActstoreError
from actstore.store.interrupts import uninterrupted
from actstore.store.layer_group import LayerGroup
from actstore.store.manifest import LAYERS, TABLES, ColumnGroup, Manifest, commit
from actstore.store.names import check_token_names
from actstore.store.reader import Store
from actstore.store.table_writer import TableWriter


class Extension:
    """Layers and columns come in batches that cover all tokens in order; see `extending`."""

    def __init__(self, store: Store, dtype: Any, provenance: dict[str, Any]) -> None:
        self._store = store
        self._provenance = provenance
        self._layers = LayerGroup(store.root, dtype, provenance)
        self._folder = f"tokens_{uuid.uuid4().hex[:12]}"
        self._columns: TableWriter | None = None
        self._column_rows = 0
        self._spans: TableWriter | None = None

    def append_layers(self, layers: Mapping[str, Any]) -> None:
        batch = self._layers.check(layers, None)
        rows = self._layers.rows + next(iter(batch.values())).rows
        if rows > self._store.manifest.rows:
            raise self._misaligned("layers", f"at least {rows:,}")
        self._layers.write(batch)

    def append_columns(self, columns: Any) -> None:
        table = to_table(columns, "columns")
        table = number_tokens(table, self._column_rows, len(table))
        if self._columns is None:
            self._columns = TableWriter(self._store.root, self._folder)
        else:
            table = conform(table, self._columns.schema, "columns")
        self._columns.write(table)
        self._column_rows += len(table)

    def append_spans(self, spans: Any) -> None:
        """Columns of the store's spans that these lack are NULL."""
        store, table = self._store, to_table(spans, "spans")
        earlier = store.manifest.tables.get("spans", [])
        if self._spans is None:
            self._spans = TableWriter(store.root, "spans", len(earlier))
        if schema := store.schema("spans") if earlier else self._spans.schema:
            table = conform(with_columns(table, schema), schema, "spans")
        self._spans.write(table)

    def _finish(self, layers: Sequence[str], columns: Sequence[str]) -> Manifest:
        manifest = self._store.manifest
        if layers and (self._layers.rows != manifest.rows or not manifest.rows):
            raise self._misaligned("layers", f"{self._layers.rows:,}")
        if columns and (self._column_rows != manifest.rows or not manifest.rows):
            raise self._misaligned("columns", f"{self._column_rows:,}")
        groups, tables = _without(manifest.columns, columns), dict(manifest.tables)
        if self._columns is not None:
            group = ColumnGroup(
                folder=self._folder,
                names=list(columns),
                parts=self._columns.finish(),
                provenance=self._provenance,
            )
            groups.append(group)
        if self._spans is not None:
            tables["spans"] = [*tables.get("spans", []), *self._spans.finish()]
        added = {**manifest.layers, **self._layers.finish()}
        return msgspec.structs.replace(manifest, layers=added, columns=groups, tables=tables)

    def _close(self) -> None:
        self._layers.close()
        for table in filter(None, (self._columns, self._spans)):
            with suppress(OSError):
                table.close()

    def _misaligned(self, kind: str, rows: str) -> ActstoreError:
        return ActstoreError(
            f"The new {kind} have {rows} rows, but {self._store.root} has "
            f"{self._store.manifest.rows:,} tokens. Give them one row per token, in order, "
            "without padding or special tokens."
        )


@contextmanager
def extending(
    store: Store,
    provenance: dict[str, Any],
    *,
    layers: Sequence[str] = (),
    columns: Sequence[str] = (),
    dtype: Any = "float32",
    overwrite: bool = False,
) -> Iterator[Extension]:
    """Commit at the end of the block. `overwrite` lets columns replace ones added earlier."""
    with write_errors(store.root), _as_only_writer(store, layers, columns, overwrite) as current:
        extension = Extension(current, dtype, provenance)
        try:
            yield extension
            with uninterrupted():
                commit(store.root, extension._finish(layers, columns))
        finally:
            extension._close()


def check_free(
    store: Store, layers: Sequence[str], columns: Sequence[str], overwrite: bool = False
) -> None:
    """Refuse new names that are taken, or not allowed."""
    added = [name for group in store.manifest.columns for name in group.names]
    replaced = {name.lower() for name in columns} & {name.lower() for name in added if overwrite}
    kept = [name for name in store.schema("tokens").names if name.lower() not in replaced]
    known = {name.lower() for name in (*kept, *store.layers)}
    if taken := [name for name in (*layers, *columns) if str(name).lower() in known]:
        remedy = "Choose other names; a capture takes --prefix (prefix= in Python)."
        if not layers and set(taken) <= set(added):
            remedy = "Choose other names, or replace them with --overwrite (overwrite=True)."
        kind = "layers" if taken[0] in store.layers else "columns"
        raise ActstoreError(f"{store.root} already has the {kind} {', '.join(taken)}. {remedy}")
    check_token_names([*kept, *columns], [*store.layers, *layers])


def _without(groups: list[ColumnGroup], names: Sequence[str]) -> list[ColumnGroup]:
    gone = {name.lower() for name in names}
    left = ((group, [name for name in group.names if name.lower() not in gone]) for group in groups)
    return [msgspec.structs.replace(group, names=kept) for group, kept in left if kept]


@contextmanager
def _as_only_writer(
    store: Store, layers: Sequence[str], columns: Sequence[str], overwrite: bool
) -> Iterator[Store]:
    """Hold the lock, and give the store as it now is."""
    held = lock(store.root)
    try:
        current = Store(store.root)
        if current.manifest.tables["tokens"] != store.manifest.tables["tokens"]:
            raise ActstoreError(f"{store.root} was replaced a moment ago. Run this again.")
        check_free(current, layers, columns, overwrite)
        _sweep(current, layers)  # after a killed writer
        try:
            yield current
        finally:
            _sweep(Store(store.root), layers)
    finally:
        held.release()


def _sweep(store: Store, layers: Sequence[str]) -> None:
    """Delete what writers made and the manifest does not list."""
    root, manifest = store.root, store.manifest
    listed = {root / LAYERS / layer.folder for layer in manifest.layers.values()}
    listed |= {root / TABLES / group.folder for group in manifest.columns}
    folders = {root / LAYERS / name for name in layers}
    for folder in {*folders, *(root / TABLES).glob("tokens_" + "[0-9a-f]" * 12)} - listed:
        shutil.rmtree(folder, ignore_errors=True)
    parts = {part.file for part in manifest.tables.get("spans", [])}
    for path in (root / TABLES / "spans").glob("[0-9]" * 6 + ".parquet"):
        if path.name not in parts:
            path.unlink()
