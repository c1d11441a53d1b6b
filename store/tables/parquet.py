"""Opening a Parquet file that may come from a stranger."""

import base64
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from actstore.common.errors import damaged
from actstore.store.format.validation import repeated
from actstore.store.io.place import File

MAX_FOOTER_BYTES = 256 << 20
MAX_GROUP_ROWS = 1 << 22
MAX_CHUNK_VALUES = 1 << 28
MAX_CHUNK_BYTES = 2 << 30
SNAPPY_AT_BEST = 22  # to 1, whatever size a file claims for what it packed

# Arrow keeps its schema in the footer in base64, where a text can look three ways.
_EXTENSION = [base64.b64encode(b"ARROW:extension:name"[n : n + 18]) for n in range(3)]


@contextmanager
def parquet_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError, RecursionError) as error:
        raise damaged(name, f"is no valid Parquet ({str(error).strip()})") from None


def read_footer(file: File) -> tuple[Any, pa.Schema]:
    """The metadata, and the schema without any notes for pandas, DuckDB or other readers."""
    tail = file.read(max(file.size - (16 << 10), 0), file.size)
    size = int.from_bytes(tail[-8:-4], "little") + 8
    if not tail.endswith(b"PAR1") or size > min(file.size, MAX_FOOTER_BYTES):
        raise damaged(file.name, "is no valid Parquet (it has no footer)")
    footer = tail[-size:] if size <= len(tail) else file.read(file.size - size, file.size)
    # Merely parsing the footer would run the code of an extension type, which may unpickle.
    if any(text in footer for text in _EXTENSION):
        raise damaged(file.name, "has a column of an Arrow extension type")
    with parquet_errors(file.name):
        reader = pq.ParquetFile(pa.BufferReader(b"PAR1" + footer))
        fields = [(field.name, _plain(field, file.name)) for field in reader.schema_arrow]
    names = [name for name, _ in fields]
    if any(not name or "\0" in name for name in names) or repeated(names):
        raise damaged(file.name, "has columns whose names are empty or collide")
    return reader.metadata, pa.schema(fields)


def _plain(field: pa.Field, name: str) -> pa.DataType:
    kind, is_ = field.type, pa.types
    if is_.is_list(kind):
        return pa.list_(
            kind.value_field.remove_metadata().with_type(_plain(kind.value_field, name))
        )
    simple = is_.is_null, is_.is_primitive, is_.is_string, is_.is_binary, is_.is_decimal128
    if not any(test(kind) for test in simple):
        raise damaged(name, f"has the column {field.name!r} of the type {kind}, which no store has")
    return kind


def check_chunk(source: Any, metadata: Any, group: int, column: int, name: str) -> None:
    """Refuse a column of a row group that would swell beyond all reason, before it is read."""
    chunk = metadata.row_group(group).column(column)
    known = chunk.compression in ("SNAPPY", "UNCOMPRESSED")
    if not known or "DELTA_BYTE_ARRAY" in chunk.encodings:
        raise damaged(name, "is compressed in a way that no store is")
    values, most = chunk.num_values, chunk.total_compressed_size * SNAPPY_AT_BEST
    sound = values <= MAX_CHUNK_VALUES and chunk.total_uncompressed_size <= MAX_CHUNK_BYTES
    if sound and chunk.physical_type == "BYTE_ARRAY" and most * values > MAX_CHUNK_BYTES:
        # A dictionary lets every row repeat one long text for free.
        path = chunk.path_in_schema
        with pq.ParquetFile(source, metadata=metadata, read_dictionary=[path]) as file:
            texts = file.reader.read_row_group(group, [column], use_threads=False)[0]
        sound = sum(map(_text_bytes, texts.chunks)) <= MAX_CHUNK_BYTES
    if not sound:
        raise damaged(name, f"has a row group of an absurd size in {chunk.path_in_schema!r}")


def _text_bytes(texts: pa.Array) -> int:
    while pa.types.is_list(texts.type):
        texts = texts.values
    return pc.sum(pc.binary_length(texts.dictionary).take(texts.indices), min_count=0).as_py()


def group_starts(metadata: Any, rows: int, name: str) -> list[int]:
    """The first row of each row group, and the end of the last."""
    sizes = [metadata.row_group(number).num_rows for number in range(metadata.num_row_groups)]
    if sum(sizes) != rows or metadata.num_rows != rows:
        raise damaged(name, f"has {sum(sizes):,} rows, and the manifest says {rows:,}")
    if not all(0 <= size <= MAX_GROUP_ROWS for size in sizes):
        raise damaged(name, "has a row group of an absurd size")
    return [0, *itertools.accumulate(sizes)]
