"""The table `units`: its statistics, which a process remembers, beside the stored columns."""

import threading
from collections import OrderedDict
from collections.abc import Hashable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actstore.common import settings
from actstore.queries.sql.parse.dialect import literal
from actstore.queries.sql.rewrite.units import Needs
from actstore.store.layers.layer import Layer
from actstore.store.reader import Store
from actstore.store.tables.table import Cursor, tested_columns

REMEMBERED_BYTES = 256 << 20

KEYS = pa.schema({"layer": pa.string(), "unit": pa.int64()})
STATISTICS = {
    "n": (pa.int64(), "count(value)"),
    "mean": (pa.float64(), "avg(value)"),
    "std": (pa.float64(), "stddev_samp(value)"),
    "min": (pa.float32(), "min(value)"),
    "max": (pa.float32(), "max(value)"),
    "density": (pa.float64(), "count_if(value <> 0) / nullif(count(value), 0)"),
}


class Remembered:
    """The statistics that were used last, by the exact rows that they were computed from."""

    def __init__(self) -> None:
        self._columns: OrderedDict[Hashable, pa.Array] = OrderedDict()
        self._lock, self._bytes = threading.Lock(), 0

    def get(self, layer: Layer, statistic: str) -> pa.Array | None:
        with self._lock:
            if (key := self._key(layer, statistic)) in self._columns:
                self._columns.move_to_end(key)
            return self._columns.get(key)

    def put(self, layer: Layer, statistic: str, values: pa.Array) -> None:
        with self._lock:
            if (key := self._key(layer, statistic)) not in self._columns:
                self._columns[key] = values
                self._bytes += values.nbytes
            while self._bytes > REMEMBERED_BYTES:
                self._bytes -= self._columns.popitem(last=False)[1].nbytes

    def _key(self, layer: Layer, statistic: str) -> Hashable:
        spec = layer.spec
        return layer.place.identity, spec.id, spec.appends, spec.rows, statistic


remembered = Remembered()


class UnitTable:
    """The rows of `units` for the layers that a query needs. Other statistics are NULL."""

    def __init__(self, store: Store, needs: Needs) -> None:
        self._store = store
        computed = [(name, type) for name, (type, _) in STATISTICS.items()]
        self.schema = pa.schema([*KEYS, *computed, *store.unit_schema])
        self._statistics = {
            name: {s: remembered.get(layer, s) for s in STATISTICS if s in needs[name]}
            for name, layer in store.layers.items()
            if name in needs
        }

    def queries(self) -> Iterator[str]:
        """SQL for the statistics that are not remembered. Give its answers to `fill`."""
        alike: dict[tuple[str, ...], list[str]] = {}
        for layer, statistics in self._statistics.items():
            if missing := tuple(name for name, values in statistics.items() if values is None):
                alike.setdefault(missing, []).append(literal(layer))
        for names, layers in alike.items():
            items = ", ".join(f"{STATISTICS[name][1]} AS {name}" for name in names)
            yield (
                f"SELECT layer, unit, {items} FROM activations "
                f"WHERE layer IN ({', '.join(layers)}) GROUP BY layer, unit"
            )

    def fill(self, answer: pa.Table) -> None:
        """Take the answer to one of the `queries`. It is empty if the store has no tokens."""
        answer = answer.sort_by([("layer", "ascending"), ("unit", "ascending")])
        first = 0
        for name in answer["layer"].unique().to_pylist():
            layer = self._store.layers[name]
            rows, first = answer.slice(first, layer.spec.units), first + layer.spec.units
            for statistic in rows.column_names[len(KEYS) :]:
                values = pa.concat_arrays(rows[statistic].cast(STATISTICS[statistic][0]).chunks)
                self._statistics[name][statistic] = values
                remembered.put(layer, statistic, values)

    def schema_of(self, columns: Sequence[str]) -> pa.Schema:
        return pa.schema(map(self.schema.field, columns))

    def batches(
        self, columns: Sequence[str], where: pc.Expression | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Read these columns. Stored ones are read only for the batches that `where` leaves."""
        tested = tested_columns(self.schema, where)
        size = settings.sizes.row_group_rows
        for layer in self._statistics:
            spec = self._store.layers[layer].spec
            cursors = {
                name.lower(): Cursor(self._store.unit_files(group), {name})
                for group in spec.unit_groups
                for name in group.names
                if name.lower() in map(str.lower, (*columns, *tested))
            }
            for start in range(0, spec.units, size):
                units = range(start, min(start + size, spec.units))
                table = self._rows(layer, units, tested, cursors)
                if where is None or len(table.filter(where)):
                    table = self._rows(layer, units, [*columns, *tested], cursors)
                    table = table if where is None else table.filter(where)
                    yield from table.select(columns).to_batches()

    def _rows(
        self, layer: str, units: range, columns: Sequence[str], cursors: dict[str, Cursor]
    ) -> pa.Table:
        arrays = {"unit": pa.array(np.arange(units.start, units.stop, dtype=np.int64))}
        for name in {*columns} - {"unit"}:
            type = self.schema.field(name).type
            if name == "layer":
                arrays[name] = pa.repeat(layer, len(units))
            elif cursor := cursors.get(name.lower()):
                (stored,) = cursor.read(units).values()
                arrays[name] = stored.cast(type, safe=False)
            elif name in self._statistics[layer] and self._store.manifest.rows:
                values = self._statistics[layer][name]
                assert values is not None, "the step that computes it has not run"
                arrays[name] = values.slice(units.start, len(units))
            elif name == "n" and not self._store.manifest.rows:
                arrays[name] = pa.repeat(0, len(units))
            else:
                arrays[name] = pa.nulls(len(units), type)
        return pa.table(arrays)
