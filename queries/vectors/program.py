"""Expressions together with the arrays and constants that they read."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from actstore.common.arrays import Array
from actstore.queries.vectors.expression import Expression, columns_read, parts, shows_faults
from actstore.store.layers.layer import Layer
from actstore.store.layers.partial import PartialLayer


class Irregular(Exception):
    """A program met an infinity, a NaN or an error, and only DuckDB can say what follows."""


class VectorInput(NamedTuple):
    """Some units of an array [row, unit], in which NaN is missing."""

    array: Any  # a Layer, or anything with its `read`. None stands for the tile of a reduction.
    units: range
    row: int | None  # the column that has each token's row, with NaN for NULL; None for row 0

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.array, Layer) and self.array.is_sparse


EVERY_UNIT = VectorInput(None, range(1 << 31), None)  # of whichever layer is reduced


@dataclass(frozen=True, eq=False)
class Table:
    """A small array in memory, such as a constant vector, that reads like a layer."""

    values: Array

    def read(self, rows: Array, units: Array) -> Array:
        return self.values[rows[:, None], units]


@dataclass(frozen=True)
class Program:
    """It can be sent to a worker, which compiles it there."""

    outputs: tuple[Expression, ...]
    vectors: tuple[VectorInput, ...]
    constants: tuple[float, ...]

    @property
    def width(self) -> int:
        return len(self.vectors[0].units)

    @property
    def dtype(self) -> np.dtype:
        """The narrowest that holds every output exactly."""
        is_double = any(output.type == "DOUBLE" for output in self.outputs)
        return np.dtype(np.float64 if is_double else np.float32)

    def alike_rows(self, columns: Array) -> Array:
        """Some tokens that all get the same outputs: its partial layers hold none of them, and
        their other inputs are equal. `columns` is [column, token]."""
        partial = [
            v for v in self.vectors if v.row is not None and isinstance(v.array, PartialLayer)
        ]
        is_alike = np.full(columns.shape[1], bool(partial))
        for vector in partial:
            is_alike &= ~vector.array.locate(
                np.nan_to_num(columns[vector.row], nan=-1).astype(int)
            )[0]
        if is_alike.any():
            others = {v.row for v in self.vectors if not isinstance(v.array, PartialLayer)}
            for column in others.union(*map(columns_read, self.outputs)) - {None}:
                is_alike &= columns[column] == columns[column, is_alike.argmax()]
        return is_alike

    def sums_show_faults(self, folds: tuple[str, ...]) -> bool:
        """Whether a row whose sums are finite needs no other check for NULLs or overflows."""
        sums = [output for output, kind in zip(self.outputs, folds, strict=True) if kind == "sum"]
        summed = {part for output in sums for part in parts(output)}
        return (
            set(folds) <= {"sum", "count"}
            and set(self.outputs) <= summed
            and all(map(shows_faults, sums))
        )

    def folds_entries(self, folds: tuple[str, ...]) -> bool:
        """Whether these folds can skip the zeros of sparse vectors.

        Beside a dense vector, the largest element may lie at any of them.
        """
        return all(v.is_sparse for v in self.vectors) or set(folds) <= {"sum", "count"}
