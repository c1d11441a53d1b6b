"""Cutting a capture into segments, and computing one.

A segment's batches depend only on the text around its rows, so its values are the same whenever
and wherever it is computed. A sentence or window that crosses an edge is read on both sides.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import crc32c
import numpy as np
import pyarrow as pa
import safetensors.numpy
from torch import Tensor

from actstore.common.aliases import Advance
from actstore.common.arrays import Array, ceil_div
from actstore.common.background import Background
from actstore.ingest.capture.alignment import STATUSES, Aligned
from actstore.ingest.capture.chosen import between
from actstore.ingest.capture.edits.edit import Edit
from actstore.ingest.capture.forward import Forward, overlap
from actstore.ingest.capture.outputs.output import Collector, Output
from actstore.ingest.capture.summary import Summary
from actstore.ingest.capture.windows import chunks
from actstore.ingest.models.model import Feeding, Model
from actstore.store.write.segments import Drafts, Plan, SegmentWriter

# Windows are sorted by length within a chunk. One chunk is written while the next is computed.
CHUNK_VALUES = 1 << 26
CHUNK_ROWS = 1 << 14


class Job(NamedTuple):
    """The windows of a segment. Their rows may reach beyond it on both sides."""

    number: int
    rows: range
    windows: list[Aligned]
    input_crc32c: int
    held: Array | None  # the tokens of the segment that partial layers hold


class Done(NamedTuple):
    drafts: Drafts
    input_crc32c: int
    peaks: dict[str, Tensor]
    note: bytes  # the collectors' sums


class Cutter:
    """Groups windows into jobs, and keeps a checksum and a summary of all that it has seen."""

    def __init__(self, scores: bool = False, held: Array | None = None, start: int = 0) -> None:
        self._held = held  # the tokens of partial layers
        self.summary, self.checksum = Summary(), start
        self._scores = scores  # whether surprisal is captured

    def count(self, window: Aligned) -> None:
        """Add a window to the checksum."""
        parts = [array.astype("<i8").tobytes() for array in (window.ids, window.n_pieces)]
        if self._scores:  # so that a capture which left these pieces out is not continued
            parts.append(bytes(window.unclaimed))
        if self._held is not None:  # other tokens of the same sentences may be chosen
            parts.append(window.values.pieces.astype("<i8").tobytes())
        self.checksum = crc32c.crc32c(b"".join(parts), self.checksum)

    def jobs(self, windows: Iterable[Aligned], starts: Sequence[int], rows: int) -> Iterator[Job]:
        """Yield a job for each of the segments that start at these of the `rows`."""
        held: list[Aligned] = []
        edges = [*starts, rows]
        number = first = end = counted = 0
        for run in chunks(windows, 1):
            for window in run:
                self.count(window)
            start, end = end, end + _rows(run)
            held += run
            while edges[number] < rows and end >= edges[number + 1]:
                self.summary.add(held[counted:])
                span = range(edges[number], edges[number + 1])
                tokens = None if self._held is None else between(self._held, span)
                yield Job(number, range(first, end), held, self.checksum, tokens)
                number += 1
                first, held = (start, [*run]) if end > edges[number] else (end, [])
                counted = len(held)


@dataclass
class Runner:
    """All that a process needs, besides the model, to turn jobs into files."""

    plan: Plan
    feeding: Feeding
    outputs: list[Output]
    batch_tokens: int | None
    edits: Sequence[Edit] = ()

    def run(
        self,
        model: Model,
        job: Job,
        background: Background,
        accept: Callable[[Done], None],
        advance: Advance = lambda rows: None,
    ) -> None:
        """Compute a job and write it in the background, which calls `accept` when it is done."""
        capture, writer = self.plan.capture, SegmentWriter(self.plan, job.number)
        pool, span = capture.provenance["pool"], capture.span(job.number, self.plan.rows)
        model = model.with_special_ids(*capture.provenance["special_ids"])  # a chat's may differ
        forward = Forward(
            model, self.feeding, self.outputs, pool, self.batch_tokens, span, self.edits
        )

        def held_in(rows: range) -> Array | None:
            return None if job.held is None else between(job.held, rows)

        def write(rows: range, chunk: list[Aligned], arrays: dict[str, Any]) -> None:
            kept = overlap(rows, span)
            part = slice(kept.start - rows.start, kept.stop - rows.start)
            columns = _columns(capture.columns, chunk, part, arrays)
            writer.write(kept, arrays, columns, held_in(rows))
            if rows.stop == job.rows.stop:
                peaks = {n: peak for each in forward.collectors for n, peak in each.peaks.items()}
                accept(Done(writer.finish(), job.input_crc32c, peaks, _note(forward.collectors)))

        share = 1 if job.held is None else len(job.held) / len(span)
        units = max(int(sum(output.row_values(share) for output in self.outputs)), 1)
        # Chunks are equal, and a little too large rather than small, which would add padding.
        count = ceil_div(len(span), min(CHUNK_ROWS, CHUNK_VALUES // units + 1) * 5 // 4)
        rows = job.rows[:0]
        for chunk in chunks(job.windows, ceil_div(len(job.rows), count)):
            rows = range(rows.stop, rows.stop + _rows(chunk))
            background.then(write, rows, chunk, forward(chunk, rows.start, held_in(rows)))
            advance(len(overlap(rows, span)))


def total_sums(notes: Iterable[bytes]) -> dict[str, Array]:
    """Add up the sums of all segments, whenever and wherever they were computed."""
    totals: dict[str, Array] = {}
    for note in notes:
        sums = safetensors.numpy.load(note)
        totals |= {name: totals.get(name, 0) + sums[name] for name in sums}
    return totals


def _note(collectors: list[Collector]) -> bytes:
    sums = {name: array for collector in collectors for name, array in collector.sums.items()}
    return safetensors.numpy.save(sums) if sums else b""


def _rows(windows: list[Aligned]) -> int:
    return sum(len(window.status) for window in windows)


def _columns(
    names: dict[str, str], chunk: list[Aligned], part: slice, arrays: dict[str, Any]
) -> pa.Table:
    """The columns of this part of the chunk's rows, which `arrays` are for."""
    status = np.concatenate([window.status for window in chunk])[part]
    known = {
        "n_pieces": np.concatenate([window.n_pieces for window in chunk])[part].astype(np.int32),
        "alignment": pa.array(STATUSES).take(status),
    }
    return pa.table({n: known[role] if role in known else arrays[n] for role, n in names.items()})
