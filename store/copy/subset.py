"""A store's tables for some of its tokens, with every token id renumbered."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actstore.common.arrays import Array
from actstore.store.format.manifest import TableName
from actstore.store.reader import Store

ENDS = "first_token", "last_token"


def chosen_rows(store: Store, columns: Sequence[str], rows: Array | None) -> Iterator[pa.Table]:
    """token_id and these columns for the ascending `rows`, or for all, in one table or more."""
    names = list(dict.fromkeys(["token_id", *columns]))
    yield store.table("tokens").schema_of(names).empty_table()
    first = 0
    for batch in store.batches("tokens", names):
        table = pa.table(batch)
        if rows is not None:
            start, stop = rows.searchsorted([first, first + len(batch)])
            table = table.take(rows[start:stop] - first)
        first += len(batch)
        yield table


class Subset:
    """The tables for ascending `rows`, or None for all. `losses` counts what was cut."""

    def __init__(self, store: Store, rows: Array | None) -> None:
        self._store, self._rows = store, rows
        self.losses: Counter[str] = Counter()

    def tokens(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        for table in chosen_rows(self._store, columns, self._rows):
            yield table if self._rows is None else self._renumbered(table, "token_id" in columns)

    def others(self, name: TableName) -> Iterator[pa.Table]:
        """The rows of `sentences` or `spans` that are kept."""
        schema = self._store.schema(name)
        yield schema.empty_table()
        has_range = all(_is_integer(schema, end) for end in ENDS)
        kept = None if self._rows is None or has_range else self._sentence_ids(schema)
        for table in map(pa.table, self._store.batches(name, schema.names)):
            if self._rows is not None and has_range:
                table = self._ranges(table, name)
            elif kept is not None:
                table = table.filter(pc.is_in(table["sentence_id"], kept))
            yield table

    def _renumbered(self, table: pa.Table, is_first: bool) -> pa.Table:
        """Renumber token_id and head. The earliest numbers stay, in original_* columns."""
        taken = {*self._store.schema("tokens").names, *self._store.layers}
        for name in ("token_id", "head"):
            if _is_integer(table.schema, name):
                old = table[name]
                start, stop = self._within(old, old)
                self.losses["heads"] += len(old) - old.null_count - int((stop > start).sum())
                if name == "head" and "corpus" not in self._store.manifest.provenance:
                    self.losses["guess"] = 1
                table = _replaced(table, name, pa.array(start, mask=stop == start))
                is_free = f"original_{name}" not in map(str.lower, taken)
                if is_free and (is_first or name == "head"):
                    table = table.append_column(f"original_{name}", old)
        return table

    def _ranges(self, table: pa.Table, name: TableName) -> pa.Table:
        """Renumber the ranges. A sentence stays if any token does, and a span only if all do."""
        first, last = (table[end] for end in ENDS)
        start, stop = self._within(first, last)
        some = stop > start
        whole = some & (stop - start == _numbers(last) - _numbers(first) + 1)
        self.losses[name] += int((some & ~whole).sum())
        for end, values in zip(ENDS, (start, stop - 1), strict=True):
            table = _replaced(table, end, pa.array(values, mask=~some))
        return table.filter(some if name == "sentences" else whole)

    def _within(self, first: pa.ChunkedArray, last: pa.ChunkedArray) -> tuple[Array, Array]:
        """The new ids of the tokens that are kept of each range. A NULL end leaves none."""
        assert self._rows is not None
        start = self._rows.searchsorted(_numbers(first))
        stop = self._rows.searchsorted(_numbers(last), "right")
        return start, np.where(np.asarray(pc.or_(first.is_null(), last.is_null())), start, stop)

    def _sentence_ids(self, schema: pa.Schema) -> pa.Array | None:
        if not all("sentence_id" in s.names for s in (schema, self._store.schema("tokens"))):
            return None
        tables = chosen_rows(self._store, ["sentence_id"], self._rows)
        ids = pa.concat_arrays([table["sentence_id"].unique() for table in tables])
        return ids.cast(schema.field("sentence_id").type)


def _is_integer(schema: pa.Schema, name: str) -> bool:
    return name in schema.names and pa.types.is_integer(schema.field(name).type)


def _numbers(column: pa.ChunkedArray) -> Array:
    return np.asarray(column.fill_null(0)).astype(np.int64)


def _replaced(table: pa.Table, name: str, values: pa.Array) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, values.cast(table[name].type))
