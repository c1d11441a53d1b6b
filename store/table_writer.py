"""Streaming rows into a table's Parquet parts."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from actstore.store.files import checksum, sync
from actstore.store.manifest import TABLES, Part

GROUP_ROWS = 65_536
GROUP_BYTES = 32 << 20
GROUPS_PER_PART = 64
_MAX_PENDING_BATCHES = 256


class TableWriter:
    """Holds at most one row group in memory. All parts end up with the same schema."""

    def __init__(self, root: Path, name: str, first_part: int = 0) -> None:
        self.schema: pa.Schema | None = None
        self._first_part = first_part
        self._folder = root / TABLES / name
        self._folder.mkdir(parents=True, exist_ok=True)
        self._pending: list[pa.RecordBatch] = []
        self._pending_rows = self._pending_bytes = 0
        self._paths: list[Path] = []
        self._file: pq.ParquetWriter | None = None
        self._groups = 0

    def write(self, table: pa.Table) -> None:
        """Add rows that `conform` has accepted."""
        if self.schema is not None and table.schema != self.schema:
            self._retype(table.schema)
        self.schema = table.schema
        for batch in table.to_batches(GROUP_ROWS):
            # A copy, because Arrow shares memory with NumPy arrays that the caller may reuse.
            self._pending.append(pa.concat_batches([batch]))
            self._pending_rows += len(batch)
            self._pending_bytes += self._pending[-1].get_total_buffer_size()
            if self._pending_rows >= GROUP_ROWS or self._pending_bytes >= GROUP_BYTES:
                self._flush()
            elif len(self._pending) >= _MAX_PENDING_BATCHES:
                self._pending = [pa.concat_batches(self._pending)]

    def finish(self) -> list[Part]:
        """Complete and sync all files, and return the entry for the manifest."""
        assert self.schema is not None
        untyped = [field.name for field in self.schema if pa.types.is_null(field.type)]
        if untyped:
            fields = [f.with_type(pa.string()) if f.name in untyped else f for f in self.schema]
            self._retype(pa.schema(fields))
        if self._pending or not self._paths:
            self._flush()
        self.close()
        for path in [*self._paths, self._folder, self._folder.parent]:
            sync(path)
        return [
            Part(file=path.name, rows=pq.read_metadata(path).num_rows, crc32c=checksum(path))
            for path in self._paths
        ]

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None

    def _flush(self) -> None:
        if self._file is None:
            number = self._first_part + len(self._paths)
            self._paths.append(self._folder / f"{number:06}.parquet")
            self._file = _parquet_writer(self._paths[-1], self.schema)
            self._groups = 0
        self._file.write_table(pa.Table.from_batches(self._pending, self.schema))
        self._pending = []
        self._pending_rows = self._pending_bytes = 0
        self._groups += 1
        if self._groups == GROUPS_PER_PART:
            self.close()

    def _retype(self, schema: pa.Schema) -> None:
        """Give a type to columns that held only NULL, in the parts written so far too."""
        self.close()
        self.schema = schema
        self._pending = [batch.cast(schema) for batch in self._pending]
        for path in self._paths:
            draft = path.with_suffix(".draft")
            with pq.ParquetFile(path) as old, _parquet_writer(draft, schema) as new:
                for batch in old.iter_batches(GROUP_ROWS):
                    new.write_batch(batch.cast(schema))
            draft.replace(path)


def _parquet_writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    # Ids rise steadily, so their differences are tiny, while a dictionary of them saves nothing.
    ids = [f.name for f in schema if f.name.endswith(("_id", "_token")) and f.type == pa.int64()]
    return pq.ParquetWriter(
        path,
        schema,
        use_dictionary=[name for name in schema.names if name not in ids],
        column_encoding=dict.fromkeys(ids, "DELTA_BINARY_PACKED"),
    )
