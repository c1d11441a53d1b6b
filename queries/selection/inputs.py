"""Sorting the batches of an evaluated selection into the rows that each aggregate reads."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from actstore.common.arrays import Array
from actstore.common.spill import Kept, Scratch
from actstore.queries.selection.evaluate import GROUP
from actstore.queries.selection.range_query import Coverage, RangeQuery
from actstore.queries.selection.rows import (
    DescribedRows,
    Description,
    SelectedRows,
    SpilledRows,
    ranges_of,
)
from actstore.queries.selection.stored import deserialise, serialise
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


class StoredInputs:
    """`rows` has the tokens for each of `wanted`. One with a label gets its position as target."""

    def __init__(
        self, batches: Iterable[pa.RecordBatch], wanted: Iterable[Inputs], scratch: Scratch
    ) -> None:
        self.rows = {inputs: SpilledRows(scratch) for inputs in wanted}
        self._labels: dict[str, list[Kept]] = {i.label: [] for i in self.rows if i.label}
        self._starts = [0]
        for batch in batches:
            for inputs, rows in self.rows.items():
                rows.add(*_rows_of(batch, inputs, self._starts[-1]))
            for name, kept in self._labels.items():
                kept.append(scratch.keep(serialise(batch.select([name]))))
            self._starts.append(self._starts[-1] + len(batch))

    @property
    def is_empty(self) -> bool:
        return not self._starts[-1]

    def labels(self, inputs: Inputs, results: Sequence[Kept]) -> tuple[Array, pa.Array]:
        """The targets that occur in `results`, ascending, and the label of each."""
        assert inputs.label
        places = _occurring(results)
        cuts = np.split(places.astype(np.int64), places.searchsorted(self._starts[1:-1]))
        found = [
            deserialise(kept)[0].take(cut - start)
            for kept, cut, start in zip(
                self._labels[inputs.label], cuts, self._starts, strict=False
            )
        ]
        return places, pa.concat_arrays(found)


class DescribedInputs:
    """The same from a description. A token with a label gets its id as target."""

    def __init__(
        self, query: RangeQuery, wanted: Mapping[Inputs, Coverage], scratch: Scratch
    ) -> None:
        self._query, self.rows = query, dict[Inputs, DescribedRows]()
        for inputs, coverage in wanted.items():
            read = Description(functools.partial(_read, query, inputs), query.resources.range_rows)
            self.rows[inputs] = DescribedRows(read, coverage, scratch)

    def labels(self, inputs: Inputs, results: Sequence[Kept]) -> tuple[Array, pa.Array]:
        ids, step = _occurring(results), self._query.resources.range_rows
        found = [self._query.between(0, 0)[inputs.label]]
        for rows in ranges_of(np.unique(ids // step), step):
            some = ids[slice(*ids.searchsorted([rows.start, rows.stop]))]
            table = self._query.between(int(some[0]), int(some[-1]) + 1)
            found.append(table[inputs.label].filter(np.isin(table[inputs.row], some)))
        return ids, pa.concat_arrays([column.combine_chunks() for column in found])


def _occurring(results: Sequence[Kept]) -> Array:
    targets = np.unique(np.concatenate([np.empty(0), *map(np.unique, results)]))
    return targets[~np.isnan(targets)]


def _read(query: RangeQuery, inputs: Inputs, first: int, stop: int) -> SelectedRows:
    return SelectedRows.of(*_rows_of(query.between(first, stop), inputs, None))


def _rows_of(
    batch: pa.RecordBatch | pa.Table, inputs: Inputs, position: int | None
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
    targets: Array | None = None
    if inputs.label and position is None:
        targets = rows.astype(np.float64)
    elif inputs.label and position is not None:
        targets = (np.arange(len(batch)) if kept is None else kept) + float(position)
    elif inputs.target:
        targets = as_numbers(column(inputs.target), f"The target {inputs.target_text}", rows)
    if inputs.numbers:
        first = np.zeros(len(rows)) if targets is None else targets
        targets = np.column_stack([first, *as_columns([*map(column, inputs.numbers)])])
    return rows, groups, targets
