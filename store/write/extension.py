"""Changing what a store holds for its tokens. Each change is committed whole, or not at all."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from actstore.common.disk import format_size, write_errors
from actstore.common.errors import ActstoreError, unknown
from actstore.common.interrupts import uninterrupted
from actstore.common.progress import say
from actstore.store.format.layout import layout_of
from actstore.store.format.manifest import (
    ATTENTION_SUFFIX,
    ColumnGroup,
    LayerSpec,
    Manifest,
    without_columns,
)
from actstore.store.format.names import check_token_names
from actstore.store.format.validation import commit
from actstore.store.layers.layer_group import LayerGroup
from actstore.store.layers.layer_writer import PartialWriter
from actstore.store.reader import Store
from actstore.store.tables.columns import conform, number_tokens, to_table, with_columns
from actstore.store.tables.table_writer import TableWriter
from actstore.store.write.destination import committed
from actstore.store.write.indexes import index_changes, index_layers
from actstore.store.write.lock import STAGED, lock, new_group_folder, remove_staged, tidy, tidy_up
from actstore.store.write.unit_columns import with_unit_columns


class Extension:
    """Writes new layers and columns in `root`, from batches that cover all tokens in order."""

    def __init__(self, store: Store, dtype: Any, provenance: dict[str, Any], root: Path) -> None:
        self.store, self._root = store, root
        self._provenance = provenance
        self._layers = LayerGroup(root, dtype, provenance)
        self._partial: dict[str, PartialWriter] = {}
        self._folder = new_group_folder()
        self._columns: TableWriter | None = None
        self._column_rows = 0
        self._spans: TableWriter | None = None
        self.units: dict[str, Any] = {}  # by layer: columns with a row for each of its units

    def append_layers(self, layers: Mapping[str, Any]) -> None:
        batch = self._layers.check(layers, None)
        rows = self._layers.rows + next(iter(batch.values())).rows
        if rows > self.store.manifest.rows:
            raise self._misaligned("layers", f"at least {rows:,}")
        self._layers.write(batch)

    def begin_partial(self, name: str, spec: LayerSpec) -> PartialWriter:
        """The writer of a layer for some tokens, which is committed with the rest."""
        self._partial[name] = PartialWriter(self._root, spec)
        return self._partial[name]

    def append_columns(self, columns: Any) -> None:
        table = to_table(columns, "columns")
        table = number_tokens(table, self._column_rows, len(table))
        if self._columns is None:
            self._columns = TableWriter(self._root, self._folder)
        else:
            table = conform(table, self._columns.schema, "columns")
        self._columns.write(table)
        self._column_rows += len(table)

    def append_spans(self, spans: Any) -> None:
        """Add spans, with NULL in those of the store's columns that they lack."""
        store, table = self.store, to_table(spans, "spans")
        if self._spans is None:
            self._spans = TableWriter(store.root, "spans", store.manifest.tables.get("spans", []))
        if schema := self._spans.schema:
            table = conform(with_columns(table, schema), schema, "spans")
        self._spans.write(table)

    def finish(self, layers: Sequence[str], columns: Sequence[str]) -> Manifest:
        """Sync the files of these, and return the manifest to commit."""
        manifest, layers = self.store.manifest, [n for n in layers if n not in self._partial]
        if layers and (self._layers.rows != manifest.rows or not manifest.rows):
            raise self._misaligned("layers", f"{self._layers.rows:,}")
        if columns and (self._column_rows != manifest.rows or not manifest.rows):
            raise self._misaligned("columns", f"{self._column_rows:,}")
        groups, tables = without_columns(manifest.columns, columns), dict(manifest.tables)
        if self._columns is not None:
            group = ColumnGroup(
                folder=self._folder,
                names=list(columns),
                parts=self._columns.finish(),
                provenance=self._provenance,
            )
            groups.append(group)
        if self._spans is not None:
            tables["spans"] = self._spans.finish()
        added = {**manifest.layers, **self._layers.finish()}
        added |= {name: writer.finish() for name, writer in self._partial.items()}
        manifest = replace(manifest, layers=added, columns=groups, tables=tables)
        return with_unit_columns(self.store, manifest, self._root, self.units)

    def _misaligned(self, kind: str, rows: str) -> ActstoreError:
        return ActstoreError(
            f"The new {kind} have {rows} rows, but {self.store.root} has "
            f"{self.store.manifest.rows:,} tokens. Give them one row per token, in order, "
            "without padding or special tokens."
        )


@contextmanager
def as_only_writer(store: Store) -> Iterator[Store]:
    """Hold the lock, and give the store as it now is. What is left uncommitted is removed."""
    root = store.root
    with write_errors(root):
        held = lock(root)
        try:
            if not ((staged := committed(root / STAGED)) and staged.capture):
                remove_staged(root)
            tidy(root)
            current = Store(root)
            if current.manifest.tables.get("tokens") != store.manifest.tables.get("tokens"):
                raise ActstoreError(f"{root} got other tokens a moment ago. Run this again.")
            try:
                yield current
            finally:
                with uninterrupted():
                    tidy_up(root)
            index_changes(root, current.manifest)
        finally:
            held.release()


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
    """Give an `Extension`, and commit it after the block. `overwrite` replaces added columns."""
    with as_only_writer(store) as current:
        check_free(current, layers, columns, overwrite)
        extension = Extension(current, dtype, provenance, current.root)
        yield extension
        with uninterrupted():
            commit(store.root, extension.finish(layers, columns))


def drop(store: Store, names: Sequence[str]) -> list[str]:
    """Remove layers and added columns, and return their names. A capture goes as a whole."""
    with as_only_writer(store) as current:
        manifest = current.manifest
        droppable = *manifest.layers, *manifest.added_columns, *manifest.unfinished
        known = {name.lower(): name for name in droppable}
        for name in names:
            if str(name).lower() not in known:
                raise unknown("layer or added column", name, known.values())
        gone = [known[name.lower()] for name in names]
        if not set(gone).isdisjoint(manifest.unfinished):
            gone += manifest.unfinished
            manifest = replace(manifest, capture=None)
        layers = {name: spec for name, spec in manifest.layers.items() if name not in gone}
        groups = without_columns(manifest.columns, gone)
        commit(store.root, replace(manifest, layers=layers, columns=groups))
    return list(dict.fromkeys(gone))


def rename(store: Store, old: str, new: str) -> None:
    with as_only_writer(store) as current:
        old, manifest = current.with_attention().layer(old).name, current.manifest
        check_free(current, [new], [])
        if manifest.layers[old].is_attention and not new.endswith(ATTENTION_SUFFIX):
            raise ActstoreError(
                f"{old} holds attention, so its name must end in {ATTENTION_SUFFIX}. Rename it "
                f"to {new}{ATTENTION_SUFFIX}, which the table `attention` will call {new}."
            )
        layers = {new if name == old else name: spec for name, spec in manifest.layers.items()}
        commit(store.root, replace(manifest, layers=layers))


def index(store: Store, names: Sequence[str], progress: bool) -> list[str]:
    """Index these layers anew, and return those that have an index of extremes."""
    with as_only_writer(store) as current:
        return index_layers([current.layer(name) for name in names], progress)


def check_free(
    store: Store, layers: Sequence[str], columns: Sequence[str], overwrite: bool = False
) -> None:
    """Refuse new names that are taken, or not allowed."""
    for name in (*layers, *columns):
        store.refuse_unfinished(name)
    added = store.manifest.added_columns
    replaced = {name.lower() for name in columns} & {name.lower() for name in added if overwrite}
    kept = [name for name in store.schema("tokens").names if name.lower() not in replaced]
    known = {name.lower() for name in (*kept, *store.all_layers)}
    if taken := [name for name in (*layers, *columns) if str(name).lower() in known]:
        remedy = "Drop them, or choose other names; a capture takes --prefix (prefix= in Python)."
        if not layers and set(taken) <= set(added):
            remedy += " Or replace them: annotate and derive take --overwrite (overwrite=True)."
        kind = "layers" if str(taken[0]).lower() in map(str.lower, store.all_layers) else "columns"
        raise ActstoreError(f"{store.root} already has the {kind} {', '.join(taken)}. {remedy}")
    check_token_names([*kept, *columns], [*store.all_layers, *layers])


def announce_layers(
    store: Store, layers: Mapping[str, LayerSpec], show: bool, done: int = 0
) -> None:
    """Say how large new layers will be, and check that the rows not `done` fit on the disk."""
    rows = store.manifest.rows
    layers = {name: replace(spec, rows=rows) for name, spec in layers.items()}
    store.place.check_room(_size(layers) * (rows - done) // max(rows, 1))
    for is_attention in (False, True):
        if some := {n: spec for n, spec in layers.items() if spec.is_attention == is_attention}:
            say(_announcement(some), show)
    say(f"Resuming: {done:,} of {rows:,} tokens are done.", show and done > 0)


def _size(layers: Mapping[str, LayerSpec]) -> int:
    return sum(layout_of(Path(), spec).nbytes for spec in layers.values())


def _announcement(layers: Mapping[str, LayerSpec]) -> str:
    first, *_ = specs = layers.values()
    names = ", ".join(layers) if len(layers) <= 8 else f"{len(layers)} layers"
    units, size = f"{sum(spec.units for spec in specs):,} units", format_size(_size(layers))
    if first.is_attention:
        names = names if len(layers) <= 3 else f"the attention of {len(layers)} blocks"
        units, size = units.replace("units", "heads"), f"up to about {size}"
    elif any(spec.kind == "sparse" for spec in specs):
        size = f"{size} and the non-zeros" if _size(layers) else "sparse"
    count = f"{first.stored.rows:,} of {first.rows:,}" if first.is_partial else f"{first.rows:,}"
    return f"Writing {names}: {count} tokens x {units} of {first.dtype}, {size}."
