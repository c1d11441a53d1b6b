"""A store as an xarray Dataset."""

import functools
from collections.abc import Sequence

import dask.array
import numpy as np
import pyarrow as pa
import xarray

from actstore.common import settings
from actstore.common.arrays import Array
from actstore.common.errors import unknown
from actstore.store.format.stale import warn_of_stale
from actstore.store.layers.layer import Layer
from actstore.store.reader import Store
from actstore.store.tokens.extra_columns import ExtraColumns
from actstore.store.tokens.feats import feats_columns
from actstore.store.tokens.sentence_columns import sentence_columns

CHUNK_UNITS = 128  # at most; the tiles of a sparse layer span all its units


def to_xarray(
    store: Store, layers: Sequence[Layer], columns: Sequence[str] | None
) -> xarray.Dataset:
    known = store.schema("tokens").names
    others = [field.name for field in sentence_columns(store).values()]
    names = known if columns is None else list(columns)
    if not {*names} <= {*known, *others}:
        features = feats_columns(store).items()
        others += [field.name for name, field in features if name not in sentence_columns(store)]
    for name in names:
        if name not in known + others:
            raise unknown("column", name, known + others)
    lookup = ExtraColumns(store, {name.lower() for name in names if name in others})
    tokens = lookup.beside(store.table("tokens"))
    table = pa.Table.from_batches(tokens.batches(names), pa.schema(map(tokens.schema.field, names)))
    warn_of_stale(store.manifest, table.column_names)
    coordinates = {name: ("token", np.asarray(table[name])) for name in table.column_names}
    widths = {layer.spec.units for layer in layers}
    dimensions = {width: "unit" if len(widths) == 1 else f"unit_{width}" for width in widths}
    coordinates |= {name: (name, np.arange(width)) for width, name in dimensions.items()}
    arrays = {
        layer.name: (("token", dimensions[layer.spec.units]), _lazy(layer)) for layer in layers
    }
    return xarray.Dataset(arrays, coordinates)


def _lazy(layer: Layer) -> dask.array.Array:
    """The layer as a dask array, always of float32, since sums of float16 overflow."""
    spec = layer.spec
    rows = max(layer.layout.shard_rows, settings.sizes.tile_rows)  # a partial layer's may be few
    chunks = dask.array.core.normalize_chunks(
        (rows, min(spec.tile_units, CHUNK_UNITS)), (spec.rows, spec.units)
    )
    return dask.array.map_blocks(
        functools.partial(_read_block, layer),
        chunks=chunks,
        meta=np.empty((0, 0), np.float32),
        name=f"{layer.name}-{spec.id}-{spec.rows}",
    )


def _read_block(layer: Layer, block_info: dict[None, dict[str, list[tuple[int, int]]]]) -> Array:
    rows, units = block_info[None]["array-location"]
    return layer.read(np.arange(*rows), np.arange(*units))
