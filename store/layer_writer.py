"""Streaming rows into a layer's shards, writing each byte once."""

import json
import mmap
import os
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import crc32c
import msgspec
import numpy as np

from actstore.store.files import prefer_large_pages, replace_file, sync
from actstore.store.layer import Array
from actstore.store.layout import CHECKSUM, Layout, ceil_div
from actstore.store.manifest import LayerSpec

BUFFER_BYTES = 4 << 20
RESERVE_BYTES = 64 << 20
LARGE_PAGE = 2 << 20


class LayerWriter:
    """Holds at most BUFFER_BYTES: tiles are filled on disk, with running checksums."""

    def __init__(self, root: Path, spec: LayerSpec) -> None:
        self.layout = layout = Layout(root, spec)
        capacity = min(max(BUFFER_BYTES // (layout.strips * layout.row_bytes), 1), spec.tile_rows)
        self._buffer = np.zeros((layout.strips, capacity, spec.tile_units), layout.dtype)
        self._buffered = 0
        self._written = 0
        self._checksums = [0] * layout.strips
        self._file: BinaryIO | None = None
        (layout.folder / "c").mkdir(parents=True)

    def write(self, values: Array) -> None:
        """Add rows [rows, units] that have been checked to fit the layer's type."""
        spec = self.layout.spec
        while len(values):
            room = min(self._buffer.shape[1], spec.tile_rows - self._written % spec.tile_rows)
            count = min(len(values), room - self._buffered)
            for strip, buffer in enumerate(self._buffer):
                piece = values[:count, strip * spec.tile_units : (strip + 1) * spec.tile_units]
                buffer[self._buffered : self._buffered + count, : piece.shape[1]] = piece
            self._buffered += count
            values = values[count:]
            if self._buffered == room:
                self._flush()

    def finish(self) -> LayerSpec:
        """Complete and sync all files, and return the entry for the manifest."""
        layout = self.layout
        self._flush()
        if self._written % layout.spec.tile_rows:
            self._end_band()
        self._end_shard()
        sync(layout.folder / "c")
        metadata = json.dumps(layout.zarr_metadata(self._written), indent=2)
        replace_file(layout.folder / "zarr.json", metadata.encode())
        sync(layout.folder.parent)
        return msgspec.structs.replace(layout.spec, rows=self._written)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None

    def _flush(self) -> None:
        if not self._buffered:
            return
        layout = self.layout
        shard, within = divmod(self._written, layout.shard_rows)
        if within == 0:
            layout.path(shard).parent.mkdir()
            self._file = layout.path(shard).open("x+b")
        band, row = divmod(within, layout.spec.tile_rows)
        if row == 0 and self._buffered * layout.row_bytes * layout.strips >= LARGE_PAGE // 2:
            self._reserve(layout.offset(band, 0), layout.offset(band + 1, 0))
        if within == 0:
            self._put(0, layout.stamp(shard))
        for strip, buffer in enumerate(self._buffer):
            content = buffer[: self._buffered].data
            self._checksums[strip] = crc32c.crc32c(content, self._checksums[strip])
            self._put(layout.offset(band, strip) + row * layout.row_bytes, content)
        self._written += self._buffered
        self._buffered = 0
        if self._written % layout.spec.tile_rows == 0:
            self._end_band()
        if self._written % layout.shard_rows == 0:
            self._end_shard()

    def _reserve(self, start: int, end: int) -> None:
        """Get this part of the file cached in large pages, which small writes would not bring."""
        assert self._file is not None
        end = min(end, start + RESERVE_BYTES) + LARGE_PAGE
        self._file.truncate(end)
        with suppress(OSError), mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ) as pages:
            prefer_large_pages(pages)
            _ = pages[start:end:LARGE_PAGE]

    def _end_band(self) -> None:
        layout = self.layout
        # The rows that pad the last tiles are never written: they are holes, which read as zeros.
        padding = bytes(-self._written % layout.spec.tile_rows * layout.row_bytes)
        for strip, checksum in enumerate(self._checksums):
            end = layout.offset(self._bands() - 1, strip) + layout.tile_bytes
            self._put(end, CHECKSUM.pack(crc32c.crc32c(padding, checksum)))
        self._checksums = [0] * layout.strips

    def _end_shard(self) -> None:
        if self._file is None:
            return
        self._put(self.layout.offset(self._bands(), 0), self.layout.index(self._bands()))
        self._file.truncate()  # of what was reserved
        os.fsync(self._file.fileno())
        sync(Path(self._file.name).parent)
        self.close()

    def _bands(self) -> int:
        """How many rows of tiles the open shard has."""
        rows = (self._written - 1) % self.layout.shard_rows + 1
        return ceil_div(rows, self.layout.spec.tile_rows)

    def _put(self, offset: int, content: bytes | memoryview) -> None:
        assert self._file is not None
        self._file.seek(offset)
        self._file.write(content)
