"""Checking that a batch's sentence ids are new, and that its token ids count over the store."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actstore.common.arrays import Array
from actstore.store.format.manifest import Manifest, TableName
from actstore.store.format.names import SENTENCE_KEYS
from actstore.store.reader import Store
from actstore.store.tokens.numbering import corpora

Key = tuple[Any, ...]

_NEW_IDS = (
    "Give each sentence an id of its own, in `tokens` and in `sentences`. For a label that recurs, "
    "choose another column name."
)
_COUNTED_OVER_STORE = "Token ids count over the whole store: add `writer.rows` to the batch's own."


class Conflict(NamedTuple):
    """An id that does not fit the rows before it. `row` counts from the start of its batch."""

    table: TableName
    row: int
    problem: str
    remedy: str


class SentenceIds:
    """The sentences that a store has so far.

    A sentence is named by its `sentence_id`, together with its `document_id` if the table has
    one. A store that was ingested from a corpus counts each of the two over the whole store, and
    its `head` is a token id.
    """

    def __init__(self, manifest: Manifest | None) -> None:
        self._is_corpus = manifest is not None and bool(corpora(manifest))
        self._in_tokens, self._in_sentences, self._documents = _KeySet(), _KeySet(), _KeySet()
        self._in_this_append = _KeySet()
        self._last_document: Key | None = None
        self._last_sentence: Key | None = None
        self._last_start = 0  # the first token of the last sentence

    def load(self, store: Store) -> None:
        """Note the sentences that are committed."""
        for name in ("tokens", "sentences"):
            for table in _id_columns(store, name):
                self.add({name: table})
        self.end_append()

    def conflicts(self, batch: Mapping[TableName, pa.Table]) -> Iterator[Conflict]:
        """The ids that do not fit. Of earlier appends, only the last sentence may go on."""
        starts: dict[Key, int] = {}
        if "tokens" in batch:
            yield from self._token_conflicts(batch["tokens"], starts)
        if "sentences" in batch:
            columns = self._key_columns(batch["sentences"])
            keys = _keys(batch["sentences"], columns)
            is_known, seen = self._in_sentences.has(keys), set()
            for row, key in enumerate(keys):
                if key[-1] is not None and (is_known[row] or key in seen):
                    problem = f"has a second row for {_named(columns, key)}"
                    yield Conflict("sentences", row, problem, _NEW_IDS)
                seen.add(key)
        for name in ("sentences", "spans"):
            if starts and name in batch:
                columns = self._key_columns(batch["tokens"])
                yield from _ends_before_start(name, batch[name], columns, starts)

    def revisited(self, batch: Mapping[TableName, pa.Table]) -> Conflict | None:
        """The first return to a sentence of this append, which may be meant."""
        tokens = batch.get("tokens", pa.table({}))
        columns, taken = self._key_columns(tokens), self._in_this_append
        return next(_reused(columns, *_runs(tokens, columns), taken, self._last_sentence), None)

    def add(self, batch: Mapping[TableName, pa.Table]) -> None:
        if (sentences := batch.get("sentences")) is not None:
            self._in_sentences.add(_keys(sentences, self._key_columns(sentences)))
        if (tokens := batch.get("tokens")) is not None:
            rows, keys = _runs(tokens, self._key_columns(tokens))
            self._in_this_append.add(keys)
            if keys and keys != [self._last_sentence]:
                self._last_sentence = keys[-1]
                self._last_start = tokens["token_id"][int(rows[-1])].as_py()
            _, documents = _runs(tokens, self._document_columns(tokens))
            self._documents.add(documents)
            self._last_document = documents[-1] if documents else self._last_document

    def end_append(self) -> None:
        """From here on, a return to one of the sentences so far is a conflict."""
        self._in_tokens.take(self._in_this_append)

    def _token_conflicts(self, tokens: pa.Table, starts: dict[Key, int]) -> Iterator[Conflict]:
        """The conflicts in `tokens`. Puts the first token of each sentence in `starts`."""
        columns = self._key_columns(tokens)
        rows, keys = _runs(tokens, columns)
        if not keys:
            return
        yield from _reused(columns, rows, keys, self._in_tokens, self._last_sentence)
        columns = self._document_columns(tokens)
        yield from _reused(columns, *_runs(tokens, columns), self._documents, self._last_document)
        if self._is_corpus and (conflict := self.revisited({"tokens": tokens})):
            yield conflict
        firsts = rows + tokens["token_id"][0].as_py()
        if keys[0] == self._last_sentence:
            firsts[0] = self._last_start
        for key, first, is_known in zip(keys, firsts, self._in_this_append.has(keys), strict=True):
            if not is_known:  # or else an earlier batch began it
                starts.setdefault(key, int(first))
        if self._is_corpus and _has_integers(tokens, "head"):
            lowest = np.repeat(firsts, np.diff(rows, append=len(tokens)))
            if (row := pc.index(pc.less(tokens["head"], lowest), True).as_py()) >= 0:
                problem = f"has the head {tokens['head'][row]}, a token of an earlier sentence"
                yield Conflict("tokens", row, problem, _COUNTED_OVER_STORE)

    def _key_columns(self, table: pa.Table) -> list[str]:
        if not _has_ids(table, "sentence_id"):
            return []
        by_document = _has_ids(table, "document_id") and not self._is_corpus
        return list(SENTENCE_KEYS) if by_document else ["sentence_id"]

    def _document_columns(self, table: pa.Table) -> list[str]:
        return ["document_id"] if self._is_corpus and _has_ids(table, "document_id") else []


def stored_conflicts(store: Store) -> Iterator[Conflict]:
    """The first conflict in `sentences` and in `tokens`, each with its row in the whole table."""
    appends = _append_starts(store.manifest)
    names: list[TableName] = ["sentences", "tokens"] if appends else ["sentences"]
    for name in names:
        ids, first = SentenceIds(store.manifest), 0
        for table in _id_columns(store, name, appends):
            if first in appends:
                ids.end_append()
            if conflict := next(ids.conflicts({name: table}), None):
                yield conflict._replace(row=first + conflict.row)
                break
            ids.add({name: table})
            first += len(table)


class _KeySet:
    """A set of keys that takes 8 bytes for each: their hashes, in a few sorted arrays."""

    def __init__(self) -> None:
        self._sorted: list[Array] = []

    def add(self, keys: Sequence[Key]) -> None:
        self._merge([_hashes(keys)])

    def take(self, other: "_KeySet") -> None:
        """Move the keys of `other` here."""
        new, other._sorted = other._sorted, []
        self._merge(new)

    def _merge(self, new: list[Array]) -> None:
        """Add these hashes, so that each array stays over twice as long as the next."""
        if any(map(len, new)):
            while self._sorted and len(self._sorted[-1]) <= 2 * sum(map(len, new)):
                new.append(self._sorted.pop())
            self._sorted.append(np.sort(np.concatenate(new)))

    def has(self, keys: Sequence[Key]) -> Array:
        hashes, found = _hashes(keys), np.zeros(len(keys), bool)
        for known in self._sorted:
            found |= known.take(known.searchsorted(hashes), mode="clip") == hashes
        return found


def _hashes(keys: Sequence[Key]) -> Array:
    """Hash the keys' text, because Python gives -1 and -2 the same hash."""
    return np.array([hash(repr(key)) for key in keys], np.int64)


def _reused(
    columns: list[str], rows: Array, keys: list[Key], taken: _KeySet, last: Key | None
) -> Iterator[Conflict]:
    for run in np.flatnonzero(taken.has(keys)):
        if keys[run][-1] is not None and not (run == 0 and keys[0] == last):
            problem = f"uses {_named(columns, keys[run])} again, which earlier tokens have"
            yield Conflict("tokens", int(rows[run]), problem, _NEW_IDS)


def _ends_before_start(
    name: TableName, table: pa.Table, columns: list[str], starts: Mapping[Key, int]
) -> Iterator[Conflict]:
    """The rows whose last token lies before the first of their sentence."""
    if all(_has_ids(table, column) for column in columns) and _has_integers(table, "last_token"):
        ends = zip(_keys(table, columns), table["last_token"].to_pylist(), strict=True)
        for row, (key, last) in enumerate(ends):
            if None not in (key[-1], last) and last < starts.get(key, last):
                problem = (
                    f"has the last_token {last}, but {_named(columns, key)} starts at token "
                    f"{starts[key]}"
                )
                yield Conflict(name, row, problem, _COUNTED_OVER_STORE)


def _runs(table: pa.Table, columns: list[str]) -> tuple[Array, list[Key]]:
    """The first row and the key of each run of rows that agree in these columns."""
    if not columns or not len(table):
        return np.zeros(0, np.int64), []
    ends = [pc.run_end_encode(table[name].combine_chunks()).run_ends for name in columns]
    rows = np.unique(np.concatenate([[0], *ends]))[:-1]
    return rows, _keys(table.select(columns).take(rows), columns)


def _keys(table: pa.Table, columns: list[str]) -> list[Key]:
    return list(zip(*(table[name].to_pylist() for name in columns), strict=True))


def _named(columns: list[str], key: Key) -> str:
    return " with ".join(f"{name} {value!r:.60}" for name, value in zip(columns, key, strict=True))


def _has_ids(table: pa.Table, name: str) -> bool:
    return name in table.column_names and not pa.types.is_list(table[name].type)


def _has_integers(table: pa.Table, name: str) -> bool:
    return name in table.column_names and pa.types.is_signed_integer(table[name].type)


def _id_columns(store: Store, name: TableName, cuts: Sequence[int] = ()) -> Iterator[pa.Table]:
    """A table's ids, in pieces. One starts at each of the ascending rows `cuts`."""
    names = store.schema(name).names if name in store.manifest.tables else []
    if "sentence_id" not in names:
        return
    columns = [c for c in ("token_id", "document_id", "sentence_id", "head") if c in names]
    first = 0
    for table in map(pa.table, store.batches(name, columns)):
        inner = [cut - first for cut in cuts if first < cut < first + len(table)]
        for start, stop in itertools.pairwise([0, *inner, len(table)]):
            yield table[start:stop]
        first += len(table)


def _append_starts(manifest: Manifest) -> list[int]:
    """The first token of each append. In a copy of some tokens, these numbers do not hold."""
    if any(note.get("where") for note in manifest.notes("copies")):
        return []
    starts = (note.get("from") for note in manifest.notes("appended"))
    return sorted({start for start in starts if isinstance(start, int)})
