"""Users' CSV, JSONL and Parquet files, as one table or as a stream of records."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq

from actstore.common.errors import ActstoreError, warn
from actstore.common.files import local_path
from actstore.ingest.corpus import json_files
from actstore.ingest.corpus.delimited import ADVICE, BATCH_ROWS, Delimited
from actstore.ingest.corpus.files import File
from actstore.ingest.corpus.sentence import Malformed, Records
from actstore.ingest.corpus.values import Types, flatten, free_names, warn_of_mixed
from actstore.store.tables.columns import to_table


def read_table(path: Path) -> Any:
    """An Arrow table; for Parquet an Arrow dataset, which is read only when it is scanned."""
    file = File(path)
    if file.is_parquet:
        with _parquet_errors(path):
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


def parquet_records(file: File) -> Records:
    """Rows count as lines. The class labels of Hugging Face datasets get their names."""
    with _parquet_errors(file.path), pq.ParquetFile(file.path, pre_buffer=False) as parquet:
        classes = _class_names(parquet.schema_arrow)
        rows = (row for batch in parquet.iter_batches(BATCH_ROWS) for row in batch.to_pylist())
        for line, record in enumerate(rows, 1):
            for field, names in classes.items():
                record[field] = _named(record[field], names)
            yield line, record


def _class_names(schema: pa.Schema) -> dict[str, dict[int, str]]:
    classes = {}
    try:
        features = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
        for field in features.keys() & set(schema.names):
            feature = features[field][0] if isinstance(features[field], list) else features[field]
            if isinstance(names := feature.get("feature", feature).get("names"), list):
                classes[field] = dict(enumerate(names))
    except (AttributeError, LookupError, TypeError, ValueError):
        return {}
    return classes


def _named(value: Any, names: dict[int, str]) -> Any:
    if isinstance(value, list):
        return [_named(item, names) for item in value]
    return names.get(value) if isinstance(value, int) else value  # -1 means no label


@contextmanager
def _parquet_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise ActstoreError(
            f"Cannot read {path}: {error} Check that it is a whole, uncompressed Parquet file."
        ) from None


def as_table(source: Any, argument: str) -> pa.Table:
    """A file, a frame or any other table that the user gave as `argument`."""
    table = read_table(local_path(source)) if isinstance(source, str | os.PathLike) else source
    table = table.to_table() if isinstance(table, pyarrow.dataset.Dataset) else table
    return to_table(table, argument)
