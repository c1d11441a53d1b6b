"""A local, uncompressed image of a remote or compressed shard, filled in as tiles are needed.

It is laid out like a shard, with holes, so that it is mapped and read just as a local one is.
"""

import functools
import mmap
import os
import tempfile
import threading
import weakref
from collections.abc import Hashable
from concurrent.futures import Future
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actstore.common.disk import check_temporary_room, temporary_errors
from actstore.store.format.layout import Layout
from actstore.store.io.cache import Once, cache
from actstore.store.io.place import Place
from actstore.store.layers.shard_file import ShardFile, bad_tile, longest_run, runs


def mirror_of(place: Place, layout: Layout, number: int) -> "Mirror":
    """The cached mirror of a shard, or a new one that has fetched nothing yet."""
    spec = layout.spec
    shape = spec.dtype, spec.units, spec.tile_rows, spec.tile_units, layout.tokens(number)
    key = (
        place.identity,
        spec.folder,
        spec.id,
        layout.mark(number),
        shape,
        place.version(layout.key(number)),
    )
    return cache.get(key, lambda: Mirror(place, layout, number, key))


class Mirror:
    def __init__(self, place: Place, layout: Layout, number: int, key: Hashable) -> None:
        self._layout, self._number, self._key = layout, number, key
        self.present = np.zeros((layout.bands(number), layout.strips), bool)
        self.nbytes = 0
        self._pending: dict[int, Future[None]] = {}
        self._source = Once(functools.partial(ShardFile, place, layout, number), key)
        self._lock = threading.Lock()
        with temporary_errors():
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            self._file.truncate(layout.offset(len(self.present), 0))

    def map(self) -> mmap.mmap:
        with temporary_errors():
            return mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)

    def request(self, wanted: NDArray[Any]) -> set[Future[None]]:
        """Start to fetch the tiles marked in `wanted` [band, strip]; return what to wait for."""
        with self._lock:
            absent = np.flatnonzero(wanted > self.present).tolist()
            if new := [tile for tile in absent if tile not in self._pending]:
                check_temporary_room(len(new) * self._layout.stride)
            for run in runs(new, longest_run(self._layout)):
                future = cache.in_background(functools.partial(self._fetch, run))
                self._pending |= dict.fromkeys(run, future)
            return {self._pending[tile] for tile in absent}

    def _fetch(self, run: range) -> None:
        layout = self._layout
        try:
            source = self._source.value()
            for tile, values in zip(run, source.read(run), strict=True):
                if values is None:
                    raise bad_tile(layout, self._number, source.file.name, tile // layout.strips)
                self._write(memoryview(values), layout.offset(0, tile))
        except BaseException:
            cache.drop(self._key)  # the next query starts afresh
            raise
        with self._lock:
            self.present.flat[run.start : run.stop] = True
            self.nbytes = int(self.present.sum()) * layout.stride + source.file.downloaded
            for tile in run:
                del self._pending[tile]
        cache.trim()

    def _write(self, values: memoryview, offset: int) -> None:
        with temporary_errors():
            while values:
                written = os.pwrite(self._file.fileno(), values, offset)
                values, offset = values[written:], offset + written
