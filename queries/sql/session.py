"""What one query has declared to DuckDB: parameters, sources, and functions that read them."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from actstore.common.resources import Resources
from actstore.common.spill import Scratch
from actstore.queries.connection import Connection
from actstore.queries.sql.parse.dialect import parameters
from actstore.queries.vectors.sources import LayerSource, Source
from actstore.store.reader import Store


class Session(Connection):
    def __init__(self, store: Store, resources: Resources, params: Mapping[str, Any]) -> None:
        super().__init__(resources)
        self.store = store
        self.params = dict(params)
        self.shown: dict[str, str] = {}  # internal name: the user's SQL, for errors
        self.scratch = Scratch(resources.scratch_room)
        cache = resources.memory // 8 // max(len(store.layers), 1)
        # The layers in order, and then the results of reductions.
        self.sources: list[Source] = [LayerSource(layer, cache) for layer in store.layers.values()]
        self.deferred: list[Any] = []  # the vectors that leave a subquery unevaluated
        self._names: dict[object, str] = {}
        self._readers: dict[str, tuple[int, set[int]]] = {}  # function: its source and units

    def params_of(self, sql: str) -> dict[str, Any] | None:
        return {name: self.params[name] for name in parameters(sql)} if self.params else None

    def add_source(self, source: Source) -> int:
        self.sources.append(source)
        return len(self.sources) - 1

    def element_reader(self, source: int, units: Iterable[int]) -> str:
        """The name of an SQL function (row, unit) -> value, to be called for these units."""
        array = self.sources[source]
        name = self.shared_function(source, array.values, ["BIGINT"] * 2, array.type)
        self._readers.setdefault(name, (source, set()))[1].update(units)
        return name

    def list_reader(self, source: int, units: Sequence[int]) -> str:
        """The name of an SQL function row -> list of the values of these units."""
        key = source, units if isinstance(units, range) else tuple(units)
        if key not in self._names:
            array = self.sources[source]
            read = functools.partial(array.lists, units=np.array(units, np.int64))
            self._names[key] = self.add_function(read, ["BIGINT"], f"{array.type}[]")
            self._readers[self._names[key]] = source, set(units)
        return self._names[key]

    def shared_function(
        self, key: object, function: Callable[..., pa.Array], parameters: Sequence[str], type: str
    ) -> str:
        """As `add_function`, but only once for each key, so that DuckDB sees equal calls."""
        if key not in self._names:
            self._names[key] = self.add_function(function, parameters, type)
        return self._names[key]

    def units_read(self, sql: str) -> list[tuple[int, set[int]]]:
        """The source and the units of each reader that `sql` calls."""
        return [read for name, read in self._readers.items() if name in sql]
