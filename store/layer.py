"""Reading a layer through memory maps, with every tile checked before its first use."""

import mmap
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import crc32c
import numpy as np
from numpy.typing import NDArray

from actstore.store.errors import damaged
from actstore.store.files import fingerprint, prefer_large_pages
from actstore.store.layout import ALIGNMENT, CHECKSUM, Layout, ceil_div
from actstore.store.manifest import LayerSpec

Array = NDArray[Any]

# For each shard that this process has opened: its fingerprint, and which tiles passed.
_checked: dict[Path, tuple[tuple[int, ...], Array]] = {}


class Shard:
    """A mapped shard file. It is unmapped when the last array that views it is dropped."""

    def __init__(self, layout: Layout, number: int) -> None:
        self._layout = layout
        self._path = layout.path(number)
        self._first_row = number * layout.shard_rows
        spec = layout.spec
        bands = ceil_div(min(spec.rows - self._first_row, layout.shard_rows), spec.tile_rows)
        self._map, self._passed = self._open(number, bands)
        # [band, row, strip, unit]
        self.values: Array = np.ndarray(
            (bands, spec.tile_rows, layout.strips, spec.tile_units),
            layout.dtype,
            self._map,
            ALIGNMENT,
            (layout.strips * layout.stride, layout.row_bytes, layout.stride, layout.dtype.itemsize),
        )

    def _open(self, number: int, bands: int) -> tuple[mmap.mmap, Array]:
        layout, path = self._layout, self._path
        stamp = layout.stamp(number)
        try:
            with path.open("rb") as file:
                status = os.fstat(file.fileno())
                held = layout.bands_held(status.st_size)
                if held < bands:
                    size = layout.offset(bands, 0) + layout.index_bytes
                    raise damaged(path, f"has {status.st_size:,} bytes instead of {size:,}")
                mapped = mmap.mmap(file.fileno(), status.st_size, access=mmap.ACCESS_READ)
        except FileNotFoundError:
            raise damaged(path, "is missing") from None
        except OSError as error:
            raise damaged(path, f"cannot be read ({error.strerror})") from None
        prefer_large_pages(mapped)
        if mapped[: len(stamp)] != stamp:
            raise damaged(path, "belongs to another layer or position, or was overwritten")
        if mapped[-layout.index_bytes :] != layout.index(held):
            raise damaged(path, "has a corrupt index")
        known = _checked.get(path)
        if known is None or known[0] != fingerprint(status):
            known = _checked[path] = fingerprint(status), np.zeros((held, layout.strips), bool)
        return mapped, known[1]

    def check(self, wanted: Array) -> None:
        """Check the tiles marked in `wanted` [band, strip]. Every read passes through here."""
        layout = self._layout
        for band, strip in zip(*(wanted > self._passed).nonzero(), strict=True):
            start = layout.offset(band, strip)
            end = start + layout.tile_bytes
            (expected,) = CHECKSUM.unpack_from(self._map, end)
            if crc32c.crc32c(memoryview(self._map)[start:end]) != expected:
                first = self._first_row + band * layout.spec.tile_rows
                last = min(first + layout.spec.tile_rows, layout.spec.rows) - 1
                raise damaged(self._path, f"fails its checksum in tokens {first} to {last}")
            self._passed[band, strip] = True

    def mark(self, bands: Array | int, strips: Array | int) -> Array:
        """A mask for `check` with the tiles at these indices set."""
        wanted = np.zeros(self._passed.shape, bool)
        wanted[bands, strips] = True
        return wanted


class Layer:
    """A committed array [token, unit]. It holds no open file, so it can be sent to workers."""

    def __init__(self, root: Path, name: str, spec: LayerSpec) -> None:
        self.name = name
        self.spec = spec
        self.layout = Layout(root, spec)

    @property
    def nbytes(self) -> int:
        return self.spec.rows * self.spec.units * self.layout.dtype.itemsize

    def tiles(self, bands: Array, strip: int) -> Iterator[Array]:
        """Read-only views [row, unit] of these tiles of one strip, with their padding."""
        number, shard = -1, None
        for band in bands.tolist():
            wanted, within = divmod(band, self.spec.tile_rows_per_shard)
            if shard is None or wanted != number:
                number, shard = wanted, Shard(self.layout, wanted)
            shard.check(shard.mark(within, strip))
            yield shard.values[within, :, strip]

    def read(self, rows: Array, units: Array) -> Array:
        """float32 [len(rows), len(units)]. Both may be in any order and have repeats."""
        strip, column = np.divmod(units, self.spec.tile_units)
        strips = np.unique(strip)
        # Copying whole rows of tiles is several times faster than picking single values.
        by_strip = len(units) * 4 >= len(strips) * self.spec.tile_units
        columns = _as_slice(np.searchsorted(strips, strip) * self.spec.tile_units + column)
        out = None
        for shard, where, band, row in self._by_shard(rows):
            shard.check(shard.mark(np.flatnonzero(np.bincount(band))[:, None], strips))
            if by_strip:
                block = shard.values[band[:, None], row[:, None], strips]
                block = block.reshape(len(row), -1)[:, columns]
            else:
                block = shard.values[band[:, None], row[:, None], strip, column]
            if len(row) == len(rows):
                return np.ascontiguousarray(block, np.float32)
            if out is None:
                out = np.empty((len(rows), len(units)), np.float32)
            out[where] = block
        return np.empty((0, len(units)), np.float32) if out is None else out

    def cells(self, rows: Array, units: Array) -> Array:
        """float32 [len(rows)]: the value at each pair of a row and a unit."""
        out = np.empty(len(rows), np.float32)
        for shard, where, band, row in self._by_shard(rows):
            strip, column = np.divmod(units[where], self.spec.tile_units)
            shard.check(shard.mark(band, strip))
            out[where] = shard.values[band, row, strip, column]
        return out

    def _by_shard(self, rows: Array) -> Iterator[tuple[Shard, Array, Array, Array]]:
        """Each shard in turn, with the positions in `rows` that it serves and where they lie."""
        numbers, within = np.divmod(rows, self.layout.shard_rows)
        for number in np.flatnonzero(np.bincount(numbers)).tolist():
            where = np.flatnonzero(numbers == number)
            band, row = np.divmod(within[where], self.spec.tile_rows)
            yield Shard(self.layout, number), where, band, row


def _as_slice(indices: Array) -> Array | slice:
    consecutive = len(indices) > 0 and bool((np.diff(indices) == 1).all())
    return slice(indices[0], indices[-1] + 1) if consecutive else indices
