"""Building the Arrow table that an analysis returns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa


def table_of(columns: Mapping[str, Any]) -> pa.Table:
    """Build a table. Single values are repeated, a matrix gives vectors, and NaN is NULL."""
    lengths = (len(value) for value in columns.values() if _is_column(value))
    rows = next(lengths, 1)
    return pa.table({name: _column(value, rows) for name, value in columns.items()})


def stacked(tables: Sequence[pa.Table]) -> pa.Table:
    return pa.concat_tables(tables, promote_options="default")


def _is_column(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str)


def _column(value: Any, rows: int) -> Any:
    if not _is_column(value):
        return pa.array([value], from_pandas=True).take(np.zeros(rows, np.int64))
    if isinstance(value, np.ndarray) and value.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(_column(value.ravel(), 0), value.shape[1])
    return pa.array(value, from_pandas=True) if isinstance(value, np.ndarray | list) else value
