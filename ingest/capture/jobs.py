"""Cutting a capture into segments, and computing one.

A segment's batches depend only on the text around its rows, so its values are the same whenever
and wherever it is computed. A sentence or window that crosses an edge is read on both sides.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import crc32c
import numpy as np
import pyarrow as pa
from torch import Tensor

from actstore.common.aliases import Advance
from actstore.common.arrays import ceil_div
from actstore.common.background import Background
from actstore.ingest.capture.alignment import STATUSES, Aligned
from actstore.ingest.capture.features import Encoders
from actstore.ingest.capture.forward import GUESS, Forward, overlap
from actstore.ingest.capture.passes import Passes
from actstore.ingest.capture.summary import Summary
from actstore.ingest.capture.windows import chunks
from actstore.ingest.models.model import Feeding, Model
from actstore.ingest.models.survey import OUTPUT, Site
from actstore.ingest.sae.sae import SAE
from actstore.store.write.segments import Drafts, Plan, SegmentWriter

# Windows are sorted by length within a chunk. One chunk is written while the next is computed.
CHUNK_VALUES = 1 << 26
CHUNK_ROWS = 1 << 14
SPARSE_UNITS = 1024  # a row of a sparse layer is taken to need the room of so many dense values


class Job(NamedTuple):
    """The windows of a segment. Their rows may reach beyond it on both sides."""

    number: int
    rows: range
    windows: list[Aligned]
    input_crc32c: int


class Done(NamedTuple):
    drafts: Drafts
    input_crc32c: int
    peaks: dict[str, Tensor]
    note: bytes  # of the SAEs' fits


class Cutter:
    """Groups windows into jobs, and keeps a checksum and a summary of all that it has seen."""

    def __init__(self, scores: bool = False) -> None:
        self.summary, self.checksum = Summary(), 0
        self._scores = scores  # whether surprisal is captured

    def jobs(self, windows: Iterable[Aligned], size: int, rows: int) -> Iterator[Job]:
        """Yield a job for each segment of `size` rows."""
        held: list[Aligned] = []
        number = first = end = counted = 0
        for run in chunks(windows, 1):
            for window in run:
                for array in (window.ids, window.n_pieces):
                    self.checksum = crc32c.crc32c(array.astype("<i8").data, self.checksum)
                if self._scores:  # so that a capture which left these pieces out is not continued
                    self.checksum = crc32c.crc32c(bytes(window.unclaimed), self.checksum)
            start, end = end, end + _rows(run)
            held += run
            while number * size < rows and end >= min((number + 1) * size, rows):
                self.summary.add(held[counted:])
                yield Job(number, range(first, end), held, self.checksum)
                number += 1
                first, held = (start, [*run]) if end > number * size else (end, [])
                counted = len(held)


@dataclass
class Runner:
    """All that a process needs, besides the model, to turn jobs into files."""

    plan: Plan
    feeding: Feeding
    sites: dict[str, Site]
    batch_tokens: int | None
    saes: dict[str, SAE]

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
        passes, encoders = Passes(model, self.feeding, self.sites), Encoders(self.saes)
        forward = Forward(passes, pool, self.batch_tokens, capture.columns, span, encoders)

        def write(rows: range, chunk: list[Aligned], arrays: dict[str, Any]) -> None:
            kept = overlap(rows, span)
            part = slice(kept.start - rows.start, kept.stop - rows.start)
            writer.write(kept, arrays, _columns(model, capture.columns, chunk, part, arrays))
            if rows.stop == job.rows.stop:
                accept(Done(writer.finish(), job.input_crc32c, forward.peaks, encoders.note()))

        widths = {name: spec.units for name, spec in capture.layers.items()}
        units = max(sum((widths | dict.fromkeys(self.saes, SPARSE_UNITS)).values()), 1)
        # Chunks are equal, and a little too large rather than small, which would add padding.
        count = ceil_div(len(span), min(CHUNK_ROWS, CHUNK_VALUES // units + 1) * 5 // 4)
        rows = job.rows[:0]
        for chunk in chunks(job.windows, ceil_div(len(job.rows), count)):
            rows = range(rows.stop, rows.stop + _rows(chunk))
            background.then(write, rows, chunk, forward(chunk, rows.start))
            advance(len(overlap(rows, span)))


def _rows(windows: list[Aligned]) -> int:
    return sum(len(window.status) for window in windows)


def _columns(
    model: Model, names: dict[str, str], chunk: list[Aligned], part: slice, arrays: dict[str, Any]
) -> pa.Table:
    """The columns of this part of the chunk's rows, which `arrays` are for."""
    status = np.concatenate([window.status for window in chunk])[part]
    known = {
        "n_pieces": np.concatenate([window.n_pieces for window in chunk])[part].astype(np.int32),
        "alignment": pa.array(STATUSES).take(status),
        "surprisal": arrays.get(OUTPUT),
        "prediction": model.name_outputs(arrays[GUESS]) if GUESS in arrays else None,
    }
    return pa.table({name: known[role] for role, name in names.items()})
