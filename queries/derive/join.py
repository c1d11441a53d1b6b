"""Matching the rows of a user's table to tokens. What does not fit is never moved."""

import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from actstore.common.errors import ActstoreError, unknown
from actstore.common.mismatches import MAX_LISTED
from actstore.queries.data import Data
from actstore.queries.sql.parse.dialect import quote
from actstore.queries.sql.run.query import run
from actstore.store.reader import Store
from actstore.store.tokens.numbering import CORPUS_ID, CORPUS_PREFIX, check_numbering
from actstore.store.tokens.sentence_columns import sentence_columns
from actstore.store.tokens.words import has_pieces

_IN_SENTENCE: tuple[list[str], ...] = (["position"], ["word_position"], ["word"], [])
# The first that a table has is its key.
KEYS = (
    ["token_id"],
    ["word_id"],
    ["document_id", "sentence_id", "position"],
    *(["sentence_id", *rest] for rest in _IN_SENTENCE),
    *([CORPUS_ID, *rest] for rest in _IN_SENTENCE),
    ["word"],
    ["document_id"],
)
_PLACES = {"token_id", "word_id", "sentence_id", CORPUS_ID}
_COUNTS = {*_PLACES - {CORPUS_ID}, "document_id", "position", "word_position", "split", "source"}


class Join:
    """A table joined to tokens. `columns` are its new ones; the others are keys, or must agree."""

    def __init__(self, data: Data, table: pa.Table, on: Sequence[str] | None) -> None:
        self._data, store = data, data.store
        self._of_sentences = _sentence_columns(store, table, on or ())
        table, shared = _as_in_store(store, table, on or (), self._of_sentences)
        self.columns = [name for name in table.column_names if name not in shared]
        repeats = shared == ["word"] and len(table["word"].unique()) < len(table)
        self._is_running_text = on is None and repeats
        self._word_id = "word_id" if has_pieces(store) else "token_id"
        if self._is_running_text:
            table = table.append_column(self._word_id, pa.arange(0, len(table)))
            shared.append(self._word_id)
        self._table = table.append_column("__row", pa.arange(1, len(table) + 1))
        self._keys = _keys(shared, on, has_pieces(store))
        self._checked = [name for name in shared if name not in self._keys]
        if on is None and not self._is_running_text:
            unchecked = [key for key in self._keys if CORPUS_PREFIX + key not in shared]
            check_numbering(store, unchecked, is_checked=bool(set(shared) - _COUNTS))
        # A table that lists a key in two normal forms means to tell them apart.
        exact = _count_keys(self._table, self._keys, True) < _count_keys(self._table, self._keys)
        self._on = " AND ".join(_equal(table, name, exact) for name in self._keys)
        agree = (f"coalesce({_equal(table, n)}, u.{quote(n)} IS NULL)" for n in self._checked)
        self._agrees = " AND ".join(["true", *agree])
        self._check()

    def mismatches(self) -> tuple[list[str], int]:
        """Describe the first few rows that do not match the store, and count them all."""
        # A lexicon may have other words, and a word of running text may have no piece.
        may_lack = self._is_running_text or not {*_PLACES, *self._of_sentences} & set(self._keys)
        pairs = "".join(f", t.{name}, u.{name}" for name in map(quote, self._checked))
        found = self._fetch(f"""
            SELECT count(*) OVER (), u.__row, t.token_id {pairs}
            FROM given u {"" if may_lack else "LEFT"} JOIN tokens t ON {self._on}
            WHERE t.token_id IS NULL OR NOT ({self._agrees}) ORDER BY 2, 3 LIMIT {MAX_LISTED}""")
        faults = [self._describe(*row[1:]) for row in found]
        if not self._is_running_text:
            return faults, found[0][0] if found else 0
        [(words,)] = self._fetch(f"SELECT max({self._word_id}) + 1 FROM tokens")
        if faults or len(self._table) != words:
            raise ActstoreError(
                f"The table has no key, so its {len(self._table):,} rows must be the store's "
                f"{words:,} words in order. "
                + (f"In {faults[0]}. " if faults else "")
                + "Correct it, give it sentence_id and position, or keep one row for each word."
            )
        return [], 0

    def values(self, name: str) -> Iterator[pa.Array]:
        column = self._table[name].combine_chunks()
        for batch in self._run(f"""
                SELECT CASE WHEN {self._agrees} THEN u.__row - 1 END
                FROM tokens t LEFT JOIN given u ON {self._on} ORDER BY t.token_id"""):
            yield column.take(batch[0])

    def _describe(self, row: int, token: int | None, *values: object) -> str:
        if token is None:
            fault = f"row {row}: no token has its {' and '.join(self._keys)}"
            if has_pieces(self._data.store) and {"word_id", "word_position"} & {*self._keys}:
                fault += " (a word has none if it shares its only piece with the next)"
            return fault
        pairs = zip(self._checked, values[::2], values[1::2], strict=True)
        name, ours, theirs = next(
            pair for pair in pairs if _composed(pair[2]) not in (None, _composed(pair[1]))
        )
        return f"row {row}: {name} is {theirs!r}, where token {token} has {ours!r}"

    def _check(self) -> None:
        if not self.columns:
            raise ActstoreError(
                "The table has no column that the store lacks. Rename the new ones."
            )
        groups = self._table.select(self._keys).drop_null().group_by(self._keys)
        repeated = groups.aggregate([([], "count_all")]).filter(pc.field("count_all") > 1)
        if len(repeated):
            (row,) = repeated[:1].to_pylist()
            raise ActstoreError(
                f"The table has {row.pop('count_all')} rows for {row}. Keep one, or name more key "
                "columns with --on (on= in Python)."
            )
        if not self._fetch(f"SELECT 1 FROM tokens t JOIN given u ON {self._on} LIMIT 1"):
            raise ActstoreError(
                f"No row of the table has the {' and '.join(self._keys)} of any token. Check that "
                "it belongs to this store."
            )
        if CORPUS_ID in self._keys and self._fetch(f"""
                SELECT u.__row FROM tokens t JOIN given u ON {self._on}
                GROUP BY 1 HAVING min(t.sentence_id) < max(t.sentence_id) LIMIT 1"""):
            raise ActstoreError(
                f"Several sentences have the same {CORPUS_ID}. Tell them apart with another key, "
                "such as source, in --on (on= in Python)."
            )

    def _run(self, query: str) -> Iterator[pa.RecordBatch]:
        given = self._table.drop_columns(self.columns)
        return run(self._data.store, query, self._data.resources, tables={"given": given})

    def _fetch(self, query: str) -> list[tuple[Any, ...]]:
        table = pa.Table.from_batches(self._run(query))
        return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


def _is_text(column: pa.ChunkedArray) -> bool:
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    return kind in (pa.string(), pa.large_string())


def _equal(table: pa.Table, name: str, exact: bool = False) -> str:
    """SQL that compares a column of the table and of tokens. Texts may be in any normal form."""
    side = "nfc_normalize({}.{})" if _is_text(table[name]) and not exact else "{}.{}"
    return " = ".join(side.format(alias, quote(name)) for alias in "tu")


def _count_keys(table: pa.Table, keys: list[str], normalised: bool = False) -> int:
    columns = {
        key: pc.utf8_normalize(table[key].cast(pa.large_string()), "NFD")
        if normalised and _is_text(table[key])
        else table[key]
        for key in keys
    }
    return len(pa.table(columns).group_by(list(columns)).aggregate([]))


def _composed(value: object) -> object:
    return unicodedata.normalize("NFC", value) if isinstance(value, str) else value


def _sentence_columns(store: Store, table: pa.Table, on: Sequence[str]) -> dict[str, pa.Field]:
    """The columns of `sentences` that tokens lacks; none if the table is a lexicon."""
    fields = {field.name: field for field in sentence_columns(store).values()}
    places = _PLACES & {name.lower() for name in table.column_names}
    return fields if places or fields.keys() & set(on) else {}


def _as_in_store(
    store: Store, table: pa.Table, on: Sequence[str], of_sentences: dict[str, pa.Field]
) -> tuple[pa.Table, list[str]]:
    """The table with the store's names and types, and the columns that the two share.

    A column that was added to tokens earlier is not shared: the table would replace it. The key
    corpus_x is the table's x, if it has no corpus_x.
    """
    added = {name for group in store.manifest.columns for name in group.names} - set(on)
    fields = [*store.schema("tokens"), *of_sentences.values()]
    known = {field.name.lower(): field for field in fields if field.name not in added}
    for key in {key.lower() for key in on} - {name.lower() for name in table.column_names}:
        if key in known:
            known[key.removeprefix(CORPUS_PREFIX)] = known[key]
    shared = []
    for index, name in enumerate(table.column_names):
        if field := known.get(name.lower()):
            try:
                table = table.set_column(index, field.name, table[name].cast(field.type))
            except pa.ArrowException as error:
                raise ActstoreError(
                    f"The table's column {name!r} is not of type {field.type}, as in the store "
                    f"({error}). Correct or rename it."
                ) from None
            shared.append(field.name)
    return table, shared


def _keys(shared: list[str], on: Sequence[str] | None, by_piece: bool) -> list[str]:
    if on is not None:
        for name in on or [""]:
            if name not in shared:
                raise unknown("key of both the table and the store", name, shared)
        return list(on)
    for keys in KEYS:
        if not set(keys) <= set(shared):
            continue
        if not by_piece and {"word_id", "word_position"} & set(keys):  # from the corpus
            continue
        if by_piece and "position" in keys and "word_position" not in shared:
            raise ActstoreError(
                "This store has a row for each piece, so its position counts pieces. If the "
                "table's counts words, rename it word_position. Otherwise say so with "
                f"--on {','.join(keys)} (on= in Python)."
            )
        return keys
    raise ActstoreError(
        "The table needs a key: token_id; sentence_id and position; sentence_id; or word. Or name "
        "other columns of tokens or sentences with --on (on= in Python)."
    )
