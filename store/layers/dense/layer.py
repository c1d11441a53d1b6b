"""Reading a dense layer through memory maps, with every tile checked before its first use."""

import itertools
import mmap
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import crc32c
import numpy as np

from actstore.common.arrays import Array, ceil_div
from actstore.common.errors import DamageError
from actstore.common.files import fingerprint, prefer_large_pages
from actstore.store.format.layout import ALIGNMENT, CHECKSUM, DenseLayout
from actstore.store.format.manifest import LayerSpec
from actstore.store.io.cache import Once, cache, in_order
from actstore.store.io.folder import confine
from actstore.store.io.place import Place, unreadable
from actstore.store.layers.activations import Activations, DenseActivations
from actstore.store.layers.dense.extremes import read_extremes
from actstore.store.layers.dense.shard_file import ShardFile, check_bands, check_index
from actstore.store.layers.dense.writer import ShardWriter
from actstore.store.layers.layer import Extremes, Layer
from actstore.store.layers.mirror import Mirror, cache_key
from actstore.store.layers.shards import BAD_CHECKSUM, bad_tile, check_stamp

AHEAD_BYTES = 32 << 20
AHEAD_BANDS = 16
COPY_BYTES = 256 << 10  # what is gathered at once stays in the processor's cache
MANY_ELEMENTS = 1024
MAX_HELD = 4  # each mapped shard is an open file

# For each shard that this process has opened: its fingerprint, and which tiles passed.
_checked: dict[Path, tuple[tuple[int, ...], Array]] = {}


class Shard:
    """A mapped shard file. It is unmapped when the last array that views it is dropped."""

    def __init__(self, layout: DenseLayout, number: int) -> None:
        self._layout, self._number = layout, number
        self._map, self._passed = self._open()
        # [band, row, strip, cell]
        cell = layout.encoding.cell
        self.cells: Array = np.ndarray(
            (layout.bands(number), layout.spec.tile_rows, layout.strips, layout.row_cells),
            cell,
            self._map,
            ALIGNMENT,
            (layout.strips * layout.stride, layout.row_bytes, layout.stride, cell.itemsize),
        )

    def _open(self) -> tuple[mmap.mmap, Array]:
        layout, number = self._layout, self._number
        path = layout.path(number)
        known = _checked.get(path)
        try:
            if known is None or known[0] != fingerprint(path.stat()):
                confine(layout.root, path)
            with path.open("rb", buffering=0) as file:
                status = os.fstat(file.fileno())
                check_bands(layout, number, path, status.st_size)
                mapped = mmap.mmap(file.fileno(), status.st_size, access=mmap.ACCESS_READ)
        except OSError as error:
            raise unreadable(path, error) from None
        prefer_large_pages(mapped)
        check_stamp(layout, number, path, mapped[:ALIGNMENT])
        check_index(layout, path, len(mapped), mapped[-layout.index_bytes :])
        if known is None or known[0] != fingerprint(status):
            passed = np.zeros((layout.bands_held(len(mapped)), layout.strips), bool)
            known = _checked[path] = fingerprint(status), passed
        return mapped, known[1]

    def check(self, wanted: Array) -> None:
        """Check the tiles marked in `wanted` [band, strip]. Every read passes through here."""
        layout = self._layout
        for band, strip in zip(*(wanted > self._passed).nonzero(), strict=True):
            start = layout.offset(band, strip)
            end = start + layout.tile_bytes
            (expected,) = CHECKSUM.unpack_from(self._map, end)
            if crc32c.crc32c(memoryview(self._map)[start:end]) != expected:
                raise bad_tile(layout, self._number, layout.path(self._number), band)
            self._passed[band, strip] = True

    def mark(self, bands: Array | int, strips: Array | int) -> Array:
        """A mask for `check` with the tiles at these indices set."""
        wanted = np.zeros(self._passed.shape, bool)
        wanted[bands, strips] = True
        return wanted


class _MirroredShard(Shard):
    """A remote or compressed shard, whose tiles are checked as they are fetched."""

    def __init__(self, place: Place, layout: DenseLayout, number: int) -> None:
        self._mirror = _mirror_of(place, layout, number)
        super().__init__(layout, number)

    def _open(self) -> tuple[mmap.mmap, Array]:
        return self._mirror.map(), self._mirror.present.reshape(-1, self._layout.strips)

    def check(self, wanted: Array) -> None:
        for fetch in self._mirror.request(np.flatnonzero(wanted)):
            fetch.result()


def _mirror_of(place: Place, layout: DenseLayout, number: int) -> Mirror:
    """The cached mirror of a shard, or a new one that has fetched nothing yet."""
    key = cache_key(place, layout, number)

    def make() -> Mirror:
        offsets = ALIGNMENT + np.arange(layout.bands(number) * layout.strips + 1) * layout.stride
        return Mirror(Once(partial(ShardFile, place, layout, number), key).value, offsets, key)

    return cache.get(key, make)


class DenseLayer(Layer):
    layout: DenseLayout

    def __init__(self, where: Path | Place, name: str, spec: LayerSpec) -> None:
        super().__init__(where, name, spec)
        self._walked = range(0)  # the bands that the latest reads went through in order

    def tiles(self, bands: Array, strip: int) -> Iterator[Array]:
        return map(self.layout.encoding.decode, self.stored_tiles(bands, strip))

    def columns(self, bands: Array, unit: int) -> Iterator[Array]:
        strip, column = divmod(unit, self.spec.tile_units)
        pick = self.layout.encoding.pick
        return (pick(cells, (slice(None),), column) for cells in self.stored_tiles(bands, strip))

    def stored_tiles(self, bands: Array, strip: int) -> Iterator[Array]:
        """The same as `tiles`, but not decoded: arrays [row, cell]."""
        number, shard = -1, None
        coming = self._expect(bands) if self._is_mirrored and len(bands) else None
        for done, band in enumerate(bands.tolist()):
            if coming is not None:
                self._request(coming[done : done + 1 + self._ahead(1)], np.array([strip]))
            wanted, within = divmod(band, self.spec.tile_rows_per_shard)
            if shard is None or wanted != number:
                number, shard = wanted, self._shard(wanted)
            shard.check(shard.mark(within, strip))
            yield shard.cells[within, :, strip]

    def announce(self, bands: Array, strips: Array) -> None:
        if self._is_mirrored:
            self._request(bands, strips)

    def extremes(self, units: Array) -> Iterator[Extremes]:
        return read_extremes(self.place, self.layout, units)

    def read(self, rows: Array, units: Array) -> Array:
        strip, column = np.divmod(units, self.spec.tile_units)
        strips = np.unique(strip)
        # Copying whole rows of tiles is several times faster than picking single values.
        by_strip = len(units) * 4 >= len(strips) * self.spec.tile_units
        columns = _as_slice(np.searchsorted(strips, strip) * self.spec.tile_units + column)
        out, encoding = np.empty((len(rows), len(units)), np.float32), self.layout.encoding
        step = max(COPY_BYTES // max(out.strides[0], 1), 1)
        for shard, where, bands, within in self._by_shard(rows, strips):
            shard.check(shard.mark(np.flatnonzero(np.bincount(bands))[:, None], strips))
            for start in range(0, len(where), step):
                band, row = bands[start : start + step, None], within[start : start + step, None]
                if by_strip:
                    block = encoding.decode(shard.cells[band, row, strips])
                    block = block.reshape(len(row), -1)[:, columns]
                else:
                    block = encoding.pick(shard.cells, (band, row, strip), column)
                out[where[start : start + step]] = block
        return out

    def elements(self, rows: Array, units: Array) -> Array:
        out = np.empty(len(rows), np.float32)
        # Among many pairs, most that can occur do. A few are fetched only as they are met.
        many = self._is_mirrored and len(rows) >= MANY_ELEMENTS
        strips = np.unique(units // self.spec.tile_units) if many else None
        for shard, where, band, row in self._by_shard(rows, strips):
            strip, column = np.divmod(units[where], self.spec.tile_units)
            shard.check(shard.mark(band, strip))
            out[where] = self.layout.encoding.pick(shard.cells, (band, row, strip), column)
        return out

    def offsets(self, units: Array) -> Array:
        """The bytes from the address of a row to each of these units."""
        if units.min() < 0 or units.max() >= self.spec.units:
            raise IndexError(f"{self.name} has no such unit.")
        strip, column = np.divmod(units, self.spec.tile_units)
        return strip * self.layout.stride + column * self.layout.encoding.cell.itemsize

    def addresses(self, rows: Array, strips: Array, held: dict[int, Shard]) -> Array | None:
        """Where some rows lie in memory, once their tiles in these strips have been checked.

        The addresses are valid while `held` has their shards; pass it again to keep those mapped.
        None if the rows lie too far apart to be mapped at once.
        """
        spec, first, last = self.spec, int(rows.min()), int(rows.max())
        if first < 0 or last >= spec.rows:
            raise IndexError(f"{self.name} has no such row.")
        numbers = range(first // self.layout.shard_rows, last // self.layout.shard_rows + 1)
        if len(numbers) > MAX_HELD:
            return None
        for number in held.keys() - set(numbers):
            del held[number]
        top = first // spec.tile_rows
        bands, within = np.divmod(rows - top * spec.tile_rows, spec.tile_rows)
        starts = np.bincount(bands)
        (touched,) = starts.nonzero()
        if self._is_mirrored:
            coming = self._expect(touched + top)
            self._request(coming[: len(touched) + self._ahead(len(strips))], strips)
        for place in touched.tolist():
            number, band = divmod(top + place, spec.tile_rows_per_shard)
            shard = held[number] = held.get(number) or self._shard(number)
            shard.check(shard.mark(band, strips))
            starts[place] = shard.cells[band].ctypes.data
        return starts[bands] + within * self.layout.row_bytes

    def batch(self, rows: Array, units: Array) -> Activations:
        return DenseActivations(self.name, self.read(rows, units))

    def draft_shard(self, number: int, draft: Path) -> ShardWriter:
        return ShardWriter(self.layout, number, draft)

    def check_shard(self, number: int) -> None:
        ShardFile(self.place, self.layout, number).check_index()

    def damage(self, number: int) -> list[tuple[int, str]]:
        shard = ShardFile(self.place, self.layout, number)
        shard.check_index()
        tiles = itertools.chain.from_iterable(
            in_order(partial(shard.read, r) for r in shard.runs())
        )
        bands = {tile // self.layout.strips for tile, values in enumerate(tiles) if values is None}
        return [(band, BAD_CHECKSUM) for band in sorted(bands)]

    def _by_shard(
        self, rows: Array, strips: Array | None = None
    ) -> Iterator[tuple[Shard, Array, Array, Array]]:
        """Each shard in turn, with the positions in `rows` that it serves and where they lie.

        If the caller names the `strips` that it reads, remote ones are fetched ahead.
        """
        coming = None
        if self._is_mirrored and strips is not None and len(rows):
            coming = self._expect(np.unique(rows // self.spec.tile_rows))
        order = np.argsort(rows) if (rows[1:] < rows[:-1]).any() else np.arange(len(rows))
        numbers, within = np.divmod(rows[order], self.layout.shard_rows)
        starts = np.flatnonzero(np.diff(numbers, prepend=numbers[:1] - 1)).tolist()
        for start, end in itertools.pairwise([*starts, len(rows)]):
            number, where = int(numbers[start]), order[start:end]
            band, row = np.divmod(within[start:end], self.spec.tile_rows)
            if coming is not None and strips is not None:
                top = number * self.spec.tile_rows_per_shard
                first, stop = coming.searchsorted([top, top + band.max() + 1])
                self._request(coming[first : stop + self._ahead(len(strips))], strips)
            yield self._shard(number), where, band, row

    def _shard(self, number: int) -> Shard:
        if self._is_mirrored:
            return _MirroredShard(self.place, self.layout, number)
        return Shard(self.layout, number)

    def _expect(self, bands: Array) -> Array:
        """The bands to fetch: these, and more if the latest reads went through in order."""
        first, stop, walked = int(bands[0]), int(bands[-1]) + 1, self._walked
        follows = walked.start <= first <= walked.stop and len(bands) == stop - first
        self._walked = range(walked.start if follows else first, stop)
        more = min(first - self._walked.start, AHEAD_BANDS)
        end = min(stop + more, ceil_div(self.spec.rows, self.spec.tile_rows))
        return np.concatenate([bands, np.arange(stop, end)])

    def _ahead(self, strips: int) -> int:
        return min(AHEAD_BYTES // (max(strips, 1) * self.layout.stride), AHEAD_BANDS)

    def _request(self, bands: Array, strips: Array) -> None:
        """Start to fetch these tiles. A failure is raised only when its tile is read."""
        numbers, within = np.divmod(bands, self.spec.tile_rows_per_shard)
        with suppress(DamageError):
            for number in np.unique(numbers).tolist():
                tiles = within[numbers == number, None] * self.layout.strips + strips
                _mirror_of(self.place, self.layout, number).request(np.unique(tiles))


def _as_slice(indices: Array) -> Array | slice:
    consecutive = len(indices) > 0 and bool((np.diff(indices) == 1).all())
    return slice(indices[0], indices[-1] + 1) if consecutive else indices
