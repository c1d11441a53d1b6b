"""A layer for some tokens: an ordinary layer with a row for each of them, and their ids."""

import copy
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import numpy as np
from msgspec.structs import replace

from actstore.common import settings
from actstore.common.arrays import Array
from actstore.common.errors import damaged
from actstore.store.format.layout import TOKEN_ID, held_of
from actstore.store.format.manifest import LayerSpec
from actstore.store.io.cache import Once, cache
from actstore.store.io.place import Place
from actstore.store.layers.activations import Activations, DenseActivations, SparseActivations
from actstore.store.layers.dense.layer import DenseLayer
from actstore.store.layers.layer import Extremes, Layer, Ranked, ShardDraft
from actstore.store.layers.shards import BAD_CHECKSUM
from actstore.store.layers.sparse.layer import SparseLayer
from actstore.store.layers.sparse.writer import SparseShardWriter
from actstore.store.layers.sparse_tile import SparseTile

SPARE_BYTES = 64 << 20  # by which appends may have lengthened the file of ids


class PartialLayer(Layer):
    """It reads like the layer that is missing at all other tokens.

    Rows and bands count the store's tokens. The `layout` and the shards are those of `stored`.
    """

    is_partial = True
    stored_kind: type[Layer] = DenseLayer

    def __init__(self, where: Path | Place, name: str, spec: LayerSpec) -> None:
        super().__init__(where, name, spec)
        self._stored = self.stored_kind(where, name, spec.stored)

    @property
    def stored(self) -> Layer:
        return self._stored

    def held(self, first: int = 0, stop: int | None = None) -> Array:
        key = self.spec.held, self.spec.rows  # layers for the same tokens share the ids
        ids = cache.get(key, functools.partial(Once, self.read_token_ids, key)).value()
        return ids[slice(*ids.searchsorted([first, self.spec.rows if stop is None else stop]))]

    def locate(self, rows: Array) -> tuple[Array, Array]:
        ids = self.held()
        places = ids.searchsorted(rows)
        is_held = ids.take(places, mode="clip") == rows if len(ids) else np.zeros(len(rows), bool)
        return is_held, places[is_held]

    def read_token_ids(self) -> Array:
        """Read and check the ids, trusting no cache. An append may have added more to the file."""
        size = self.stored.spec.rows * TOKEN_ID.itemsize
        if not size:
            return np.zeros(0, TOKEN_ID)
        file = self.place.open(self.layout.token_ids_key, 2 * size + SPARE_BYTES)
        if file.size < size:
            raise damaged(file.name, "is cut short")
        ids = np.frombuffer(file.read(0, size), TOKEN_ID)
        if held_of(ids) != self.spec.held:
            raise damaged(file.name, BAD_CHECKSUM)
        if ids[0] < 0 or ids[-1] >= self.spec.rows or (ids[1:] <= ids[:-1]).any():
            raise damaged(file.name, "does not list tokens of the store in ascending order")
        return ids

    def with_full_bands(self) -> Self:
        """The same layer with bands of the usual height. The stored ones may be much lower."""
        layer = copy.copy(self)
        layer.spec = replace(self.spec, tile_rows=settings.sizes.tile_rows)
        return layer

    def read(self, rows: Array, units: Array) -> Array:
        is_held, places = self.locate(rows)
        return _spread(self.stored.read(places, units), is_held)

    def elements(self, rows: Array, units: Array) -> Array:
        is_held, places = self.locate(rows)
        return _spread(self.stored.elements(places, units[is_held]), is_held)

    def tiles(self, bands: Array, strip: int) -> Iterator[Array]:
        width = self.spec.tile_units
        units = np.arange(strip * width, min((strip + 1) * width, self.spec.units))
        return (self.read(self._rows_of(band), units) for band in bands.tolist())

    def announce(self, bands: Array, strips: Array) -> None:
        if self._is_mirrored:
            self.stored.announce(self._stored_bands(bands), strips)

    def extremes(self, units: Array) -> Iterator[Extremes]:
        for ends in self.stored.extremes(units):
            yield Extremes(*(Ranked(self.held()[rows], values) for rows, values in ends))

    def batch(self, rows: Array, units: Array) -> Activations:
        return DenseActivations(self.name, self.read(rows, units))

    def draft_shard(self, number: int, draft: Path) -> ShardDraft:
        return self.stored.draft_shard(number, draft)

    def measured(self) -> LayerSpec:
        return replace(self.spec, nonzeros=self.stored.measured().nonzeros)

    def check_shard(self, number: int) -> None:
        self.stored.check_shard(number)

    def damage(self, number: int) -> list[tuple[int, str]]:
        return self.stored.damage(number)

    def _rows_of(self, band: int) -> Array:
        size = self.spec.tile_rows
        return np.arange(band * size, min((band + 1) * size, self.spec.rows))

    def _stored_bands(self, bands: Array) -> Array:
        places = np.flatnonzero(np.isin(self.held() // self.spec.tile_rows, bands))
        return np.unique(places // self.stored.spec.tile_rows)


class PartialSparseLayer(PartialLayer, SparseLayer):
    """The tokens that it does not hold are missing as a whole."""

    stored_kind = SparseLayer
    _stored: SparseLayer

    def sparse_tiles(self, bands: Array) -> Iterator[SparseTile]:
        return (self.read_sparse(self._rows_of(band)) for band in bands.tolist())

    def read_sparse(self, rows: Array, units: Array | None = None) -> SparseTile:
        is_held, places = self.locate(rows)
        return self._stored.read_sparse(places, units).spread(is_held)

    def column(self, unit: int, first: int = 0, stop: int | None = None) -> tuple[Array, Array]:
        places, values = self._stored.column(unit, *self._places(first, stop))
        return self.held()[places], values

    def missing_rows(self, first: int = 0, stop: int | None = None) -> Array:
        stop = self.spec.rows if stop is None else min(stop, self.spec.rows)
        is_missing = np.ones(max(stop - first, 0), bool)
        is_missing[self.held(first, stop) - first] = False
        is_missing[self.held()[self._stored.missing_rows(*self._places(first, stop))] - first] = 1
        return np.flatnonzero(is_missing) + first

    def chunk_sizes(self, bands: Array, units: Array | None = None) -> Array:
        return self._stored.chunk_sizes(self._stored_bands(bands), units)

    def unit_counts(self) -> Array:
        return self._stored.unit_counts()

    def batch(self, rows: Array, units: Array) -> SparseActivations:
        return SparseLayer.batch(self, rows, units)

    def draft_shard(self, number: int, draft: Path) -> SparseShardWriter:
        return self._stored.draft_shard(number, draft)

    def row_values(self, units: int) -> int:
        return self._stored.row_values(units)

    def _places(self, first: int, stop: int | None) -> list[int]:
        """The stored rows at which a range of tokens starts and stops."""
        return self.held().searchsorted([first, self.spec.rows if stop is None else stop]).tolist()


def _spread(values: Array, is_held: Array) -> Array:
    if len(values) == len(is_held):
        return values
    spread = np.full((len(is_held), *values.shape[1:]), np.nan, np.float32)
    spread[is_held] = values
    return spread
