"""Excel workbooks, as the CSV text of their first sheet."""

import datetime
import warnings
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from actstore.common.errors import ActstoreError, warn

MAX_BYTES = 1 << 28  # of the unpacked workbook, and of the text that it gives
MAX_ROWS = 1 << 20  # as in Excel

Formatted = dict[int, tuple[str, str]]  # by column, the name and the text of a cell


def is_workbook(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return "xl/workbook.xml" in archive.namelist()
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile):
        return False


def sheet_as_csv(path: Path) -> tuple[bytes, Formatted]:
    """The first visible sheet that is not empty, with the saved results of its formulas.

    With it comes each column's first date or formatted number, which Excel shows otherwise.
    """
    import openpyxl

    formatted: Formatted = {}
    with zipfile.ZipFile(path) as archive:  # it unpacks no more than the size that is listed
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise _too_large(path)
    try:
        # openpyxl warns of styles and extensions that it would lose on saving.
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            for sheet in sheets:
                sheet.reset_dimensions()  # some programs state wrong ones
            filled = [sheet for sheet in sheets if any(map(any, _rows(sheet, path, {})))]
            text = _csv(_rows(filled[0], path, formatted), path) if filled else b""
    except ActstoreError:
        raise
    except Exception as error:  # a damaged workbook can raise nearly anything
        raise ActstoreError(
            f"Cannot read the workbook {path}: {error}. Save it again, or as CSV."
        ) from None
    if len(filled) > 1:
        warn(
            f"Only the sheet {filled[0].title!r} of {path} is read. For another, such as "
            f"{filled[1].title!r}, move it to the front or save it as CSV."
        )
    return text, formatted


def _rows(sheet: Any, path: Path, formatted: Formatted) -> Iterable[list[str]]:
    size = 0
    for number, row in enumerate(sheet.rows, 1):
        cells = [_text(cell.value) for cell in row]
        for index, cell in enumerate(row):
            is_number = not isinstance(cell.value, str | None)
            if is_number and index not in formatted and cell.number_format not in ("General", "@"):
                formatted[index] = cell.coordinate, cells[index]
        size += len(cells) + sum(map(len, cells))
        if number > MAX_ROWS or size > MAX_BYTES:
            raise _too_large(path)
        while cells and not cells[-1]:
            cells.pop()
        yield cells


def _csv(rows: Iterable[list[str]], path: Path) -> bytes:
    """Every cell is quoted, so that none can pass for a delimiter."""
    lines = [
        (len(cells), ",".join('"' + cell.replace('"', '""') + '"' for cell in cells))
        for cells in rows
    ]
    width = max(count for count, _ in lines)
    if width * len(lines) > MAX_BYTES:
        raise _too_large(path)
    return "\n".join(line and line + "," * (width - count) for count, line in lines).encode()


def _text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    return "" if value is None else str(value)


def _too_large(path: Path) -> ActstoreError:
    return ActstoreError(
        f"The workbook {path} unpacks to over {MAX_BYTES:,} bytes or {MAX_ROWS:,} rows. Save it "
        "as CSV."
    )
