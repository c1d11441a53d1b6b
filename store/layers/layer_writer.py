"""Streaming rows into a layer's shards."""

import mmap
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import crc32c
import numpy as np
from msgspec.structs import replace

from actstore.common import settings
from actstore.common.arrays import Array, ceil_div
from actstore.common.files import prefer_large_pages, replace_file, sync
from actstore.store.format.layout import CHECKSUM, Layout
from actstore.store.format.manifest import LayerSpec
from actstore.store.layers.layer import Layer

RESERVE_BYTES = 64 << 20
LARGE_PAGE = 2 << 20


def place(draft: Path, path: Path) -> None:
    """Give a whole, synced file its name in the store."""
    path.parent.mkdir(exist_ok=True)
    draft.replace(path)
    sync(path.parent)
    sync(path.parent.parent)


class LayerWriter:
    """Writes a new layer, or with `append` adds rows to a committed one."""

    def __init__(self, root: Path, spec: LayerSpec, append: bool = False) -> None:
        self.layout = Layout(root, spec)
        self._root = root
        self._rows = spec.rows if append else 0
        self._shard: ShardWriter | None = None
        self._needs_mark = append
        (self.layout.folder / "c").mkdir(parents=True, exist_ok=append)

    def write(self, values: Array) -> None:
        """Add rows [rows, units] that have been checked to fit the layer's type."""
        if self._needs_mark and len(values):
            appends = *self.layout.spec.appends, (self._rows, secrets.randbits(62))
            self.layout = Layout(self._root, replace(self.layout.spec, appends=appends))
            self._needs_mark = False
        while len(values):
            count = min(len(values), self.layout.shard_rows - self._rows % self.layout.shard_rows)
            (self._shard or self._begin_shard()).write(values[:count])
            self._rows += count
            values = values[count:]
            if self._rows % self.layout.shard_rows == 0:
                self._end_shard()

    def finish(self) -> LayerSpec:
        """Complete and sync all files, and return the entry for the manifest. More may follow."""
        self._end_shard()
        replace_file(self._root / self.layout.metadata_key, self.layout.zarr_json(self._rows))
        sync(self.layout.folder.parent)
        return replace(self.layout.spec, rows=self._rows)

    def _begin_shard(self) -> "ShardWriter":
        """Start the next shard. The rows of a partial one, which may be committed, are copied."""
        layout = self.layout
        past = tuple(entry for entry in layout.spec.appends if entry[0] < self._rows)
        spec = replace(layout.spec, rows=self._rows, appends=past)
        number = self._rows // layout.shard_rows
        self._shard = ShardWriter(layout, number, layout.folder / "c" / "draft")
        earlier, units = Layer(self._root, spec.folder, spec), np.arange(spec.units)
        step = max(settings.sizes.write_buffer_bytes // (4 * spec.units), 1)
        for start in range(number * layout.shard_rows, self._rows, step):
            self._shard.write(earlier.read(np.arange(start, min(start + step, self._rows)), units))
        return self._shard

    def _end_shard(self) -> None:
        if self._shard is not None:
            place(self._shard.finish(), self.layout.path(self._shard.number))
            self._shard = None


class ShardWriter:
    """Writes one shard to a draft file, each byte once.

    It holds one write buffer: tiles are filled on disk, with running checksums. The file is
    open only during a write, so that any number of layers can be written side by side.
    """

    def __init__(self, layout: Layout, number: int, draft: Path) -> None:
        self.number = number
        self._layout, self._draft, spec = layout, draft, layout.spec
        rows = settings.sizes.write_buffer_bytes // (layout.strips * layout.row_bytes)
        capacity = min(max(rows, 1), spec.tile_rows)
        self._buffer = np.zeros((layout.strips, capacity, spec.tile_units), layout.dtype)
        self._buffered = self._written = 0
        self._checksums = [0] * layout.strips
        draft.touch(exist_ok=False)

    def write(self, values: Array) -> None:
        spec = self._layout.spec
        while len(values):
            room = min(self._buffer.shape[1], spec.tile_rows - self._written % spec.tile_rows)
            count = min(len(values), room - self._buffered)
            for strip, buffer in enumerate(self._buffer):
                piece = values[:count, strip * spec.tile_units : (strip + 1) * spec.tile_units]
                buffer[self._buffered : self._buffered + count, : piece.shape[1]] = piece
            self._buffered += count
            values = values[count:]
            if self._buffered == room:
                with self._opened():
                    self._flush()

    def finish(self) -> Path:
        """Complete and sync the draft, and return it."""
        with self._opened():
            self._flush()
            if self._written % self._layout.spec.tile_rows:
                self._end_band()
            self._put(self._layout.offset(self._bands(), 0), self._layout.index(self._bands()))
            self._file.truncate()  # of what was reserved
            self._put(0, self._layout.stamp(self.number, self._written))
        sync(self._draft)
        return self._draft

    @contextmanager
    def _opened(self) -> Iterator[None]:
        with self._draft.open("r+b") as self._file:
            yield

    def _flush(self) -> None:
        if not self._buffered:
            return
        layout = self._layout
        band, row = divmod(self._written, layout.spec.tile_rows)
        if row == 0 and self._buffered * layout.row_bytes * layout.strips >= LARGE_PAGE // 2:
            self._reserve(layout.offset(band, 0), layout.offset(band + 1, 0))
        if self._written == 0:
            self._put(0, layout.stamp(self.number))
        for strip, buffer in enumerate(self._buffer):
            content = buffer[: self._buffered].data
            self._checksums[strip] = crc32c.crc32c(content, self._checksums[strip])
            self._put(layout.offset(band, strip) + row * layout.row_bytes, content)
        self._written += self._buffered
        self._buffered = 0
        if self._written % layout.spec.tile_rows == 0:
            self._end_band()

    def _reserve(self, start: int, end: int) -> None:
        """Get this part of the file cached in large pages, which small writes would not bring."""
        end = min(end, start + RESERVE_BYTES) + LARGE_PAGE
        self._file.truncate(end)
        with suppress(OSError), mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ) as pages:
            prefer_large_pages(pages)
            _ = pages[start:end:LARGE_PAGE]

    def _end_band(self) -> None:
        layout = self._layout
        # The rows that pad the last tiles are never written: they are holes, which read as zeros.
        padding = bytes(-self._written % layout.spec.tile_rows * layout.row_bytes)
        for strip, checksum in enumerate(self._checksums):
            end = layout.offset(self._bands() - 1, strip) + layout.tile_bytes
            self._put(end, CHECKSUM.pack(crc32c.crc32c(padding, checksum)))
        self._checksums = [0] * layout.strips

    def _bands(self) -> int:
        return ceil_div(self._written, self._layout.spec.tile_rows)

    def _put(self, offset: int, content: bytes | memoryview) -> None:
        self._file.seek(offset)
        self._file.write(content)
