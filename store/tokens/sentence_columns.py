"""The columns of `sentences`, looked up for each token as `tokens` is read."""

import itertools
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError
from actstore.store.format.names import RESERVED, SENTENCE_KEYS
from actstore.store.reader import Store
from actstore.store.tables.computed import WithColumns
from actstore.store.tables.table import Readable
from actstore.store.tokens.sentences import starts_sentence

BATCH_BYTES = 16 << 20  # of a sentence's values, once they are repeated for each of its tokens


def shared_keys(store: Store) -> list[tuple[str, str]]:
    """The columns by which tokens meet their sentences, as each of the two tables spells them."""
    tables = store.schema("tokens"), store.schema("sentences")
    ours, theirs = ({name.lower(): name for name in schema.names} for schema in tables)
    keys = [key for key in SENTENCE_KEYS if key in ours and key in theirs]
    return [(ours[key], theirs[key]) for key in keys] if "sentence_id" in keys else []


def sentence_columns(store: Store) -> dict[str, pa.Field]:
    """The columns of `sentences` that a token may name, by their names in lower case."""
    taken = {name.lower() for name in (*store.schema("tokens").names, *store.layers, *RESERVED)}
    fields = store.schema("sentences") if shared_keys(store) else []
    return {field.name.lower(): field for field in fields if field.name.lower() not in taken}


class SentenceLookup:
    """Finds these `names` of `sentence_columns` for any tokens, and holds nothing between calls.

    A token gets NULL if its sentence_id is NULL or has no row. Rows that repeat an id must agree.
    """

    def __init__(self, store: Store, names: Collection[str] = ()) -> None:
        self._root = str(store.root)
        self.fields = [sentence_columns(store)[name] for name in names]
        self._keys = dict(shared_keys(store)) if names else {}
        self._table = store.table("sentences") if names else None

    @property
    def keys(self) -> list[str]:
        """The columns of `tokens` that `find` needs."""
        return list(self._keys)

    def beside(self, tokens: Readable) -> Readable:
        """Some rows of `tokens`, with these columns after theirs."""
        return _WithSentences(tokens, self) if self.fields else tokens

    def find(self, tokens: pa.Table, names: Sequence[str]) -> tuple[pa.Table, Array]:
        """A table with a row for each run of tokens of one sentence, and each token's row in it."""
        assert self._table is not None
        keys = list(self._keys.values())
        try:
            ids = tokens.select(self.keys).rename_columns(keys).cast(self._table.schema_of(keys))
        except pa.ArrowException as error:
            raise ActstoreError(
                f"In {self._root}, the ids in `tokens` and in `sentences` are of different types "
                f"({error}). Join the two tables yourself, with a cast."
            ) from None
        is_first = starts_sentence(ids, keys)
        ids = ids.filter(is_first)
        wanted = ids[-1].drop_null().unique()
        rows = self._table.schema_of([*keys, *names]).empty_table()
        if len(wanted):
            least, greatest = pc.min_max(wanted).values()  # by which row groups are skipped
            key = pc.field(keys[-1])
            where = (key >= least) & (key <= greatest) & key.isin(wanted)
            rows = self._table.read(rows.column_names, where)
        ours, theirs = _numbered(ids, rows)
        is_used = np.isin(theirs, ours)
        rows, theirs = rows.filter(is_used), pa.array(theirs[is_used])
        self._refuse_disagreement(rows, names, np.asarray(pc.index_in(theirs, theirs)))
        return rows.select(names).take(pc.index_in(ours, theirs)), is_first.cumsum() - 1

    def _refuse_disagreement(self, rows: pa.Table, names: Sequence[str], firsts: Array) -> None:
        """`firsts` has, for each of `rows`, the first row with the same ids."""
        later = np.flatnonzero(firsts != np.arange(len(rows)))
        repeats, originals = rows.take(later).to_pylist(), rows.take(firsts[later]).to_pylist()
        for row, first in zip(repeats, originals, strict=True):
            if differing := [name for name in names if row[name] != first[name]]:
                ids = " and ".join(f"{key} {row[key]!r:.60}" for key in self._keys.values())
                raise ActstoreError(
                    f"In {self._root}, `sentences` has several rows for {ids}, which differ in "
                    f"{differing[0]}, so its tokens have no one value. Join the two tables "
                    "yourself, or add the column to the tokens with annotate."
                )


def _numbered(ids: pa.Table, rows: pa.Table) -> list[Array]:
    """A number for each row of two tables, the same where the columns of `ids` are the same."""
    numbers = [np.zeros(len(table), np.int64) for table in (ids, rows)]
    for name in ids.column_names if len(rows) else []:
        distinct = ids[name].unique()
        for number, table in zip(numbers, (ids, rows), strict=True):
            number *= len(distinct) + 1
            number += np.asarray(pc.index_in(table[name], distinct).fill_null(len(distinct)))
    return numbers


class _WithSentences(WithColumns):
    def __init__(self, tokens: Readable, lookup: SentenceLookup) -> None:
        super().__init__(tokens, lookup.fields, list(lookup.keys))
        self._lookup = lookup

    def _extended(self, batch: pa.RecordBatch, names: list[str]) -> Iterator[pa.Table]:
        tokens = pa.table(batch)
        sentences, places = self._lookup.find(tokens, names)
        for start, stop in _cuts(sentences, places):
            table = tokens[start:stop]
            for name in names:
                table = table.append_column(name, sentences[name].take(places[start:stop]))
            yield table


def _cuts(sentences: pa.Table, places: Array) -> Iterator[tuple[int, int]]:
    """Ranges of tokens whose values take about BATCH_BYTES. A text may be as long as a book."""
    sizes = np.zeros(len(sentences), np.int64)
    for column in sentences.columns:
        if pa.types.is_string(column.type) or pa.types.is_binary(column.type):
            sizes += np.asarray(pc.binary_length(column).fill_null(0))
        elif pa.types.is_list(column.type):
            sizes += 8 * np.asarray(pc.list_value_length(column).fill_null(0))
    starts = np.flatnonzero(np.diff(sizes[places].cumsum() // BATCH_BYTES, prepend=-1))
    return itertools.pairwise([*starts.tolist(), len(places)])
