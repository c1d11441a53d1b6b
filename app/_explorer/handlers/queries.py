"""The SQL that the user types: its first rows as text, or all of them as a file."""

import io
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa

import actstore
from actstore._display import format_value, python_rows
from actstore._explorer.handlers.shape import NUMBER, Asked, Shape
from actstore._explorer.handlers.steps import MAX_ROWS, as_python, shortened
from actstore._results.formats import write

MAX_TEXT = 4 << 20  # characters in all the cells
MAX_VALUES = 500_000  # with each unit of a vector
MAX_DOWNLOAD_BYTES = 256 << 20
LARGE_BYTES = 4 << 20  # the size of a file of text is estimated when it has passed this
ROWS_AT_ONCE = 100
SAMPLED = 16  # rows of a batch
MARGIN = 1.2  # for the error of that estimate
FORMATS = ("csv", "json", "parquet")


def sql(shape: Shape, asked: Asked) -> dict[str, Any]:
    """A query's first rows, formatted as in a terminal, since JavaScript would round numbers."""
    reader = pa.RecordBatchReader.from_stream(shape.dataset.sql(asked["query"]))
    columns = [{"name": f.name, "numeric": bool(NUMBER.match(str(f.type)))} for f in reader.schema]
    width = sum(getattr(field.type, "list_size", 1) for field in reader.schema)
    most = min(MAX_ROWS, max(MAX_VALUES // width, ROWS_AT_ONCE))
    found = {"columns": columns, "python": as_python(asked["query"])}
    rows: list[list[str | None]] = []
    size = 0
    for row in _rows(reader):
        if len(rows) == most or size > MAX_TEXT:
            return {**found, "rows": rows, "complete": False}
        rows.append([None if cell is None else shortened(format_value(cell)) for cell in row])
        size += sum(len(cell or "") + 1 for cell in rows[-1])
    return {**found, "rows": rows, "complete": True}


def _rows(reader: pa.RecordBatchReader) -> Iterator[tuple[Any, ...]]:
    for batch in reader:
        for start in range(0, len(batch), ROWS_AT_ONCE):
            yield from python_rows(batch.slice(start, ROWS_AT_ONCE))


def download(shape: Shape, asked: Asked) -> bytes:
    if asked["format"] not in FORMATS:
        raise actstore.ActstoreError(f"Choose a format from: {', '.join(FORMATS)}.")
    query, format = asked["query"], asked["format"]
    file = _Limited(lambda: format != "parquet" and _looks_too_large(shape, query, format))
    write(shape.dataset.sql(query), file, format, raw=None, max_rows=0)
    return file.getvalue()


def download_limit() -> str:
    return f"{MAX_DOWNLOAD_BYTES >> 20} MiB"


def _looks_too_large(shape: Shape, query: str, format: str) -> bool:
    """Judge by a few rows of each batch, since writing text is much slower than reading it."""
    size = 0.0
    for batch in filter(len, pa.RecordBatchReader.from_stream(shape.dataset.sql(query))):
        sample = list(python_rows(batch[:: len(batch) // SAMPLED + 1]))
        cells = sum(len(str(cell)) + 1 for row in sample for cell in row if cell is not None)
        names = sum(len(name) + 5 for name in batch.schema.names) if format == "json" else 0
        size += len(batch) * (cells / len(sample) + names)
        if size > MARGIN * MAX_DOWNLOAD_BYTES:
            return True
    return False


class _Limited(io.BytesIO):
    def __init__(self, looks_too_large: Callable[[], bool]) -> None:
        self.looks_too_large = looks_too_large

    def write(self, content: Any) -> int:
        size = self.tell() + len(content)
        is_turning_large = self.tell() <= LARGE_BYTES < size
        if size > MAX_DOWNLOAD_BYTES or (is_turning_large and self.looks_too_large()):
            raise actstore.ActstoreError(
                f"The file would be over {download_limit()}. Select less, or write it with "
                "`actstore sql STORE QUERY --format parquet > result.parquet`."
            )
        return super().write(content)
