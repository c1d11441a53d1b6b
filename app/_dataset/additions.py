"""Adding to a store without a model: columns, spans, and layers from elsewhere."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.dataset

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError
from actstore.common.files import local_path
from actstore.common.mismatches import report_mismatches
from actstore.common.progress import progress_bar, say
from actstore.common.resources import Resources
from actstore.ingest.corpus.user_tables import read_table
from actstore.ingest.spans import files as placing
from actstore.ingest.spans import tables
from actstore.queries.derive import columns as annotation
from actstore.queries.derive.join import Join
from actstore.store.layers.activations import CHUNK_VALUES, Activations
from actstore.store.layers.layer_group import storage_dtype
from actstore.store.reader import Store
from actstore.store.tables.columns import to_table
from actstore.store.tokens.indexes import split_token_ids, token_order
from actstore.store.write.announce import announce_layers
from actstore.store.write.extension import extending

BATCH_ROWS = 1 << 16


def annotate(
    store: Store,
    resources: Resources,
    columns: Mapping[str, Any] | None,
    *,
    table: Any,
    on: str | Sequence[str] | None,
    spans: Any,
    kind: str | None,
    skip_bad: bool,
    overwrite: bool,
    progress: bool,
) -> None:
    if not isinstance(columns, Mapping | None) or not (
        columns or table is not None or spans is not None
    ):
        raise ActstoreError(
            "Give something to add: columns such as {'is_noun': \"pos = 'NN'\"} (--column "
            "NAME=SQL), table= (--table) or spans= (--spans)."
        )
    sources = dict(columns or {})
    names = list(sources)
    streams = [annotation.values_of(store, resources, *item) for item in sources.items()]
    keys = [key.strip() for key in on.split(",")] if isinstance(on, str) else on
    if table is not None:
        join = Join(store, resources, _table(table, "table"), keys)
        report_mismatches("the table", *join.mismatches(), skip_bad)
        names += join.columns
        streams += map(join.values, join.columns)
    placed = None if spans is None else _spans(store, spans, kind, keys or (), skip_bad)
    provenance = {"sql": {name: text for name, text in sources.items() if isinstance(text, str)}}
    filled = np.zeros(len(names), np.int64)
    with extending(store, provenance, columns=names, overwrite=overwrite) as extension:
        for arrays in _side_by_side(streams, names, store.manifest.rows):
            extension.append_columns(dict(zip(names, arrays, strict=True)))
            filled += [len(array) - array.null_count for array in arrays]
        if placed is not None:
            extension.append_spans(placed)
    for name, count in zip(names, filled, strict=True):
        say(f"Added {name!r}: {count:,} of {store.manifest.rows:,} tokens have a value.", progress)
    if placed is not None:
        say(f"Added {len(placed):,} spans.", progress)


def _side_by_side(
    streams: list[Iterator[pa.Array]], names: list[str], rows: int
) -> Iterator[list[pa.Array]]:
    """Equal slices of streams that come in batches of different lengths."""
    held = [pa.nulls(0) for _ in streams]
    done = 0
    while streams:
        for number, stream in enumerate(streams):
            if not len(held[number]):
                held[number] = next(filter(len, stream), pa.nulls(0))
            if (done < rows) != bool(len(held[number])):
                count = f"only {done:,}" if done < rows else f"more than {done:,}"
                raise ActstoreError(
                    f"Column {names[number]!r} has {count} values, for {rows:,} tokens. Give it "
                    "one for each, in order."
                )
        if done == rows:
            return
        size = min(rows - done, BATCH_ROWS, *map(len, held))
        yield [array[:size] for array in held]
        held, done = [array[size:] for array in held], done + size


def _table(source: Any, argument: str) -> pa.Table:
    table = read_table(local_path(source)) if isinstance(source, str | os.PathLike) else source
    table = table.to_table() if isinstance(table, pyarrow.dataset.Dataset) else table
    return to_table(table, argument)


def _spans(
    store: Store, source: Any, kind: str | None, on: Sequence[str], skip_bad: bool
) -> pa.Table:
    if isinstance(source, str | os.PathLike):
        placed, faults = placing.from_path(store, local_path(source), kind, on, skip_bad)
    else:
        placed, faults = tables.from_table(store, _table(source, "spans"), kind, on)
    report_mismatches("the source of the spans", faults, len(faults), skip_bad)
    return placing.new_only(store, placed)


def add_layer(
    store: Store, name: str, values: Any, dtype: Any, provenance: dict[str, Any], progress: bool
) -> None:
    dtype, batches = storage_dtype(dtype), _batches(store, name, values)
    with extending(store, provenance, layers=[name], dtype=dtype) as extension:
        head = list(itertools.islice(batches, 1))
        for batch in head:
            announce_layers(store, {name: Activations(name, batch).units}, dtype, progress)
        with progress_bar("Writing", store.manifest.rows, progress) as advance:
            for batch in itertools.chain(head, batches):
                extension.append_layers({name: batch})
                advance(len(batch))


def _batches(store: Store, name: str, values: Any) -> Iterator[Any]:
    is_rows = isinstance(values, list | tuple) and all(np.ndim(row) < 2 for row in values[:1])
    if isinstance(values, Iterable) and not hasattr(values, "shape") and not is_rows:
        yield from _consecutive(name, values)
        return
    values, order = token_order(store, values, f"Layer {name!r}")
    whole = Activations(name, values)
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
        yield batch
        first += len(batch)


def _reordered(values: Activations, order: Array) -> Iterator[Array]:
    """The rows `order` of the values, which are read into memory. -1 gives a missing row."""
    whole = np.concatenate([*values.chunks(), np.full((1, values.units), np.nan, np.float32)])
    step = max(CHUNK_VALUES // values.units, 1)
    for start in range(0, len(order), step):
        yield whole[order[start : start + step]]
