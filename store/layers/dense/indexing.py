"""Finding the extremes of every unit of a dense layer, in bounded memory."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from actstore.common.arrays import Array, ceil_div
from actstore.common.background import look_ahead
from actstore.common.errors import DamageError
from actstore.common.resources import CORES
from actstore.store.io.cache import cache
from actstore.store.layers.dense.extremes import ENTRY, IndexFile, list_length, write_index
from actstore.store.layers.layer import Layer, Ranked

MOST_THREADS = 4
GROUP = 32  # rows whose extreme stands for them in the first look at a strip
GROUPS_PER_ENTRY = 4
MOST_CANDIDATES = 1 << 15  # that are handled at once
_EMPTY = np.iinfo(np.uint64).max
_SIGN = np.uint32(1 << 31)


def draft_index(layer: Layer, draft: Path, earlier: IndexFile | None = None) -> None:
    """Write the index of a layer's stored rows. Those that `earlier` covers are not read again."""
    layer, length = layer.stored, list_length(layer.layout)
    strips = (partial(_strip, layer, n, length, earlier) for n in range(layer.layout.strips))
    found = look_ahead(map(cache.in_background, strips), min(CORES, MOST_THREADS) - 1)
    write_index(draft, layer.spec, length, found)


def _strip(layer: Layer, strip: int, length: int, earlier: IndexFile | None) -> Array:
    spec = layer.spec
    units = np.arange(strip * spec.tile_units, min((strip + 1) * spec.tile_units, spec.units))
    try:
        known, first = (list(earlier.read(units)), earlier.rows) if earlier else ([], 0)
    except DamageError:
        known, first = [], 0
    ends = [_Leaders(len(units), length, largest) for largest in (True, False)]
    for column, extremes in enumerate(known):
        for leaders, ranked in zip(ends, extremes, strict=True):
            leaders.start_from(column, ranked)
    if not known:
        _set_bars(
            ends, _blocks(layer, strip, range(spec.rows)[: GROUPS_PER_ENTRY * GROUP * length])
        )
    for top, block in _blocks(layer, strip, range(first, spec.rows)):
        for leaders in ends:
            leaders.add(top, block)
    return np.stack([leaders.entries() for leaders in ends], axis=1)


def _blocks(layer: Layer, strip: int, rows: range) -> Iterator[tuple[int, Array]]:
    """Some rows of a strip as float32, a tile at a time, each block with its first row."""
    height, width = layer.spec.tile_rows, layer.spec.units - strip * layer.spec.tile_units
    bands = np.arange(rows.start // height, ceil_div(rows.stop, height) if rows else 0)
    for top, tile in zip((bands * height).tolist(), layer.tiles(bands, strip), strict=True):
        start = max(rows.start - top, 0)
        yield top + start, tile[start : rows.stop - top, :width].astype(np.float32, copy=False)


def _set_bars(ends: list["_Leaders"], blocks: Iterator[tuple[int, Array]]) -> None:
    """Take a quick look at some rows, after which few values need a closer one."""
    highs, lows = [], []
    for _, block in blocks:
        size = min(GROUP, len(block))
        groups = block[: len(block) // size * size].reshape(size, -1, block.shape[1])
        highs.append(groups.max(axis=0))
        lows.append(groups.min(axis=0))
    for leaders, peaks in zip(ends, (highs, lows), strict=True):
        leaders.expect(np.concatenate(peaks))


class _Leaders:
    """The `length` largest or smallest values of each column. Earlier rows win ties.

    A value that beats its column's bar waits as a key, in which the better is the smaller. When
    enough have gathered, the best are kept and the bar rises.
    """

    def __init__(self, width: int, length: int, largest: bool) -> None:
        self._length, self._sign = length, np.float32(1 if largest else -1)
        self._beats = np.greater if largest else np.less
        self._keys = np.full((width, 2 * length + 1), _EMPTY, np.uint64)
        self._counts = np.zeros(width, np.int64)
        self._bars = np.full(width, -np.inf * self._sign, np.float32)

    def start_from(self, column: int, ranked: Ranked) -> None:
        """Take the list of earlier rows. Nothing is known below its end, so that is the bar."""
        rows, values = (each[: self._length] for each in ranked)
        if len(rows):
            self._keys[column, : len(rows)] = self._packed(rows, values)
            self._counts[column], self._bars[column] = len(rows), values[-1]

    def expect(self, values: Array) -> None:
        """Say that these values [row, column] will be added, each in a row of its own."""
        if len(values) >= self._length:
            scores = np.fmax(values.T * self._sign, -np.inf, order="C")
            scores.partition(-self._length)
            self._bars = np.nextafter(scores[:, -self._length], np.float32(-np.inf)) * self._sign

    def add(self, top: int, block: Array) -> None:
        """Take the next rows, of which the first is `top`."""
        if not self._took(top, block):
            half = len(block) // 2
            self.add(top, block[:half])
            self.add(top + half, block[half:])

    def _took(self, top: int, block: Array) -> bool:
        """Take the values that beat the bars, unless they are too many. One row always fits."""
        (width, room), length = self._keys.shape, self._length
        beats = self._beats(block, self._bars)
        if np.count_nonzero(beats) > max(MOST_CANDIDATES, width):
            return False
        rows, columns = np.divmod(np.flatnonzero(beats).astype(np.uint32), np.uint32(width))
        counts = np.bincount(columns, minlength=width)
        if (self._counts + counts).max() > room:
            return False
        order = np.argsort(columns.astype(np.min_scalar_type(width)), kind="stable")
        starts = np.arange(width) * room + self._counts - (counts.cumsum() - counts)
        keys = self._packed(rows + top, block[rows, columns])[order]
        self._keys.reshape(-1)[starts.repeat(counts) + np.arange(len(keys))] = keys
        self._counts += counts
        if len(full := np.flatnonzero(self._counts > length + length // 2)):
            best = self._keys[full, : self._counts.max()]
            best.partition(length - 1)
            best[:, length:] = _EMPTY
            self._keys[full, : best.shape[1]] = best
            self._counts[full], self._bars[full] = length, self._values(best[:, length - 1])
        return True

    def entries(self) -> Array:
        """ENTRY [column, rank], with NaN where a column has too few values."""
        keys = np.sort(self._keys[:, : max(self._counts.max(), self._length)])[:, : self._length]
        entries = np.empty(keys.shape, ENTRY)
        entries["row"] = np.where(keys == _EMPTY, 0, keys.astype(np.uint32) >> 1)
        entries["value"] = np.where(keys == _EMPTY, np.nan, self._values(keys))
        return entries

    def _packed(self, rows: Array, values: Array) -> Array:
        """From the highest bits down: the rank of the value, the row, and the sign of a zero."""
        bits = (values * self._sign + np.float32(0)).view(np.uint32)
        low = (rows.astype(np.uint32) << 1) | np.signbit(values)
        return (_descending(bits).astype(np.uint64) << np.uint64(32)) | low

    def _values(self, keys: Array) -> Array:
        magnitude = _descending((keys >> np.uint64(32)).astype(np.uint32)) & ~_SIGN
        return (magnitude | (keys.astype(np.uint32) << 31)).view(np.float32)


def _descending(bits: Array) -> Array:
    """Turn the bits of floats into integers that have the opposite order, or back again."""
    return bits ^ (((bits >> 31) - np.uint32(1)) >> 1)
