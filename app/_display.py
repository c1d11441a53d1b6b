"""Tables for people: in a terminal and in a notebook."""

import html
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
from rich.cells import cell_len

from actstore.common.errors import ActstoreError, inert
from actstore.queries.selection.targets import is_number

MAX_ROWS = 40
MAX_CHARACTERS = 100
MAX_ITEMS = 10
SHOWN_UNITS = 4

_NULL = '<i style="opacity: 0.5">NULL</i>'  # unlike the word
_BOX = "overflow-x: auto; white-space: pre; font-variant-numeric: tabular-nums"


def as_text(
    table: pa.Table,
    complete: bool = True,
    max_rows: int = MAX_ROWS,
    hidden: Sequence[str] = (),
    room: int | None = None,
) -> str:
    """The `hidden` columns are only named, below the table. `room` is a terminal's width."""
    columns = []
    for name, cells, numeric in _columns(table.drop_columns(hidden), max_rows):
        width = max(map(cell_len, [name, *cells]))
        texts = [name, "-" * width, *cells]
        gaps = [" " * (width - cell_len(text)) for text in texts]
        columns.append([g + t if numeric else t + g for g, t in zip(gaps, texts, strict=True)])
    body = "\n\n".join(
        "\n".join("  ".join(row).rstrip() for row in zip(*block, strict=True))
        for block in _blocks(columns, room)
    )
    note = f"(columns not shown: {', '.join(hidden)})" if hidden else ""
    return "\n".join(filter(None, [body, _footer(table, complete, max_rows), note]))


def _blocks(columns: list[list[str]], room: int | None) -> list[list[list[str]]]:
    """Runs of columns that fit, each after the first column. Long texts stay by their numbers."""

    def width(block: list[list[str]]) -> int:
        return sum(cell_len(column[0]) + 2 for column in block) - 2

    if room is None or any(width([column]) > room // 3 for column in columns):
        return [columns]
    blocks = [columns[:1]]
    for column in columns[1:]:
        if width([*blocks[-1], column]) > room:
            blocks.append(columns[:1])
        blocks[-1].append(column)
    return blocks


def as_html(table: pa.Table, complete: bool) -> str:
    columns = []
    for (name, cells, numeric), column in zip(
        _columns(table, MAX_ROWS), table.columns, strict=True
    ):
        style = f'style="text-align: {"right" if numeric else "left"}"'
        heading, *texts = map(html_text, [name, *cells])
        is_null = column.slice(0, MAX_ROWS).is_null().to_pylist()
        texts = [_NULL if null else text for text, null in zip(texts, is_null, strict=True)]
        columns.append([f"<th {style}>{heading}</th>", *(f"<td {style}>{t}</td>" for t in texts)])
    head, *body = ("<tr>" + "".join(row) + "</tr>" for row in zip(*columns, strict=True))
    footer = _footer(table, complete, MAX_ROWS)
    footer = f"<p>{footer}</p>" if footer else ""
    shown = f"<table><thead>{head}</thead><tbody>{''.join(body)}</tbody></table>"
    return f'<div style="{_BOX}">{shown}</div>{footer}'


def html_text(text: str) -> str:
    """Escape text for HTML, and keep Jupyter from typesetting $x$ as mathematics."""
    return f'<bdi class="tex2jax_ignore mathjax_ignore">{html.escape(text)}</bdi>'


def python_values(column: pa.Array | pa.ChunkedArray) -> list[Any]:
    """A column as a list. Intervals and bytes become the strings that DuckDB shows for them."""
    kinds = pa.types.is_interval, pa.types.is_binary, pa.types.is_large_binary
    if any(is_kind(type) for type in nested_types(column.type) for is_kind in kinds):
        column = as_strings(column)
    if any(map(pa.types.is_timestamp, nested_types(column.type))):
        pa.nulls(0).to_pandas()  # Arrow needs pandas for nanoseconds, and may not have loaded it
    try:
        return column.to_pylist()
    except OverflowError as error:
        raise ActstoreError(f"Python cannot hold a value ({error}). Cast it to VARCHAR.") from None


def python_rows(table: pa.Table | pa.RecordBatch) -> list[tuple[Any, ...]]:
    return list(zip(*map(python_values, table.columns), strict=True))


def as_strings(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    from actstore.common.resources import Resources
    from actstore.queries.connection import connect

    with connect(Resources.parse(None)) as connection:
        strings = connection.from_arrow(pa.table({"x": column})).select("x::VARCHAR")
        return strings.to_arrow_table()[0].combine_chunks()


def nested_types(type: pa.DataType) -> Iterator[pa.DataType]:
    yield type
    for number in range(type.num_fields):
        yield from nested_types(type.field(number).type)


def _columns(table: pa.Table, max_rows: int) -> list[tuple[str, list[str], bool]]:
    columns = []
    for name, column in zip(table.column_names, table.slice(0, max_rows).columns, strict=True):
        cells = [_shortened(inert(format_value(value))) for value in python_values(column)]
        columns.append((inert(name), cells, is_number(column)))
    return columns


def format_value(value: Any, digits: int = 6) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.0f}" if 10**digits <= abs(value) < 1e15 else f"{value:.{digits}g}"
    if isinstance(value, list):
        shown = value if len(value) <= MAX_ITEMS else value[:SHOWN_UNITS]
        more = [f"... {len(value) - len(shown)} more"] if len(shown) < len(value) else []
        return f"[{', '.join([format_value(item, 3) for item in shown] + more)}]"
    return str(value)


def _shortened(text: str) -> str:
    return text if len(text) <= MAX_CHARACTERS else text[: MAX_CHARACTERS - 3] + "..."


def _footer(table: pa.Table, complete: bool, max_rows: int) -> str:
    if not complete:
        return f"(first {min(max_rows, len(table))} of at least {len(table):,} rows)"
    if len(table) > max_rows:
        return f"(first {max_rows} of {len(table):,} rows)"
    return "" if len(table) else "(no rows)"
