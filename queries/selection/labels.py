"""Finding the values of columns among known labels."""

import itertools
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actstore.common.arrays import Array

Column: TypeAlias = pa.Array | pa.ChunkedArray


def decoded(column: Column) -> Column:
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


def places(column: Column, labels: pa.Array) -> Array:
    """The place of each value among distinct `labels`, which may hold NULL; -1 if it has none."""
    chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    if pa.types.is_dictionary(column.type) and chunks:
        return _of_dictionaries(chunks, labels)
    if pa.types.is_signed_integer(column.type) and len(labels) and len(column):
        least, greatest = (end.as_py() for end in pc.min_max(column).values())
        if not column.null_count and greatest - least <= len(column):  # a table beats hashing
            every = pa.array(np.arange(greatest - least + 1) + least, column.type)
            return _hashed(every, labels)[np.asarray(column, np.int64) - least]
    return _hashed(column, labels)


def _hashed(column: Column, labels: pa.Array) -> Array:
    return np.array(pc.index_in(column, labels).fill_null(-1), np.int64)


def _of_dictionaries(chunks: list[pa.DictionaryArray], labels: pa.Array) -> Array:
    entries = [chunk.dictionary for chunk in chunks]
    found = _hashed(pa.chunked_array([*entries, pa.nulls(1, entries[0].type)]), labels)
    starts = itertools.accumulate(map(len, entries), initial=0)
    return np.concatenate(
        [
            found[start:].take(np.asarray(chunk.indices.fill_null(-1)))
            for chunk, start in zip(chunks, starts, strict=False)
        ]
    )


class GroupNumbers:
    """Gives each token the number of its group: the row of `keys` that equals its own keys."""

    def __init__(self, keys: Sequence[Column]) -> None:
        keys = [_comparable(key) for key in keys]
        self._labels = [key.unique() for key in keys]  # one key's stay in the groups' order
        self._pairs: list[pa.Array] = []
        numbers = places(keys[0], self._labels[0])
        for key, labels in zip(keys[1:], self._labels[1:], strict=True):
            pairs = pa.array(numbers * len(labels) + places(key, labels))
            self._pairs.append(pairs.unique())
            numbers = places(pairs, self._pairs[-1])

    @staticmethod
    def can_compare(type: pa.DataType) -> bool:
        """Whether values of this type are equal in Arrow just when they are in DuckDB."""
        is_ = pa.types
        tests = is_.is_integer, is_.is_floating, is_.is_boolean, is_.is_string, is_.is_date
        return any(test(type) for test in tests)

    def of(self, keys: Sequence[Column]) -> Array:
        numbers, *others = map(places, map(_comparable, keys), self._labels)
        for found, labels, pairs in zip(others, self._labels[1:], self._pairs, strict=True):
            numbers = np.where(
                found < 0, -1, places(pa.array(numbers * len(labels) + found), pairs)
            )
        if numbers.min(initial=0) < 0:
            raise LookupError("A token has a key that none of the groups has.")
        return numbers


def _comparable(column: Column) -> Column:
    """DuckDB takes the two zeros for equal, and all NaNs. Arrow compares their bits."""
    if not pa.types.is_floating(column.type):
        return column
    zero, nan = (pa.scalar(value, column.type) for value in (0.0, np.nan))
    return pc.if_else(pc.is_nan(column), nan, pc.add(column, zero))
