"""A selection's columns as the numbers that the engine takes."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError


class SelectionError(ActstoreError):
    """A fault in a selection's expressions, which any process would have found alike."""


class EvaluationError(SelectionError):
    """DuckDB's error for a range of tokens."""


class NotFinite(SelectionError):
    """A target is infinite or NaN."""


def is_number(column: pa.Array) -> bool:
    is_ = pa.types
    return any(test(column.type) for test in (is_.is_integer, is_.is_floating, is_.is_decimal))


def is_quantity(column: pa.Array) -> bool:
    return is_number(column) or pa.types.is_boolean(column.type)


def as_numbers(column: pa.Array, name: str, rows: Array) -> Array:
    """float64, with NaN for NULL. An error names the column, and the token from `rows`."""
    if not is_quantity(column) and column.null_count < len(column):
        raise SelectionError(
            f"{name} is {column.type}, and a number is needed here. Test it, as in pos = 'NN'."
        )
    values = np.array(column.cast(pa.float64(), safe=False), np.float64)
    if np.count_nonzero(np.isfinite(values)) + column.null_count < len(column):
        bad = np.flatnonzero(~np.isfinite(values) & np.asarray(column.is_valid()))
        raise NotFinite(
            f"{name} is {values[bad[0]]} at token {rows[bad[0]]}. Leave such tokens out, or make "
            "it NULL there."
        )
    return values


def as_columns(arrays: Sequence[pa.Array]) -> Array:
    """float64 [column, row], with NaN for NULL. A real NaN becomes infinity, so is irregular."""
    columns = np.empty((len(arrays), len(arrays[0]) if arrays else 0))
    for column, array in zip(columns, arrays, strict=True):
        column[:] = array.to_numpy(zero_copy_only=False)
        if pa.types.is_floating(array.type) and np.isnan(column).any():
            column[np.isnan(column) & np.asarray(array.is_valid())] = np.inf
    return columns
