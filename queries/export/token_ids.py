"""The ids of the selected tokens, by their position among them."""

import itertools

import numpy as np

from actstore.common.arrays import Array
from actstore.common.spill import Kept
from actstore.queries.selection.tokens import Tokens


class TokenIds:
    """Consecutive ids take no room, and others may spill."""

    def __init__(self, tokens: Tokens) -> None:
        self._starts, self._skips = [0], list[Kept]()  # a skip is an id less its position
        for rows, _, _ in tokens:
            skips = rows - np.arange(self._starts[-1], self._starts[-1] + len(rows))
            is_run = skips[0] == skips[-1]
            kept = np.broadcast_to(skips[:1].copy(), len(rows)) if is_run else skips
            self._skips.append(tokens.scratch.keep(kept))
            self._starts.append(self._starts[-1] + len(rows))

    def __len__(self) -> int:
        return self._starts[-1]

    def take(self, positions: Array) -> Array:
        ids, order = positions.copy(), np.argsort(positions)
        cuts = itertools.pairwise(positions[order].searchsorted(self._starts))
        for skips, start, (first, stop) in zip(self._skips, self._starts, cuts, strict=False):
            if len(here := order[first:stop]):
                ids[here] += skips[positions[here] - start]
        return ids
