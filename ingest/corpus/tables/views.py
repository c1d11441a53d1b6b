"""Views: the sequences of symbols that a model can read trees as."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actstore.common.errors import unknown
from actstore.ingest.corpus.tables.forest import Forest


@dataclass(frozen=True)
class View:
    """Which parts of a tree become symbols."""

    name: str
    brackets: bool = False
    labels: bool = False
    words: bool = True

    @property
    def symbol_column(self) -> str:
        return "word" if self.name == "words" else "symbol"


VIEWS = {
    view.name: view
    for view in (
        View("words"),
        View("pos", words=False),
        View("paren", brackets=True, words=False),
        View("paren+w", brackets=True),
        View("tag", brackets=True, labels=True, words=False),
        View("tag+w", brackets=True, labels=True),
    )
}


def get_view(name: str) -> View:
    if name not in VIEWS:
        raise unknown("view", name, VIEWS)
    return VIEWS[name]


class Rows:
    """A forest laid out in a view, one row per symbol. Depths are those after the symbol."""

    def __init__(self, forest: Forest, view: View) -> None:
        self._forest, self._view = forest, view
        self._opens, self._closes = forest.phrases()
        self._labels = forest.labels(self._opens)
        is_leaf = forest.step == 0
        wrapped = view.brackets and not forest.is_code
        per_leaf = 2 * wrapped + view.words if view.brackets else 1
        counts = np.where(is_leaf, per_leaf, int(view.brackets))
        self._rows_before = np.concatenate([[0], np.cumsum(counts)])
        self._node = np.repeat(np.arange(len(counts)), counts)
        # Like a node's step, but the brackets of parts of speech count too.
        self._step = forest.step[self._node]
        if wrapped:
            self._step[self._rows_before[:-1][is_leaf]] = 1
            self._step[self._rows_before[1:][is_leaf] - 1] = -1
        self.starts = self._rows_before[forest.starts]  # of the sentences, and the end of the last

    def word_numbers(self) -> pa.Array:
        """For each row, the index of its word among those of the forest; NULL on brackets."""
        return pa.array(np.cumsum(self._forest.step == 0)[self._node] - 1, mask=self._step != 0)

    def symbols(self) -> pa.Array:
        view, step = self._view, self._step
        if not view.brackets:
            return self._words() if view.words else self._tags()
        label: Any = ""
        if view.labels:
            phrase = np.full(len(self._forest.step), -1)
            phrase[self._opens] = phrase[self._closes] = np.arange(len(self._opens))
            phrase = phrase[self._node]
            label = pc.coalesce(self._tags(), self._labels.take(pa.array(phrase, mask=phrase < 0)))
        before, after = pc.if_else(step > 0, "(", ""), pc.if_else(step < 0, ")", "")
        words = pc.replace_substring(
            pc.replace_substring(self._words(), "(", "-LRB-"), ")", "-RRB-"
        )
        return pc.coalesce(words, pc.binary_join_element_wise(before, label, after, ""))

    def columns(self, depth_labels: dict[str, str]) -> dict[str, Any]:
        """The columns of `tokens` that describe the tree; `depth_labels` maps names to labels."""
        forest, columns = self._forest, {}
        if self._view.symbol_column == "symbol":
            columns["symbol"] = self.symbols()
        if self._view.brackets:
            columns["kind"] = pa.array(["close", "word", "open"]).take(self._step + 1)
        columns["word"] = self._words()
        columns["pos"] = self._tags()
        columns["phrase"] = self._labels.take(forest.innermost(self._opens).take(self._node))
        if self._view.brackets:
            columns["nesting"] = np.cumsum(self._step, dtype=np.int32)
        columns["depth"] = np.cumsum(forest.step, dtype=np.int32)[self._node]
        if forest.is_code:
            columns["nesting"] = columns["depth"]
        for name, label in depth_labels.items():
            chosen = np.asarray(pc.equal(self._labels, label))
            step = np.zeros(len(forest.step), np.int32)
            step[self._opens[chosen]], step[self._closes[chosen]] = 1, -1
            columns[name] = np.cumsum(step, dtype=np.int32)[self._node]
        return columns

    def spans(self, of_words: pa.Table) -> pa.Table:
        """The phrases, and the spans `of_words` moved from words to rows, in order of starting."""
        leaves = np.flatnonzero(self._forest.step == 0)
        ends = {
            "first_token": self._rows_before[leaves],
            "last_token": self._rows_before[leaves + 1] - 1,
        }
        for name, rows in ends.items():
            place = of_words.column_names.index(name)
            of_words = of_words.set_column(place, name, [rows[np.asarray(of_words[name])]])
        spans = pa.concat_tables([self._phrase_spans().cast(of_words.schema), of_words])
        return spans.sort_by([("first_token", "ascending"), ("last_token", "descending")])

    def _phrase_spans(self) -> pa.Table:
        forest, opens = self._forest, self._opens
        first, last = self._rows_before[opens], self._rows_before[self._closes + 1] - 1
        spans = {
            "sentence_id": np.searchsorted(forest.starts, opens, "right") - 1,
            "kind": pa.repeat("list" if forest.is_code else "phrase", len(opens)),
            "label": self._labels,
            "full_label": forest.full_label.take(opens),
            "first_token": first,
            "last_token": last,
            "depth": np.cumsum(forest.step, dtype=np.int32)[opens] - 1,
        }
        return pa.table(spans).filter(first <= last)  # an empty list may have no row

    def _words(self) -> pa.Array:
        return self._forest.word.take(pa.array(self._node, mask=self._step != 0))

    def _tags(self) -> pa.Array:
        in_phrase_bracket = self._forest.step[self._node] != 0
        return self._forest.full_label.take(pa.array(self._node, mask=in_phrase_bracket))
