"""The LLVM instructions that decode a row of an int8 tile, into float32 values on the stack.

`store/format/encodings.py` says what the cells mean, and is the reference for this in the tests.
"""

import math
from typing import Any

from llvmlite import ir

from actstore.common.arrays import Array
from actstore.queries.vectors.instructions import LANES, SINGLES, broadcast, splat
from actstore.store.format.encodings import MISSING, TRAILER, Int8

CACHE_LINE = 64

_LONG, _INT, _BYTE = ir.IntType(64), ir.IntType(32), ir.IntType(8)
_CODES = ir.VectorType(_BYTE, LANES)
_TILE_BITS = (4 * Int8.most_units).bit_length()


def segment_offsets(offsets: Array, columns: Array) -> Array:
    """For a kernel's table: where each unit's tile lies, and in the low bits its decoded float."""
    return (offsets - columns) << _TILE_BITS | 4 * columns


class Int8Row:
    """Room for one decoded row of `width` codes. `cells` is always the address of a stored row."""

    def __init__(self, builder: Any, width: int) -> None:
        self._builder, self._width = builder, width
        floats = builder.alloca(ir.ArrayType(SINGLES, width // LANES + 2))
        self._floats = builder.ptrtoint(floats, _LONG)
        self.cache_lines = range(0, width + TRAILER, CACHE_LINE)

    def split(self, offset: Any) -> tuple[Any, Any]:
        """The offset of the tile and the column, from one of `segment_offsets`."""
        b = self._builder
        within = b.and_(offset, _LONG((1 << _TILE_BITS) - 1))
        return b.lshr(offset, _LONG(_TILE_BITS)), b.lshr(within, _LONG(2))

    def address(self, column: Any) -> Any:
        return self._builder.add(self._floats, self._builder.mul(column, _LONG(4)))

    def scale(self, cells: Any, column: Any) -> None:
        """Decode LANES codes. Those past the last are bytes of the trailer, which is longer."""
        b = self._builder
        codes = self._load(cells, column, _CODES)
        scale = broadcast(b, self._load(cells, _LONG(self._width), ir.FloatType()))
        values = b.fmul(b.sitofp(codes, SINGLES), scale)
        is_missing = b.icmp_signed("==", codes, splat(_CODES, MISSING))
        self._store(b.select(is_missing, splat(SINGLES, math.nan), values), column)

    def restore_outliers(self, cells: Any) -> None:
        b, last = self._builder, _LONG(self._width - 1)
        for at in range(self._width + 4, self._width + TRAILER, 4):
            outlier = self._load(cells, _LONG(at), _INT)
            column = b.zext(b.and_(outlier, _INT(0xFF)), _LONG)
            column = b.select(b.icmp_signed("<", column, last), column, last)
            is_missing = b.icmp_signed("==", self._load(cells, column, _BYTE), _BYTE(MISSING))
            # All bits set is NaN.
            self._store(b.select(is_missing, _INT(-1), b.and_(outlier, _INT(~0xFF))), column)

    def _load(self, cells: Any, offset: Any, type: Any) -> Any:
        b = self._builder
        return b.load(b.inttoptr(b.add(cells, offset), type.as_pointer()), align=1)

    def _store(self, value: Any, column: Any) -> None:
        b = self._builder
        b.store(value, b.inttoptr(self.address(column), value.type.as_pointer()), align=1)
