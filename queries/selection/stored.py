"""A selection that was evaluated as a whole, and is read back by ranges of tokens."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from actstore.common import settings
from actstore.common.arrays import Array, ceil_div
from actstore.common.spill import Kept, Scratch
from actstore.queries.selection.range_query import Coverage


class _Run(NamedTuple):
    least: int
    greatest: int
    content: Kept


class StoredQuery:
    """Keeps one batch or more, in any order, whose first column is token_id. They may spill."""

    def __init__(self, batches: Iterable[pa.RecordBatch], rows: int, scratch: Scratch) -> None:
        step = settings.sizes.tile_rows
        self.coverage = Coverage(rows, step, np.zeros(ceil_div(rows, step), np.int64))
        self._runs: list[_Run] = []
        for batch in batches:
            self._empty = batch.schema.empty_table()
            if len(batch):
                ids = np.asarray((batch := _in_order(batch))[0])
                self.coverage.counts[:] += np.bincount(ids // step, None, ceil_div(rows, step))
                self._runs.append(_Run(ids[0], ids[-1], scratch.keep(serialise(batch))))

    def between(self, first: int, stop: int) -> pa.Table:
        """The selected tokens from `first` up to `stop`, in order."""
        parts = []
        for run in self._runs:
            if first <= run.greatest and run.least < stop:
                batch = deserialise(run.content)
                start, end = np.asarray(batch[0]).searchsorted([first, stop])
                # Copied, so that the whole runs do not stay mapped.
                parts.append(pa.concat_batches([batch[start:end]]))
        return _in_order(pa.Table.from_batches(parts)) if parts else self._empty


def _in_order(table: pa.RecordBatch | pa.Table) -> pa.RecordBatch | pa.Table:
    ids = np.asarray(table[0])
    return table.take(np.argsort(ids, kind="stable")) if (ids[1:] < ids[:-1]).any() else table


def serialise(batch: pa.RecordBatch) -> Array:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return np.frombuffer(sink.getvalue(), np.uint8)


def deserialise(kept: Kept) -> pa.RecordBatch:
    return pa.ipc.open_stream(pa.py_buffer(np.asarray(kept))).read_next_batch()
