"""Reading a sparse layer, by row from its tiles or by unit from its index."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from actstore.common.arrays import Array, ceil_div
from actstore.store.format.layout import SparseLayout
from actstore.store.io.cache import FETCHERS, cache
from actstore.store.layers.activations import SparseActivations
from actstore.store.layers.sparse.ragged import RaggedLayer, equal_runs
from actstore.store.layers.sparse.shard import SparseShard
from actstore.store.layers.sparse.writer import SparseShardWriter
from actstore.store.layers.sparse_tile import SparseTile

LEAST_ROW_VALUES = 256  # to allow for rows with more entries than the mean
FEW_UNITS = 8  # `elements` reads so many as columns

T = TypeVar("T")


class SparseLayer(RaggedLayer):
    """It means what the dense layer with the same zeros means. See `SparseTile` for its rows."""

    is_sparse = True

    def read_sparse(self, rows: Array, units: Array | None = None) -> SparseTile:
        """These rows in the order given, with all units or some ascending, distinct ones.

        The entries of `units[n]` then have the unit n. For few units the index is read.
        """
        layout = self.layout
        _check_range(rows, self.spec.rows, f"{self.name} has no such row.")
        if units is not None:
            _check_range(units, self.spec.units, f"{self.name} has no such unit.")
            units = None if len(units) == self.spec.units else units
        rows, order = _distinct(rows)
        numbers = rows // layout.shard_rows  # divmod takes several times as long
        within = rows - numbers * layout.shard_rows
        reads = {
            number: _Read(layout, within[places], units) for number, places in equal_runs(numbers)
        }
        pieces = self._from_shards(
            list(reads), lambda n, s: reads[n].chunks(s), lambda n, s: reads[n].run(s)
        )
        tile = SparseTile.concatenate(pieces or [_no_rows(layout)])
        return tile if order is None else tile.take(order)

    def column(self, unit: int, first: int = 0, stop: int | None = None) -> tuple[Array, Array]:
        """The ascending rows from `first` up to `stop` with an entry of `unit`, and its values.

        The rows that are missing as a whole are not among them; see `missing_rows`.
        """
        _check_range(np.array([unit]), self.spec.units, f"{self.name} has no such unit.")
        spans, shard_rows = self._spans(first, stop), self.layout.shard_rows
        top = int(unit) * shard_rows

        def chunks(number: int, shard: SparseShard) -> Array:
            return shard.blocks_of(*(np.array([top + row]) for row in spans[number]))

        def read(number: int, shard: SparseShard) -> tuple[Array, Array]:
            positions, values = shard.between(*(top + row for row in spans[number]))
            return positions + (number * shard_rows - top), values

        nothing = np.zeros(0, np.int64), np.zeros(0, self.layout.dtype)
        rows, values = zip(nothing, *self._from_shards(list(spans), chunks, read), strict=True)
        return np.concatenate(rows), np.concatenate(values)

    def missing_rows(self, first: int = 0, stop: int | None = None) -> Array:
        """The ascending rows from `first` up to `stop` that are missing as a whole."""
        spans, nothing = self._spans(first, stop), np.zeros(0, np.int64)

        def read(number: int, shard: SparseShard) -> Array:
            top = number * self.layout.shard_rows + spans[number][0]
            return np.flatnonzero(shard.contents.missing(*spans[number])) + top

        return np.concatenate([nothing, *self._from_shards(list(spans), lambda *_: nothing, read)])

    def chunk_sizes(self, bands: Array, units: Array | None = None) -> Array:
        """The bytes of each tile or block of the index that `read_sparse` needs for these bands."""
        spec, sizes = self.spec, [np.zeros(0, np.int64)]
        numbers, within = np.divmod(bands, spec.tile_rows_per_shard)
        for number, places in equal_runs(numbers):
            ends = within[places, None] * spec.tile_rows + [0, spec.tile_rows - 1]
            shard = self._shard(number)
            some = None if units is None or len(units) == spec.units else units
            chunks = _Read(self.layout, ends.ravel(), some).chunks(shard)
            sizes.append(np.diff(shard.contents.offsets)[chunks])
        return np.concatenate(sizes)

    def unit_counts(self) -> Array:
        """About how many entries each unit has, by the sizes of the index's blocks."""
        layout, before = self.layout, np.zeros(self.spec.units + 1)
        for number in range(layout.shards):
            contents = self._shard(number).contents
            sizes = np.append(0, contents.sizes[contents.bands :].cumsum())
            tops = np.arange(len(before)) * layout.shard_rows
            before += np.interp(
                tops, contents.bounds, sizes * contents.nonzeros / max(sizes[-1], 1)
            )
        return np.ceil(np.diff(before)).astype(np.int64)

    def read(self, rows: Array, units: Array) -> Array:
        units, order = _distinct(units)
        out = self.read_sparse(rows, units).fill(np.zeros((len(rows), len(units)), np.float32))
        return out if order is None else out.take(order, axis=1)

    def elements(self, rows: Array, units: Array) -> Array:
        _check_range(rows, self.spec.rows, f"{self.name} has no such row.")
        _check_range(units, self.spec.units, f"{self.name} has no such unit.")
        distinct = np.unique(units)
        if len(distinct) <= FEW_UNITS:
            return self.read(rows, distinct)[np.arange(len(rows)), distinct.searchsorted(units)]
        out, order = np.empty(len(rows), np.float32), np.argsort(rows, kind="stable")
        bands, within = np.divmod(rows[order], self.spec.tile_rows)
        tiles = self.sparse_tiles(np.unique(bands))
        for (_, places), tile in zip(equal_runs(bands), tiles, strict=True):
            out[order[places]] = tile.elements(within[places], units[order[places]])
        return out

    def tiles(self, bands: Array, strip: int) -> Iterator[Array]:
        shape = self.spec.tile_rows, self.spec.units
        return (tile.fill(np.zeros(shape, self.layout.dtype)) for tile in self.sparse_tiles(bands))

    def batch(self, rows: Array, units: Array) -> SparseActivations:
        return SparseActivations(self.name, self.read_sparse(rows, units), len(units))

    def row_values(self, units: int) -> int:
        mean = (self.spec.nonzeros or 0) // max(self.spec.rows, 1)
        return min(max(2 * mean, LEAST_ROW_VALUES), units)

    def draft_shard(self, number: int, draft: Path) -> SparseShardWriter:
        return SparseShardWriter(self.layout, number, draft)

    def _spans(self, first: int, stop: int | None) -> dict[int, tuple[int, int]]:
        """For each shard that has some of these rows, where they start and stop in it."""
        first, stop = max(int(first), 0), self.spec.rows if stop is None else int(stop)
        stop, size = min(stop, self.spec.rows), self.layout.shard_rows
        numbers = range(first // size, ceil_div(stop, size)) if first < stop else []
        return {n: (max(first - n * size, 0), min(stop - n * size, size)) for n in numbers}

    def _from_shards(
        self,
        numbers: Sequence[int],
        chunks: Callable[[int, SparseShard], Array],
        read: Callable[[int, SparseShard], T],
    ) -> list[T]:
        """`read` of each shard. Remote ones are opened, and their `chunks` fetched, together."""
        results = []
        for start in range(0, len(numbers), 2 * FETCHERS):
            some = numbers[start : start + 2 * FETCHERS]
            shards: Iterator[SparseShard] | list[SparseShard] = map(self._shard, some)
            if self._is_mirrored and len(some) > 1:
                opening = [cache.in_background(partial(self._shard, number)) for number in some]
                shards = []
                for number, future in zip(some, opening, strict=True):
                    shards.append(shard := future.result())
                    shard.request(chunks(number, shard))
            for number, shard in zip(some, shards, strict=True):
                results.append(self._again(number, shard, partial(read, number)))
        return results


class _Read:
    """Ascending, distinct rows of a shard, with some units. It reads the tiles or the index."""

    def __init__(self, layout: SparseLayout, rows: Array, units: Array | None) -> None:
        self._layout, self._rows, self._units = layout, rows, units
        self._bands = dict(equal_runs(rows // layout.spec.tile_rows))

    def chunks(self, shard: SparseShard) -> Array:
        """The tiles, or the blocks of the index if those are smaller."""
        tiles, sizes = np.array(list(self._bands)), shard.contents.sizes
        if self._units is None or len(self._units) > len(sizes):
            return tiles
        tops = self._units.astype(np.int64) * self._layout.shard_rows
        blocks = shard.blocks_of(tops + self._rows[0], tops + self._rows[-1] + 1)
        return blocks if sizes[blocks].sum() < sizes[tiles].sum() else tiles

    def run(self, shard: SparseShard) -> SparseTile:
        chunks = self.chunks(shard)
        shard.request(chunks)
        if len(chunks) and chunks[0] < shard.contents.bands:
            return SparseTile.concatenate([self._from_tile(shard, band) for band in self._bands])
        return self._from_index(shard, chunks)

    def _from_tile(self, shard: SparseShard, band: int) -> SparseTile:
        rows = self._rows[self._bands[band]] - band * self._layout.spec.tile_rows
        tile = shard.tile(band).take(rows)
        if self._units is None:  # copied, so that it keeps no file open
            return tile._replace(units=tile.units.copy(), values=tile.values.copy())
        places = _places(self._units, tile.units)
        tile = tile._replace(units=places).keep(places >= 0)
        return tile._replace(units=tile.units.astype(self._layout.unit_dtype))

    def _from_index(self, shard: SparseShard, blocks: Array) -> SparseTile:
        assert self._units is not None
        positions, values = shard.entries(blocks)
        units, rows = np.divmod(positions, self._layout.shard_rows)
        units, rows = _places(self._units, units), _places(self._rows, rows)
        kept = np.flatnonzero((units >= 0) & (rows >= 0))
        kept = kept[np.argsort(rows[kept], kind="stable")]
        first, stop = int(self._rows[0]), int(self._rows[-1]) + 1
        missing = shard.contents.missing(first, stop)[self._rows - first]
        units = units[kept].astype(self._layout.unit_dtype)
        return SparseTile.of_entries(rows[kept], units, values[kept], missing)


def _no_rows(layout: SparseLayout) -> SparseTile:
    units, values = np.zeros(0, layout.unit_dtype), np.zeros(0, layout.dtype)
    return SparseTile(np.zeros(1, np.int64), units, values, np.zeros(0, bool))


def _distinct(numbers: Array) -> tuple[Array, Array | None]:
    """The distinct numbers in ascending order, and where each given one lies, if elsewhere."""
    numbers = numbers.astype(np.int64, copy=False)
    if (numbers[1:] > numbers[:-1]).all():
        return numbers, None
    return np.unique(numbers, return_inverse=True)


def _places(wanted: Array, found: Array) -> Array:
    """Where each of `found` lies in the ascending, distinct `wanted`, or -1."""
    if not len(wanted):
        return np.full(len(found), -1)
    before = int(wanted[0]) - 1
    table = np.full(int(wanted[-1]) - before + 2, -1, np.int32)
    table[wanted - before] = np.arange(len(wanted))
    return table.take(found.astype(np.int64) - before, mode="clip")


def _check_range(numbers: Array, stop: int, message: str) -> None:
    if len(numbers) and (numbers.min() < 0 or numbers.max() >= stop):
        raise IndexError(message)
