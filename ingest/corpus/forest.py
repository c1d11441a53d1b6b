"""Many trees as arrays, with one element per node."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actstore.ingest.corpus.brackets import Tree
from actstore.store.layer import Array

_ESCAPES = {
    "-LRB-": "(",
    "-RRB-": ")",
    "-LSB-": "[",
    "-RSB-": "]",
    "-LCB-": "{",
    "-RCB-": "}",
    "\\/": "/",
    "\\*": "*",
}


class Forest:
    """`step` is 1 where a phrase opens, -1 where one closes, and 0 at a word."""

    def __init__(self, trees: Sequence[Tree]) -> None:
        self.lines = np.array([tree.line for tree in trees])
        self.starts = np.cumsum([0, *(len(tree.words) for tree in trees)])
        self.full_label = pa.array([label for tree in trees for label in tree.labels], pa.string())
        self.word = pa.array([word for tree in trees for word in tree.words], pa.string())
        for escape, character in _ESCAPES.items():
            self.word = pc.replace_substring(self.word, escape, character)
        closes = np.asarray(self.full_label.is_null())
        self.step: Array = np.where(np.asarray(self.word.is_valid()), 0, np.where(closes, -1, 1))

    def texts(self) -> pa.Array:
        """Each sentence's words, joined by spaces."""
        words_before = np.concatenate([[0], np.cumsum(self.step == 0)])
        offsets = pa.array(words_before[self.starts], pa.int32())
        return pc.binary_join(pa.ListArray.from_arrays(offsets, self.word.drop_null()), " ")

    def phrases(self) -> tuple[Array, Array]:
        """The nodes that open and close each phrase, in the order of opening."""
        nodes = np.flatnonzero(self.step)
        level = np.cumsum(self.step)[nodes] + (self.step[nodes] < 0)
        pairs = nodes[np.argsort(level, kind="stable")].reshape(-1, 2)  # a level alternates ( )
        opens, closes = pairs[np.argsort(pairs[:, 0])].T
        return opens, closes

    def labels(self, opens: Array) -> pa.Array:
        """Without function tags and indices: NP for NP-SBJ-1 and NP=2."""
        return pc.replace_substring_regex(self.full_label.take(opens), "^([^-=]+).*", r"\1")

    def innermost(self, opens: Array) -> pa.Array:
        """For each node, the index in `opens` of the innermost phrase still open after it."""
        depth = np.cumsum(self.step)
        key = depth * len(depth) + np.arange(len(depth))
        order = np.argsort(key[opens])
        latest = np.searchsorted(key[opens][order], key, side="right")
        return pa.array(np.concatenate([[0], order])[latest], mask=depth == 0)
