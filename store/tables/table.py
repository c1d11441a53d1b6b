"""Reading a table whose columns lie in several row-aligned sets of Parquet files."""

import bisect
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.dataset import ParquetFileFragment

from actstore.common import settings
from actstore.common.arrays import Array
from actstore.common.background import look_ahead
from actstore.store.tables.part import PartFile

READ_AHEAD = 2

_DICTIONARY = pa.dictionary(pa.int32(), pa.string())


class Readable(Protocol):
    schema: pa.Schema

    def batches(
        self, columns: Sequence[str], where: pc.Expression | None = None
    ) -> Iterator[pa.RecordBatch]: ...


class Files(NamedTuple):
    """Some columns of a table, and the Parquet files that hold them, in row order."""

    schema: pa.Schema
    parts: list[PartFile]
    stored: pa.Schema  # of the files, which may hold more columns

    def groups(
        self, schema: pa.Schema, where: pc.Expression | None = None
    ) -> Iterator[tuple[range, PartFile, ParquetFileFragment]]:
        for part in self.parts:
            part.check_schema(self.stored)
            for rows, group in part.groups(schema, where):
                yield rows, part, group


class Table:
    """Reads a table one row group at a time, when asked. Arrow's scanner would run ahead of a
    slow reader until the whole table was in memory."""

    def __init__(self, first: Files, added: Sequence[Files] = ()) -> None:
        self._first, self._added = first, added
        self.files = first, *added
        self.schema = pa.schema([field for files in (first, *added) for field in files.schema])

    def read(self, columns: Sequence[str], where: pc.Expression | None = None) -> pa.Table:
        return pa.Table.from_batches(self.batches(columns, where), self.schema_of(columns))

    def schema_of(self, columns: Sequence[str]) -> pa.Schema:
        return pa.schema(map(self.schema.field, columns))

    def batches(
        self, columns: Sequence[str], where: pc.Expression | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Read these columns in row order, skipping the row groups that `where` rules out."""
        tested = tested_columns(self.schema, where)
        needed = {*columns, *tested}
        others = [Cursor(files, needed) for files in self._added if needed & {*files.schema.names}]
        in_first = [name for name in self._first.schema.names if name in needed]
        for rows, part, group in self._first.groups(self.schema, where):
            if not others:
                table = part.read(group, self.schema, columns, where, tested)
            else:
                columns_read = part.read(group, self.schema, in_first).columns
                arrays = dict(zip(in_first, columns_read, strict=True))
                for other in others:
                    arrays |= other.read(rows)
                table = pa.table(arrays)
                table = (table if where is None else table.filter(where)).select(columns)
            yield from table.to_batches()


class TableRange:
    """Some consecutive rows of `tokens`. The text columns among `encoded` come as dictionaries."""

    def __init__(self, table: Table, rows: range, encoded: Collection[str] = ()) -> None:
        total = sum(len(part.rows) for part in table.files[0].parts)
        self._table, self._rows = table, range(total)[rows.start : rows.stop]
        self._encoded = {name for name in encoded if table.schema.field(name).type == pa.string()}
        self.schema = pa.schema(
            field.with_type(_DICTIONARY) if field.name in self._encoded else field
            for field in table.schema
        )

    def read(self, columns: Sequence[str]) -> pa.Table:
        rows, schema = self._rows, pa.schema(map(self.schema.field, columns))
        if not rows:
            return schema.empty_table()
        arrays = {"token_id": pa.array(np.arange(rows.start, rows.stop))}
        for files in self._table.files:
            if names := [name for name in files.schema.names if name in {*columns} - {*arrays}]:
                encoded, tables = [name for name in names if name in self._encoded], []
                for part in files.parts:
                    if max(part.rows.start, rows.start) < min(part.rows.stop, rows.stop):
                        part.check_schema(files.stored)
                        tables.append(part.read_rows(rows, names, encoded))
                arrays |= {name: pa.concat_tables(tables)[name] for name in names}
        return pa.table(arrays).select(columns).cast(schema)

    def batches(
        self, columns: Sequence[str], where: pc.Expression | None = None
    ) -> Iterator[pa.RecordBatch]:
        needed = list(dict.fromkeys(["token_id", *columns, *tested_columns(self.schema, where)]))
        step = settings.sizes.range_rows

        def part(start: int) -> list[pa.RecordBatch]:
            rows = self._rows[start : start + step]
            table = TableRange(self._table, rows, self._encoded).read(needed)
            return (table if where is None else table.filter(where)).select(columns).to_batches()

        if len(self._rows) <= step:
            yield from part(0)
            return
        with ThreadPoolExecutor(READ_AHEAD) as pool:
            reads = (pool.submit(part, start) for start in range(0, len(self._rows), step))
            yield from itertools.chain.from_iterable(look_ahead(reads, READ_AHEAD))


class ChosenRows:
    """Some rows of `tokens`. `choose` gives those of a range that are wanted, ascending."""

    def __init__(self, table: Table, choose: Callable[[range], Array]) -> None:
        self._table, self._choose, self.schema = table, choose, table.schema

    @classmethod
    def of(cls, table: Table, rows: Array) -> "ChosenRows":
        """These ascending, distinct rows."""
        return cls(table, lambda some: rows[slice(*rows.searchsorted([some.start, some.stop]))])

    def read(self, columns: Sequence[str]) -> pa.Table:
        return pa.Table.from_batches(self.batches(columns), self._table.schema_of(columns))

    def batches(
        self, columns: Sequence[str], where: pc.Expression | None = None
    ) -> Iterator[pa.RecordBatch]:
        needed = list(dict.fromkeys(["token_id", *columns, *tested_columns(self.schema, where)]))
        step = settings.sizes.row_group_rows
        for part in self._table.files[0].parts:
            for start in range(0, len(part.rows), step):
                if len(chosen := self._choose(part.rows[start : start + step])):
                    rows = range(chosen[0], chosen[-1] + 1)
                    table = TableRange(self._table, rows, needed).read(needed)
                    table = table.take(chosen - rows.start).cast(self._table.schema_of(needed))
                    table = table if where is None else table.filter(where)
                    yield from table.select(columns).to_batches()


def tested_columns(schema: pa.Schema, where: pc.Expression | None) -> list[str]:
    """An expression does not list its columns, so this takes all that its text could name."""
    return [name for name in schema.names if where is not None and name in str(where)]


class Cursor:
    """Reads ascending ranges of rows, which need not match the row groups."""

    def __init__(self, files: Files, needed: set[str]) -> None:
        self._schema = pa.schema(field for field in files.schema if field.name in needed)
        self._groups = list(files.groups(self._schema))
        self._starts = [rows.start for rows, _, _ in self._groups]
        self._held: dict[int, pa.Table] = {}

    def read(self, rows: range) -> dict[str, pa.ChunkedArray]:
        first = bisect.bisect_right(self._starts, rows.start) - 1
        stop = max(bisect.bisect_left(self._starts, rows.stop), first + 1)
        self._held = {number: self._group(number) for number in range(first, stop)}
        table = pa.concat_tables(self._held.values())
        table = table.slice(rows.start - self._starts[first], len(rows))
        return dict(zip(self._schema.names, table.columns, strict=True))

    def _group(self, number: int) -> pa.Table:
        if number in self._held:
            return self._held[number]
        _, part, group = self._groups[number]
        return part.read(group, self._schema, self._schema.names)
