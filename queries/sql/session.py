"""One query's connection to DuckDB, and the functions through which it reads activations."""

import functools
import itertools
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

import duckdb
import numpy as np
import pyarrow as pa
from duckdb import func

from actstore.common.arrays import Array
from actstore.common.resources import Resources
from actstore.common.spill import Scratch
from actstore.queries.sql.database import connect
from actstore.queries.sql.parse.dialect import parameters
from actstore.queries.vectors.sources import LayerSource, Source
from actstore.store.layers.layer import Layer
from actstore.store.reader import Store

T = TypeVar("T")
_serial = itertools.count()


class Column(NamedTuple):
    name: str
    type: str


class Step(NamedTuple):
    """One pass over a layer, for EXPLAIN. `tiles` is None if only running would tell."""

    kind: str
    layer: Layer
    units: Array
    tiles: int | None
    detail: str


class Session:
    def __init__(
        self, store: Store, resources: Resources, params: Mapping[str, Any], pushdown: bool
    ) -> None:
        self.pushdown = pushdown
        self.dry_run = False  # plan, but read no activations
        self.has_collation = False  # whether the query has a COLLATE anywhere
        self.steps: list[Step] = []
        self.not_pushed: list[str] = []
        self.shown: dict[str, str] = {}  # internal name: the user's SQL, for errors
        self.store = store
        self.resources = resources
        self.params = dict(params)
        self.scratch = Scratch(resources.scratch_room)
        cache = resources.memory // 8 // max(len(store.layers), 1)
        self.sources: list[Source] = [LayerSource(layer, cache) for layer in store.layers.values()]
        self.units_streamed: defaultdict[int, set[int]] = defaultdict(set)  # by source
        self._functions: list[str] = []
        self._readers: dict[object, str] = {}
        self.failures: list[BaseException] = []
        self._worker = ThreadPoolExecutor(1)
        self.connection = connect(resources)
        self.close = weakref.finalize(self, _close, self.connection, self._functions)

    def fresh_name(self, kind: str) -> str:
        return f"__{kind}{next(_serial)}_"

    def execute(self, sql: str) -> duckdb.DuckDBPyConnection:
        return self._wait_for(lambda: self.connection.execute(sql, self._params_in(sql)))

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

    def survives_copy(self, type: str) -> bool:
        """Whether values mean the same after leaving DuckDB. DESCRIBE does not show collations."""
        return not (self.has_collation and "VARCHAR" in type)

    def add_table(self, table: Any) -> str:
        name = self.fresh_name("table")
        self.connection.register(name, table)
        return name

    def add_source(self, source: Source) -> int:
        self.sources.append(source)
        return len(self.sources) - 1

    def add_function(
        self, function: Callable[..., pa.Array], parameters: Sequence[str], type: str
    ) -> str:
        """Make a function of one or two Arrow arrays known to SQL, and return its name."""
        name = self.fresh_name("function")
        failures = self.failures  # not `self`: DuckDB would keep the session alive

        def call(*columns: pa.ChunkedArray) -> pa.Array:
            try:
                return function(*(column.combine_chunks() for column in columns))
            except BaseException as error:
                failures.append(error)
                raise

        self.connection.create_function(
            name,
            (lambda a: call(a)) if len(parameters) == 1 else (lambda a, b: call(a, b)),
            [self.connection.sqltype(parameter) for parameter in parameters],
            self.connection.sqltype(type),
            type=func.ARROW,
            null_handling=func.SPECIAL,
        )
        self._functions.append(name)
        return name

    def cell_reader(self, source: int, units: Iterable[int]) -> str:
        """The name of an SQL function (row, unit) -> value, to be called for these units."""
        self.units_streamed[source].update(units)
        array = self.sources[source]
        if source not in self._readers:
            self._readers[source] = self.add_function(array.values, ["BIGINT"] * 2, array.type)
        return self._readers[source]

    def list_reader(self, source: int, units: Sequence[int]) -> str:
        """The name of an SQL function row -> list of the values of these units."""
        if self.dry_run:  # this is called once for each unit of a wide aggregate
            self.units_streamed[source].update(units)
        key = source, units if isinstance(units, range) else tuple(units)
        if key not in self._readers:
            array = self.sources[source]
            read = functools.partial(array.lists, units=np.array(units, np.int64))
            self._readers[key] = self.add_function(read, ["BIGINT"], f"{array.type}[]")
        return self._readers[key]

    def reads_activations(self, sql: str) -> bool:
        return any(name in sql for name in self._readers.values())

    @contextmanager
    def types_only(self) -> Iterator[None]:
        """Plan a query that will never run."""
        before = self.dry_run, self.steps, self.units_streamed
        self.dry_run, self.steps, self.units_streamed = True, [], defaultdict(set)
        yield
        self.dry_run, self.steps, self.units_streamed = before

    def _reader(self, sql: str, rows: int) -> pa.RecordBatchReader:
        return self.connection.sql(sql, params=self._params_in(sql)).to_arrow_reader(rows)

    def _wait_for(self, work: Callable[[], T]) -> T:
        """DuckDB works in another thread, so that this one can notice Ctrl-C."""
        future = self._worker.submit(work)
        try:
            return future.result()
        except Exception:
            # DuckDB reduces an exception in one of our functions to text; raise the real one.
            if self.failures:
                raise self.failures[0] from None
            raise
        finally:
            while not future.done():
                self.connection.interrupt()
                wait([future], timeout=0.05)

    def _params_in(self, sql: str) -> dict[str, Any] | None:
        return {name: self.params[name] for name in parameters(sql)} if self.params else None


def _close(connection: duckdb.DuckDBPyConnection, functions: list[str]) -> None:
    with suppress(duckdb.Error):
        for name in functions:  # unlike temporary tables, they outlive a connection
            connection.remove_function(name)
    connection.close()
