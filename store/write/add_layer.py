"""Storing an array from elsewhere as a new layer."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError
from actstore.common.progress import progress_bar
from actstore.store.format.layout import plan_layer
from actstore.store.layers.activations import CHUNK_VALUES, Activations, as_activations
from actstore.store.layers.layer_group import storage_dtype
from actstore.store.reader import Store
from actstore.store.tokens.indexes import split_token_ids, token_order
from actstore.store.write.extension import announce_layers, extending


def add_layer(
    store: Store,
    name: str,
    values: Any,
    dtype: Any,
    provenance: dict[str, Any],
    progress: bool,
    units: Any = None,
) -> None:
    """Commit a layer, and with it any `units`: a table with a row for each of its units."""
    dtype = storage_dtype(dtype)
    batches = (as_activations(name, batch) for batch in _batches(store, name, values))
    with extending(store, provenance, layers=[name], dtype=dtype) as extension:
        if units is not None:
            extension.units[name] = units
        head = list(itertools.islice(batches, 1))
        if head:
            spec = plan_layer(name, head[0].units, dtype, {}, head[0].is_sparse)
            announce_layers(store, {name: spec}, progress)
        with progress_bar("Writing", store.manifest.rows, progress) as advance:
            for batch in itertools.chain(head, batches):
                extension.append_layers({name: batch})
                advance(batch.rows)


def _batches(store: Store, name: str, values: Any) -> Iterator[Any]:
    is_rows = isinstance(values, list | tuple) and all(np.ndim(row) < 2 for row in values[:1])
    if isinstance(values, Iterable) and not hasattr(values, "shape") and not is_rows:
        yield from _consecutive(name, values)
        return
    values, order = token_order(store, values, f"Layer {name!r}")
    whole = as_activations(name, values)
    if order is not None:
        yield from _reordered(whole, order)
        return
    if whole.rows != store.manifest.rows:
        raise ActstoreError(
            f"Layer {name!r} has {whole.rows:,} rows, but {store.root} has {store.manifest.rows:,} "
            "tokens. Give it one row per token, in order, without padding or special tokens."
        )
    yield from whole.chunks()


def _consecutive(name: str, batches: Iterable[Any]) -> Iterator[Any]:
    """Refuse batches whose token ids, if they have any, are not the next ones."""
    first = 0
    for batch in batches:
        batch, ids = split_token_ids(batch, f"Layer {name!r}")
        if ids is not None and not np.array_equal(ids, np.arange(first, first + len(ids))):
            raise ActstoreError(
                f"A batch of layer {name!r} must hold the tokens from {first:,} on, in order, but "
                "its token_id says otherwise. Sort the batches, or give the layer as one frame."
            )
        batch = as_activations(name, batch)
        yield batch
        first += batch.rows


def _reordered(values: Activations, order: Array) -> Iterator[Array]:
    """The rows `order` of the values, which are read into memory. -1 gives a missing row."""
    whole = np.concatenate([*values.arrays(), np.full((1, values.units), np.nan, np.float32)])
    step = max(CHUNK_VALUES // values.units, 1)
    for start in range(0, len(order), step):
        yield whole[order[start : start + step]]
