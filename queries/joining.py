"""Matching the rows of a user's table to tokens. What does not fit is never moved."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from actstore.queries.resources import Resources
from actstore.queries.sql.dialect import quote
from actstore.queries.sql.engine import run
from actstore.store.errors import ActstoreError, unknown
from actstore.store.mismatches import MAX_LISTED
from actstore.store.reader import Store

# The first that a table has is its key.
KEYS = (
    ["token_id"],
    ["document_id", "sentence_id", "position"],
    ["sentence_id", "position"],
    ["sentence_id", "word"],
    ["sentence_id"],
    ["word"],
    ["document_id"],
)


class Join:
    """`columns` are the table's new ones. The others, unless they are keys, must agree."""

    def __init__(
        self, store: Store, resources: Resources, table: pa.Table, on: Sequence[str] | None
    ) -> None:
        self._store, self._resources = store, resources
        table, shared = _as_in_tokens(store, table, on or ())
        self.columns = [name for name in table.column_names if name not in shared]
        repeats = shared == ["word"] and len(table["word"].unique()) < len(table)
        self._is_running_text = on is None and repeats
        if self._is_running_text:
            table = table.append_column("token_id", pa.arange(0, len(table)))
            shared.append("token_id")
        self._table = table.append_column("__row", pa.arange(1, len(table) + 1))
        self._keys = _keys(shared, on)
        self._checked = [name for name in shared if name not in self._keys]
        self._on = " AND ".join(f"t.{name} = u.{name}" for name in map(quote, self._keys))
        agree = (f"coalesce(t.{n} = u.{n}, u.{n} IS NULL)" for n in map(quote, self._checked))
        self._agrees = " AND ".join(["true", *agree])
        self._check()

    def mismatches(self) -> tuple[list[str], int]:
        """Descriptions of the first few, and the number of all."""
        is_lexicon = not {"token_id", "sentence_id"} & set(self._keys)  # it may have other words
        pairs = "".join(f", t.{name}, u.{name}" for name in map(quote, self._checked))
        found = self._fetch(f"""
            SELECT count(*) OVER (), u.__row, t.token_id {pairs}
            FROM given u {"" if is_lexicon else "LEFT"} JOIN tokens t ON {self._on}
            WHERE t.token_id IS NULL OR NOT ({self._agrees}) ORDER BY 2, 3 LIMIT {MAX_LISTED}""")
        faults = [self._describe(*row[1:]) for row in found]
        if self._is_running_text and (faults or len(self._table) != self._store.manifest.rows):
            raise ActstoreError(
                f"The table has no key, so its {len(self._table):,} rows must be the store's "
                f"{self._store.manifest.rows:,} words in order. "
                + "".join(f"In {fault}. " for fault in faults[:1])
                + "Correct it, give it sentence_id and position, or keep one row for each word."
            )
        return faults, found[0][0] if found else 0

    def values(self, name: str) -> Iterator[pa.Array]:
        column = self._table[name].combine_chunks()
        for batch in self._run(f"""
                SELECT CASE WHEN {self._agrees} THEN u.__row - 1 END
                FROM tokens t LEFT JOIN given u ON {self._on} ORDER BY t.token_id"""):
            yield column.take(batch[0])

    def _describe(self, row: int, token: int | None, *values: object) -> str:
        if token is None:
            return f"row {row}: no token has its {' and '.join(self._keys)}"
        pairs = zip(self._checked, values[::2], values[1::2], strict=True)
        name, ours, theirs = next(pair for pair in pairs if pair[2] not in (None, pair[1]))
        return f"row {row}: {name} is {theirs!r}, where token {token} has {ours!r}"

    def _check(self) -> None:
        if not self.columns:
            raise ActstoreError("The table has no column that tokens lacks. Rename the new ones.")
        groups = self._table.select(self._keys).drop_null().group_by(self._keys)
        repeated = groups.aggregate([([], "count_all")]).filter(pc.field("count_all") > 1)
        for row in repeated[:1].to_pylist():
            raise ActstoreError(
                f"The table has {row.pop('count_all')} rows for {row}. Keep one, or name more key "
                "columns with --on (on= in Python)."
            )
        if not self._fetch(f"SELECT 1 FROM tokens t JOIN given u ON {self._on} LIMIT 1"):
            raise ActstoreError(
                f"No row of the table has the {' and '.join(self._keys)} of any token. Check that "
                "it belongs to this store."
            )

    def _run(self, query: str) -> Iterator[pa.RecordBatch]:
        given = self._table.drop_columns(self.columns)
        return run(self._store, query, self._resources, tables={"given": given})

    def _fetch(self, query: str) -> list[tuple[Any, ...]]:
        table = pa.Table.from_batches(list(self._run(query)))
        return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


def _as_in_tokens(store: Store, table: pa.Table, on: Sequence[str]) -> tuple[pa.Table, list[str]]:
    """The table with the names and types of tokens, and the columns that the two share.

    A column that was added to tokens earlier is not shared: the table would replace it.
    """
    added = {name for group in store.manifest.columns for name in group.names} - set(on)
    known = {f.name.lower(): f for f in store.schema("tokens") if f.name not in added}
    shared = []
    for index, name in enumerate(table.column_names):
        if field := known.get(name.lower()):
            try:
                table = table.set_column(index, field.name, table[name].cast(field.type))
            except pa.ArrowException as error:
                raise ActstoreError(
                    f"The table's column {name!r} is not of type {field.type}, as it is in tokens "
                    f"({error}). Correct or rename it."
                ) from None
            shared.append(field.name)
    return table, shared


def _keys(shared: list[str], on: Sequence[str] | None) -> list[str]:
    if on is not None:
        for name in on or [""]:
            if name not in shared:
                raise unknown("key of both the table and tokens", name, shared)
        return list(on)
    for keys in KEYS:
        if set(keys) <= set(shared):
            return keys
    raise ActstoreError(
        "The table needs a key: token_id; sentence_id and position; sentence_id; or word. Or name "
        "other columns of tokens with --on (on= in Python)."
    )
