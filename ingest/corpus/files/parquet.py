"""Parquet files, as a stream of records."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq

from actstore.common.errors import ActstoreError
from actstore.ingest.corpus.files.delimited import BATCH_ROWS
from actstore.ingest.corpus.files.rows import Records
from actstore.ingest.corpus.files.text_file import File


def parquet_records(file: File) -> Records:
    """The rows with their numbers, and with names for the class labels of Hugging Face datasets."""
    with parquet_errors(file.path), pq.ParquetFile(file.path, pre_buffer=False) as parquet:
        rows = (row for batch in parquet.iter_batches(BATCH_ROWS) for row in batch.to_pylist())
        yield from enumerate(with_class_names(rows, parquet.schema_arrow), 1)


def with_class_names(rows: Iterator[Any], schema: pa.Schema) -> Iterator[Any]:
    """The rows, with the names that a Hugging Face dataset's schema has for its class labels."""
    classes = _class_names(schema)
    for record in rows:
        named = {
            field: _named(record[field], classes[field]) for field in classes if field in record
        }
        yield record | named if named else record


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
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list):
        return [_named(item, names) for item in value]
    return names.get(value) if isinstance(value, int) else value  # -1 means no label


@contextmanager
def parquet_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise ActstoreError(
            f"Cannot read {path}: {error} Check that it is a whole, uncompressed Parquet file."
        ) from None
