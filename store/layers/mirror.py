"""A local, uncompressed image of a remote or compressed shard, filled in as tiles are needed.

It is laid out like a shard, with holes, so that it is mapped and read just as a local one is.
"""

import functools
import mmap
import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Protocol

import numpy as np

from actstore.common.arrays import Array
from actstore.common.disk import check_temporary_room, temporary_errors
from actstore.common.errors import DamageError
from actstore.store.format.layout import Layout
from actstore.store.io.cache import cache
from actstore.store.io.place import File, Place
from actstore.store.layers.shards import Tile, longest_run, runs


class Source(Protocol):
    """An open shard whose tiles are numbered in the order in which they lie."""

    file: File

    def read(self, run: range) -> list[Tile | None]:
        """The content of each tile, or None if it is damaged."""

    def failure(self, tile: int) -> DamageError: ...


def cache_key(place: Place, layout: Layout, number: int) -> Hashable:
    """What tells a shard from all others, and from its earlier and later states."""
    spec = layout.spec
    shape = spec.kind, spec.dtype, spec.units, spec.tile_rows, spec.tile_units
    return (
        place.identity,
        spec.folder,
        spec.id,
        layout.mark(number),
        shape,
        layout.tokens(number),
        place.version(layout.key(number)),
    )


class Mirror:
    """Tile n lies from `offsets[n]` on; the last offset is the end. `key` is its cache entry."""

    def __init__(self, source: Callable[[], Source], offsets: Array, key: Hashable) -> None:
        self._source, self._offsets, self._key = source, offsets, key
        self._sizes = np.diff(offsets)
        self.present = np.zeros(len(self._sizes), bool)
        self.nbytes = 0
        self._pending: dict[int, Future[None]] = {}
        self._lock = threading.Lock()
        with temporary_errors():
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            self._file.truncate(int(offsets[-1]))

    def map(self) -> mmap.mmap:
        with temporary_errors():
            return mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)

    def request(self, tiles: Array) -> set[Future[None]]:
        """Start to fetch these ascending tiles, and return what to wait for."""
        with self._lock:
            absent = tiles[~self.present[tiles]].tolist()
            if new := [tile for tile in absent if tile not in self._pending]:
                check_temporary_room(int(self._sizes[new].sum()))
                for run in runs(new, longest_run(int(self._sizes[new].max()))):
                    future = cache.in_background(functools.partial(self._fetch, run))
                    self._pending |= dict.fromkeys(run, future)
            return {self._pending[tile] for tile in absent}

    def _fetch(self, run: range) -> None:
        try:
            source = self._source()
            for tile, values in zip(run, source.read(run), strict=True):
                if values is None:
                    raise source.failure(tile)
                self._write(memoryview(values), int(self._offsets[tile]))
        except BaseException:
            cache.drop(self._key)  # the next query starts afresh
            raise
        with self._lock:
            self.present[run.start : run.stop] = True
            self.nbytes = int(self._sizes[self.present].sum()) + source.file.downloaded
            for tile in run:
                del self._pending[tile]
        cache.trim()

    def _write(self, values: memoryview, offset: int) -> None:
        with temporary_errors():
            while values:
                written = os.pwrite(self._file.fileno(), values, offset)
                values, offset = values[written:], offset + written
