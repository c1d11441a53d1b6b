"""Adding columns and spans to a store."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from actstore.common.errors import ActstoreError
from actstore.common.mismatches import report_mismatches
from actstore.common.progress import say
from actstore.queries.data import Data
from actstore.queries.derive.columns import values_of
from actstore.queries.derive.join import Join
from actstore.queries.derive.units import merged, rows_by_layer
from actstore.store.reader import Store
from actstore.store.write.extension import extending

BATCH_ROWS = 1 << 16

NewColumn = tuple[str, Iterator[pa.Array]]  # a name, and a value for each token in order


def annotate(
    data: Data,
    sources: Mapping[str, Any],
    table: pa.Table | None,
    keys: Sequence[str] | None,
    spans: pa.Table | None,
    units: pa.Table | None,
    *,
    skip_bad: bool,
    overwrite: bool,
    progress: bool,
) -> None:
    """Add a column for each of `sources`, those of `table` and `units`, and placed `spans`."""
    by_layer = {} if units is None else rows_by_layer(data.store, units, skip_bad)
    columns = [(name, values_of(data, name, given)) for name, given in sources.items()]
    if table is not None:
        join = Join(data, table, keys)
        report_mismatches("the table", *join.mismatches(), skip_bad)
        columns += [(name, join.values(name)) for name in join.columns]
    provenance = {"sql": {name: text for name, text in sources.items() if isinstance(text, str)}}
    add_columns(data.store, columns, provenance, overwrite, progress, spans, by_layer)


def add_columns(
    store: Store,
    columns: Sequence[NewColumn],
    provenance: dict[str, Any],
    overwrite: bool,
    progress: bool,
    spans: pa.Table | None = None,
    units: Mapping[str, pa.Table] | None = None,
) -> None:
    """Commit together the columns, the spans, and rows for the units of each layer."""
    names, rows = [name for name, _ in columns], store.manifest.rows
    filled = np.zeros(len(names), np.int64)
    with extending(store, provenance, columns=names, overwrite=overwrite) as extension:
        for layer, given in (units or {}).items():
            extension.units[layer] = merged(extension.store, layer, given, overwrite)
        for arrays in side_by_side([stream for _, stream in columns], names, rows):
            extension.append_columns(dict(zip(names, arrays, strict=True)))
            filled += [len(array) - array.null_count for array in arrays]
        if spans is not None:
            extension.append_spans(spans)
    for name, count in zip(names, filled, strict=True):
        say(f"Added {name!r}: {count:,} of {rows:,} tokens have a value.", progress)
    if spans is not None:
        say(f"Added {len(spans):,} spans.", progress)
    for layer, table in extension.units.items():
        for name, column in zip(table.column_names, table.columns, strict=True):
            have = f"{len(column) - column.null_count:,} of {len(column):,}"
            say(f"Added {name!r}: {have} units of {layer} have a value.", progress)


def side_by_side(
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
