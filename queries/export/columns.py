"""Expressions over tokens as numbers for training, which can be looked up in any order."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from actstore.common.arrays import Array
from actstore.common.spill import Kept
from actstore.queries.data import Data
from actstore.queries.selection.labels import decoded, places
from actstore.queries.selection.targets import is_quantity

NO_VALUE = -100  # among integers; torch's losses ignore such targets


class Columns:
    """The values of some SQL `expressions` at every token of the store. They may spill.

    Text becomes its place in `classes`, which is the same whatever tokens are trained on.
    """

    def __init__(self, data: Data, expressions: Mapping[str, str]) -> None:
        self.classes: dict[str, list[Any]] = {}
        self._starts, self._kept = [0], {name: list[Kept]() for name in expressions}
        self._dtypes: dict[str, np.dtype[Any]] = {}
        if not expressions:
            return
        tokens = data.select(None, expressions)
        empty = {name: decoded(column) for name, column in tokens.empty.values.items()}
        labels = {name: column for name, column in empty.items() if not is_quantity(column)}
        for block in tokens if labels else ():
            for name, found in labels.items():
                labels[name] = pa.chunked_array([found, decoded(block.values[name])]).unique()
        labels = {name: found.drop_null().sort() for name, found in labels.items()}
        self.classes = {name: found.to_pylist() for name, found in labels.items()}
        for block in tokens:
            self._starts.append(self._starts[-1] + len(block.rows))
            for name, kept in self._kept.items():
                numbers = _numbers(block.values[name], labels.get(name))
                self._dtypes[name] = numbers.dtype
                kept.append(tokens.scratch.keep(numbers))

    @property
    def row_bytes(self) -> int:
        return sum(dtype.itemsize for dtype in self._dtypes.values())

    def take(self, rows: Array) -> dict[str, Array]:
        """int64 or float32 for each of these tokens. A negative one has no value."""
        found = {
            name: np.full(len(rows), np.nan if dtype.kind == "f" else NO_VALUE, dtype)
            for name, dtype in self._dtypes.items()
        }
        order = np.argsort(rows if found else rows[:0])
        cuts = itertools.pairwise(rows[order].searchsorted(self._starts))
        for number, (first, stop) in enumerate(cuts):
            if len(here := order[first:stop]):
                for name, kept in self._kept.items():
                    found[name][here] = kept[number][rows[here] - self._starts[number]]
        return found


def _numbers(column: pa.Array, labels: pa.Array | None) -> Array:
    if labels is not None:
        codes = places(column, labels)
        return np.where(codes < 0, NO_VALUE, codes)
    if pa.types.is_integer(column.type) or pa.types.is_boolean(column.type):
        return np.asarray(column.cast(pa.int64(), safe=False).fill_null(NO_VALUE))
    return np.asarray(column.cast(pa.float32(), safe=False).fill_null(np.nan))
