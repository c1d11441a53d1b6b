"""A column's values as numbered classes, and modes and sums by group."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError
from actstore.queries.selection.labels import decoded, places
from actstore.queries.selection.tokens import Block

MAX_CLASSES = 1000


class Classes(NamedTuple):
    codes: Array  # for each token, the place of its value in `labels`; -1 for NULL
    labels: pa.Array  # ascending


def classes(column: pa.Array) -> Classes:
    labels = decoded(column).unique().drop_null().sort()
    return Classes(places(column, labels), labels)


def labels_of(blocks: Iterable[Block], name: Any, most: float = math.inf) -> pa.Array:
    """The values of a column in one block or more, ascending. It stops once it has over `most`."""
    found: list[pa.Array] = []
    for block in blocks:
        found = [pa.chunked_array([*found, decoded(block.values[name])]).unique().drop_null()]
        if len(found[0]) > most:
            break
    return found[0].sort()


def check_count(labels: pa.Array, limit: int, name: str, use: str) -> None:
    if not 2 <= len(labels) <= limit:
        raise ActstoreError(
            f"{name} has {len(labels):,} different values among these tokens, and {use} "
            f"takes from 2 to {limit:,} classes. Change it, or change the filter."
        )


def commonest(groups: Array, codes: Array, counts: Array, size: int) -> Array:
    """The mode of each of `size` groups, or -1, from the counts of distinct (group, code) pairs.

    Ties go to the code that is commoner overall.
    """
    totals = np.bincount(codes, counts, minlength=1)
    order = np.lexsort((codes, -totals[codes], -counts, groups))
    winners = order[np.diff(groups[order], prepend=-1) > 0]
    modes = np.full(size, -1)
    modes[groups[winners]] = codes[winners]
    return modes


def add_up(values: Array, groups: Array, count: int = 1) -> Array:
    """The sums [group, item] of [row, item], for at least `count` groups."""
    import scipy.sparse  # which a profile, and so the explorer, should not wait for

    rows = len(groups)
    shape = max(groups.max(initial=0) + 1, count), rows
    return scipy.sparse.csc_array((np.ones(rows), groups, np.arange(rows + 1)), shape) @ values
