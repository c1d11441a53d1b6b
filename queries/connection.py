"""A connection to the in-memory DuckDB database, which can reach no file and change no store."""

import atexit
import functools
import itertools
import os
import shutil
import tempfile
import threading
import uuid
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import duckdb
import pyarrow as pa
from duckdb import func

from actstore.common.resources import Resources

JOIN_THRESHOLDS = "merge_join_threshold", "nested_loop_join_threshold"

T = TypeVar("T")
_lock = threading.Lock()
_serial = itertools.count()


class Column(NamedTuple):
    name: str
    type: str


class Connection:
    """Its temporary tables and its functions last until it is closed. Ctrl-C stops its queries."""

    def __init__(self, resources: Resources) -> None:
        self.resources = resources
        self.duckdb = connect(resources)
        # DuckDB reduces an exception in our code to text, so the real ones are kept here.
        self.failures: list[BaseException] = []
        self._functions: list[str] = []
        self._worker = ThreadPoolExecutor(1)
        self.close = weakref.finalize(self, _close, self.duckdb, self._functions)

    def fresh_name(self, kind: str) -> str:
        """A name that is part of no other, so that a search of SQL text finds its uses."""
        return f"__{kind}{next(_serial)}_"

    def params_of(self, sql: str) -> dict[str, Any] | None:
        """The values of the parameters in `sql`."""
        return None

    def execute(self, sql: str) -> duckdb.DuckDBPyConnection:
        return self._wait_for(lambda: self.duckdb.execute(sql, self.params_of(sql)))

    def stream(self, sql: str, rows: int) -> Iterator[pa.RecordBatch]:
        """At least one batch, so that an empty answer has its schema."""
        reader = self._wait_for(lambda: self._reader(sql, rows))
        batch = self._wait_for(lambda: next(reader, None))
        if batch is None:
            batch = pa.record_batch(
                [pa.nulls(0, type) for type in reader.schema.types], reader.schema.names
            )
        yield batch
        while (batch := self._wait_for(lambda: next(reader, None))) is not None:
            yield batch

    def fetch(self, sql: str) -> pa.Table:
        return self._wait_for(lambda: self._reader(sql, 1 << 20).read_all())

    def scalar(self, sql: str) -> Any:
        return self.execute(f"SELECT {sql}").fetchall()[0][0]

    def describe(self, sql: str) -> list[Column]:
        return [Column(*row[:2]) for row in self.execute(f"DESCRIBE {sql}").fetchall()]

    def binds(self, sql: str) -> list[Column] | None:
        """Like `describe`, but None if DuckDB does not accept the query."""
        try:
            return self.describe(sql)
        except duckdb.Error:
            return None

    def sort_for_range_joins(self) -> None:
        """DuckDB takes every Arrow stream for tiny, and would compare each row with each."""
        self.execute("; ".join(f"SET SESSION {name} = 0" for name in JOIN_THRESHOLDS))

    def add_table(self, table: Any, name: str | None = None) -> str:
        """Make an Arrow table or a frame known to SQL, in place of any of that name."""
        name = name or self.fresh_name("table")
        self.duckdb.register(name, table)
        return name

    def add_function(
        self, function: Callable[..., pa.Array], parameters: Sequence[str], type: str
    ) -> str:
        """Make a function of one or two Arrow arrays known to SQL, and return its name."""
        name = self.fresh_name("function")
        failures = self.failures  # not `self`, which DuckDB would then keep alive

        def call(*columns: pa.ChunkedArray) -> pa.Array:
            try:
                return function(*(column.combine_chunks() for column in columns))
            except BaseException as error:
                failures.append(error)
                raise

        self.duckdb.create_function(
            name,
            (lambda a: call(a)) if len(parameters) == 1 else (lambda a, b: call(a, b)),
            [self.duckdb.sqltype(parameter) for parameter in parameters],
            self.duckdb.sqltype(type),
            type=func.ARROW,
            null_handling=func.SPECIAL,
        )
        self._functions.append(name)
        return name

    def _reader(self, sql: str, rows: int) -> pa.RecordBatchReader:
        return self.duckdb.sql(sql, params=self.params_of(sql)).to_arrow_reader(rows)

    def _wait_for(self, work: Callable[[], T]) -> T:
        """DuckDB works in another thread, so that this one can notice Ctrl-C."""
        future = self._worker.submit(work)
        try:
            return future.result()
        except Exception:
            if self.failures:
                raise self.failures[0] from None
            raise
        finally:
            while not future.done():
                self.duckdb.interrupt()
                wait([future], timeout=0.05)


def connect(resources: Resources, **config: Any) -> duckdb.DuckDBPyConnection:
    """A new connection. Starting a database takes 20 ms, so those of one `config` share one."""
    with _lock:
        return _database(resources, os.getpid(), **config).cursor()


@functools.cache
def _database(resources: Resources, process: int, **config: Any) -> duckdb.DuckDBPyConnection:
    spill = Path(tempfile.gettempdir(), f"actstore-{uuid.uuid4().hex}")  # made on first use
    atexit.register(shutil.rmtree, spill, ignore_errors=True)
    database = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "memory_limit": f"{resources.memory}B",
            "temp_directory": str(spill),
            "threads": resources.sql_threads,
            **config,
        }
    )
    database.execute(f"SET allowed_configs = {list(JOIN_THRESHOLDS)}")
    database.execute("SET enable_external_access = false; SET lock_configuration = true")
    return database


def _close(connection: duckdb.DuckDBPyConnection, functions: list[str]) -> None:
    with suppress(duckdb.Error):
        for name in functions:  # unlike temporary tables, they outlive a connection
            connection.remove_function(name)
    connection.close()
