"""A numeric column of `tokens` as a layer of one unit, so that it can be ranked beside others."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

import numpy as np

from actstore.common import settings
from actstore.common.aliases import Names
from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError
from actstore.queries.data import Data
from actstore.queries.engine.row_job import Units
from actstore.queries.selection.targets import as_numbers, is_quantity
from actstore.queries.sql.parse.arguments import listed
from actstore.store.format.manifest import LayerSpec
from actstore.store.format.stale import warn_of_stale
from actstore.store.layers.activations import Activations, DenseActivations
from actstore.store.layers.layer import Layer
from actstore.store.reader import Store
from actstore.store.tables.columns import without_decimals
from actstore.store.tables.table import ChosenRows


def layers_or_columns(data: Data, names: Names) -> list[Units]:
    """As `Data.sources`, but a column may be named too. Globs match only layers."""
    fields = {field.name.lower(): field for field in data.store.schema("tokens")}
    found: dict[str, Units] = {}
    for name in listed(names.split(",") if isinstance(names, str) else names) or [""]:
        if (field := fields.get(str(name).strip().lower())) is None:
            found |= {source.layer.name: source for source in data.sources([name])}
        elif is_quantity(field):
            warn_of_stale(data.store.manifest, [field.name])
            found[field.name] = Units.every(ColumnLayer(data.store, field.name))
        else:
            raise ActstoreError(
                f"The column {field.name} is {field.type}, and only layers and numbers can be "
                "ranked. Name those first, and then the target."
            )
    return list(found.values())


class ColumnLayer(Layer):
    """It reads the table, in float32, and has no files of its own."""

    def __init__(self, store: Store, column: str) -> None:
        sizes = settings.sizes
        spec = LayerSpec(
            id=hashlib.blake2b(column.encode(), digest_size=16).hexdigest(),
            folder="column",
            rows=store.manifest.rows,
            units=1,
            dtype="float32",
            tile_rows=sizes.tile_rows,
            tile_units=1,
            tile_rows_per_shard=sizes.tile_rows_per_shard,
        )
        super().__init__(Path(), column, spec)
        self._table = store.table("tokens")

    def read(self, rows: Array, units: Array) -> Array:
        return self.elements(rows, units)[:, None].repeat(len(units), axis=1)

    def elements(self, rows: Array, units: Array) -> Array:
        ids, places = np.unique(rows, return_inverse=True)
        column = without_decimals(ChosenRows.of(self._table, ids).read([self.name])[0])
        return as_numbers(column.combine_chunks(), self.name, ids).astype(np.float32)[places]

    def tiles(self, bands: Array, strip: int) -> Iterator[Array]:
        rows = (bands[:, None] * self.spec.tile_rows + np.arange(self.spec.tile_rows)).ravel()
        values = self.read(np.minimum(rows, self.spec.rows - 1), np.zeros(1))
        return iter(values.reshape(len(bands), self.spec.tile_rows, 1))

    def announce(self, bands: Array, strips: Array) -> None:
        """A table's files are fetched whole, when they are first read."""

    def batch(self, rows: Array, units: Array) -> Activations:
        return DenseActivations(self.name, self.read(rows, units))

    def _no_shards(self, *arguments: object, **named: object) -> NoReturn:
        raise TypeError(f"{self.name} is a column, and has no shards.")

    draft_shard = check_shard = damage = _no_shards
