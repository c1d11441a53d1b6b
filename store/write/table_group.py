"""The tables of a store that grows by rows."""

from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa
from msgspec.structs import replace

from actstore.store.format.manifest import ColumnGroup, Part, TableName
from actstore.store.reader import Store
from actstore.store.tables.columns import conform
from actstore.store.tables.table_writer import TableWriter


class TableGroup:
    """A table's first batch fixes its columns. Those added to `tokens` go to their own files."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._schemas: dict[TableName, pa.Schema] = {}
        self._tables: dict[TableName, TableWriter] = {}
        self._groups: list[tuple[ColumnGroup, TableWriter]] = []

    @property
    def has_tokens(self) -> bool:
        return "tokens" in self._tables

    def go_on(self, store: Store) -> None:
        for name, parts in store.manifest.tables.items():
            self._schemas[name] = store.schema(name)
            self._tables[name] = TableWriter(self._root, name, parts)
        for group in store.manifest.columns:
            self._groups.append((group, TableWriter(self._root, group.folder, group.parts)))

    def check(self, batch: Mapping[TableName, pa.Table]) -> dict[TableName, pa.Table]:
        """Refuse a batch that does not fit, before any of it is written."""
        return {
            name: conform(table, self._schemas[name], name) if name in self._schemas else table
            for name, table in batch.items()
        }

    def write(self, batch: Mapping[TableName, pa.Table]) -> None:
        for name, table in batch.items():
            self._schemas[name] = table.schema
            if name not in self._tables:
                self._tables[name] = TableWriter(self._root, name)
            for group, writer in self._groups if name == "tokens" else []:
                writer.write(_of_group(table, group, writer.schema))
                table = table.drop_columns(group.names)
            self._tables[name].write(table)

    def finish(self, last: bool) -> tuple[dict[TableName, list[Part]], list[ColumnGroup]]:
        tables = {name: writer.finish(last) for name, writer in self._tables.items()}
        return tables, [replace(group, parts=writer.finish(last)) for group, writer in self._groups]

    def close(self) -> None:
        for writer in (*self._tables.values(), *(writer for _, writer in self._groups)):
            writer.close()


def _of_group(tokens: pa.Table, group: ColumnGroup, schema: pa.Schema) -> pa.Table:
    """The group's files may also have columns that were dropped or replaced. Those get NULL."""
    own = {"token_id", *group.names}
    return pa.table(
        {f.name: tokens[f.name] if f.name in own else pa.nulls(len(tokens), f.type) for f in schema}
    )
