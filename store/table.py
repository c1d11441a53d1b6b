"""Reading a table whose columns lie in several row-aligned sets of Parquet files."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.dataset import ParquetFileFragment


class Files(NamedTuple):
    """Some columns of a table, and the Parquet files that hold them, in row order."""

    schema: pa.Schema
    parts: list[ParquetFileFragment]


class Table:
    """It reads one row group at a time, when asked. Arrow's own scanner would run ahead of a
    slow reader until the whole table was in memory."""

    def __init__(self, first: Files, added: Sequence[Files] = ()) -> None:
        self._first, self._added = first, added
        self.schema = pa.schema([field for files in (first, *added) for field in files.schema])

    def read(self, columns: Sequence[str], where: pc.Expression | None = None) -> pa.Table:
        return pa.Table.from_batches(self.batches(columns, where), self.schema_of(columns))

    def schema_of(self, columns: Sequence[str]) -> pa.Schema:
        return pa.schema(map(self.schema.field, columns))

    def batches(
        self, columns: Sequence[str], where: pc.Expression | None = None
    ) -> Iterator[pa.RecordBatch]:
        """In row order. Row groups that `where` rules out are not read."""
        # An expression does not list its columns, so this takes all that its text could name.
        tested = [name for name in self.schema.names if where is not None and name in str(where)]
        needed = {*columns, *tested}
        others = [_Cursor(files, needed) for files in self._added if needed & {*files.schema.names}]
        own = [name for name in self._first.schema.names if name in needed]
        for start, group in self._row_groups(where):
            if not others:
                table = group.to_table(self.schema, list(columns), where, use_threads=False)
            else:
                table = group.to_table(self.schema, own, use_threads=False)
                end = start + group.row_groups[0].num_rows
                arrays = dict(zip(own, table.columns, strict=True))
                for other in others:
                    arrays |= other.read(start, end)
                table = pa.table(arrays)
                table = (table if where is None else table.filter(where)).select(columns)
            yield from table.to_batches()

    def _row_groups(self, where: pc.Expression | None) -> Iterator[tuple[int, ParquetFileFragment]]:
        first = 0
        for part in self._first.parts:
            starts = np.cumsum([first, *(group.num_rows for group in part.row_groups)]).tolist()
            for group in part.split_by_row_group(where, self.schema):
                yield starts[group.row_groups[0].id], group
            first = starts[-1]


class _Cursor:
    """Ascending ranges of rows, which need not match the row groups."""

    def __init__(self, files: Files, needed: set[str]) -> None:
        self._names = [name for name in files.schema.names if name in needed]
        self._groups = [group for part in files.parts for group in part.split_by_row_group()]
        self._starts = np.cumsum([0, *(group.row_groups[0].num_rows for group in self._groups)])
        self._held: dict[int, pa.Table] = {}

    def read(self, start: int, end: int) -> dict[str, pa.ChunkedArray]:
        first = min(int(self._starts.searchsorted(start, "right")), len(self._groups)) - 1
        stop = max(int(self._starts.searchsorted(end)), first + 1)
        self._held = {number: self._group(number) for number in range(first, stop)}
        rows = pa.concat_tables(self._held.values()).slice(start - self._starts[first], end - start)
        return dict(zip(self._names, rows.columns, strict=True))

    def _group(self, number: int) -> pa.Table:
        if number in self._held:
            return self._held[number]
        return self._groups[number].to_table(columns=self._names, use_threads=False)
