"""The vectors in a table with a token_id for each, such as the answer to a query."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError


def vector_frame(values: Any, what: str) -> Any | None:
    """A pandas frame [token_id, unit] of an Arrow table, a Result or a frame that has vectors.

    The units are its one column of vectors, or else all its columns. None if it is no such table.
    """
    if hasattr(values, "iloc"):
        frame = values.to_frame() if values.ndim == 1 else values
        if not any(dtype.kind == "O" for dtype in frame.dtypes):
            return None
        frame = frame.reset_index("token_id") if "token_id" in frame.index.names else frame
        if "token_id" not in frame.columns:
            return None
        try:
            table = pa.Table.from_pandas(frame, preserve_index=False)
        except (pa.ArrowException, ValueError) as error:
            raise ActstoreError(f"{what} is no table of vectors ({error}).") from None
    elif hasattr(values, "__arrow_c_stream__") and not hasattr(values, "dims"):  # not xarray
        table = pa.table(values)
        if "token_id" not in table.column_names:
            if hasattr(values, "shape"):  # an array, whose rows are those of the tokens
                return None
            raise ActstoreError(f"{what} has no token_id. Select that beside the vectors.")
    else:
        return None
    import pandas

    index = pandas.Index(table["token_id"].to_numpy(), name="token_id")
    return pandas.DataFrame(_matrix(table.drop_columns("token_id"), what), index, copy=False)


def _matrix(table: pa.Table, what: str) -> Array:
    names = [field.name for field in table.schema if hasattr(field.type, "value_field")]
    if len(names) > 1:
        raise ActstoreError(f"{what} has several columns of vectors: {', '.join(names)}. Keep one.")
    if not (len(table) and table.num_columns):
        raise ActstoreError(f"{what} has no values. Give it a vector for at least one token.")
    if not names:
        columns = zip(table.column_names, table.columns, strict=True)
        return np.column_stack([_numbers(column, name, what) for name, column in columns])
    vectors = table[names[0]]
    widths = pc.unique(pc.list_value_length(vectors.drop_null())).to_pylist()
    if len(widths) != 1:
        cause = f"vectors of {widths[0]} and of {widths[1]} units" if widths else "only NULL"
        raise ActstoreError(f"{what} has {cause} in {names[0]}. Give it vectors of one width.")
    numbers = _numbers(pc.list_flatten(vectors), names[0], what)
    matrix = np.full((len(table), widths[0]), np.nan, numbers.dtype)
    matrix[np.asarray(vectors.is_valid())] = numbers.reshape(len(table) - vectors.null_count, -1)
    return matrix


def _numbers(column: pa.ChunkedArray, name: str, what: str) -> Array:
    kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean
    if not any(is_kind(column.type) for is_kind in kinds):
        raise ActstoreError(
            f"{what} has {column.type} values in {name}. Give it token_id and a column of "
            "vectors, or token_id and a column of numbers for each unit."
        )
    type = pa.float32() if column.type == pa.float32() else pa.float64()
    return column.cast(type, safe=False).to_numpy()
