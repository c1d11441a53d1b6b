"""Writing a shard of a dense layer."""

import math
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import crc32c
import numpy as np

from actstore.common import settings
from actstore.common.arrays import Array, ceil_div
from actstore.common.files import begin_flush, prefer_large_pages, sync
from actstore.store.format.layout import ALIGNMENT, CHECKSUM, DenseLayout
from actstore.store.format.manifest import Rounding
from actstore.store.layers.activations import Activations
from actstore.store.layers.layer import ShardDraft
from actstore.store.layers.shards import encode_tile

RESERVE_BYTES = 64 << 20
LARGE_PAGE = 2 << 20


def take_rounding(draft: ShardDraft) -> Rounding:
    """The error of the int8 values that a draft has been given since this was last asked."""
    if not isinstance(draft, ShardWriter):
        return Rounding()
    rounding, draft.rounding = draft.rounding, Rounding()
    return rounding


class ShardWriter:
    """Writes one shard to a draft file, each byte once.

    It holds one write buffer: tiles are filled on disk, with running checksums. The file is
    open only during a write, so that any number of layers can be written side by side.
    """

    def __init__(self, layout: DenseLayout, number: int, draft: Path) -> None:
        self.number = number
        self._layout, self._draft, spec = layout, draft, layout.spec
        rows = settings.sizes.write_buffer_bytes // (layout.strips * layout.row_bytes)
        capacity = min(max(rows, 1), spec.tile_rows)
        self._buffer = np.zeros((layout.strips, capacity, layout.row_cells), layout.encoding.cell)
        self.rounding = Rounding()
        self._buffered = self._written = 0
        self._checksums = [0] * layout.strips
        draft.touch(exist_ok=False)

    def write(self, batch: Activations) -> None:
        for values in batch.arrays():
            self._add(values)

    def _add(self, values: Array) -> None:
        spec = self._layout.spec
        while len(values):
            room = min(self._buffer.shape[1], spec.tile_rows - self._written % spec.tile_rows)
            count = min(len(values), room - self._buffered)
            for strip, buffer in enumerate(self._buffer):
                piece = values[:count, strip * spec.tile_units : (strip + 1) * spec.tile_units]
                self._encode(piece, buffer[self._buffered : self._buffered + count])
            self._buffered += count
            values = values[count:]
            if self._buffered == room:
                with self._opened():
                    self._flush()

    def _encode(self, values: Array, cells: Array) -> None:
        encoding = self._layout.encoding
        encoding.encode(values, cells)
        if self._layout.spec.dtype == "int8":
            errors = np.abs(encoding.decode(cells)[:, : values.shape[1]] - values)
            errors = errors[~np.isnan(errors)].astype(np.float64)
            rms = math.sqrt(np.square(errors).sum() / max(len(errors), 1))
            found = Rounding(values=len(errors), rms=rms, largest=float(errors.max(initial=0)))
            self.rounding = self.rounding.beside(found)

    def finish(self) -> Path:
        with self._opened():
            self._flush()
            self._unpadded = self._checksums
            if self._written % self._layout.spec.tile_rows:
                self._end_band()
            self._put(self._layout.offset(self._bands(), 0), self._layout.index(self._bands()))
            self._file.truncate()  # of what was reserved
            self._put(0, self._layout.stamp(self.number, self._written))
        if self._layout.spec.compression:
            self._compress()
        sync(self._draft)
        return self._draft

    def resume(self) -> None:
        """Undo `finish`. The index is cut off, since it would lie in the next band's padding."""
        assert not self._layout.spec.compression
        self._checksums = self._unpadded
        os.truncate(self._draft, self._layout.offset(self._bands(), 0))

    def _compress(self) -> None:
        layout, starts, sizes = self._layout, [], []
        packed = self._draft.with_name(f"{self._draft.name}.packed")
        with self._draft.open("rb") as source, packed.open("wb") as file:
            file.write(source.read(ALIGNMENT))
            for _ in range(self._bands() * layout.strips):
                tile = source.read(layout.stride)[: layout.tile_bytes]
                starts.append(file.tell())
                sizes.append(file.write(encode_tile(tile, layout.spec.compression)))
            file.write(layout.index_of(starts, sizes))
        packed.replace(self._draft)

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
            if not layout.spec.compression:  # the disk writes this band while the next is made
                ends = (layout.offset(n, 0) // LARGE_PAGE * LARGE_PAGE for n in (band, band + 1))
                begin_flush(self._file.fileno(), *ends)

    def _reserve(self, start: int, end: int) -> None:
        """Get this part of the file cached in large pages, which small writes would not bring."""
        end = ceil_div(min(end, start + RESERVE_BYTES), LARGE_PAGE) * LARGE_PAGE + LARGE_PAGE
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
