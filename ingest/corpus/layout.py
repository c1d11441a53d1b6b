"""Laying sentences out as the tables `tokens`, `sentences` and `spans`, with one schema."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actstore.ingest.corpus.block import Block
from actstore.ingest.corpus.forest import Forest
from actstore.ingest.corpus.sentence import Sentence
from actstore.ingest.corpus.values import Types, free_names
from actstore.ingest.corpus.views import Rows, View
from actstore.store.errors import ActstoreError
from actstore.store.names import RESERVED

MAX_DEPTH_COLUMNS = 50

_SHARED = ("document_id", "sentence_id", "split", *RESERVED)
_TOKEN_NAMES = (*_SHARED, "token_id", "position", "word", "symbol", "char_start", "char_end")
_SENTENCE_NAMES = (*_SHARED, "text", "source", "line", "first_token", "last_token")
_DEPENDENCIES = {"head": pa.int64(), "dep_depth": pa.int32()}
_SPANS = pa.schema(
    {
        "sentence_id": pa.int64(),
        **dict.fromkeys(["kind", "label", "full_label"], pa.string()),
        **dict.fromkeys(["first_token", "last_token"], pa.int64()),
        "depth": pa.int32(),
    }
)


class Layout:
    """It observes every sentence before it lays any out. Ids count from 0 in each block."""

    def __init__(self, format: str) -> None:
        self._format = format
        self._has_trees, self._is_code = format in ("brackets", "lisp"), format == "lisp"
        self._phrases: Counter[str] = Counter()
        self._tokens, self._labels = Types(), Types()

    @property
    def mixed(self) -> list[str]:
        return self._tokens.mixed + self._labels.mixed

    def renamed(self) -> dict[str, str]:
        pairs = [*self._token_names().items(), *self._label_names().items()]
        return {field: name for field, name in pairs if field != name}

    def observe(self, sentences: list[Sentence]) -> None:
        if self._has_trees:
            forest = self._forest(sentences)
            self._phrases.update(forest.labels(np.flatnonzero(forest.step > 0)).to_pylist())
        for field in dict.fromkeys(field for s in sentences for field in s.tokens):
            self._tokens.observe(field, _token_values(sentences, field))
        for field in dict.fromkeys(field for s in sentences for field in s.labels):
            self._labels.observe(field, [s.labels.get(field) for s in sentences])

    def check_view(self, view: View) -> None:
        if self._has_trees and not (self._is_code and view.labels):
            return
        views = ["words", *["pos"] * ("pos" in self._tokens.names)]
        views += ["pos", "paren", "paren+w"] * self._is_code
        if view.name not in views:
            raise ActstoreError(
                f"This corpus, in the format {self._format}, has no {view.name!r} view. Use "
                f"{' or '.join(views)}, or a treebank."
            )

    def labels(self, sentences: list[Sentence]) -> dict[str, pa.Array]:
        return {
            name: self._labels.array(field, [s.labels.get(field) for s in sentences])
            for field, name in self._label_names().items()
        }

    def block(self, sentences: list[Sentence], known: pa.Table, view: View) -> Block:
        """`known` has the rows of `sentences`, without their tokens."""
        offsets = {
            "char_start": pa.array(_joined(s.starts for s in sentences), pa.int32()),
            "char_end": pa.array(_joined(s.ends for s in sentences), pa.int32()),
        }
        if self._has_trees:
            rows = Rows(self._forest(sentences), view)
            starts, columns, spans = rows.starts, rows.columns(self._depth_columns()), rows.spans()
            offsets = {name: column.take(rows.word_numbers()) for name, column in offsets.items()}
        else:
            starts = np.cumsum([0, *(len(s.words) for s in sentences)])
            columns = self._word_columns(sentences, starts, view)
            spans = pa.Table.from_pylist(list(_spans(sentences, starts.tolist())), _SPANS)
        member = np.repeat(np.arange(len(known)), np.diff(starts))
        tokens = {
            "token_id": np.arange(len(member)),
            "document_id": known["document_id"].take(member),
            "sentence_id": member,
            "position": np.arange(len(member)) - starts[member],
            "split": known["split"].take(member),
        }
        place = known.column_names.index("line") + 1
        known = known.add_column(place, "first_token", [starts[:-1]])
        known = known.add_column(place + 1, "last_token", [starts[1:] - 1])
        return Block(pa.table({**tokens, **columns, **offsets}), known, spans)

    def _forest(self, sentences: list[Sentence]) -> Forest:
        return Forest([s.tree for s in sentences if s.tree], self._is_code)

    def _word_columns(self, sentences: list[Sentence], starts: Any, view: View) -> dict[str, Any]:
        words = pa.array(_joined(s.words for s in sentences), pa.string())
        columns = {"word": words, "pos": pa.nulls(len(words), pa.string())}
        for field, name in self._token_names().items():
            values = _token_values(sentences, field)
            if name in _DEPENDENCIES:
                columns[name] = pa.array(values, _DEPENDENCIES[name])
            else:
                columns[name] = self._tokens.array(field, values)
        if "head" in columns:
            columns["head"] = pc.add(columns["head"], np.repeat(starts[:-1], np.diff(starts)))
        if view.symbol_column == "symbol":
            return {"symbol": columns["pos"].cast(pa.string()).fill_null("_"), **columns}
        return columns

    def _token_names(self) -> dict[str, str]:
        taken = _TOKEN_NAMES if self._format == "conllu" else (*_TOKEN_NAMES, *_DEPENDENCIES)
        fields = [field for field in self._tokens.names if field != "pos"]
        pos = {"pos": "pos"} if "pos" in self._tokens.names else {}
        return pos | free_names(fields, (*taken, "pos"))

    def _label_names(self) -> dict[str, str]:
        return free_names(self._labels.names, _SENTENCE_NAMES)

    def _depth_columns(self) -> dict[str, str]:
        """Column name to label, for the commonest labels. A name goes to its commonest label."""
        columns = {"depth_lambda": "lambda"} if self._is_code else {}
        for label, _ in sorted(self._phrases.items(), key=lambda item: (-item[1], item[0])):
            name = re.sub(r"\W+", "_", label.lower()).strip("_")
            # In code, let* is not let.
            exact = not self._is_code or re.fullmatch(r"[a-z]+(-[a-z]+)*", label)
            if name and exact and len(columns) < MAX_DEPTH_COLUMNS:
                columns.setdefault(f"depth_{name}", label)
        return columns


def _joined(lists: Iterable[Iterable[Any]]) -> list[Any]:
    return list(itertools.chain.from_iterable(lists))


def _token_values(sentences: list[Sentence], field: str) -> list[Any]:
    return _joined(s.tokens.get(field) or [None] * len(s.words) for s in sentences)


def _spans(sentences: list[Sentence], starts: list[int]) -> Iterator[dict[str, Any]]:
    """A span's depth counts those of its kind that enclose it."""
    for number, (sentence, start) in enumerate(zip(sentences, starts, strict=False)):
        ends: dict[str, list[int]] = defaultdict(list)
        for kind, label, first, last in sorted(sentence.spans, key=lambda s: (s.first, -s.last)):
            ends[kind] = [end for end in ends[kind] if end >= first]
            depth = sum(end >= last for end in ends[kind])
            ends[kind].append(last)
            row = number, kind, label, label, start + first, start + last, depth
            yield dict(zip(_SPANS.names, row, strict=True))
