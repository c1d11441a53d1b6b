"""What the kinds of layer share whose tiles vary in size, and are listed in a directory."""

import itertools
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from functools import partial
from typing import TypeVar

import numpy as np
from msgspec.structs import replace

from actstore.common.arrays import Array
from actstore.common.errors import DamageError
from actstore.store.format.layout import SparseLayout
from actstore.store.format.manifest import LayerSpec
from actstore.store.io.cache import Once, cache, in_order
from actstore.store.layers.layer import Layer
from actstore.store.layers.mirror import cache_key
from actstore.store.layers.sparse.shard import MappedShard, MirroredShard, SparseShard
from actstore.store.layers.sparse.shard_file import SparseShardFile
from actstore.store.layers.sparse_tile import SparseTile

AHEAD_BYTES = 32 << 20

T = TypeVar("T")


class RaggedLayer(Layer):
    """A layer in which each row has its own number of entries."""

    layout: SparseLayout

    def sparse_tiles(self, bands: Array) -> Iterator[SparseTile]:
        """These tiles, as read-only views. The last of the layer has no padding."""
        ahead = max(AHEAD_BYTES // self.layout.tile_bytes // 2, 1)
        numbers, within = np.divmod(bands, self.spec.tile_rows_per_shard)
        for number, places in equal_runs(numbers):
            shard = self._shard(number)
            for place in range(places.start, places.stop):
                if place % ahead == 0:
                    self.announce(bands[place : place + 2 * ahead], np.arange(1))
                yield self._again(number, shard, partial(_tile, int(within[place])))

    def announce(self, bands: Array, strips: Array) -> None:
        if self._is_mirrored:
            numbers, within = np.divmod(np.unique(bands), self.spec.tile_rows_per_shard)
            with suppress(DamageError):  # which is raised when the tile is read
                for number, places in equal_runs(numbers):
                    self._shard(number).request(within[places])

    def measured(self) -> LayerSpec:
        def count(number: int) -> int:
            return SparseShardFile(self.place, self.layout, number).contents.nonzeros

        # The last shard may hold rows of an append that was never committed.
        whole, rest = divmod(self.spec.rows, self.layout.shard_rows)
        nonzeros = sum(in_order(partial(count, number) for number in range(whole)))
        if rest:
            shard, last = self._fresh_shard(whole), self.layout.bands(whole) - 1
            nonzeros += int(shard.contents.entries[:last].sum()) + len(shard.tile(last).values)
        return replace(self.spec, nonzeros=nonzeros)

    def check_shard(self, number: int) -> None:
        SparseShardFile(self.place, self.layout, number).check_stamp()

    def damage(self, number: int) -> list[tuple[int, str]]:
        shard = self._fresh_shard(number)
        shard.source.check_stamp()
        return shard.damage()

    def _again(self, number: int, shard: SparseShard, read: Callable[[SparseShard], T]) -> T:
        """Read a shard. If that fails in a remote one that an append may replace, open it anew."""
        try:
            return read(shard)
        except DamageError:
            if self.place.is_local or shard.rows == self.layout.shard_rows:
                raise
            return read(self._shard(number))  # a failed fetch has taken it out of the cache

    def _shard(self, number: int) -> SparseShard:
        if not 0 <= number < self.layout.shards:
            raise IndexError(f"{self.name} has no such row.")
        if not self._is_mirrored:
            return MappedShard(self.place, self.layout, number)
        key = cache_key(self.place, self.layout, number)
        return cache.get(key, lambda: Once(partial(self._fresh_shard, number, key), key)).value()

    def _fresh_shard(self, number: int, key: Hashable = None) -> MirroredShard:
        return MirroredShard(self.place, self.layout, number, key)


def _tile(band: int, shard: SparseShard) -> SparseTile:
    return shard.tile(band)


def equal_runs(numbers: Array) -> Iterator[tuple[int, slice]]:
    """Each run of equal numbers: that number, and where it lies."""
    cuts = [0, *(np.flatnonzero(numbers[1:] != numbers[:-1]) + 1).tolist(), len(numbers)]
    return ((int(numbers[a]), slice(a, b)) for a, b in itertools.pairwise(cuts) if a < b)
