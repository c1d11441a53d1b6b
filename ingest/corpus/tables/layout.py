"""Laying sentences out as the tables `tokens`, `sentences` and `spans`, with one schema."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actstore.common.errors import ActstoreError
from actstore.ingest.corpus.files.column_types import FieldTypes
from actstore.ingest.corpus.files.rows import free_names
from actstore.ingest.corpus.tables.batch import Batch
from actstore.ingest.corpus.tables.block import Block
from actstore.ingest.corpus.tables.views import Rows, View
from actstore.store.format.names import RESERVED

MAX_DEPTH_COLUMNS = 50

_SHARED = ("document_id", "sentence_id", "split", *RESERVED)
_TOKEN_NAMES = (*_SHARED, "token_id", "position", "word", "symbol", "char_start", "char_end")
_SENTENCE_NAMES = (*_SHARED, "text", "source", "line", "first_token", "last_token")
_DEPENDENCIES = {"head": pa.int64(), "dep_depth": pa.int32()}


def depth_columns(tokens: pa.Schema) -> list[str]:
    """Those that count a label of the trees. A corpus's own whole numbers have 64 bits."""
    return [f.name for f in tokens if f.name.startswith("depth_") and f.type == pa.int32()]


class Layout:
    """The schema of a corpus: `observe` every batch, then turn each into a `block`."""

    def __init__(self, format: str, has_heads: bool, depths: Sequence[str] = ()) -> None:
        """`depths` are the depth columns of a store that the corpus is appended to."""
        self._format, self._has_heads, self._depths = format, has_heads, depths
        self._has_trees = self._is_code = False
        self._phrases: Counter[str] = Counter()
        self._tokens, self._labels = FieldTypes(), FieldTypes()

    @property
    def mixed(self) -> list[str]:
        return self._tokens.mixed + self._labels.mixed

    def renamed(self) -> dict[str, str]:
        """The fields that are stored under another name, with that name."""
        pairs = [*self._token_names().items(), *self._label_names().items()]
        return {field: name for field, name in pairs if field != name}

    def observe(self, batch: Batch) -> None:
        if forest := batch.forest:
            self._has_trees, self._is_code = True, forest.is_code
            self._phrases.update(forest.labels(np.flatnonzero(forest.step > 0)).to_pylist())
        self._tokens.observe(batch.tokens)
        self._labels.observe(batch.labels)

    def check_view(self, view: View) -> None:
        if self._has_trees and not (self._is_code and view.labels):
            return
        views = ["words", "pos"] if "pos" in self._tokens.kinds else ["words"]
        if self._is_code:
            views += ["pos", "paren", "paren+w"]
        if view.name not in views:
            raise ActstoreError(
                f"This corpus, in the format {self._format}, has no {view.name!r} view. Use "
                f"{' or '.join(views)}, or a treebank."
            )

    def sentences(self, batch: Batch) -> pa.Table:
        """A batch's rows of `sentences`, without first_token and last_token."""
        table = batch.sentences
        for field, name in self._label_names().items():
            values = batch.labels.get(field) or [None] * len(table)
            table = table.append_column(name, self._labels.array(field, values))
        return table

    def block(self, batch: Batch, view: View) -> Block:
        sentences, offsets = self.sentences(batch), batch.offsets
        if batch.forest:
            rows = Rows(batch.forest, view)
            starts, columns = rows.starts, rows.columns(self._depth_columns())
            spans, words = rows.spans(batch.spans), rows.word_numbers()
            fields = {n: column for n, column in self._fields(batch).items() if n != "pos"}
            offsets = {name: column.take(words) for name, column in (fields | offsets).items()}
        else:
            starts, columns, spans = batch.starts, self._word_columns(batch, view), batch.spans
        sentence_ids = np.repeat(np.arange(len(sentences)), np.diff(starts))
        tokens = {
            "token_id": np.arange(len(sentence_ids)),
            "document_id": sentences["document_id"].take(sentence_ids),
            "sentence_id": sentence_ids,
            "position": np.arange(len(sentence_ids)) - starts[sentence_ids],
            "split": sentences["split"].take(sentence_ids),
        }
        place = sentences.column_names.index("line") + 1
        sentences = sentences.add_column(place, "first_token", [starts[:-1]])
        sentences = sentences.add_column(place + 1, "last_token", [starts[1:] - 1])
        return Block(pa.table({**tokens, **columns, **offsets}), sentences, spans)

    def _word_columns(self, batch: Batch, view: View) -> dict[str, Any]:
        columns = {"word": batch.words, "pos": pa.nulls(len(batch.words), pa.string())}
        columns |= self._fields(batch)
        if view.symbol_column == "symbol":
            return {"symbol": columns["pos"].cast(pa.string()).fill_null("_"), **columns}
        return columns

    def _fields(self, batch: Batch) -> dict[str, Any]:
        """The columns in which the reader gave a value for each word."""
        columns, starts = {}, batch.starts
        for field, name in self._token_names().items():
            values = batch.tokens.get(field) or [None] * len(batch.words)
            if name in _DEPENDENCIES:
                columns[name] = pa.array(values, _DEPENDENCIES[name])
            else:
                columns[name] = self._tokens.array(field, values)
        if "head" in columns:
            columns["head"] = pc.add(columns["head"], np.repeat(starts[:-1], np.diff(starts)))
        return columns

    def _token_names(self) -> dict[str, str]:
        taken = _TOKEN_NAMES if self._has_heads else (*_TOKEN_NAMES, *_DEPENDENCIES)
        fields = [field for field in self._tokens.kinds if field != "pos"]
        pos = {"pos": "pos"} if "pos" in self._tokens.kinds else {}
        return pos | free_names(fields, (*taken, "pos"))

    def _label_names(self) -> dict[str, str]:
        return free_names(self._labels.kinds, _SENTENCE_NAMES)

    def _depth_columns(self) -> dict[str, str]:
        """Column name to label, for the commonest labels. A name goes to its commonest label."""
        columns = {"depth_lambda": "lambda"} if self._is_code else {}
        for label, _ in sorted(self._phrases.items(), key=lambda item: (-item[1], item[0])):
            name = re.sub(r"\W+", "_", label.lower()).strip("_")
            # In code, let* is not let.
            exact = not self._is_code or re.fullmatch(r"[a-z]+(-[a-z]+)*", label)
            has_room = len({*columns, *self._depths}) < MAX_DEPTH_COLUMNS
            if name and exact and (has_room or f"depth_{name}" in self._depths):
                columns.setdefault(f"depth_{name}", label)
        return columns
