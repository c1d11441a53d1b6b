"""Adding layers and columns by segments, which any process may write and one process commits."""

import tempfile
import time
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace

from actstore.store import layout as tiling
from actstore.store.arrays import Activations
from actstore.store.destination import write_errors
from actstore.store.editing import WORK
from actstore.store.errors import ActstoreError
from actstore.store.extension import Extension
from actstore.store.files import checksum, sync
from actstore.store.interrupts import uninterrupted
from actstore.store.layer import Array, Layer
from actstore.store.layer_writer import ShardWriter, describe, place
from actstore.store.layout import STAMP, Layout, ceil_div
from actstore.store.manifest import (
    LAYERS,
    TABLES,
    UNFINISHED,
    LayerSpec,
    Manifest,
    Part,
    Segment,
    Unfinished,
    commit,
)
from actstore.store.reader import Store
from actstore.store.sharing.fenced import Fenced
from actstore.store.table_writer import place_part

COMMIT_SECONDS = 1  # at least, between commits
# The rows of tiles in a segment. A small store has smaller segments, to have about SEGMENTS.
FEWEST_BANDS, MOST_BANDS, SEGMENTS = 3, 16, 16


def plan_capture(
    store: Store,
    layers: Mapping[str, LayerSpec],
    columns: dict[str, str],
    provenance: dict[str, Any],
    most_rows: int,
) -> Unfinished:
    """Give the layers shards of equal rows, so that a segment is one shard of each."""
    rows, band = store.manifest.rows, tiling.TILE_ROWS
    bands = min(
        max(ceil_div(rows, band * SEGMENTS), FEWEST_BANDS),
        max(most_rows // band, 1),
        MOST_BANDS,
        *(spec.tile_rows_per_shard for spec in layers.values()),
    )
    return Unfinished(
        segment_rows=bands * band,
        layers={n: replace(s, rows=rows, tile_rows_per_shard=bands) for n, s in layers.items()},
        columns=columns,
        provenance=provenance,
    )


class Plan(NamedTuple):
    """What a process needs to write segments. Only the committing one touches a local store.

    With a `target`, `root` and `work` are any local folder, and shards are uploaded from there.
    """

    root: Path
    work: Path
    rows: int
    capture: Unfinished
    target: Fenced | None = None


class Drafts(NamedTuple):
    """The files of one attempt at a segment. After an upload, only its columns are left."""

    number: int
    shards: dict[str, Path]
    columns: Path | pa.Table | None


class SegmentWriter:
    """Its files have names of their own, so a segment can be tried again, or twice at once."""

    def __init__(self, plan: Plan, number: int) -> None:
        self._plan, self._number = plan, number
        self._span = plan.capture.span(number, plan.rows)
        self._next = self._span.start
        self._stem = f"{number}-{uuid.uuid4().hex[:12]}"
        self._shards: dict[str, ShardWriter] = {}
        self._columns: list[pa.Table] = []
        with write_errors(plan.root):  # the folder goes when this object does
            self._own = tempfile.TemporaryDirectory(dir=plan.work) if plan.target else None

    def write(self, rows: range, layers: Mapping[str, Array], columns: pa.Table) -> None:
        """Take the next `rows`. Those that belong to a neighbouring segment are left out."""
        start, stop = max(rows.start, self._span.start), min(rows.stop, self._span.stop)
        assert start == self._next
        own, self._next = slice(start - rows.start, stop - rows.start), stop
        self._columns.append(columns[own])
        with write_errors(self._plan.root):
            for index, (name, spec) in enumerate(self._plan.capture.layers.items()):
                Activations(name, layers[name][own]).check_range(spec.dtype, start)
                if name not in self._shards:
                    layout, draft = Layout(self._plan.root, spec), self._draft(str(index))
                    self._shards[name] = ShardWriter(layout, self._number, draft)
                self._shards[name].write(layers[name][own])

    def finish(self) -> Drafts:
        assert self._next == self._span.stop
        if self._plan.target:
            return self._upload(self._plan.target)
        columns = self._draft("parquet") if self._plan.capture.columns else None
        with write_errors(self._plan.root):
            if columns:
                pq.write_table(pa.concat_tables(self._columns), columns)
            shards = {name: shard.finish() for name, shard in self._shards.items()}
        return Drafts(self._number, shards, columns)

    def _upload(self, target: Fenced) -> Drafts:
        target.confirm()
        with write_errors(self._plan.root):
            for name, spec in self._plan.capture.layers.items():
                with (draft := self._shards[name].finish()).open("r+b") as file:
                    file.seek(STAMP.size)
                    file.write(bytes.fromhex(target.writer))  # no two runs' ETags may be equal
                target.put(Layout(Path(), spec).key(self._number), draft)
        columns = pa.concat_tables(self._columns) if self._plan.capture.columns else None
        return Drafts(self._number, {}, columns)

    def _draft(self, suffix: str) -> Path:
        return Path(self._own.name if self._own else self._plan.work, f"{self._stem}.{suffix}")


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
        if time.monotonic() >= self._committed + COMMIT_SECONDS:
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

    def _sound(self, segments: Sequence[Segment]) -> list[Segment]:
        """A segment whose files were lost since is done again."""
        return [*filter(self._is_there, segments)]

    def _is_there(self, segment: Segment) -> bool:
        last = np.array(self.plan.capture.span(segment.number, self.plan.rows)[-1:], np.int64)
        try:
            for name, spec in self.plan.capture.layers.items():
                Layer(self._root, name, spec).read(last, np.arange(1))
            part = segment.columns
            return part is None or checksum(self._folder / part.file) == part.crc32c
        except (ActstoreError, FileNotFoundError):
            return False
