"""Reading the CSV and Parquet files that a query on the command line joins."""

import csv
import io
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset

from actstore.ingest.corpus.files import read_bytes, read_text
from actstore.store.errors import ActstoreError, warn
from actstore.store.names import check_distinct

DELIMITERS = "\t,;|"  # a file with one column counts as the first
MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None"]  # among numbers
# A number with leading zeros or too many digits is an identifier, and stays text.
_INTEGER = r"[-+]?(0|[1-9]\d{0,17})"
_DECIMAL = r"[-+]?((0|[1-9]\d{0,14})(POINT\d*)?|POINT\d+)([eE][-+]?\d+)?|[-+]?[Ii]nf"
_THOUSANDS = r"(?<![\d.])[1-9]\d{0,2}\.\d{3}(?![\d.])"


def read_table(path: Path) -> Any:
    if read_bytes(path, 4) == b"PAR1":
        try:
            return pyarrow.dataset.dataset(path, format="parquet")
        except (pa.ArrowException, OSError) as error:
            raise ActstoreError(f"Cannot read {path}: {error} Check that it is whole.") from None
    text, assumed = read_text(path, None)
    if assumed:
        warn(f"{path} is not UTF-8, so it was read as Windows-1252 (Latin-1).")
    declared = re.match(r"sep=(.)\n", text)  # as Excel writes it
    text = "\n" + text[declared.end() :] if declared else text
    header = re.sub(r'"[^"]*"', "", text.lstrip().partition("\n")[0])
    delimiter = declared[1] if declared else max(DELIMITERS, key=header.count)
    rows = _rows(path, text, delimiter)
    columns = [[cell.strip(" ") for cell in cells] for cells in zip(*rows, strict=True)]
    columns = [cells for cells in columns if any(cells)]
    _check_one_column(path, columns)
    names = [columns[0][0] or "index", *(cells[0] for cells in columns[1:])]  # pandas omits one
    if "" in names:
        raise ActstoreError(f"The first row of {path} must name every column. Remove any title.")
    check_distinct(names, f"The first row of {path}")
    # Where semicolons separate fields, the decimal mark is mostly a comma.
    commas = delimiter == ";" and re.search(
        r'(?m)(^|;)"?[-+]?[\d.]+,\d+([eE][-+]?\d+)?"?(;|$)', text
    )
    if delimiter == ";" and not commas and (doubt := re.search(_THOUSANDS, text)):
        warn(f"In {path}, {doubt[0]} is read with a decimal point. Remove any thousands marks.")
    typed = [
        _typed(cells[1:], "," if commas else ".", f"Column {name!r} of {path}")
        for name, cells in zip(names, columns, strict=True)
    ]
    return pa.table(typed, names=names)


def _check_one_column(path: Path, columns: list[list[str]]) -> None:
    rows = columns[0][1:] if len(columns) == 1 else []
    for delimiter in DELIMITERS:
        if sum(delimiter in row and len(row) > 1 for row in rows) > max(len(rows) / 2, 1):
            warn(
                f"{path} is read as one column, {columns[0][0]!r}, though its rows hold "
                f"{delimiter!r}. If that first line is a title, remove it."
            )


def _rows(path: Path, text: str, delimiter: str) -> list[list[str]]:
    if delimiter == "\t":  # in word lists, " is often just a word
        with suppress(ActstoreError):
            rows = _split(path, text, delimiter, quoted=True)
            if not any("\n" in cell for row in rows for cell in row):
                return rows
    return _split(path, text, delimiter, quoted=delimiter != "\t")


def _split(path: Path, text: str, delimiter: str, quoted: bool) -> list[list[str]]:
    reader = csv.reader(
        io.StringIO(text),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        strict=True,
        skipinitialspace=True,
    )
    rows: list[list[str]] = []
    try:
        for row in filter(lambda row: any(map(str.strip, row)), reader):
            if rows and len(row) != len(rows[0]):
                raise csv.Error(f"it has {len(row)} fields, and the first row has {len(rows[0])}")
            rows.append(row)
    except csv.Error as error:
        raise ActstoreError(
            f"{path}:{reader.line_num}: {error}. The first row must name the columns, with no "
            'title above it, and a field with " or the delimiter in it must be quoted.'
        ) from None
    if not rows:
        raise ActstoreError(f"{path} is empty. Its first row must name the columns.")
    return rows


def _typed(cells: list[str], point: str, place: str) -> pa.Array:
    """An empty field is NULL. In a column of words, "NA" and "null" are words."""
    texts = pa.array([cell or None for cell in cells], pa.string())
    values = pa.array([None if cell in MISSING else cell for cell in cells], pa.string())
    values = pc.replace_substring(values, "\u2212", "-")
    decimal = _DECIMAL.replace("POINT", re.escape(point))
    types = {_INTEGER: pa.int64(), "(?i)true|false": pa.bool_(), decimal: pa.float64()}
    for pattern, kind in types.items():
        fits = pc.match_substring_regex(values, f"^(?:{pattern})$")
        if pc.all(fits).as_py():
            return pc.utf8_ltrim(pc.replace_substring(values, point, "."), "+").cast(kind)
    numeric = pc.match_substring_regex(values, r"^\W*\d[\d\WeE]*$")
    if (pc.sum(numeric).as_py() or 0) >= (len(texts) - texts.null_count) / 2 > 0:
        odd = values.filter(pc.invert(fits))[0].as_py()
        warn(f"{place} is read as text, and sorts as text, because {odd!r} is no plain number.")
    return texts
