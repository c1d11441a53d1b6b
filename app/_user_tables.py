"""Reading the CSV and Parquet files that a query on the command line joins."""

import csv
import io
import re
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset

from actstore.ingest.corpus.files import read_bytes, read_text
from actstore.store.columns import to_table
from actstore.store.errors import ActstoreError, warn
from actstore.store.names import check_distinct

DELIMITERS = ",\t;|"
# Only what is a number in every locale and loses nothing as one: 007 and 1,5 stay text.
_TYPES = {
    r"-?(0|[1-9]\d{0,17})": pa.int64(),
    r"-?((0|[1-9]\d{0,14})(\.\d*)?|\.\d+)([eE][-+]?\d+)?": pa.float64(),
    r"(?i)true|false": pa.bool_(),
}


def read_table(path: Path) -> Any:
    if read_bytes(path, 4) == b"PAR1":
        try:
            return pyarrow.dataset.dataset(path, format="parquet")
        except (pa.ArrowException, OSError) as error:
            raise ActstoreError(f"Cannot read {path}: {error} Check that it is whole.") from None
    text, assumed = read_text(path, None)
    if assumed:
        warn(f"{path} is not UTF-8, so it was read as Windows-1252 (Latin-1).")
    names, *rows = _rows(path, text)
    names = [name.strip() or f"column{number}" for number, name in enumerate(names)]
    check_distinct(names, f"The first row of {path}")
    columns = zip(*rows, strict=True) if rows else [[] for _ in names]
    typed = {name: _typed(cells) for name, cells in zip(names, columns, strict=True)}
    return to_table(typed, path.name)


def _rows(path: Path, text: str) -> list[list[str]]:
    """The header and the rows. Comparing words is the main use, so nothing is guessed loosely."""
    declared = re.match(r"sep=(.)\n", text)  # as Excel writes it
    text = "\n" + text[declared.end() :] if declared else text
    header = re.sub(r'"[^"]*"', "", text.lstrip("\n").partition("\n")[0])
    delimiter = declared[1] if declared else max(DELIMITERS, key=header.count)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True, skipinitialspace=True)
    rows: list[list[str]] = []
    try:
        for row in reader:
            if not any(cell.strip() for cell in row):
                continue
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


def _typed(cells: Any) -> pa.Array:
    """An empty field is NULL; "NA" and "null" are words."""
    texts = pa.array([cell.strip(" ") or None for cell in cells], pa.string())
    for pattern, kind in _TYPES.items():
        if pc.all(pc.match_substring_regex(texts, f"^(?:{pattern})$")).as_py():
            return texts.cast(kind)
    return texts
