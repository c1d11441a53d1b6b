"""A selection that any process can evaluate for a range of tokens, from its description alone."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from actstore.common.arrays import Array
from actstore.common.resources import Resources
from actstore.queries.connection import connect
from actstore.queries.selection.coded import CodedGroups
from actstore.queries.selection.evaluate import GROUP
from actstore.queries.selection.labels import GroupNumbers
from actstore.queries.selection.table_scan import TableScan
from actstore.queries.selection.targets import EvaluationError
from actstore.store.tables.table import Table, TableRange
from actstore.store.tokens.extra_columns import ExtraColumns

# What each thread evaluated last. The aggregates of one pass ask for the same range in turn.
_latest = threading.local()


@dataclass(eq=False)
class RangeQuery:
    """A query that treats each token alone, so that it may be run on any part of the table."""

    table: Table
    extras: ExtraColumns  # the columns that it has beside those
    name: str  # under which `views` and `sql` read the table
    views: str  # SQL that defines what else they read
    sql: str
    params: dict[str, Any] | None
    resources: Resources
    # If the query only renames columns: the column of the table for each of its own.
    renames: Mapping[str, str] | None = None
    doubles: list[str] = field(default_factory=list)  # those of its own that are cast to float64
    keys: list[str] = field(default_factory=list)  # GROUP takes the place of these columns
    groups: GroupNumbers | CodedGroups | None = None

    @property
    def encoded(self) -> list[str]:
        """The table's columns that are needed only as keys, which are best read as dictionaries."""
        renames = self.renames or {}
        others = {column for name, column in renames.items() if name not in self.keys}
        return [column for column in renames.values() if column not in others]

    def between(self, first: int, stop: int) -> pa.Table:
        """The selected tokens from `first` up to `stop`, in order."""
        if getattr(_latest, "key", None) != (self, first, stop):
            _latest.key = None
            table = self._evaluate(TableRange(self.table, range(first, stop), self.encoded))
            if isinstance(self.groups, CodedGroups):
                table = table.append_column(GROUP, [self.groups.between(first, stop)])
            _latest.key, _latest.table = (self, first, stop), table
        return _latest.table

    @contextmanager
    def connected(self, rows: TableRange, **config: Any) -> Iterator[duckdb.DuckDBPyConnection]:
        """A connection that works in the caller's thread, and has only these rows."""
        failures: list[BaseException] = []
        with connect(self.resources, threads=1, **config) as connection:
            connection.register(self.name, TableScan(self.extras.beside(rows), failures))
            connection.execute(self.views)
            try:
                yield connection
            except (duckdb.Error, pa.ArrowException, OSError) as error:
                cause = str(error).partition("\n\nLINE ")[0]
                raise (failures[0] if failures else EvaluationError(cause)) from None

    def _evaluate(self, rows: TableRange) -> pa.Table:
        known = self.keys if isinstance(self.groups, CodedGroups) else []
        if self.renames is None:
            with self.connected(rows) as connection:
                table = connection.sql(self.sql, params=self.params).to_arrow_table()
        else:
            renames = {name: column for name, column in self.renames.items() if name not in known}
            stored = rows.read(list(dict.fromkeys(renames.values())))
            columns = {name: stored[column] for name, column in renames.items()}
            columns |= {name: columns[name].cast(pa.float64(), False) for name in self.doubles}
            table = pa.table(columns)
        if not isinstance(self.groups, GroupNumbers):
            return table
        numbers = self.groups.of([table[key] for key in self.keys])
        return table.drop_columns(self.keys).append_column(GROUP, [numbers])


@dataclass(frozen=True)
class Coverage:
    """How many tokens a selection has in each run of `step` rows, of a table that has `rows`."""

    rows: int
    step: int
    counts: Array

    @classmethod
    def whole(cls, rows: int) -> "Coverage":
        return cls(rows, max(rows, 1), np.array([rows]))

    @property
    def size(self) -> int:
        return int(self.counts.sum())

    def bands(self, tile_rows: int) -> Array:
        """The runs of `tile_rows` rows that may hold a selected token, ascending."""
        tops, before = np.arange(0, self.rows, tile_rows), np.append(0, self.counts.cumsum())
        ends = np.minimum(tops + tile_rows, self.rows)
        return np.flatnonzero(before[(ends - 1) // self.step + 1] > before[tops // self.step])
