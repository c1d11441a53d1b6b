"""Turning tiles of bfloat16 or int8 into float32 for a scan, several times faster than NumPy.

`store/format/encodings.py` says what the cells mean, and is the reference for this in the tests.
"""

import numpy as np

from actstore.common.arrays import Array
from actstore.queries.engine.kernels import AHEAD, CACHE_LINE, inline, kernel, prefetch, readable
from actstore.store.format.encodings import MISSING, TRAILER
from actstore.store.format.layout import Layout


class Decoder:
    """Decodes each tile into the same buffer, which so stays in the processor's cache."""

    def __init__(self, layout: Layout) -> None:
        self._is_int8 = layout.spec.dtype == "int8"
        self._every = np.arange(layout.spec.tile_rows)
        self._buffer = np.zeros((layout.spec.tile_rows, layout.spec.tile_units), np.float32)

    def __call__(self, cells: Array, rows: list[Array], columns: range) -> Array:
        """A tile that is right in these columns, and in all of these sets of rows."""
        is_few = len(rows) == 1 and len(rows[0]) < len(self._every)
        wanted = np.array(rows[0], np.int64) if is_few else self._every
        decode = _from_int8 if self._is_int8 else _from_bfloat16
        decode(readable(cells), wanted, columns.start, columns.stop, self._buffer)
        return self._buffer.view()


@inline
def _expect(cells: Array, rows: Array, i: int, first: int, stop: int) -> None:
    start = cells.ctypes.data + rows[min(i + AHEAD, len(rows) - 1)] * cells.strides[0]
    for offset in range(first * cells.itemsize, stop * cells.itemsize, CACHE_LINE):
        prefetch(start + offset)


@kernel
def _from_bfloat16(cells: Array, rows: Array, first: int, stop: int, out: Array) -> None:
    bits = out.view(np.uint32)
    for i in range(len(rows)):
        _expect(cells, rows, i, first, stop)
        row = np.uint64(rows[i])
        for unit in range(np.uint64(first), np.uint64(stop)):
            bits[row, unit] = np.uint32(cells[row, unit]) << np.uint32(16)


@inline
def _word(cells: Array, row: np.uint64, at: int) -> np.uint32:
    word = np.uint32(0)
    for byte in range(4):
        word |= np.uint32(np.uint8(cells[row, np.uint64(at + byte)])) << np.uint32(8 * byte)
    return np.uint32(word)


@kernel
def _from_int8(cells: Array, rows: Array, first: int, stop: int, out: Array) -> None:
    bits, width, nan = out.view(np.uint32), out.shape[1], np.float32(np.nan)
    for i in range(len(rows)):
        _expect(cells, rows, i, first, cells.shape[1])
        row = np.uint64(rows[i])
        scale = np.uint32(_word(cells, row, width)).view(np.float32)
        for unit in range(np.uint64(first), np.uint64(stop)):
            code = cells[row, unit]
            out[row, unit] = nan if code == MISSING else np.float32(code) * scale
        for at in range(4, TRAILER, 4):
            outlier = _word(cells, row, width + at)
            place = np.uint64(min(outlier & 0xFF, width - 1))
            if cells[row, place] != MISSING:
                bits[row, place] = outlier & 0xFFFFFF00
