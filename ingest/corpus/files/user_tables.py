"""Users' CSV, JSONL and Parquet files, as one table or as a stream of records."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.dataset

from actstore.common.errors import ActstoreError, warn
from actstore.common.files import local_path
from actstore.ingest.corpus.files import json_files
from actstore.ingest.corpus.files.column_types import Types, flatten, free_names, warn_of_mixed
from actstore.ingest.corpus.files.delimited import ADVICE, Delimited
from actstore.ingest.corpus.files.parquet import parquet_errors
from actstore.ingest.corpus.files.rows import Malformed, Records
from actstore.ingest.corpus.files.text_file import File
from actstore.store.tables.columns import to_table


def read_table(path: Path) -> Any:
    """An Arrow table; for Parquet an Arrow dataset, which is read only when it is scanned."""
    file = File(path)
    if file.is_parquet:
        with parquet_errors(path):
            return pyarrow.dataset.dataset(path, format="parquet")
    if file.assumed:
        warn(f"{path} is not UTF-8, so it was read as Windows-1252 (Latin-1).")
    if file.suffix in json_files.SUFFIXES or json_files.looks_like_json(file.preview()):
        return _json_table(file)
    batches = _sound(Delimited(file).batches(), path, ADVICE)
    return pa.concat_tables(table for _, table in batches).combine_chunks()


def _json_table(file: File) -> pa.Table:
    advice = "Each line must hold one JSON object"
    records = [
        flatten(record) for _, record in _sound(json_files.json_records(file), file.path, advice)
    ]
    types, columns = Types(), {}
    for field, name in free_names(dict.fromkeys(k for r in records for k in r), ()).items():
        values = [record.get(field) for record in records]
        types.observe(name, values)
        columns[name] = types.array(name, values)
    warn_of_mixed(types.mixed)
    return pa.table(columns)


def _sound(items: Iterator[Any], path: Path, advice: str) -> Iterator[Any]:
    for item in items:
        if isinstance(item, Malformed):
            raise ActstoreError(f"{path}:{item.line}: {item.cause}. {advice}.")
        yield item


def csv_records(table: Delimited) -> Records:
    for batch in table.batches():
        if isinstance(batch, Malformed):
            yield batch
        else:
            yield from zip(batch[0], batch[1].to_pylist(), strict=True)


def as_table(source: Any, argument: str) -> pa.Table:
    """A file, a frame or any other table that the user gave as `argument`."""
    table = read_table(local_path(source)) if isinstance(source, str | os.PathLike) else source
    table = table.to_table() if isinstance(table, pyarrow.dataset.Dataset) else table
    return to_table(table, argument)
