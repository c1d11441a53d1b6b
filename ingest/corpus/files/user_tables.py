"""Users' CSV, JSONL and Parquet files, as one table."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.dataset

from actstore.common.errors import ActstoreError, warn
from actstore.common.files import local_path
from actstore.ingest.corpus.files import json_files
from actstore.ingest.corpus.files.column_types import FieldTypes, warn_of_mixed
from actstore.ingest.corpus.files.delimited import ADVICE, Delimited
from actstore.ingest.corpus.files.parquet import parquet_errors
from actstore.ingest.corpus.files.rows import Malformed, by_field, flatten, free_names
from actstore.ingest.corpus.files.text_file import File
from actstore.store.tables.columns import to_table


def read_table(path: Path, verbatim: Collection[str] = ()) -> Any:
    """An Arrow table; for Parquet an Arrow dataset, which is read only when it is scanned.

    The `verbatim` columns of a CSV file stay text.
    """
    file = File(path)
    if file.is_parquet:
        with parquet_errors(path):
            return pyarrow.dataset.dataset(path, format="parquet")
    if file.is_windows_1252:
        warn(f"{path} is not UTF-8, so it was read as Windows-1252 (Latin-1).")
    if file.suffix in json_files.SUFFIXES or json_files.looks_like_json(file.preview()):
        return _json_table(file)
    batches = _without_faults(Delimited(file, verbatim=verbatim).batches(), path, ADVICE)
    return pa.concat_tables(table for _, table in batches).combine_chunks()


def _json_table(file: File) -> pa.Table:
    advice = "Each line must hold one JSON object"
    rows = _without_faults(json_files.json_records(file), file.path, advice)
    fields = by_field([flatten(record) for _, record in rows])
    columns = {name: fields[field] for field, name in free_names(fields, ()).items()}
    types = FieldTypes()
    types.observe(columns)
    warn_of_mixed(types.mixed)
    return pa.table({name: types.array(name, values) for name, values in columns.items()})


def _without_faults(items: Iterator[Any], path: Path, advice: str) -> Iterator[Any]:
    for item in items:
        if isinstance(item, Malformed):
            raise ActstoreError(f"{path}:{item.line}: {item.cause}. {advice}.")
        yield item


def as_table(source: Any, argument: str, verbatim: Collection[str] = ()) -> pa.Table:
    """A file, a frame or any other table that the user gave as `argument`."""
    is_file = isinstance(source, str | os.PathLike)
    table = read_table(local_path(source), verbatim) if is_file else source
    table = table.to_table() if isinstance(table, pyarrow.dataset.Dataset) else table
    return to_table(table, argument)
