"""Reading a shard's tiles by byte range, from any place, with every check."""

from collections.abc import Iterator

import crc32c
import numpy as np

from actstore.common.errors import DamageError, damaged
from actstore.store.format.layout import ALIGNMENT, CHECKSUM, STAMP, DenseLayout
from actstore.store.io.place import Place
from actstore.store.layers.shards import (
    Tile,
    bad_tile,
    check_stamp,
    decode_tile,
    longest_run,
    runs,
)

PADDING_WORTH_A_REQUEST = 64 << 10


class ShardFile:
    """An open shard whose size and stamp are checked. Tiles are numbered in row-major order."""

    def __init__(self, place: Place, layout: DenseLayout, number: int) -> None:
        self._layout, self._number = layout, number
        self._count = layout.bands(number) * layout.strips
        most = layout.offset(layout.spec.tile_rows_per_shard, 0) + layout.index_bytes
        self.file = place.open(layout.key(number), 2 * most)
        if layout.spec.compression:
            self._starts, self._sizes = self._read_index()
        else:
            check_bands(layout, number, self.file.name, self.file.size)
            self._starts = ALIGNMENT + np.arange(self._count) * layout.stride
            self._sizes = np.full(self._count, layout.tile_bytes + CHECKSUM.size)
        self._check_stamp()

    def check_index(self) -> None:
        """Check the index of an uncompressed shard, which only other programs read."""
        layout, file = self._layout, self.file
        if not layout.spec.compression:
            index = file.read(file.size - layout.index_bytes, file.size)
            check_index(layout, file.name, file.size, index)

    def runs(self) -> Iterator[range]:
        return runs(range(self._count), longest_run(self._layout.stride))

    def read(self, run: range) -> list[Tile | None]:
        """The values of each tile, or None if it is damaged. Padding may be left out."""
        layout = self._layout
        used = len(layout.tokens(self._number, run[0] // layout.strips)) * layout.row_bytes
        tiles: list[Tile | None] = [None]
        if not layout.spec.compression and layout.tile_bytes - used >= PADDING_WORTH_A_REQUEST:
            tiles = [self._without_padding(tile, used) for tile in run]
        if None in tiles:
            starts = self._starts[run.start : run.stop]
            ends = starts + self._sizes[run.start : run.stop]
            first = int(starts[0])
            content = memoryview(self.file.read(first, int(ends[-1])))
            spans = zip(starts - first, ends - first, strict=True)
            compression, size = layout.spec.compression, layout.tile_bytes
            tiles = [decode_tile(content[start:end], compression, size) for start, end in spans]
        # A tile's checksum does not say whose tile it is, and the file may have been replaced.
        self._check_stamp()
        return tiles

    def failure(self, tile: int) -> DamageError:
        return bad_tile(self._layout, self._number, self.file.name, tile // self._layout.strips)

    def _without_padding(self, tile: int, used: int) -> bytes | None:
        """A tile's first `used` bytes, or None if it is damaged or its padding was filled."""
        start = int(self._starts[tile])
        end = start + self._layout.tile_bytes
        values = self.file.read(start, start + used)
        found = crc32c.crc32c(bytes(end - start - used), crc32c.crc32c(values))
        return values if self.file.read(end, end + CHECKSUM.size) == CHECKSUM.pack(found) else None

    def _read_index(self) -> tuple[np.ndarray, np.ndarray]:
        """The starts and sizes of compressed tiles, which must follow each other without gaps."""
        layout, file = self._layout, self.file
        end = file.size - layout.index_bytes
        if end > ALIGNMENT:
            index = file.read(end, file.size)
            sizes = np.frombuffer(index, "<i8", 2 * self._count)[1::2]
            starts = ALIGNMENT + np.cumsum(sizes) - sizes
            plausible = CHECKSUM.size < sizes.min() and sizes.max() <= 2 * layout.stride
            fills = plausible and ALIGNMENT + sizes.sum() == end
            if fills and index == layout.index_of(starts, sizes):
                return starts, sizes
        raise damaged(file.name, "has a corrupt index")

    def _check_stamp(self) -> None:
        check_stamp(self._layout, self._number, self.file.name, self.file.read(0, STAMP.size))


def check_bands(layout: DenseLayout, number: int, name: object, size: int) -> None:
    if layout.bands_held(size) < (bands := layout.bands(number)):
        expected = layout.offset(bands, 0) + layout.index_bytes
        raise damaged(name, f"has {size:,} bytes instead of {expected:,}")


def check_index(layout: DenseLayout, name: object, size: int, index: bytes) -> None:
    if index != layout.index(layout.bands_held(size)):
        raise damaged(name, "has a corrupt index")
