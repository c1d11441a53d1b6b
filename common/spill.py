"""Arrays that grow with the data. They stay in memory while there is room, and then go to disk."""

import mmap
import tempfile
import weakref
from typing import IO, Any

import numpy as np

from actstore.common.arrays import Array
from actstore.common.disk import check_temporary_room, temporary_errors


class Spilled:
    """An array in a file. It is mapped only for as long as the result of `numpy.asarray` lives."""

    def __init__(self, scratch: "Scratch", file: IO[bytes], offset: int, like: Array) -> None:
        self._scratch, self._file, self._offset = scratch, file, offset
        held = _held(like)
        self.shape, self._dtype = like.shape, like.dtype
        self._held_shape, self._bytes = held.shape, held.nbytes

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        number = self._file.fileno()
        pages = mmap.mmap(number, self._bytes, access=mmap.ACCESS_READ, offset=self._offset)
        held = np.ndarray(self._held_shape, self._dtype, pages)
        return np.array(np.broadcast_to(held, self.shape), dtype, copy=copy)

    def __getitem__(self, index: Any) -> Array:
        return np.asarray(self)[index].copy()

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process gets the values."""
        return np.asarray, (np.asarray(self),)


Kept = Array | Spilled


class Scratch:
    """Keeps arrays in `room` bytes of memory, and then in a nameless file that goes with them."""

    def __init__(self, room: int) -> None:
        self._room = room
        self._file: IO[bytes] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Scratch, (self._room,)

    def reserve(self, size: int) -> bool:
        """Take `size` bytes of the room, if it has them."""
        if fits := size <= self._room:
            self._room -= size
        return fits

    def keep(self, array: Array) -> Kept:
        held = _held(array)
        if self.reserve(held.nbytes):
            return array
        check_temporary_room(held.nbytes)
        with temporary_errors():
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            offset = self._file.seek(-self._file.tell() % mmap.ALLOCATIONGRANULARITY, 1)
            self._file.write(np.ascontiguousarray(held).data)
            self._file.flush()
        return Spilled(self, self._file, offset, array)


def _held(array: Array) -> Array:
    """The array without the repeats of a broadcast."""
    return array[tuple(slice(None if stride else 1) for stride in array.strides)]
