"""Arrays that grow with the data. They stay in memory while there is room, and then go to disk."""

import mmap
import weakref
from contextlib import ExitStack
from typing import IO, Any

import numpy as np

from actstore.store.cache import check_temporary_room, temporary_errors, temporary_file
from actstore.store.layer import Array


class Spilled:
    """An array in a file. It is mapped only for as long as the result of `numpy.asarray` lives."""

    def __init__(self, scratch: "Scratch", file: IO[bytes], offset: int, like: Array) -> None:
        self._scratch, self._file, self._offset = scratch, file, offset
        self.shape, self._dtype, self._bytes = like.shape, like.dtype, like.nbytes

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        number = self._file.fileno()
        pages = mmap.mmap(number, self._bytes, access=mmap.ACCESS_READ, offset=self._offset)
        return np.array(np.ndarray(self.shape, self._dtype, pages), dtype, copy=copy)

    def __getitem__(self, index: Any) -> Array:
        return np.asarray(self)[index].copy()


Kept = Array | Spilled


class Scratch:
    """Its file has no name, and is gone when the last of its arrays is."""

    def __init__(self, room: int) -> None:
        self._room = room
        self._file: IO[bytes] | None = None

    def keep(self, array: Array) -> Kept:
        if not array.size or 0 in array.strides:  # a broadcast array takes no room
            return array
        if array.nbytes <= self._room:
            self._room -= array.nbytes
            return array
        check_temporary_room(array.nbytes)
        if self._file is None:
            stack = ExitStack()
            self._file = stack.enter_context(temporary_file())
            weakref.finalize(self, stack.close)
        with temporary_errors():
            offset = self._file.seek(-self._file.tell() % mmap.ALLOCATIONGRANULARITY, 1)
            self._file.write(np.ascontiguousarray(array).data)
            self._file.flush()
        return Spilled(self, self._file, offset, array)
