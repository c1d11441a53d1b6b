"""Storing an array from elsewhere as a new layer."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError
from actstore.common.progress import progress_bar
from actstore.store.format.layout import plan_layer, plan_partial
from actstore.store.layers.activations import CHUNK_VALUES, Activations, as_activations
from actstore.store.layers.layer_group import storage_dtype
from actstore.store.reader import Store
from actstore.store.tokens.indexes import split_token_ids, token_order
from actstore.store.write.extension import announce_layers, extending
from actstore.store.write.vector_tables import vector_frame


def add_layer(
    store: Store,
    name: str,
    values: Any,
    dtype: Any,
    provenance: dict[str, Any],
    progress: bool,
    units: Any = None,
    token_ids: Array | None = None,
) -> None:
    """Commit a layer, and with it any `units`: a table with a row for each of its units.

    With ascending `token_ids`, the values are batches that cover just those tokens.
    """
    dtype, rows, done = storage_dtype(dtype), store.manifest.rows, 0
    if token_ids is None:
        values, token_ids = _batches(store, name, values)
    batches = (as_activations(name, batch) for batch in values)
    with extending(store, provenance, layers=[name], dtype=dtype) as extension:
        if units is not None:
            extension.units[name] = units
        head = list(itertools.islice(batches, 1))
        if head:
            spec = plan_layer(name, head[0].units, dtype, provenance, head[0].is_sparse)
            if token_ids is not None:
                spec, rows = plan_partial(spec, token_ids, rows), len(token_ids)
                writer = extension.begin_partial(name, spec)
            announce_layers(store, {name: spec}, progress)
        with progress_bar("Writing", rows, progress) as advance:
            for batch in itertools.chain(head, batches):
                if token_ids is None:
                    extension.append_layers({name: batch})
                else:
                    batch.check_range(dtype, ids := token_ids[done : done + batch.rows])
                    writer.add(ids, batch)
                done += batch.rows
                advance(batch.rows)


def _batches(store: Store, name: str, values: Any) -> tuple[Iterator[Any], Array | None]:
    """The values in the order of their tokens, and the ids of those unless they are all."""
    vectors = vector_frame(values, f"Layer {name!r}")
    values = values if vectors is None else vectors
    is_rows = isinstance(values, list | tuple) and all(np.ndim(row) < 2 for row in values[:1])
    if isinstance(values, Iterable) and not hasattr(values, "shape") and not is_rows:
        return _consecutive(name, values), None
    values, order = token_order(store, values, f"Layer {name!r}")
    whole = as_activations(name, values)
    if vectors is not None:  # a NULL vector is not stored
        order = np.arange(whole.rows) if order is None else order
        order[np.isnan(vectors.to_numpy()).all(axis=1)[order]] = -1
    if order is not None:
        ids = np.flatnonzero(order >= 0)
        if not len(ids):
            raise ActstoreError(
                f"Layer {name!r} has no values. Give it some for at least one token."
            )
        return _reordered(whole, order[ids]), ids if len(ids) < len(order) else None
    if whole.rows != store.manifest.rows:
        raise ActstoreError(
            f"Layer {name!r} has {whole.rows:,} rows, but {store.root} has {store.manifest.rows:,} "
            "tokens. Give it one row per token, in order, without padding or special tokens."
        )
    return whole.chunks(), None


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
    """The rows `order` of the values, which are read into memory."""
    whole = np.concatenate([*values.arrays()])
    step = max(CHUNK_VALUES // values.units, 1)
    for start in range(0, len(order), step):
        yield whole[order[start : start + step]]
