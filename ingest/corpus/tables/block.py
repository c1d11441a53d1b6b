"""Whole sentences as rows of the three tables."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from actstore.common.arrays import Array

_SPANS = pa.schema(
    {
        "sentence_id": pa.int64(),
        **dict.fromkeys(["kind", "label", "full_label"], pa.string()),
        **dict.fromkeys(["first_token", "last_token"], pa.int64()),
        "depth": pa.int32(),
    }
)


class Block(NamedTuple):
    """Rows of the three tables. Ids are consecutive, and `head` is a token id."""

    tokens: pa.Table
    sentences: pa.Table
    spans: pa.Table

    def renumber(
        self,
        rows: Array,
        first: Array,
        last: Array,
        *,
        first_token: int,
        first_sentence: int | None = None,
        members: Array | None = None,
    ) -> "Block":
        """The block with other rows in `tokens`. All indices count from 0 within a block.

        `rows` has, for each new row, the old row that it copies, or -1 for one with no
        annotation; then `members` must have each new row's index in `sentences`. `first` and
        `last` have each old row's new rows, and a `head` goes to the last. Sentences left without
        rows are dropped. Ids start at `first_token`, and at `first_sentence` or else as before.
        """
        old_token = self.tokens["token_id"][0].as_py()
        old_sentence = self.sentences["sentence_id"][0].as_py()
        if members is None:
            members = np.asarray(self.tokens["sentence_id"])[rows] - old_sentence
        counts = np.bincount(members, minlength=len(self.sentences))
        kept, starts = counts > 0, np.cumsum(counts) - counts
        ids = np.cumsum(kept) - 1 + (old_sentence if first_sentence is None else first_sentence)

        def moved(column: pa.ChunkedArray, to: Array) -> pa.Array:
            index = np.asarray(column.fill_null(old_token)) - old_token
            return pa.array(first_token + to[index], pa.int64(), np.asarray(column.is_null()))

        tokens = _with(
            self.tokens.take(pa.array(rows, mask=rows < 0)),
            token_id=first_token + np.arange(len(rows)),
            document_id=self.sentences["document_id"].take(members),
            sentence_id=ids[members],
            position=np.arange(len(rows)) - starts[members],
            split=self.sentences["split"].take(members),
        )
        if "head" in tokens.column_names:
            tokens = _with(tokens, head=moved(tokens["head"], last))
        sentences = _with(
            self.sentences,
            sentence_id=ids,
            first_token=first_token + starts,
            last_token=first_token + starts + counts - 1,
        )
        owners = np.asarray(self.spans["sentence_id"]) - old_sentence
        spans = _with(
            self.spans,
            sentence_id=ids[owners],
            first_token=moved(self.spans["first_token"], first),
            last_token=moved(self.spans["last_token"], last),
        )
        return Block(tokens, sentences.filter(kept), spans.filter(kept[owners]))


def span_table(spans: Iterable[dict[str, Any]]) -> pa.Table:
    """Spans as a sorted table, with `depth`: how many of the same kind enclose each."""
    spans = sorted(spans, key=lambda span: (span["first_token"], -span["last_token"]))
    ends: defaultdict[str, list[int]] = defaultdict(list)
    for span in spans:
        around = [end for end in ends[span["kind"]] if end >= span["first_token"]]
        span["depth"] = sum(end >= span["last_token"] for end in around)
        ends[span["kind"]] = [*around, span["last_token"]]
    return pa.Table.from_pylist(spans, _SPANS)


def _with(table: pa.Table, **columns: Any) -> pa.Table:
    return pa.table({name: columns.get(name, table[name]) for name in table.column_names})
