"""Continuing the columns that were made with SQL, when tokens are appended."""

from collections.abc import Iterator
from contextlib import suppress

import pyarrow as pa
from msgspec.structs import replace

from actstore.common.errors import ActstoreError
from actstore.queries.data import Data
from actstore.queries.derive.annotate import side_by_side
from actstore.queries.derive.columns import values_of
from actstore.queries.sql.run.query import names_used
from actstore.store.format.manifest import ColumnGroup
from actstore.store.format.stale import STALE, stale_columns, stale_names
from actstore.store.reader import Store
from actstore.store.tables.columns import to_table
from actstore.store.write.extension import Extension


def extend_columns(data: Data) -> Store:
    """A draft in which each stale column of SQL is whole, unless its old values would change.

    The SQL is run over all tokens and compared, which finds any window, count or random number
    that looks beyond the old ones. SQL that fails, or that uses something stale, is left too.
    """
    waiting = {
        name: recipes[name]
        for group in data.store.manifest.columns
        if isinstance(recipes := group.provenance.get("sql"), dict)
        for name in group.names
        if isinstance(recipes.get(name), str) and name in stale_columns(data.store.manifest)
    }
    while name := next((n for n, sql in waiting.items() if not stale_in(data.store, sql)), None):
        with suppress(ActstoreError):
            data = Data(_extended(data, name, waiting.pop(name)), data.resources)
    return data.store


def stale_in(store: Store, sql: str) -> list[str]:
    """The stale columns and layers that an expression may read."""
    used = {sql.lower(), *names_used(store, sql)}
    return [name for name in stale_names(store.manifest) if name.lower() in used]


def _extended(data: Data, name: str, sql: str) -> Store:
    """Write the column's group anew. If an old value differs, the store stays as it is."""
    store, manifest = data.store, data.store.manifest
    group = next(group for group in manifest.columns if name in group.names)
    stale = {key: first for key, first in stale_columns(manifest).items() if key in group.names}
    old_rows = stale.pop(name)
    provenance = {key: value for key, value in group.provenance.items() if key != STALE}
    extension = Extension(
        store, "float32", provenance | ({STALE: stale} if stale else {}), store.root
    )
    streams = [values_of(data, name, sql), *(_stored(store, other) for other in group.names)]
    for values, *stored in side_by_side(streams, [name, *group.names], manifest.rows):
        columns = dict(zip(group.names, stored, strict=True))
        if not _agree(values[:old_rows], columns[name][:old_rows]):
            return store
        old_rows = max(old_rows - len(values), 0)
        extension.append_columns(columns | {name: values})
    written: ColumnGroup = extension.finish([], group.names).columns[-1]
    groups = [written if other is group else other for other in manifest.columns]
    return Store(store.place, replace(manifest, columns=groups))


def _stored(store: Store, name: str) -> Iterator[pa.Array]:
    return (batch[0] for batch in store.batches("tokens", [name]))


def _agree(found: pa.Array, stored: pa.Array) -> bool:
    """Whether values are the stored ones, once they have the form in which they are stored."""
    found = to_table({"value": found}, "columns")["value"].combine_chunks()
    return found.equals(stored) or found.to_pylist() == stored.to_pylist()
