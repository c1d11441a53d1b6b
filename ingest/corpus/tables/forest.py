"""Many trees as arrays, with one element per node."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actstore.common.arrays import Array
from actstore.ingest.corpus.sentence import Tree


class Forest:
    """The nodes of all trees in a row. `step` is 1 where a phrase opens, -1 where one closes."""

    def __init__(self, trees: Sequence[Tree]) -> None:
        self.is_code = trees[0].is_code
        self.starts = np.cumsum([0, *(len(tree.words) for tree in trees)])
        self.full_label = pa.array([label for tree in trees for label in tree.labels], pa.string())
        self.word = pa.array([word for tree in trees for word in tree.words], pa.string())
        closes = np.asarray(self.full_label.is_null())
        self.step: Array = np.where(np.asarray(self.word.is_valid()), 0, np.where(closes, -1, 1))

    def phrases(self) -> tuple[Array, Array]:
        """The nodes that open and close each phrase, in the order of opening."""
        nodes = np.flatnonzero(self.step)
        level = np.cumsum(self.step)[nodes] + (self.step[nodes] < 0)
        pairs = nodes[np.argsort(level, kind="stable")].reshape(-1, 2)  # a level alternates ( )
        opens, closes = pairs[np.argsort(pairs[:, 0])].T
        return opens, closes

    def labels(self, opens: Array) -> pa.Array:
        """The phrases' labels without function tags and indices: NP for NP-SBJ-1 and NP=2."""
        labels = self.full_label.take(opens)
        return labels if self.is_code else pc.replace_substring_regex(labels, "^([^-=]+).*", r"\1")

    def innermost(self, opens: Array) -> pa.Array:
        """For each node, the index in `opens` of the innermost phrase still open after it."""
        depth = np.cumsum(self.step)
        key = depth * len(depth) + np.arange(len(depth))
        order = np.argsort(key[opens])
        latest = np.searchsorted(key[opens][order], key, side="right")
        return pa.array(np.concatenate([[0], order])[latest], mask=depth == 0)
