"""Writing a result for other programs, a batch at a time."""

import csv
import io
import json
import math
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from actstore import _display
from actstore._result import Result
from actstore._terminal import inert
from actstore.store.errors import ActstoreError, warn

VALUES_AT_ONCE = 200_000  # as Python objects
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")


def write(result: Result, out: BinaryIO, format: str, *, raw: bool, max_rows: int) -> None:
    if format == "table":
        out.write(f"{_display.as_text(*result._first_rows(), max_rows)}\n".encode())
    elif format == "parquet":
        _parquet(result, out)
    else:
        for text in _csv(result, raw, out.isatty()) if format == "csv" else _json(result, format):
            out.write(text.encode())
    out.flush()


def _csv(result: Result, raw: bool, to_terminal: bool) -> Iterator[str]:
    """NULL is an empty field. Text that a spreadsheet would run as a formula gets a leading '."""

    guarded: list[str] = []

    def field(value: Any) -> Any:
        if isinstance(value, list | dict):
            return _dumps(value)
        if isinstance(value, bool):
            return str(value).lower()
        if isinstance(value, str) and not raw:
            if _FORMULA.match(value):
                guarded[:] = guarded or [value]
                value = "'" + value
            return inert(value) if to_terminal else value
        return value

    def lines(rows: list[Any]) -> str:
        text = io.StringIO()
        csv.writer(text).writerows([field(value) for value in row] for row in rows)
        return text.getvalue()

    yield lines([result.columns])
    yield from map(lines, _rows(result))
    for text in guarded:
        warn(
            f"Text such as {text!r} got a leading ', for spreadsheets. JSON, Parquet and "
            "--raw keep it as it is."
        )


def _json(result: Result, format: str) -> Iterator[str]:
    names = _distinct_names(result, format)
    separator = "\n" if format == "jsonl" else ",\n "
    started = False
    for rows in _rows(result):
        objects = separator.join(_dumps(dict(zip(names, row, strict=True))) for row in rows)
        yield (separator if started else "[" * (format == "json")) + objects
        started = True
    yield "\n" * started if format == "jsonl" else "]\n" if started else "[]\n"


def _parquet(result: Result, out: BinaryIO) -> None:
    if out.isatty():
        raise ActstoreError("Parquet is not for a terminal. Send it to a file: > result.parquet")
    _distinct_names(result, "parquet")
    # Arrow cannot read back a fixed-size list that is NULL.
    is_vector = pa.types.is_fixed_size_list
    schema = pa.schema(
        field.with_type(pa.list_(field.type.value_type)) if is_vector(field.type) else field
        for field in result._first_rows()[0].schema
    )
    with pq.ParquetWriter(out, schema) as writer:
        for batch in result._batches():
            writer.write_batch(batch.cast(schema))


def _rows(result: Result) -> Iterator[list[tuple[Any, ...]]]:
    for batch in result._batches():
        width = sum(getattr(field.type, "list_size", 1) for field in batch.schema)
        step = max(VALUES_AT_ONCE // width, 1)
        for start in range(0, len(batch), step):
            columns = [column.to_pylist() for column in batch.slice(start, step).columns]
            yield list(zip(*columns, strict=True))


def _distinct_names(result: Result, format: str) -> list[str]:
    names = result.columns
    for name in names:
        if names.count(name) > 1:
            raise ActstoreError(
                f"Two columns are named {name!r}, which {format} cannot hold. Rename one with AS."
            )
    return names


def _dumps(value: Any) -> str:
    return _inert_json(json.dumps(_plain(value), ensure_ascii=False, default=str))


def _inert_json(text: str) -> str:
    """JSON escapes only the first 32 control characters itself."""
    return re.sub("[\x7f-\x9f\u2028\u2029\u202a-\u202e]", lambda m: f"\\u{ord(m[0]):04x}", text)


def _plain(value: Any) -> Any:
    """JSON has no decimals, NaN or infinity."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, Decimal):
        return int(value) if value == int(value) else float(value)
    return value
