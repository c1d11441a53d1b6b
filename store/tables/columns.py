"""Turning the metadata that a caller hands over into Arrow tables of one steady schema."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actstore.common.errors import ActstoreError
from actstore.store.format.names import check_distinct


def to_table(data: Any, name: str) -> pa.Table:
    """A dict of columns, a pandas frame or any Arrow table, with NaN as NULL."""
    if isinstance(data, Mapping):
        columns = list(data.items())
    elif hasattr(data, "iloc") and hasattr(data, "columns"):  # pandas
        columns = list(with_named_index(data).items())
    elif hasattr(data, "__arrow_c_stream__") and getattr(data, "ndim", 2) == 2:
        table = pa.RecordBatchReader.from_stream(data).read_all()
        columns = list(zip(table.column_names, table.columns, strict=True))
    else:
        raise ActstoreError(
            f"`{name}` is a {type(data).__name__}. Pass a dict of columns, a pandas DataFrame or "
            "an Arrow table."
        )
    check_distinct((key for key, _ in columns), f"Columns of `{name}`")
    arrays = {key: _to_array(values, f"Column {key!r} of `{name}`") for key, values in columns}
    if len({len(array) for array in arrays.values()}) > 1:
        lengths = ", ".join(f"{key!r} has {len(array)}" for key, array in arrays.items())
        raise ActstoreError(
            f"The columns of `{name}` differ in length: {lengths}. Give each one value per row."
        )
    return pa.table(arrays)


def with_named_index(frame: Any) -> Any:
    """A pandas frame with its named index levels as columns: they are data, not row numbers."""
    named = [level for level in frame.index.names if level and level not in frame.columns]
    return frame.reset_index(named) if named else frame


def _to_array(values: Any, place: str) -> pa.Array:
    if isinstance(values, str | bytes | Mapping | set) or not hasattr(values, "__len__"):
        raise ActstoreError(
            f"{place} is a {type(values).__name__}. Pass a list with a value a row."
        )
    try:
        if hasattr(values, "detach"):
            values = values.detach().cpu().tolist()
        is_arrow = isinstance(values, pa.Array | pa.ChunkedArray)
        array = values if is_arrow else pa.array(values, from_pandas=True)
        if isinstance(array, pa.ChunkedArray):
            array = array.combine_chunks()
        if pa.types.is_dictionary(array.type):
            array = array.dictionary_decode()
        array = array.cast(_storage_type(array.type, place))
    except (pa.ArrowException, TypeError, OverflowError, UnicodeError) as error:
        raise ActstoreError(
            f"{place} cannot be stored ({error}). Give it values of one type, and None where "
            "one is missing."
        ) from None
    if pa.types.is_floating(array.type):
        array = pc.if_else(pc.is_nan(array), None, array)
    return array


def _storage_type(kind: pa.DataType, place: str) -> pa.DataType:
    is_ = pa.types
    if is_.is_large_string(kind) or is_.is_string_view(kind):
        return pa.string()
    if is_.is_float16(kind):
        return pa.float32()
    if is_.is_list(kind) or is_.is_large_list(kind) or is_.is_fixed_size_list(kind):
        return pa.list_(_storage_type(kind.value_type, place))
    plain = is_.is_null(kind) or (is_.is_primitive(kind) and not is_.is_interval(kind))
    if plain or is_.is_string(kind) or is_.is_binary(kind) or is_.is_decimal128(kind):
        return kind
    raise ActstoreError(
        f"{place} has type {kind}, which cannot be stored. Use text, numbers, booleans, dates or "
        "lists of these."
    )


def conform(table: pa.Table, schema: pa.Schema, name: str) -> pa.Table:
    """Give a later batch the columns and types of the earlier ones, or refuse it.

    A column that has held only NULL so far takes the type of its first values.
    """
    if set(table.column_names) != set(schema.names):
        raise ActstoreError(
            f"This batch of `{name}` has the columns {table.column_names}, but earlier ones had "
            f"{schema.names}. Give every batch the same columns."
        )
    columns = {}
    for field in schema:
        column = table[field.name]
        columns[field.name] = column = _cast_exactly(column, field.type)
        if column is None:
            raise ActstoreError(
                f"Column {field.name!r} of `{name}` was {field.type} in earlier batches and is "
                f"{table[field.name].type} in this one. Give it one type from the first batch on."
            )
    return pa.table(columns)


def with_columns(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Add, as NULL, those columns of `schema` that the table lacks."""
    for field in schema:
        if field.name not in table.column_names:
            table = table.append_column(field.name, pa.nulls(len(table), field.type))
    return table


def _cast_exactly(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray | None:
    if column.type == kind:
        return column
    if column.null_count == len(column):
        return pa.chunked_array([pa.nulls(len(column), kind)])
    if _is_open(kind, column.type):
        return column
    # pandas turns integers into floats wherever one is missing, so numbers may change type as
    # long as no value changes.
    alike = any(is_(kind) and is_(column.type) for is_ in _FAMILIES)
    if alike or _is_open(column.type, kind):
        try:
            cast = column.cast(kind)
            if not alike or cast.cast(column.type).equals(column):
                return cast
        except pa.ArrowInvalid:
            pass
    return None


def _is_open(kind: pa.DataType, other: pa.DataType) -> bool:
    """Whether `kind` is only what Arrow infers from None or [], and so can become `other`."""
    if pa.types.is_list(kind) and pa.types.is_list(other):
        return _is_open(kind.value_type, other.value_type)
    return pa.types.is_null(kind)


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind)


# Parquet has no seconds and no date64, so such columns come back from a store as their kin.
_FAMILIES = _is_number, pa.types.is_date, pa.types.is_time, pa.types.is_timestamp


def number_tokens(table: pa.Table, first: int, rows: int) -> pa.Table:
    """Put `token_id` first. If the caller gave one, it must be the same."""
    ids = pa.array(np.arange(first, first + rows, dtype=np.int64))
    columns = dict(zip(table.column_names, table.columns, strict=True))
    given = columns.pop("token_id", None)
    if given is not None:
        given = _cast_exactly(given, pa.int64())
        if given is None or not given.equals(pa.chunked_array([ids])):
            raise ActstoreError(
                f"Column 'token_id' must be the row number in the store, from {first} on in this "
                "batch. Leave it out and it is added; keep vocabulary ids under another name."
            )
    return pa.table({"token_id": ids, **columns})


def without_decimals(column: Any) -> Any:
    """Cast decimals, as DuckDB sums integers into, to numbers that pandas holds natively."""
    if not pa.types.is_decimal(column.type):
        return column
    try:
        return column.cast(pa.float64() if column.type.scale else pa.int64())
    except pa.ArrowInvalid:
        return column
