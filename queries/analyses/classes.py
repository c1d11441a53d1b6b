"""A column's values as numbered classes, and modes and sums by group."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError

MAX_CLASSES = 1000


class Classes(NamedTuple):
    codes: Array  # for each token, the place of its value in `labels`; -1 for NULL
    labels: pa.Array  # ascending


def classes(column: pa.Array) -> Classes:
    column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    labels = column.unique().drop_null().sort()
    return Classes(np.array(pc.index_in(column, labels).fill_null(-1), np.int64), labels)


def check_count(labels: pa.Array, limit: int, name: str, use: str) -> None:
    if not 2 <= len(labels) <= limit:
        raise ActstoreError(
            f"{name} has {len(labels):,} different values among these tokens, and {use} "
            f"takes from 2 to {limit:,} classes. Change it, or change the filter."
        )


def commonest(groups: Array, codes: Array, count: int) -> Array:
    """The mode of each of `count` groups, or -1. Ties go to the code that is commoner overall."""
    totals = np.bincount(codes, minlength=1)
    pairs, counts = np.unique(groups * len(totals) + codes, return_counts=True)
    group, code = np.divmod(pairs, len(totals))
    order = np.lexsort((code, -totals[code], -counts, group))
    winners = order[np.diff(group[order], prepend=-1) > 0]
    modes = np.full(count, -1)
    modes[group[winners]] = code[winners]
    return modes


def add_up(values: Array, groups: Array, count: int = 1) -> Array:
    """The sums [group, item] of [row, item], for at least `count` groups."""
    rows = len(groups)
    shape = max(groups.max(initial=0) + 1, count), rows
    return scipy.sparse.csc_array((np.ones(rows), groups, np.arange(rows + 1)), shape) @ values
