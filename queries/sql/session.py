"""What one query has declared to DuckDB: parameters, sources, and functions that read them."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from actstore.common.arrays import Array
from actstore.common.resources import Resources
from actstore.common.spill import Scratch
from actstore.queries.connection import Connection
from actstore.queries.selection.table_scan import TableScan
from actstore.queries.sql.parse.dialect import parameters
from actstore.queries.vectors.sources import LayerSource, Source
from actstore.queries.vectors.sparse_source import ENTRIES, SparseSource
from actstore.store.layers.layer import Layer
from actstore.store.layers.sparse.layer import SparseLayer
from actstore.store.reader import Store
from actstore.store.tables.table import Readable
from actstore.store.tokens.extra_columns import ExtraColumns

METADATA = "__tokens"  # `tokens` without its vectors


class Read(NamedTuple):
    """What a function or a table reads of a source."""

    source: int
    units: Collection[int]
    has_zeros: bool = True  # False if it reads only a sparse layer's entries


class AttentionRead(NamedTuple):
    layer: Layer
    heads: Array
    only_best: bool  # whether DuckDB gets only each head's heaviest weights


class Session(Connection):
    def __init__(self, store: Store, resources: Resources, params: Mapping[str, Any]) -> None:
        super().__init__(resources)
        self.store = store
        self.extras = ExtraColumns(store)  # the columns that `tokens` has for this query only
        self.params = dict(params)
        self.shown: dict[str, str] = {}  # internal name: the user's SQL, for errors
        self.scratch = Scratch(resources.scratch_room)
        cache = resources.memory // 8 // max(len(store.layers), 1)
        # The layers in order, and then the results of reductions.
        self.sources: list[Source] = [
            (SparseSource if layer.is_sparse else LayerSource)(layer, cache)
            for layer in store.layers.values()
        ]
        self.deferred: list[Any] = []  # the vectors that leave a subquery unevaluated
        self.has_attention = False  # whether the table `attention` is the store's
        self.attention_reads: dict[str, AttentionRead] = {}  # by the function that reads
        self._names: dict[object, str] = {}
        self._reads: list[tuple[str, Read]] = []

    def params_of(self, sql: str) -> dict[str, Any] | None:
        return {name: self.params[name] for name in parameters(sql)} if self.params else None

    def add_tokens(self, rows: Readable, name: str | None = None) -> str:
        """Make a table with the metadata of these rows of `tokens`, and return its name."""
        return self.add_table(TableScan(self.extras.beside(rows), self.failures), name)

    def add_source(self, source: Source) -> int:
        self.sources.append(source)
        return len(self.sources) - 1

    def element_reader(self, source: int, units: Collection[int]) -> str:
        """The name of an SQL function (row, unit) -> value, to be called for these units."""
        array = self.sources[source]
        name = self.shared_function(source, array.values, ["BIGINT"] * 2, array.type)
        self.note_read(name, source, units)
        return name

    def list_reader(self, source: int, units: Sequence[int]) -> str:
        """The name of an SQL function row -> list of the values of these units."""
        key = source, units if isinstance(units, range) else tuple(units)
        if key not in self._names:
            array = self.sources[source]
            read = functools.partial(array.lists, units=np.array(units, np.int64))
            self._names[key] = self.add_function(read, ["BIGINT"], f"{array.type}[]")
            self.note_read(self._names[key], source, units)
        return self._names[key]

    def entry_reader(self, source: int, units: Array, has_zeros: bool) -> str:
        """The name of an SQL function that lists a sparse layer's units with their values.

        It takes a row and, if it `has_zeros`, the place in `units` at which a slice starts.
        """
        array = self.sources[source]
        assert isinstance(array, SparseSource)
        read = functools.partial(array.slices if has_zeros else array.entries, units=units)
        key = source, units.tobytes(), has_zeros
        name = self.shared_function(key, read, ["BIGINT"] * (1 + has_zeros), ENTRIES)
        self.note_read(name, source, units, has_zeros)
        return name

    def layer_source(self, source: int) -> LayerSource:
        array = self.sources[source]
        assert isinstance(array, LayerSource)
        return array

    def sparse_layer(self, source: int) -> SparseLayer | None:
        array = self.sources[source]
        return array.layer if isinstance(array, SparseSource) else None

    def shared_function(
        self, key: object, function: Callable[..., pa.Array], parameters: Sequence[str], type: str
    ) -> str:
        """As `add_function`, but only once for each key, so that DuckDB sees equal calls."""
        if key not in self._names:
            self._names[key] = self.add_function(function, parameters, type)
        return self._names[key]

    def note_read(
        self, name: str, source: int, units: Collection[int], has_zeros: bool = True
    ) -> None:
        self._reads.append((name, Read(source, units, has_zeros)))

    def units_read(self, sql: str) -> list[Read]:
        """What the functions and tables that `sql` names read."""
        named = {name for name in dict(self._reads) if name in sql}
        return [read for name, read in self._reads if name in named]
