"""The rows and the index of one sparse shard, mapped into memory and checked on first use."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from pathlib import Path

import numpy as np

from actstore.common.arrays import Array
from actstore.common.errors import DamageError, damaged
from actstore.store.format.layout import CHECKSUM, SparseLayout
from actstore.store.io.place import LocalFile, Place
from actstore.store.layers.mirror import Mirror
from actstore.store.layers.shards import BAD_CHECKSUM
from actstore.store.layers.sparse import encoding
from actstore.store.layers.sparse.encoding import Block
from actstore.store.layers.sparse.index import sorted_by_unit
from actstore.store.layers.sparse.shard_file import Contents, SparseShardFile, open_file
from actstore.store.layers.sparse_tile import SparseTile

MALFORMED = "has malformed entries"

# For each shard that this process has mapped: its state, its directory, and which chunks passed.
_checked: dict[Path, tuple[Hashable, Contents, Array]] = {}


class SparseShard(ABC):
    """Rows count from the shard's first, and those that the manifest does not list are left out."""

    def __init__(self, layout: SparseLayout, number: int, contents: Contents, passed: Array):
        self.contents, self.rows = contents, len(layout.tokens(number))
        self._layout, self._number, self._passed = layout, number, passed
        self._codec = encoding.codec_of(layout)

    @abstractmethod
    def request(self, chunks: Array) -> None:
        """Start to fetch these ascending chunks, unless they lie on a disk."""

    @abstractmethod
    def _content(self, chunks: Array) -> Iterator[memoryview]:
        """The content of these ascending chunks, which has passed its checksum."""

    def tile(self, band: int) -> SparseTile:
        """Views of a tile. Every read of rows passes through here."""
        contents, tile_rows = self.contents, self._layout.spec.tile_rows
        top = band * tile_rows
        stop = min(top + tile_rows, contents.rows)
        (content,) = self._content(np.array([band]))
        try:
            tile = self._codec.decode(content, self._layout, stop - top)
            if not self._passed[band]:
                self._codec.check(tile, self._layout)
                is_listed = np.array_equal(tile.missing, contents.missing(top, stop))
                if not is_listed or len(tile.values) != contents.entries[band]:
                    raise ValueError("not what the directory says")
        except ValueError:
            raise contents.failure(band, MALFORMED) from None
        self._passed[band] = True
        return tile if stop <= self.rows else tile.between(0, self.rows - top)

    def blocks_of(self, firsts: Array, stops: Array) -> Array:
        """The ascending chunks of the index that may have positions in these ranges."""
        starts = self.contents.bounds[:-1]
        steps = np.zeros(len(starts) + 1, int)
        np.add.at(steps, np.maximum(starts.searchsorted(firsts, "right") - 1, 0), 1)
        np.add.at(steps, starts.searchsorted(stops), -1)
        return np.flatnonzero(steps.cumsum()) + self.contents.bands

    def entries(self, chunks: Array) -> Block:
        """All that these chunks of the index hold. Every read of the index passes through here."""
        layout, contents = self._layout, self.contents
        blocks = [Block(np.zeros(0, np.int64), np.zeros(0, layout.dtype))]
        for chunk, content in zip(chunks.tolist(), self._content(chunks), strict=True):
            try:
                blocks.append(encoding.decode_block(content, layout))
                if not self._passed[chunk]:
                    first, stop = contents.bounds[chunk - contents.bands :][:2]
                    encoding.check_block(blocks[-1], first, stop)
            except ValueError:
                raise contents.failure(chunk, MALFORMED) from None
            self._passed[chunk] = True
        return Block(*map(np.concatenate, zip(*blocks, strict=True)))

    def between(self, first: int, stop: int) -> Block:
        """The entries of the index from one position up to another."""
        positions, values = self.entries(self.blocks_of(np.array([first]), np.array([stop])))
        inside = slice(*positions.searchsorted([first, stop]))
        return Block(positions[inside], values[inside])

    def damage(self) -> list[tuple[int, str]]:
        """The faulty bands. If there are none, a fault in the index is raised."""
        bands, faults = range(self._layout.bands(self._number)), []
        for band in bands:
            self.request(np.array([band + 1] if band + 1 in bands else [], int))
            try:
                self.tile(band)
            except DamageError as error:
                faults.append((band, error.cause.partition(" in tokens ")[0]))
        if not faults and self._layout.has_index:
            self._check_index(bands)
        return faults

    def _check_index(self, bands: range) -> None:
        shard_rows = self._layout.shard_rows
        for units, expected in sorted_by_unit(lambda: map(self.tile, bands), self._layout):
            positions, values = self.between(units.start * shard_rows, units.stop * shard_rows)
            if self.rows < self.contents.rows:
                is_listed = positions % shard_rows < self.rows
                positions, values = positions[is_listed], values[is_listed]
            is_same = np.array_equal(values.view(np.uint8), expected.values.view(np.uint8))
            if not (is_same and np.array_equal(positions, expected.positions)):
                raise damaged(self.contents.name, "has an index by unit that differs from its rows")


class MappedShard(SparseShard):
    """An uncompressed shard on a disk. It is unmapped when the last view of it is dropped."""

    def __init__(self, place: Place, layout: SparseLayout, number: int) -> None:
        file = open_file(place, layout, number)
        assert isinstance(file, LocalFile)
        self._map, path = memoryview(file.map()), layout.path(number)
        spec, known = layout.spec, _checked.get(path)
        shape = spec.units, spec.dtype, spec.tile_rows, layout.tokens(number)
        state = file.fingerprint, layout.stamp(number), shape
        if known is None or known[0] != state:
            contents = Contents(file, layout, number)
            known = _checked[path] = state, contents, np.zeros(len(contents.sizes), bool)
        super().__init__(layout, number, *known[1:])

    def request(self, chunks: Array) -> None:
        return

    def _content(self, chunks: Array) -> Iterator[memoryview]:
        contents = self.contents
        for chunk in chunks.tolist():
            stored = self._map[contents.offsets[chunk] : contents.offsets[chunk + 1]]
            if not self._passed[chunk] and contents.decode(chunk, stored) is None:
                raise contents.failure(chunk, BAD_CHECKSUM)
            yield stored[: -CHECKSUM.size]


class MirroredShard(SparseShard):
    """A shard whose chunks are fetched into a mirror. `key` is its entry in the cache."""

    def __init__(self, place: Place, layout: SparseLayout, number: int, key: Hashable) -> None:
        self.source = source = SparseShardFile(place, layout, number)
        contents = source.contents
        super().__init__(layout, number, contents, np.zeros(len(contents.sizes), bool))
        self._offsets = np.append(0, np.cumsum(contents.sizes))
        self._mirror = Mirror(lambda: source, self._offsets, key)

    @property
    def nbytes(self) -> int:
        return max(self._mirror.nbytes, self.source.file.downloaded)

    def request(self, chunks: Array) -> None:
        self._mirror.request(chunks)

    def _content(self, chunks: Array) -> Iterator[memoryview]:
        for fetch in self._mirror.request(chunks):
            fetch.result()
        mapped = memoryview(self._mirror.map())
        return (mapped[self._offsets[chunk] : self._offsets[chunk + 1]] for chunk in chunks)
