"""Committing the segments of a capture."""

import time
import uuid
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace

from actstore.common.arrays import ceil_div
from actstore.common.errors import ActstoreError
from actstore.common.files import checksum, sync
from actstore.common.interrupts import uninterrupted
from actstore.store.format.layout import Layout
from actstore.store.format.manifest import (
    LAYERS,
    TABLES,
    UNFINISHED,
    Manifest,
    Part,
    Segment,
    Unfinished,
)
from actstore.store.format.validation import commit
from actstore.store.layers.layer import Layer
from actstore.store.layers.layer_writer import describe, place
from actstore.store.reader import Store
from actstore.store.tables.table_writer import place_part
from actstore.store.write import segments
from actstore.store.write.extension import Extension
from actstore.store.write.lock import WORK
from actstore.store.write.segments import Drafts, Plan


class Ledger:
    """Commits a capture's segments in any order, and at last the whole. Hold the store's lock."""

    def __init__(self, store: Store, capture: Unfinished, root: Path) -> None:
        self._store, self._root, rows = store, root, store.manifest.rows
        self._layouts = {name: Layout(self._root, spec) for name, spec in capture.layers.items()}
        self._folder = self._root / TABLES / UNFINISHED
        self._committed, self._is_changed = time.monotonic(), False
        work = self._root / WORK / uuid.uuid4().hex
        self.plan = Plan(self._root, work, rows, replace(capture, segments=[]))
        self.done = {own.number: own for own in self._sound(capture.segments)}

    @property
    def capture(self) -> Unfinished:
        return replace(self.plan.capture, segments=[self.done[n] for n in sorted(self.done)])

    def begin(self) -> None:
        resumes = self._store.manifest.capture is not None
        for layout in self._layouts.values():
            (layout.folder / "c").mkdir(parents=True, exist_ok=resumes)
            sync(layout.folder)
        sync(self._root / LAYERS)
        self.plan.work.mkdir(parents=True)
        self._commit(self.capture)

    def add(self, drafts: Drafts, input_crc32c: int) -> None:
        number, part = drafts.number, self._place(drafts)
        self.done[number] = Segment(number=number, input_crc32c=input_crc32c, columns=part)
        self._is_changed = True
        if time.monotonic() >= self._committed + segments.COMMIT_SECONDS:
            self._commit(self.capture)

    def save(self) -> None:
        """Keep what is done. If that is nothing, the capture leaves no trace."""
        if self._is_changed or not self.done:
            self._commit(self.capture if self.done else None)

    def finish(self, input_crc32c: int) -> None:
        """Commit the layers and columns as whole. The columns are gathered into a few parts."""
        self.save()
        capture, rows = self.capture, self.plan.rows
        assert sorted(self.done) == list(range(ceil_div(rows, capture.segment_rows)))
        noted = {"input_crc32c": input_crc32c}
        extension = Extension(self._store, "float32", capture.provenance | noted, self._root)
        try:
            for segment in capture.segments:
                if segment.columns:
                    extension.append_columns(self._columns(segment.columns))
            manifest = extension.finish([], list(capture.columns.values()))
        finally:
            extension.close()
        layers = dict(manifest.layers)
        for name, layout in self._layouts.items():
            self._describe(layout)
            layers[name] = replace(
                layout.spec, rows=rows, provenance=layout.spec.provenance | noted
            )
        self._publish(replace(manifest, layers=layers, capture=None))

    def _commit(self, capture: Unfinished | None) -> None:
        with uninterrupted():
            self._publish(replace(self._store.manifest, capture=capture))
            self._committed, self._is_changed = time.monotonic(), False

    def _place(self, drafts: Drafts) -> Part | None:
        for name, draft in drafts.shards.items():
            place(draft, self._layouts[name].path(drafts.number))
        return place_part(drafts.columns, self._folder, drafts.number) if drafts.columns else None

    def _columns(self, part: Part) -> pa.Table:
        with pq.ParquetFile(self._folder / part.file) as file:
            return file.read()

    def _describe(self, layout: Layout) -> None:
        describe(layout, self.plan.rows)

    def _publish(self, manifest: Manifest) -> None:
        commit(self._root, manifest)

    def _sound(self, listed: Sequence[Segment]) -> list[Segment]:
        """A segment whose files were lost since is done again."""
        return [*filter(self._is_there, listed)]

    def _is_there(self, segment: Segment) -> bool:
        last = np.array(self.plan.capture.span(segment.number, self.plan.rows)[-1:], np.int64)
        try:
            for name, spec in self.plan.capture.layers.items():
                Layer(self._root, name, spec).read(last, np.arange(1))
            part = segment.columns
            return part is None or checksum(self._folder / part.file) == part.crc32c
        except (ActstoreError, FileNotFoundError):
            return False
