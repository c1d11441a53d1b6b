"""The tables of a store that grows by rows."""

from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa
from msgspec.structs import replace

from actstore.store.format.manifest import ColumnGroup, Part, TableName
from actstore.store.reader import Store
from actstore.store.tables.columns import conform, with_columns
from actstore.store.tables.table_writer import TableWriter


class TableGroup:
    """Writes the tables side by side. The first batch of each fixes its columns."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._schemas: dict[TableName, pa.Schema] = {}
        self._tables: dict[TableName, TableWriter] = {}
        self._groups: list[tuple[ColumnGroup, TableWriter]] = []

    @property
    def has_tokens(self) -> bool:
        return "tokens" in self._tables

    def reopen(self, store: Store) -> None:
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


def _of_group(tokens: pa.Table, group: ColumnGroup, schema: pa.Schema) -> pa.Table:
    """The columns for a group's files, with NULL in those that were dropped or replaced."""
    return with_columns(tokens.select(["token_id", *group.names]), schema).select(schema.names)
