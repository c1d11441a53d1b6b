"""Turning tiles of bfloat16 or int8 into float32 for a scan, several times faster than NumPy.

`store/format/encodings.py` says what the cells mean, and is the reference for this in the tests.
"""

import numpy as np

from actstore.common.arrays import Array
from actstore.queries.engine import kernels
from actstore.queries.engine.kernels import AHEAD, CACHE_LINE, cell_at, kernel, prefetch
from actstore.store.format.encodings import MISSING, TRAILER
from actstore.store.format.layout import Layout

_CELLS = {"float32": np.float32, "float16": np.uint16, "bfloat16": np.int16}


def in_place(dtype: str) -> Array | None:
    """The `like` with which a kernel reads a layer's own cells. None if it cannot."""
    return np.empty(0, _CELLS[dtype]) if dtype in _CELLS else None


class Decoder:
    """Decodes each tile into the same buffer, which so stays in the processor's cache."""

    like = np.empty(0, np.float32)

    def __init__(self, layout: Layout) -> None:
        self._decode = _from_int8 if layout.spec.dtype == "int8" else _from_bfloat16
        self.rows = layout.spec.tile_rows
        self._every = np.arange(self.rows)
        self._buffer = np.zeros((self.rows, layout.spec.tile_units), np.float32)

    def __call__(self, cells: Array, rows: list[Array], columns: range) -> Array:
        """A tile that is right in these columns, and in all of these sets of rows."""
        is_few = len(rows) == 1 and len(rows[0]) < len(self._every)
        wanted = np.array(rows[0], np.int64) if is_few else self._every
        addresses = kernels.addresses_of(cells, wanted)
        self._decode(addresses, wanted, columns.start, columns.stop, self._buffer)
        return self._buffer.view()

    def at(self, addresses: Array, columns: range) -> Array:
        """Decode some columns of at most `rows` stored rows, and give their new addresses."""
        places = self._every[: len(addresses)]
        self._decode(addresses, places, columns.start, columns.stop, self._buffer)
        return kernels.addresses_of(self._buffer[:, columns.start :], places)


@kernel
def _from_bfloat16(addresses: Array, rows: Array, first: int, stop: int, out: Array) -> None:
    bits = out.view(np.uint32)
    for i in range(len(rows)):
        for offset in range(2 * first, 2 * stop, CACHE_LINE):
            prefetch(addresses[min(i + AHEAD, len(rows) - 1)] + offset)
        address, row = addresses[i], np.uint64(rows[i])
        for unit in range(np.uint64(first), np.uint64(stop)):
            bits[row, unit] = np.uint32(cell_at(np.uint16, address, unit)) << np.uint32(16)


@kernel
def _from_int8(addresses: Array, rows: Array, first: int, stop: int, out: Array) -> None:
    bits, width, nan = out.view(np.uint32), out.shape[1], np.float32(np.nan)
    for i in range(len(rows)):
        for offset in range(first, width + TRAILER + CACHE_LINE - 1, CACHE_LINE):
            prefetch(addresses[min(i + AHEAD, len(rows) - 1)] + offset)
        address, row = addresses[i], np.uint64(rows[i])
        scale = cell_at(np.float32, address + width, 0)
        for unit in range(np.uint64(first), np.uint64(stop)):
            code = cell_at(np.int8, address, unit)
            out[row, unit] = nan if code == MISSING else np.float32(code) * scale
        for word in range(1, TRAILER // 4):
            outlier = cell_at(np.uint32, address + width, word)
            place = np.uint64(min(outlier & 0xFF, width - 1))
            if cell_at(np.int8, address, place) != MISSING:
                bits[row, place] = outlier & 0xFFFFFF00
