"""Writing a result for other programs, a batch at a time."""

import csv
import io
import json
import math
import re
import shutil
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from actstore._display import as_strings, nested_types, python_rows
from actstore._results.result import Result
from actstore.common.errors import ActstoreError, inert, warn

VALUES_AT_ONCE = 200_000  # as Python objects
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")


def write(result: Result, out: BinaryIO, format: str, *, raw: bool | None, max_rows: int) -> None:
    """`raw` is the option --raw, and None where the user has no such option."""
    if format == "table":
        room = shutil.get_terminal_size().columns if out.isatty() else None
        out.write(f"{result._as_text(max_rows, room)}\n".encode())
    elif format == "parquet":
        _parquet(result, out)
    elif format == "latex":
        out.write(result.to_latex().encode())
    else:
        for text in _csv(result, raw, out.isatty()) if format == "csv" else _json(result, format):
            out.write(text.encode())
    out.flush()


def _csv(result: Result, raw: bool | None, to_terminal: bool) -> Iterator[str]:
    """CSV text. NULL is empty, and what a spreadsheet would run as a formula gets a leading '."""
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
    if guarded:
        ways = "JSON and Parquet" if raw is None else "JSON, Parquet and --raw"
        warn(
            f"Text such as {guarded[0]!r} got a leading ', for spreadsheets. {ways} keep it as it "
            "is."
        )


def _json(result: Result, format: str) -> Iterator[str]:
    names = _distinct_names(result, format)
    opening, separator, closing = ("", "\n", "\n") if format == "jsonl" else ("[", ",\n ", "]\n")
    started = False
    for rows in _rows(result):
        objects = separator.join(_dumps(dict(zip(names, row, strict=True))) for row in rows)
        yield (separator if started else opening) + objects
        started = True
    yield closing if started else "" if format == "jsonl" else "[]\n"


def _parquet(result: Result, out: BinaryIO) -> None:
    if out.isatty():
        raise ActstoreError("Parquet is not for a terminal. Send it to a file: > result.parquet")
    _distinct_names(result, "parquet")
    schema = pa.schema(map(_parquet_field, result._first_rows()[0].schema))
    with pq.ParquetWriter(out, schema) as writer:
        for batch in result._batches():
            columns = [c if _fits_parquet(c.type) else as_strings(c) for c in batch.columns]
            writer.write_batch(pa.record_batch(columns, schema.names).cast(schema))


def _parquet_field(field: pa.Field) -> pa.Field:
    if not _fits_parquet(field.type):
        warn(
            f"The column {field.name!r:.80} is written as text, since Arrow cannot write its type "
            "to Parquet. For an interval's seconds, select epoch(...)."
        )
        return pa.field(field.name, pa.string())
    if pa.types.is_fixed_size_list(field.type):  # Arrow cannot read back one that is NULL
        return field.with_type(pa.list_(field.type.value_type))
    return field


def _fits_parquet(type: pa.DataType) -> bool:
    return not any(
        pa.types.is_interval(t) or pa.types.is_union(t) or t == pa.struct([])
        for t in nested_types(type)
    )


def _rows(result: Result) -> Iterator[list[tuple[Any, ...]]]:
    for batch in result._batches():
        width = sum(getattr(field.type, "list_size", 1) for field in batch.schema)
        step = max(VALUES_AT_ONCE // width, 1)
        for start in range(0, len(batch), step):
            yield python_rows(batch.slice(start, step))


def _distinct_names(result: Result, format: str) -> list[str]:
    names = result.columns
    for name in names:
        if names.count(name) > 1:
            raise ActstoreError(
                f"Two columns are named {name!r}, which {format} cannot hold. Rename one with AS."
            )
    return names


def _dumps(value: Any) -> str:
    text = json.dumps(_plain(value), ensure_ascii=False, default=str)
    # JSON escapes only the first 32 control characters itself.
    return re.sub("[\x7f-\x9f\u2028\u2029\u202a-\u202e]", lambda m: f"\\u{ord(m[0]):04x}", text)


def _plain(value: Any) -> Any:
    """Replace the decimals, NaNs and infinities that JSON lacks."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, Decimal):
        return int(value) if value == int(value) else float(value)
    return value
