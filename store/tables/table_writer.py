"""Streaming rows into a table's Parquet parts."""

import io
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from actstore.common import settings
from actstore.common.files import checksum, sync
from actstore.store.format.manifest import TABLES, Part
from actstore.store.io import locate
from actstore.store.layers.layer_writer import place
from actstore.store.tables.merging import Merger
from actstore.store.tables.origins import Origin, origins_note
from actstore.store.tables.part import part_files

GROUP_BYTES = 32 << 20
_MAX_PENDING_BATCHES = 256


class TableWriter:
    """Adds to the committed `parts`, and never changes one. All end up with the same schema.

    Small parts at the end are replaced by one, whose commit makes their files unlisted. It holds
    at most one new row group in memory, and one for merging.
    """

    def __init__(self, root: Path, name: str, parts: Sequence[Part] = ()) -> None:
        self._root, self._folder = root, root / TABLES / name
        self._parts = list(parts)
        schema = pq.read_schema(self._folder / parts[0].file) if parts else None
        self.schema = None if schema is None else schema.remove_metadata()
        self._numbers = itertools.count(next_number(self._folder))
        self._pending: list[pa.RecordBatch] = []
        self._pending_rows = self._pending_bytes = 0
        self._drafts: list[Path] = []
        self._file: _Draft | None = None
        self._groups = 0
        self._merger = Merger(root, name)

    def write(self, table: pa.Table) -> None:
        """Add rows that `conform` has accepted."""
        if self.schema is not None and table.schema != self.schema:
            self._retype(table.schema)
        self.schema = table.schema
        for batch in table.to_batches(settings.sizes.row_group_rows):
            # A copy, because Arrow shares memory with NumPy arrays that the caller may reuse.
            self._pending.append(pa.concat_batches([batch]))
            self._pending_rows += len(batch)
            self._pending_bytes += self._pending[-1].get_total_buffer_size()
            if (
                self._pending_rows >= settings.sizes.row_group_rows
                or self._pending_bytes >= GROUP_BYTES
            ):
                self._flush()
            elif len(self._pending) >= _MAX_PENDING_BATCHES:
                self._pending = [pa.concat_batches(self._pending)]

    def finish(self, last: bool = True) -> list[Part]:
        """Complete and sync all files, and return the entry for the manifest.

        Unless this is the `last` time, columns of NULL may still get their type.
        """
        assert self.schema is not None
        untyped = [field.name for field in self.schema if pa.types.is_null(field.type)]
        if untyped and last:
            fields = [f.with_type(pa.string()) if f.name in untyped else f for f in self.schema]
            self._retype(pa.schema(fields))
        rows = self._flush() if self._pending or not (self._drafts or self._parts) else None
        self._end_part()
        if self._drafts:
            self._place_drafts()
            if rows is not None and self._groups == 1:
                self._merger.remember(self._parts, rows)
            self._merge()
        return list(self._parts)

    def _place_drafts(self) -> None:
        self._parts += [place_part(draft, self._folder, int(draft.stem)) for draft in self._drafts]
        self._drafts = []

    def _merge(self) -> None:
        if merge := self._merger.due(self._parts, self.schema):
            self._draft_successor([merge.rows], merge.origins)
            del self._parts[-merge.parts :]
            self._place_drafts()

    def _draft_successor(self, groups: Iterable[pa.Table], origins: Sequence[Origin]) -> None:
        file = self._new_draft()
        for rows in groups:
            file.write(rows)
        file.note(origins_note(origins))
        file.close()

    def _end_part(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            file.close()

    def _new_draft(self) -> "_Draft":
        self._folder.mkdir(parents=True, exist_ok=True)
        self._drafts.append(self._folder / f"{next(self._numbers)}.draft")
        return _Draft(self._drafts[-1], self.schema)

    def _flush(self) -> pa.Table:
        if self._file is None:
            self._file, self._groups = self._new_draft(), 0
        self._file.write(rows := pa.Table.from_batches(self._pending, self.schema))
        self._pending = []
        self._pending_rows = self._pending_bytes = 0
        self._groups += 1
        if self._groups == settings.sizes.row_groups_per_part:
            self._end_part()
        return rows

    def _retype(self, schema: pa.Schema) -> None:
        """Give a type to columns that held only NULL, by writing the parts so far anew."""
        self._end_part()
        self.schema = schema
        self._pending = [batch.cast(schema) for batch in self._pending]
        listed = len(self._parts)
        self._place_drafts()
        earlier, self._parts = self._parts, []
        for file in part_files(locate(self._root), self._folder.name, earlier):
            origins = [origin.retyped(file.schema) for origin in file.origins]
            self._draft_successor((rows.cast(schema) for rows in file.tables()), origins)
        for part in earlier[listed:]:
            (self._folder / part.file).unlink()


class _Draft:
    """A Parquet file that is open only while a row group is added to it.

    Arrow writes to memory. Given the file, it would keep it open, and a forked process would add
    a footer to it when it exits.
    """

    def __init__(self, path: Path, schema: pa.Schema) -> None:
        self._path, self._buffer = path, io.BytesIO()
        self._writer = _parquet_writer(self._buffer, schema)
        path.write_bytes(b"")

    def write(self, table: pa.Table) -> None:
        self._writer.write_table(table)
        self._drain()

    def note(self, entries: dict[bytes, bytes]) -> None:
        self._writer.add_key_value_metadata(entries)

    def close(self) -> None:
        self._writer.close()
        self._drain()

    def _drain(self) -> None:
        with self._path.open("r+b") as file:
            file.seek(0, io.SEEK_END)
            file.write(self._buffer.getvalue())
        self._buffer.seek(0)  # Arrow counts its offsets itself
        self._buffer.truncate()


def part_name(number: int) -> str:
    return f"{number:06}.parquet"


def next_number(folder: Path) -> int:
    """The number of a new part. None is used again, as a running query may yet open it."""
    numbers = [int(path.stem) for path in folder.glob("*.parquet") if path.stem.isdecimal()]
    return max(numbers, default=-1) + 1


def place_part(draft: Path, folder: Path, number: int) -> Part:
    sync(draft)
    rows = pq.read_metadata(draft).num_rows
    part = Part(file=part_name(number), rows=rows, crc32c=checksum(draft))
    place(draft, folder / part.file)
    return part


def _parquet_writer(sink: io.BytesIO, schema: pa.Schema) -> pq.ParquetWriter:
    # Ids rise steadily, so their differences are tiny, while a dictionary of them saves nothing.
    ids = [f.name for f in schema if f.name.endswith(("_id", "_token")) and f.type == pa.int64()]
    return pq.ParquetWriter(
        sink,
        schema,
        use_dictionary=[name for name in schema.names if name not in ids],
        column_encoding=dict.fromkeys(ids, "DELTA_BINARY_PACKED"),
    )
