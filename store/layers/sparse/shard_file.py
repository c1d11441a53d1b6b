"""Reading a sparse shard's directory and chunks by byte range, from any place."""

import numpy as np

from actstore.common.arrays import Array, ceil_div
from actstore.common.errors import DamageError, damaged
from actstore.store.format.layout import ALIGNMENT, CHECKSUM, STAMP, SparseLayout
from actstore.store.io.place import File, Place
from actstore.store.layers.shards import BAD_CHECKSUM, Tile, bad_tile, check_stamp, decode_tile
from actstore.store.layers.sparse.encoding import LENGTH, MAX_TILE_ENTRIES, decode_directory

MAX_BLOCK_BYTES = 1 << 20
MAX_DIRECTORY_BYTES = 1 << 28


class Contents:
    """A shard's checked directory. Its chunks are the tiles, and then the blocks of the index.

    The file may hold more `rows` than the manifest lists, if an append has replaced it.
    """

    def __init__(self, file: File, layout: SparseLayout, number: int) -> None:
        self.name, self._layout, self._number = file.name, layout, number
        try:
            content, end, zarr_index = _read_tail(file, layout)
            stamp, self.nonzeros, chunks, self._missing = decode_directory(content)
            if len(stamp) != STAMP.size:
                raise ValueError("no stamp")
            check_stamp(layout, number, file.name, stamp)
            self.stamp, self.rows = stamp, int(STAMP.unpack(stamp)[3])
            self.bands = ceil_div(self.rows, layout.spec.tile_rows)
            if not (0 < self.rows <= layout.shard_rows and self.bands <= len(chunks)):
                raise ValueError("wrong number of rows")
            self.checksums, self.sizes = chunks["crc32c"], chunks["size"].astype(np.int64)
            self.offsets = ALIGNMENT + np.append(0, np.cumsum(chunks["stored"], dtype=np.int64))
            # The entries of each tile, and the positions at which the blocks start and end.
            self.entries = np.diff(chunks["start"][: self.bands], append=self.nonzeros)
            limit = layout.spec.units * layout.shard_rows
            self.bounds = np.append(chunks["start"][self.bands :], limit)
            if not self._is_consistent(end, zarr_index):
                raise ValueError("inconsistent")
        except ValueError:
            raise damaged(file.name, "is cut short, or has a corrupt index") from None

    def missing(self, first: int, stop: int) -> Array:
        """Whether each of these rows is missing."""
        bits = np.unpackbits(self._missing[first // 8 : ceil_div(stop, 8)])
        return bits[first % 8 :][: stop - first].view(bool)

    def decode(self, chunk: int, stored: memoryview) -> Tile | None:
        """A chunk's content, or None if it is damaged or belongs to another file."""
        if stored[-CHECKSUM.size :] != CHECKSUM.pack(self.checksums[chunk]):
            return None
        return decode_tile(stored, self._layout.spec.compression, int(self.sizes[chunk]))

    def failure(self, chunk: int, problem: str = BAD_CHECKSUM) -> DamageError:
        if chunk < self.bands:
            return bad_tile(self._layout, self._number, self.name, chunk, problem)
        return damaged(self.name, f"{problem} in its index by unit")

    def _is_consistent(self, end: int, zarr_index: bytes) -> bool:
        layout, bands, sizes, stored = self._layout, self.bands, self.sizes, np.diff(self.offsets)
        tile_bytes = self.entries * layout.entry_bytes + 5 * layout.spec.tile_rows + 64
        most_entries = min(layout.spec.tile_rows * layout.row_entries, MAX_TILE_ENTRIES)
        return bool(
            self.offsets[-1] == end
            and zarr_index == layout.index_of(self.offsets[:bands], stored[:bands])
            and len(self._missing) == ceil_div(self.rows, 32) * 4
            and 0 <= self.entries.min() <= self.entries.max() <= most_entries
            and self.entries.sum() == self.nonzeros
            and (self.nonzeros == 0 or not layout.has_index) == (len(sizes) == bands)
            and self.bounds[0] >= 0
            and (self.bounds[1:] > self.bounds[:-1]).all()
            and (sizes[:bands] <= tile_bytes).all()
            and (sizes[bands:] <= MAX_BLOCK_BYTES).all()
            and (sizes > 0).all()
            and not (sizes % 4).any()
            and (stored > CHECKSUM.size).all()
            and (stored <= 2 * sizes + 64).all()
            and (layout.spec.compression or (stored == sizes + CHECKSUM.size).all())
        )


class SparseShardFile:
    """An open shard. The directory has each chunk's checksum, so a replaced file is noticed."""

    def __init__(self, place: Place, layout: SparseLayout, number: int) -> None:
        self.file = open_file(place, layout, number)
        self.contents = Contents(self.file, layout, number)

    def check_stamp(self) -> None:
        """Check the stamp at the start. Queries rely on its copy in the directory."""
        if self.file.read(0, STAMP.size) != self.contents.stamp:
            raise damaged(
                self.file.name, "belongs to another layer or position, or was overwritten"
            )

    def read(self, run: range) -> list[Tile | None]:
        offsets = self.contents.offsets[run.start : run.stop + 1].tolist()
        stored = memoryview(self.file.read(offsets[0], offsets[-1]))
        return [
            self.contents.decode(chunk, stored[start - offsets[0] : end - offsets[0]])
            for chunk, start, end in zip(run, offsets, offsets[1:], strict=False)
        ]

    def failure(self, tile: int) -> DamageError:
        return self.contents.failure(tile)


def open_file(place: Place, layout: SparseLayout, number: int) -> File:
    most = 64 * layout.shard_rows * layout.row_entries + layout.index_bytes + (1 << 20)
    return place.open(layout.key(number), most)


def _read_tail(file: File, layout: SparseLayout) -> tuple[Tile, int, bytes]:
    """The directory, its offset, and Zarr's index. One request nearly always brings them all."""
    after = LENGTH.size + layout.index_bytes
    if file.size < ALIGNMENT + after:
        raise ValueError("too short")
    guess = after + file.size // 1024 + layout.shard_rows // 8 + 1024
    tail = file.read(max(file.size - guess, 0), file.size)
    (length,) = LENGTH.unpack_from(tail, len(tail) - after)
    start = file.size - after - length
    if start < ALIGNMENT or length > MAX_DIRECTORY_BYTES:
        raise ValueError("too long")
    tail = file.read(start, max(file.size - len(tail), start)) + tail
    if (content := decode_tile(memoryview(tail)[-after - length : -after], None, 0)) is None:
        raise ValueError("wrong checksum")
    return content, start, tail[-layout.index_bytes :]
