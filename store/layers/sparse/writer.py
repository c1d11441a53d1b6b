"""Writing a shard of a sparse layer."""

import mmap
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from actstore.common import settings
from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError
from actstore.common.files import sync
from actstore.store.format.layout import ALIGNMENT, CHECKSUM, SparseLayout
from actstore.store.layers.activations import Activations
from actstore.store.layers.shards import bad_tile, decode_tile, encode_tile
from actstore.store.layers.sparse import encoding
from actstore.store.layers.sparse.encoding import CHUNK, LENGTH, Block, Directory
from actstore.store.layers.sparse.index import sorted_by_unit
from actstore.store.layers.sparse_tile import SparseTile


class SparseShardWriter:
    """Writes one shard to a draft file: its tiles as they fill, and at the end its index by unit.

    It holds the rows of one tile. The file is open only during a write.
    """

    def __init__(self, layout: SparseLayout, number: int, draft: Path) -> None:
        self.number = number
        self._layout, self._draft = layout, draft
        self._pieces: list[SparseTile] = []
        self._rows = self._nonzeros = self._pending = 0  # the last counts the entries in _pieces
        self._chunks: list[tuple[int, int, int, int]] = []
        self._missing: list[Array] = []
        self._end = ALIGNMENT
        draft.touch(exist_ok=False)

    def write(self, batch: Activations) -> None:
        tile_rows = self._layout.spec.tile_rows
        for piece in map(self._as_stored, batch.sparse_tiles()):
            start = 0
            while start < piece.rows:
                stop = min(start + tile_rows - self._rows % tile_rows, piece.rows)
                self._hold(piece.between(start, stop))
                start = stop
                if self._rows % tile_rows == 0:
                    self._end_tile()

    def finish(self) -> Path:
        layout = self._layout
        self._end_tile()
        sizes = np.array([stored for _, stored, _, _ in self._chunks])
        self._write_index()
        stamp, missing = layout.stamp(self.number, self._rows), np.concatenate(self._missing)
        chunks = np.array(self._chunks, CHUNK)
        directory = Directory(stamp, self._nonzeros, chunks, np.packbits(missing))
        stored = encode_tile(encoding.encode_directory(directory), None)
        zarr_index = layout.index_of(ALIGNMENT + np.cumsum(sizes) - sizes, sizes)
        self._put(self._end, stored + LENGTH.pack(len(stored)) + zarr_index)
        self._put(0, stamp)
        sync(self._draft)
        return self._draft

    def _as_stored(self, tile: SparseTile) -> SparseTile:
        """A copy in the layer's types, without zeros, and with rows of only NaN as missing."""
        layout = self._layout
        units, values = tile.units.astype(layout.unit_dtype), tile.values.astype(layout.dtype)
        kept, missing = encoding.is_nonzero(values), tile.missing.copy()
        for row in np.flatnonzero(np.diff(tile.starts) == layout.spec.units):
            entries = slice(tile.starts[row], tile.starts[row + 1])
            if np.isnan(values[entries]).all():
                kept[entries], missing[row] = False, True
        tile = SparseTile(tile.starts, units, values, missing)
        return tile if kept.all() else tile.keep(kept)

    def _hold(self, piece: SparseTile) -> None:
        self._pieces.append(piece)
        self._rows += piece.rows
        self._pending += len(piece.values)
        if self._pending > encoding.MAX_TILE_ENTRIES:
            spec, token = self._layout.spec, self.number * self._layout.shard_rows + self._rows
            raise ActstoreError(
                f"Layer {spec.folder!r} has over {encoding.MAX_TILE_ENTRIES // spec.tile_rows:,} "
                f"non-zeros a token before token {token:,}, which is too many for a sparse layer. "
                "Store it as a dense array, or set its small values to zero."
            )

    def _end_tile(self) -> None:
        if self._pieces:
            tile, self._pieces, self._pending = SparseTile.concatenate(self._pieces), [], 0
            content = encoding.codec_of(self._layout).encode(tile, self._layout)
            self._append([(self._nonzeros, content)])
            self._nonzeros += len(tile.values)
            self._missing.append(tile.missing)

    def _write_index(self) -> None:
        size = settings.sizes.index_block_entries
        for _, (positions, values) in sorted_by_unit(self._tiles, self._layout):
            cuts = [slice(start, start + size) for start in range(0, len(values), size)]
            blocks = (Block(positions[cut], values[cut]) for cut in cuts)
            self._append([(b.positions[0], encoding.encode_block(b)) for b in blocks])

    def _tiles(self) -> Iterator[SparseTile]:
        """Read the tiles back. Each is mapped anew, so that few pages count as memory in use."""
        layout, start = self._layout, ALIGNMENT
        for band, (missing, chunk) in enumerate(zip(self._missing, self._chunks, strict=False)):
            _, stored, size, _ = chunk
            with self._draft.open("rb") as file:
                mapped = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            content = decode_tile(mapped[start : start + stored], layout.spec.compression, size)
            if content is None:
                raise bad_tile(layout, self.number, self._draft, band)
            yield encoding.decode_rows(content, layout, len(missing))
            start += stored

    def _append(self, chunks: list[tuple[int, bytes]]) -> None:
        """Write chunks, each given as its `start` in the directory and its content."""
        stored = [encode_tile(content, self._layout.spec.compression) for _, content in chunks]
        for (start, content), encoded in zip(chunks, stored, strict=True):
            (checksum,) = CHECKSUM.unpack(encoded[-CHECKSUM.size :])
            self._chunks.append((start, len(encoded), len(content), checksum))
        self._put(self._end, b"".join(stored))
        self._end += sum(map(len, stored))

    def _put(self, offset: int, content: bytes) -> None:
        with self._draft.open("r+b") as file:
            file.seek(offset)
            file.write(content)
