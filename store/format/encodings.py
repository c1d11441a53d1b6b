"""How the values in a row of a dense tile become the cells that are stored, for each type.

NumPy and Zarr have no bfloat16, so those are stored as their bits.
"""

import numpy as np

from actstore.common.arrays import Array

Index = tuple[Array | int | slice, ...]  # chooses rows of tiles

MISSING = -128  # the int8 code of NaN
OUTLIERS = 4  # values in each row of an int8 tile that are kept apart
TRAILER = 4 * (1 + OUTLIERS)  # the bytes after that row's codes
_PLACE, _VALUE = np.uint32(0xFF), np.uint32(0xFFFFFF00)  # the bits of an outlier
_SCALE = np.uint32(0xFFFF8000)
_LEAST_SCALE = 2.0**-120


class Encoding:
    """Floats that are stored as they are."""

    extra_cells = 0  # in each row of a tile
    most_units = 1 << 22  # in a tile
    fill_value: str | int = "NaN"  # of the Zarr array

    def __init__(self, cell: str, floats: str) -> None:
        self.cell = np.dtype(cell).newbyteorder("<")
        self.floats = np.dtype(floats).newbyteorder("<")  # which hold every value exactly

    def encode(self, values: Array, cells: Array) -> None:
        """Put values [row, unit] in `cells` [row, cell], which may have room for more units."""
        cells[:, : values.shape[1]] = values

    def decode(self, cells: Array) -> Array:
        """The values [..., unit] of whole rows [..., cell]."""
        return cells

    def pick(self, cells: Array, rows: Index, columns: Array | int) -> Array:
        """The same as `decode(cells)[*rows, columns]`, for little work."""
        return self.decode(cells[(*rows, columns)])


class BFloat16(Encoding):
    """The upper half of a float32, rounded to the nearest, and to the even one in a tie."""

    fill_value = 0x7FC0  # NaN

    def __init__(self) -> None:
        super().__init__("uint16", "float32")

    def encode(self, values: Array, cells: Array) -> None:
        floats = values.astype("<f4", copy=False)
        bits = floats.view("<u4")
        rounded = (bits + (0x7FFF + (bits >> 16 & 1))) >> 16
        rounded[np.isnan(floats)] = self.fill_value
        super().encode(rounded, cells)

    def decode(self, cells: Array) -> Array:
        return np.left_shift(cells, 16, dtype=np.uint32).view(np.float32)


class Int8(Encoding):
    """A row's few largest values are kept almost exactly, and the rest as multiples of a scale.

    So a huge unit spoils no other, and an outlying token no other token. A scale has only 9
    significant bits. Every multiple is then exact, and to encode a decoded row changes no value,
    however often appends and copies do so.
    """

    extra_cells = TRAILER
    most_units = 256
    fill_value = MISSING

    def __init__(self) -> None:
        super().__init__("int8", "float32")

    def encode(self, values: Array, cells: Array) -> None:
        count, width = values.shape
        floats = np.array(values, "<f4", order="C")
        is_missing, rows = np.isnan(floats), np.arange(count)[:, None]
        floats[is_missing] = 0
        by_size = np.zeros((count, OUTLIERS + 1 + width), np.uint32)  # the zeros mean column 0
        np.bitwise_and(floats.view("<u4"), _VALUE & 0x7FFFFFFF, out=by_size[:, -width:])
        by_size[:, -width:] |= np.arange(width, dtype=np.uint32)
        by_size.sort()
        places = by_size[:, -OUTLIERS:] & _PLACE
        scales = (by_size[:, -OUTLIERS - 1] & _VALUE).view(np.float32) / np.float32(127)
        scales = (scales.view(np.uint32) & _SCALE).view(np.float32) * (scales >= _LEAST_SCALE)
        trailers = _trailers(cells)
        trailers[:, 0] = scales.view(np.uint32)
        trailers[:, 1:] = floats.view("<u4")[rows, places] & _VALUE | places
        floats[rows, places] = 0
        floats /= np.where(scales > 0, scales, np.inf)[:, None]
        np.rint(floats, out=floats).clip(-127, 127, out=floats)
        floats[is_missing] = MISSING
        cells[:, :width] = floats

    def decode(self, cells: Array) -> Array:
        codes, trailers = cells[..., :-TRAILER], _trailers(cells).reshape(-1, 1 + OUTLIERS)
        width, values = codes.shape[-1], codes.astype(np.float32, order="C")
        rows, outliers = values.reshape(-1, width), trailers[:, 1:]
        rows *= trailers[:, :1].view("<f4")
        places = np.minimum(outliers & _PLACE, width - 1) + np.arange(0, rows.size, width)[:, None]
        values.reshape(-1)[places] = (outliers & _VALUE).view(np.float32)
        if (is_missing := codes == MISSING).any():
            values[is_missing] = np.nan
        return values

    def pick(self, cells: Array, rows: Index, columns: Array | int) -> Array:
        codes = cells[(*rows, columns)]
        scales, *outliers = np.moveaxis(_trailers(cells)[rows], -1, 0)
        values = codes * scales.view("<f4")
        for outlier in outliers:
            np.copyto(
                values, (outlier & _VALUE).view(np.float32), where=outlier & _PLACE == columns
            )
        values[codes == MISSING] = np.nan
        return values


def _trailers(cells: Array) -> Array:
    """uint32 [..., (scale, outlier, ...)]: a view of what follows the codes of each row."""
    return cells[..., -TRAILER:].view("<u4")


ENCODINGS = {
    "float32": Encoding("float32", "float32"),
    "float16": Encoding("float16", "float16"),
    "bfloat16": BFloat16(),
    "int8": Int8(),
}
