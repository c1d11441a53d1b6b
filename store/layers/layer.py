"""What queries, writers, `copy` and `verify` may ask of a layer, whatever its kind."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from actstore.common.arrays import Array
from actstore.store.format.layout import Layout, layout_of
from actstore.store.format.manifest import LayerSpec
from actstore.store.io import locate
from actstore.store.io.place import Place
from actstore.store.layers.activations import Activations

BATCH_VALUES = 1 << 20


class Ranked(NamedTuple):
    """The first rows of `ORDER BY value, row` or `ORDER BY value DESC, row`, without NULLs."""

    rows: Array
    values: Array


class Extremes(NamedTuple):
    highest: Ranked
    lowest: Ranked


class ShardDraft(Protocol):
    """One shard that is being written."""

    number: int

    def write(self, batch: Activations) -> None:
        """Add the next rows, which have been checked to fit the layer's type."""

    def finish(self) -> Path:
        """Complete and sync the file, and return it."""


class Layer(ABC):
    """A committed array [token, unit]. It holds no open file, so it can be sent to workers.

    `kinds.open_layer` makes one. Every value that it gives has passed its checksum.
    """

    is_sparse = False
    is_partial = False  # whether it holds only some tokens, and is missing at the others

    def __init__(self, where: Path | Place, name: str, spec: LayerSpec) -> None:
        self.name = name
        self.spec = spec
        self.place = locate(where)
        self.layout: Layout = layout_of(self.place.root if self.place.is_local else Path(), spec)
        self._is_mirrored = not self.place.is_local or spec.compression is not None

    @property
    def nbytes(self) -> int:
        return self.layout.nbytes

    # Which tokens it holds

    @property
    def stored(self) -> "Layer":
        """The layer that has a row for each token that this one holds."""
        return self

    def held(self, first: int = 0, stop: int | None = None) -> Array:
        """The ascending ids of the tokens that it holds, from `first` up to `stop`."""
        return np.arange(first, self.spec.rows if stop is None else min(stop, self.spec.rows))

    def locate(self, rows: Array) -> tuple[Array, Array]:
        """Whether it holds each of these tokens, and the rows in `stored` of those that it does."""
        return np.ones(len(rows), bool), rows

    # Reading

    @abstractmethod
    def read(self, rows: Array, units: Array) -> Array:
        """float32 [len(rows), len(units)]. Both may be in any order and have repeats."""

    @abstractmethod
    def elements(self, rows: Array, units: Array) -> Array:
        """float32 [len(rows)]: the value at each pair of a row and a unit."""

    @abstractmethod
    def tiles(self, bands: Array, strip: int) -> Iterator[Array]:
        """These tiles of one strip as arrays [row, unit], with their padding. Only read them."""

    def columns(self, bands: Array, unit: int) -> Iterator[Array]:
        """One unit of each of these bands, with its padding."""
        strip, column = divmod(unit, self.spec.tile_units)
        return (tile[:, column] for tile in self.tiles(bands, strip))

    @abstractmethod
    def announce(self, bands: Array, strips: Array) -> None:
        """Say that these tiles will be read, so that remote ones are fetched together."""

    def extremes(self, units: Array) -> Iterator[Extremes]:
        """Those of each of some ascending units, for as long as a sound index gives them."""
        return iter(())

    # Writing and copying

    @abstractmethod
    def batch(self, rows: Array, units: Array) -> Activations:
        """Some rows and ascending, distinct units, in the form that this kind writes fastest."""

    def row_values(self, units: int) -> int:
        """About how many numbers a `batch` holds for each row of so many units."""
        return units

    def batch_rows(self, units: int) -> int:
        """How many rows of so many units make a `batch` of a few megabytes."""
        return max(BATCH_VALUES // self.row_values(units), 1)

    @abstractmethod
    def draft_shard(self, number: int, draft: Path) -> ShardDraft:
        """Begin to write a shard of this layer in the new file `draft`."""

    def measured(self) -> LayerSpec:
        """The spec, with what only the finished shards can tell."""
        return self.spec

    # Checking, which trusts no cache

    @abstractmethod
    def check_shard(self, number: int) -> None:
        """Raise a DamageError unless the shard is there, is this one and has its whole length."""

    @abstractmethod
    def damage(self, number: int) -> list[tuple[int, str]]:
        """Read all of a shard, and list its faulty bands with what is wrong, in their order.

        A fault of the shard as a whole is raised as a DamageError.
        """
