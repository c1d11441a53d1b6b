"""The SQL functions that look around a token. As joins, they would be slow or quadratic."""

import functools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actstore.common import settings
from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError, unknown
from actstore.store.format.names import SENTENCE_KEYS
from actstore.store.reader import Store
from actstore.store.tables.table import ChosenRows
from actstore.store.tokens.sentences import starts_sentence

MAX_CONTEXT = 1000
BYTES_PER_WORD = 64  # about, while all are read


class Context:
    """context(token_id, width): the token in brackets, among its neighbours in the sentence."""

    def __init__(self, store: Store, memory: int) -> None:
        self._can_keep = store.manifest.rows * BYTES_PER_WORD <= memory
        names = {name.lower(): name for name in store.schema("tokens").names}
        self._store, self._rows_read = store, 0
        self._texts = [names[name] for name in ("word", "symbol") if name in names]
        self._keys = [names[name] for name in SENTENCE_KEYS if name in names]
        if not self._texts:
            raise ActstoreError("context() shows the column `word`, which this store lacks.")

    @functools.cached_property
    def _tokens(self) -> tuple[pa.Array, Array]:
        return self._sentences(self._store.table("tokens").read(self._texts + self._keys))

    def _sentences(self, table: pa.Table) -> tuple[pa.Array, Array]:
        """Each token's text, and the rows at which sentences start and the last one ends."""
        text = pc.coalesce(*(table[name].cast(pa.large_string()) for name in self._texts))
        later = np.flatnonzero(starts_sentence(table, self._keys))[1:]
        return text.combine_chunks(), np.concatenate([[0], later, [len(table)]])

    def _around(self, centre: Array, width: int) -> tuple[pa.Array, Array, Array]:
        """`_sentences` of at least the tokens near these, and where these lie among them.

        Only those are read, until that has cost as much as to keep all, if they fit.
        """
        rows, step = self._store.manifest.rows, settings.sizes.row_group_rows
        self._rows_read += len(np.unique(centre // step)) * step
        if self._can_keep and (self._rows_read >= rows + step or len(centre) * width > step):
            return *self._tokens, centre
        near = np.unique((centre[:, None] + np.arange(-width, width + 1)).clip(0, rows - 1))
        table = ChosenRows.of(self._store.table("tokens"), near).read(self._texts + self._keys)
        return *self._sentences(table), near.searchsorted(centre)

    def __call__(self, ids: pa.Array, widths: pa.Array) -> pa.Array:
        centre, width = np.asarray(ids.fill_null(-1)), np.asarray(widths.fill_null(0))
        if not 0 <= width.min() <= width.max() <= MAX_CONTEXT:
            raise ActstoreError(f"The width of context() must be from 0 to {MAX_CONTEXT}.")
        known = (centre >= 0) & (centre < self._store.manifest.rows) & np.asarray(widths.is_valid())
        text, starts, centre = self._around(centre * known, int(width.max()))
        sentence = np.minimum(np.searchsorted(starts, centre, side="right"), len(starts) - 1)
        first = np.maximum(centre - width, starts[sentence - 1])
        counts = (np.minimum(centre + width + 1, starts[sentence]) - first) * known
        owner = np.repeat(np.arange(len(centre)), counts)
        rows = first[owner] + np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]
        words = text.take(rows).cast(pa.string())
        marked = pc.binary_join_element_wise("[", words.fill_null(""), "]", "")
        words = pc.if_else(rows == centre[owner], marked, words)
        counts = np.bincount(owner[np.asarray(words.is_valid())], minlength=len(centre))
        offsets = pa.array(np.concatenate([[0], np.cumsum(counts)]), pa.int32())
        lists = pa.ListArray.from_arrays(offsets, words.drop_null(), mask=pa.array(counts == 0))
        return pc.binary_join(lists, " ")


class SpanDepth:
    """span_depth(token_id, label): how many spans with that label contain the token."""

    COLUMNS = ("label", "first_token", "last_token")

    def __init__(self, store: Store) -> None:
        self._store = store
        self._ends: dict[str, tuple[Array, Array]] = {}
        if not set(self.COLUMNS) <= set(store.schema("spans").names):
            raise ActstoreError(f"span_depth() needs spans with {', '.join(self.COLUMNS)}.")

    def __call__(self, ids: pa.Array, labels: pa.Array) -> pa.Array:
        tokens, depths = np.asarray(ids.fill_null(0)), np.zeros(len(ids), np.int64)
        for label in labels.drop_null().unique().to_pylist():
            firsts, lasts = self._sorted_ends(label)
            here = np.asarray(pc.equal(labels, label).fill_null(False))
            opened = np.searchsorted(firsts, tokens[here], side="right")
            depths[here] = opened - np.searchsorted(lasts, tokens[here])
        return pa.array(depths, mask=np.asarray(pc.or_(ids.is_null(), labels.is_null())))

    def _sorted_ends(self, label: str) -> tuple[Array, Array]:
        if label not in self._ends:
            spans, labels = self._store.table("spans"), pc.field("label").cast(pa.string())
            whole = pc.field("first_token") <= pc.field("last_token")
            ends = spans.read(self.COLUMNS[1:], (labels == label) & whole)
            if not len(ends):
                known = spans.read(["label"])[0].cast(pa.string()).drop_null().unique()
                raise unknown("span label", label, sorted(known.to_pylist()))
            self._ends[label] = np.sort(ends[0]), np.sort(ends[1])
        return self._ends[label]
