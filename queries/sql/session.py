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
from duckdb import func, sqltypes

from actstore.queries.resources import Resources
from actstore.queries.sql.database import connect
from actstore.queries.sql.dialect import parameters
from actstore.queries.sql.sources import LayerSource, Source
from actstore.store.errors import ActstoreError
from actstore.store.layer import Array, Layer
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
        self.steps: list[Step] = []
        self.not_pushed: list[str] = []
        self.store = store
        self.resources = resources
        self.params = dict(params)
        cache = resources.memory // 8 // max(len(store.layers), 1)
        self.sources: list[Source] = [LayerSource(layer, cache) for layer in store.layers.values()]
        self.units_streamed: defaultdict[int, set[int]] = defaultdict(set)  # by source
        self._functions: dict[Any, str] = {}
        self._failures: list[BaseException] = []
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
        yield pa.RecordBatch.from_pylist([], reader.schema) if batch is None else batch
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

    def add_table(self, table: Any) -> str:
        name = self.fresh_name("table")
        self.connection.register(name, table)
        return name

    def add_source(self, source: Source) -> int:
        self.sources.append(source)
        return len(self.sources) - 1

    def cell_reader(self, source: int, units: Iterable[int]) -> str:
        """The name of an SQL function (row, unit) -> value, to be called for these units."""
        self.units_streamed[source].update(units)
        array = self.sources[source]
        return self._function(source, array.values, 2, array.type)

    def list_reader(self, source: int, units: Sequence[int]) -> str:
        """The name of an SQL function row -> list of the values of these units."""
        if self.dry_run:
            self.units_streamed[source].update(units)
        key, array = (
            (source, units if isinstance(units, range) else tuple(units)),
            self.sources[source],
        )
        if key not in self._functions:
            read = functools.partial(_read_lists, array, np.array(units, np.int64))
            self._function(key, read, 1, f"{array.type}[]")
        return self._functions[key]

    def reads_activations(self, sql: str) -> bool:
        return any(name in sql for name in self._functions.values())

    def checked_index(self, index: str, width: int) -> str:
        check = self._function("index", _checked_indices, 2, "BIGINT")
        return f"{check}((({index}) >> 0)::BIGINT, {width})"  # >> takes only whole numbers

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
            if self._failures:
                raise self._failures[0] from None
            raise
        finally:
            while not future.done():
                self.connection.interrupt()
                wait([future], timeout=0.05)

    def _function(self, key: Any, function: Callable[..., pa.Array], arity: int, type: str) -> str:
        if key not in self._functions:
            name = self._functions[key] = self.fresh_name("read")
            failures = self._failures  # not `self`: DuckDB would keep the session alive

            def call(*columns: pa.ChunkedArray) -> pa.Array:
                try:
                    return function(*(column.combine_chunks() for column in columns))
                except BaseException as error:
                    failures.append(error)
                    raise

            self.connection.create_function(
                name,
                (lambda a: call(a)) if arity == 1 else (lambda a, b: call(a, b)),  # it counts them
                [sqltypes.BIGINT] * arity,
                self.connection.sqltype(type),
                type=func.ARROW,
                null_handling=func.SPECIAL,
            )
        return self._functions[key]

    def _params_in(self, sql: str) -> dict[str, Any] | None:
        return {name: self.params[name] for name in parameters(sql)} if self.params else None


def _close(connection: duckdb.DuckDBPyConnection, functions: dict[Any, str]) -> None:
    with suppress(duckdb.Error):
        for name in functions.values():  # unlike temporary tables, they outlive a connection
            connection.remove_function(name)
    connection.close()


def _read_lists(source: Source, units: Array, rows: pa.Array) -> pa.Array:
    vectors = source.vectors(rows, units)
    # Some of DuckDB's functions reject a NULL element even in a list that is itself NULL.
    lengths = np.asarray(vectors.is_valid()) * len(units)
    offsets = pa.array(np.concatenate([[0], np.cumsum(lengths)]))
    return pa.LargeListArray.from_arrays(offsets, vectors.flatten(), mask=vectors.is_null())


def check_index(index: int, width: int) -> int:
    if not -width <= index < width:
        raise ActstoreError(
            f"Index {index} is out of range for a vector of width {width}. Units count from 0, so "
            f"the last is {width - 1}."
        )
    return index % width


def _checked_indices(indices: pa.Array, widths: pa.Array) -> pa.Array:
    values, width = np.asarray(indices.fill_null(0)), widths[0].as_py()
    for index in (values.min(), values.max()):
        check_index(int(index), width)
    return pa.array(values % width, mask=np.asarray(indices.is_null()))
