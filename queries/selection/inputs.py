"""Sorting the batches of an evaluated selection into the rows that each aggregate reads."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from actstore.common.arrays import Array
from actstore.common.spill import Kept, Scratch
from actstore.queries.selection.evaluate import GROUP
from actstore.queries.selection.rows import SpilledRows
from actstore.queries.selection.targets import as_columns, as_numbers


@dataclass(frozen=True)
class Inputs:
    """The names of the selection's columns that one aggregate reads."""

    row: str  # the token's row in the layer
    filter: str | None  # of a FILTER clause
    target: str | None  # the other argument of corr and its like
    label: str | None  # what arg_max reports
    target_text: str = field(compare=False)  # for errors
    numbers: tuple[str, ...] = ()  # the columns of a program, which may be NULL

    @property
    def required(self) -> list[str]:
        return [name for name in (self.row, self.filter, self.target, self.label) if name]


class InputRows:
    """`rows` has the tokens for each of `wanted`. One with a label gets its position as target."""

    def __init__(
        self, batches: Iterable[pa.RecordBatch], wanted: Iterable[Inputs], scratch: Scratch
    ) -> None:
        self.size = 0
        self.rows = {inputs: SpilledRows(scratch) for inputs in wanted}
        self._labels: dict[str, list[Kept]] = {i.label: [] for i in self.rows if i.label}
        self._starts = [0]
        for batch in batches:
            for inputs, rows in self.rows.items():
                rows.add(*self._columns(batch, inputs))
            for name, kept in self._labels.items():
                kept.append(scratch.keep(_serialise(batch.select([name]))))
            self.size += len(batch)
            self._starts.append(self.size)

    def labels(self, name: str, results: Sequence[Kept]) -> tuple[Array, pa.Array]:
        """The positions that occur in `results`, ascending, and their values of a label."""
        places = np.unique(np.concatenate([np.empty(0), *map(np.unique, results)]))
        places = places[~np.isnan(places)]
        cuts = np.split(places.astype(np.int64), places.searchsorted(self._starts[1:-1]))
        found = [
            _deserialise(kept).take(cut - start)
            for kept, cut, start in zip(self._labels[name], cuts, self._starts, strict=False)
        ]
        return places, pa.concat_arrays(found)

    def _columns(
        self, batch: pa.RecordBatch, inputs: Inputs
    ) -> tuple[Array, Array | None, Array | None]:
        """Like SQL's aggregates, this leaves out the rows where an argument is NULL."""
        masks = [
            np.asarray(batch[name].is_valid()) for name in inputs.required if batch[name].null_count
        ]
        if inputs.filter:
            masks.append(np.asarray(batch[inputs.filter].fill_null(False)))
        kept = np.flatnonzero(np.all(masks, axis=0)) if masks else None

        def column(name: str) -> pa.Array:
            return batch[name] if kept is None else batch[name].take(kept)

        rows = np.asarray(column(inputs.row), np.int64)
        groups = np.asarray(column(GROUP), np.int64) if GROUP in batch.schema.names else None
        targets = None
        if inputs.label:
            targets = (np.arange(len(batch)) if kept is None else kept) + float(self.size)
        elif inputs.target:
            targets = as_numbers(column(inputs.target), f"The target {inputs.target_text}", rows)
        if inputs.numbers:
            first = np.zeros(len(rows)) if targets is None else targets
            targets = np.column_stack([first, *as_columns([*map(column, inputs.numbers)])])
        return rows, groups, targets


def _serialise(batch: pa.RecordBatch) -> Array:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return np.frombuffer(sink.getvalue(), np.uint8)


def _deserialise(kept: Kept) -> pa.Array:
    return pa.ipc.open_stream(pa.py_buffer(np.asarray(kept))).read_all()[0].combine_chunks()
