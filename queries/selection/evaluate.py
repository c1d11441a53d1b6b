"""The rows that DuckDB selected, taken in batch by batch for reductions to read."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError
from actstore.common.spill import Kept
from actstore.queries.selection.rows import Spool
from actstore.queries.sql.session import Session
from actstore.queries.vectors.sources import Labels

BATCH_ROWS = 1 << 20


@dataclass(frozen=True)
class Inputs:
    """The columns of the selection that one request reads."""

    row: str
    filter: str | None
    target: str | None
    label: str | None
    target_text: str = field(compare=False)

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.row, self.filter, self.target, self.label) if name]


class Selected:
    """`query` gives the columns of `wanted`, and `__group` if there are keys.

    With a label, a token's target is its place in the query's rows. `known` is False in a dry run
    that would have to read activations to know the rows.
    """

    def __init__(
        self, session: Session, query: str, wanted: Iterable[Inputs], groups: int, known: bool
    ) -> None:
        self.groups, self.known, self.size = groups, known, 0
        self.spools = {inputs: Spool(session.scratch) for inputs in wanted}
        self._labels: dict[str, list[Kept]] = {i.label: [] for i in self.spools if i.label}
        self._starts = [0]
        rows = min(session.resources.rows_per_task, BATCH_ROWS)
        for batch in session.stream(query, rows):
            for inputs, spool in self.spools.items():
                spool.add(*self._columns(batch, inputs))
            for name, kept in self._labels.items():
                kept.append(session.scratch.keep(_packed(batch.select([name]))))
            self.size += len(batch)
            self._starts.append(self.size)

    def labels(self, inputs: Inputs, results: Sequence[Kept]) -> Labels:
        """Those of the places that are in `results`."""
        assert inputs.label is not None
        places = np.unique(np.concatenate([np.empty(0), *map(np.unique, results)]))
        places = places[~np.isnan(places)]
        cuts = np.split(places.astype(np.int64), places.searchsorted(self._starts[1:-1]))
        found = [
            _unpacked(kept).take(own - start)
            for kept, own, start in zip(
                self._labels[inputs.label], cuts, self._starts, strict=False
            )
        ]
        return Labels(places, pa.concat_arrays(found))

    def _columns(
        self, batch: pa.RecordBatch, inputs: Inputs
    ) -> tuple[Array, Array | None, Array | None]:
        """Like SQL's aggregates, this leaves out the rows where an argument is NULL."""
        masks = [
            np.asarray(batch[name].is_valid()) for name in inputs.columns if batch[name].null_count
        ]
        if inputs.filter:
            masks.append(np.asarray(batch[inputs.filter].fill_null(False)))
        kept: Array | slice = np.flatnonzero(np.all(masks, axis=0)) if masks else slice(None)

        def column(name: str, dtype: type) -> Array:
            values = batch[name].fill_null(0) if batch[name].null_count else batch[name]
            return np.asarray(values, dtype)[kept]

        rows = column(inputs.row, np.int64)
        groups = column("__group", np.int64) if "__group" in batch.schema.names else None
        if inputs.label:
            return rows, groups, np.arange(self.size, self.size + len(batch), dtype=float)[kept]
        if not inputs.target:
            return rows, groups, None
        targets = column(inputs.target, np.float64)
        for bad in np.flatnonzero(~np.isfinite(targets))[:1]:
            raise ActstoreError(
                f"The target {inputs.target_text} is {targets[bad]} at token {rows[bad]}. Leave "
                "such tokens out, or make it NULL there."
            )
        return rows, groups, targets


def _packed(batch: pa.RecordBatch) -> Array:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return np.frombuffer(sink.getvalue(), np.uint8)


def _unpacked(kept: Kept) -> pa.Array:
    return pa.ipc.open_stream(pa.py_buffer(np.asarray(kept))).read_all()[0].combine_chunks()
