"""One Parquet file of a table, checked against the manifest before its rows are used.

A writer may merge a part into a larger one, or write it anew with more types, and delete it. The
new part names its *origins*, so a reader that opened the earlier commit finds the same rows there.
"""

import bisect
import functools
import itertools
import tempfile
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import crc32c
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow.dataset import ParquetFileFormat, ParquetFileFragment
from pyarrow.fs import LocalFileSystem

from actstore.common.disk import check_temporary_room, temporary_errors
from actstore.common.errors import ActstoreError, DamageError, damaged
from actstore.store.format.manifest import TABLES, UNITS, Part
from actstore.store.format.validation import read_manifest
from actstore.store.io import locate
from actstore.store.io.cache import Once, cache, in_order
from actstore.store.io.place import MISSING, File, LocalFile, Place
from actstore.store.tables.origins import Origin, noted_origins, origins_note
from actstore.store.tables.parquet import check_chunk, group_starts, parquet_errors, read_footer

T = TypeVar("T")

MAX_PART_BYTES = 64 << 30
BLOCK_BYTES = 2 << 20


def part_files(place: Place, folder: str, parts: Sequence[Part]) -> list["PartFile"]:
    """The files of all parts of a table."""
    firsts = itertools.accumulate((part.rows for part in parts), initial=0)
    return [PartFile(place, folder, *pair) for pair in zip(parts, firsts, strict=False)]


class PartFile:
    """Reads one part. A remote one is downloaded whole, since one checksum covers all of it.

    `first` is the number of its first row in the table.
    """

    def __init__(self, place: Place, folder: str, part: Part, first: int) -> None:
        self._place, self._folder, self._part = place, folder, part
        self.key = f"{TABLES}/{folder}/{part.file}"
        self.name = place.name(self.key)
        self.rows = range(first, first + part.rows)
        self.of_tokens = folder not in ("sentences", "spans") and not folder.startswith(UNITS)

    @property
    def schema(self) -> pa.Schema:
        if not self._place.is_local:
            try:
                return self._cached("footer", lambda: read_footer(self._open())[1])
            except DamageError as error:
                if error.cause != MISSING:
                    raise
        return self._content().schema

    @property
    def row_groups(self) -> int:
        return self._content().metadata.num_row_groups

    @property
    def origins(self) -> list[Origin]:
        """All parts that have held any of its rows. It is the last itself."""
        earlier = noted_origins(self._content().metadata.metadata or {})
        return [*earlier, Origin(self.rows.start, self._part.crc32c)]

    def groups(
        self, schema: pa.Schema, where: pc.Expression | None = None
    ) -> Iterator[tuple[range, ParquetFileFragment]]:
        """The row groups that `where` does not rule out, each with its rows in the table."""
        content = self._content()
        with parquet_errors(self.name):
            groups = content.fragment.split_by_row_group(where, schema)
        for group in groups:
            yield self._rows_of(content, group.row_groups[0].id), group

    def read(
        self,
        group: ParquetFileFragment,
        schema: pa.Schema,
        columns: Sequence[str],
        where: pc.Expression | None = None,
        tested: Sequence[str] = (),
    ) -> pa.Table:
        """Read a row group. `tested` are the columns that `where` may read."""
        number = group.row_groups[0].id

        def read(content: _Content) -> pa.Table:
            own = content.fragment.subset(row_group_ids=[number]) if content.is_recovered else group
            for name in {*columns, *tested}:
                if (number, name) not in content.checked and name in content.schema.names:
                    self._check(content, own, name)
                    content.checked.add((number, name))
            return own.to_table(schema, list(columns), where, use_threads=False)

        table = self._reading(read)
        if where is None and len(table) != group.row_groups[0].num_rows:
            raise damaged(self.name, "has fewer rows than it claims")
        return table

    def read_rows(self, rows: range, columns: Sequence[str], encoded: Sequence[str]) -> pa.Table:
        """Read those of some rows of the table that lie here, with `encoded` as dictionaries."""
        content = self._content()
        first, stop = max(rows.start - self.rows.start, 0), rows.stop - self.rows.start
        starts = content.starts[:-1]
        numbers = range(bisect.bisect_right(starts, first) - 1, bisect.bisect_left(starts, stop))

        def read(content: _Content) -> pa.Table:
            for key in set(itertools.product(numbers, columns)) - content.checked:
                column = content.schema.get_field_index(key[1])
                check_chunk(content.source, content.metadata, key[0], column, self.name)
                content.checked.add(key)
            with pq.ParquetFile(
                content.source, metadata=content.metadata, read_dictionary=encoded
            ) as file:
                return file.read_row_groups(numbers, columns, use_threads=False)

        table = self._reading(read)
        if len(table) != content.starts[numbers.stop] - starts[numbers.start]:
            raise damaged(self.name, "has fewer rows than it claims")
        return table.slice(first - starts[numbers.start], stop - first)

    def tables(self) -> Iterator[pa.Table]:
        """Read all columns, one row group at a time."""
        schema = self._content().schema
        return (self.read(group, schema, schema.names) for _, group in self.groups(schema))

    def check_schema(self, expected: pa.Schema) -> None:
        if self._content().schema != expected:
            raise damaged(self.name, "has other columns than the first part of its table")

    def forget(self) -> None:
        """Drop it from the caches, so that it is read and checked again."""
        for role in ("footer", "content", "recovered"):
            cache.drop(self._identity(role))
        _local_content.cache_clear()

    def _check(self, content: "_Content", group: ParquetFileFragment, name: str) -> None:
        number, column = group.row_groups[0].id, content.schema.get_field_index(name)
        check_chunk(content.source, content.metadata, number, column, self.name)
        if name == "token_id" and self.of_tokens:  # they are used as rows of the layers
            found = group.to_table(columns=[name], use_threads=False)[0]
            rows = self._rows_of(content, number)
            if not found.equals(pa.chunked_array([np.arange(rows.start, rows.stop)])):
                raise damaged(self.name, "has a token_id that is not its row's number")

    def _rows_of(self, content: "_Content", group: int) -> range:
        return self.rows[content.starts[group] : content.starts[group + 1]]

    def _reading(self, read: Callable[["_Content"], pa.Table]) -> pa.Table:
        """A local file is read by its name, so it may be replaced or merged meanwhile."""
        content = self._content()
        try:
            with parquet_errors(self.name):
                table = read(content)
        except DamageError:
            if self._content() is content or content.is_recovered:
                raise
        else:
            if content.is_recovered or not self._content().is_recovered:
                return table
        with parquet_errors(self.name):
            return read(self._content())

    def _content(self) -> "_Content":
        try:
            return self._stored()
        except DamageError:
            with suppress(ActstoreError):
                return self._cached("recovered", self._recover)
            raise

    def _recover(self) -> "_Content":
        """Take its rows from the part that replaced it."""
        parts = dict(read_manifest(self._place).table_parts).get(self._folder, [])
        for later in part_files(self._place, self._folder, parts):
            covers = later.rows.start <= self.rows.start and self.rows.stop <= later.rows.stop
            for origin in later.origins if covers and later._part != self._part else ():
                if (origin.first, origin.crc32c) == (self.rows.start, self._part.crc32c):
                    return self._in_memory([self._rebuilt(later, origin)], is_recovered=True)
        raise damaged(self.name, "was not replaced by another part")

    def _rebuilt(self, later: "PartFile", origin: Origin) -> bytes:
        """Its Parquet file. Either both parts have one row group, or they have the same ones."""
        start, sink = self.rows.start - later.rows.start, pa.BufferOutputStream()
        with parquet_errors(later.name):
            schema = origin.restored(later.schema.empty_table()).schema
            with pq.ParquetWriter(sink, schema) as file:
                for rows in later.tables():
                    file.write_table(origin.restored(rows.slice(start, len(self.rows))))
                file.add_key_value_metadata(origins_note(later.origins))
        return sink.getvalue().to_pybytes()

    def _stored(self) -> "_Content":
        if self._place.is_local:
            root, version = self._place.root, self._place.version(self.key)
            return _local_content(root, self.key, self._part, self.rows, version)
        return self._cached("content", self._download)

    def _cached(self, role: str, make: Callable[[], T]) -> T:
        key = self._identity(role)
        return cache.get(key, lambda: Once(make, key)).value()

    def _identity(self, role: str) -> Hashable:
        return role, self._place.identity, self.key, self._part, self.rows

    def _open(self) -> File:
        return self._place.open(self.key, MAX_PART_BYTES)

    def _download(self) -> "_Content":
        file = self._open()
        check_temporary_room(file.size)
        return self._in_memory(_checked_blocks(file, self._part, in_order))

    def _in_memory(self, blocks: Iterable[bytes], is_recovered: bool = False) -> "_Content":
        with temporary_errors(), tempfile.NamedTemporaryFile() as copy:
            for block in blocks:
                copy.write(block)
            copy.flush()
            with pa.memory_map(copy.name) as mapped:
                file = LocalFile(self.name, copy)
                return _Content(file, self._part, mapped.read_buffer(), is_recovered)


class _Content:
    """A part that has passed its checksum. `source` is its path, or its bytes."""

    def __init__(
        self, file: File, part: Part, source: str | pa.Buffer, is_recovered: bool = False
    ) -> None:
        self.source, self.nbytes, self.is_recovered = source, file.size, is_recovered
        self.metadata, self.schema = read_footer(file)
        self.checked: set[tuple[int, str]] = set()  # row groups and columns
        with parquet_errors(file.name):
            self.starts = group_starts(self.metadata, part.rows, file.name)
            files = LocalFileSystem() if isinstance(source, str) else None
            self.fragment = ParquetFileFormat().make_fragment(source, files)
            self.fragment.ensure_complete_metadata()


@functools.lru_cache(4096)
def _local_content(root: Path, key: str, part: Part, *identity: Hashable) -> _Content:
    file = locate(root).open(key, MAX_PART_BYTES)
    for _ in _checked_blocks(file, part, lambda reads: (read() for read in reads)):
        pass
    return _Content(file, part, file.name)


def _checked_blocks(
    file: File, part: Part, run: Callable[[Iterable[Callable[[], bytes]]], Iterator[bytes]]
) -> Iterator[bytes]:
    """A file's blocks, and then an error if it fails its checksum. `run` performs the reads."""
    found, ends = 0, [*range(0, file.size, BLOCK_BYTES), file.size]
    for block in run(functools.partial(file.read, *span) for span in itertools.pairwise(ends)):
        found = crc32c.crc32c(block, found)
        yield block
    if found != part.crc32c:
        raise damaged(file.name, "fails its checksum")
