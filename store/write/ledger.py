"""Committing the segments of a capture, in a folder or on S3."""

import itertools
import tempfile
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace

from actstore.common.arrays import Array
from actstore.common.disk import write_errors
from actstore.common.errors import DamageError
from actstore.common.interrupts import uninterrupted
from actstore.store.format.layout import layout_of
from actstore.store.format.manifest import TABLES, UNFINISHED, Part, Segment, Unfinished
from actstore.store.format.privacy import scrubbed
from actstore.store.io.cache import in_order
from actstore.store.layers.kinds import open_layer
from actstore.store.layers.layer_writer import place
from actstore.store.reader import Store
from actstore.store.tables.part import PartFile
from actstore.store.tables.table_writer import place_part
from actstore.store.write import segments
from actstore.store.write.extension import Extension, as_only_writer
from actstore.store.write.fencing import Fenced
from actstore.store.write.lock import WORK
from actstore.store.write.segments import Drafts, Plan
from actstore.store.write.target import Locked
from actstore.store.write.unit_columns import with_unit_columns

NOTE = "segment note"  # no column of tokens has such a name


@contextmanager
def capturing(store: Store) -> Iterator[Store]:
    """Give the store as it now is. A folder is locked; a bucket is claimed by the first commit."""
    if store.place.is_local:
        with as_only_writer(store) as current:
            yield current
    else:
        with write_errors(Path(tempfile.gettempdir())):
            yield Store(store.place)


@contextmanager
def ledger_of(store: Store, capture: Unfinished) -> Iterator["Ledger"]:
    """Open the ledger of a capture. Call this inside `capturing`."""
    rows = store.manifest.rows
    if store.place.is_local:
        work = store.root / WORK / uuid.uuid4().hex
        yield Ledger(store, Plan(store.root, work, rows, capture), Locked(store.place, work))
        return
    layers = {n: replace(s, provenance=scrubbed(s.provenance)) for n, s in capture.layers.items()}
    capture = replace(capture, layers=layers, provenance=scrubbed(capture.provenance))
    with tempfile.TemporaryDirectory() as folder:
        target = Fenced(store.place, work := Path(folder))
        try:
            yield Ledger(store, Plan(work, work, rows, capture, target), target)
        finally:
            if target.is_claimed:
                target.tidy_up([spec.folder for spec in layers.values()])


class Ledger:
    """Commits a capture's segments in any order, and at last the whole."""

    def __init__(self, store: Store, plan: Plan, target: Locked | Fenced) -> None:
        self._store, self._target, listed = store, target, plan.capture.segments
        self.plan = plan._replace(capture=replace(plan.capture, segments=[]))
        self._specs = dict(plan.capture.layers)  # with the rounding of the segments so far
        self._layouts = {n: layout_of(plan.root, spec) for n, spec in plan.capture.layers.items()}
        self._committed, self._is_changed = time.monotonic(), False
        # A segment whose files were lost since is done again.
        found = in_order(partial(self._has_shards, segment) for segment in listed)
        kept = [*itertools.compress(listed, found)]
        self.done = {segment.number: segment for segment in kept if self._has_columns(segment)}

    @property
    def capture(self) -> Unfinished:
        done = [self.done[n] for n in sorted(self.done)]
        return replace(self.plan.capture, layers=dict(self._specs), segments=done)

    def begin(self) -> None:
        seen = self._store.manifest
        self._target.begin(seen, replace(seen, capture=self.capture))
        self._committed = time.monotonic()

    def add(self, drafts: Drafts, input_crc32c: int, note: bytes = b"") -> None:
        """Accept a segment. Attempts may differ by rounding, so its checksum is taken here.

        A `note` is kept with the segment's columns until the capture is finished.
        """
        number, part, columns = drafts.number, None, drafts.columns
        if note:
            notes = pa.array([note] + [None] * (len(columns or [note]) - 1), pa.binary())
            columns = columns.append_column(NOTE, notes) if columns else pa.table({NOTE: notes})
        for name, draft in drafts.shards.items():
            place(draft, self._layouts[name].path(number))
        if columns is not None:
            pq.write_table(columns, draft := self.plan.work / "columns")
            part = place_part(draft, self.plan.root / TABLES / UNFINISHED, number)
            self._target.put_tables()
        self.done[number] = Segment(number=number, input_crc32c=input_crc32c, columns=part)
        for name, spec in self._specs.items():
            self._specs[name] = spec.with_error(spec.error.beside(drafts.rounding[name]))
        self._is_changed = True
        if time.monotonic() >= self._committed + segments.COMMIT_SECONDS:
            self._commit(self.capture)

    def notes(self) -> Iterator[bytes]:
        """The notes of the segments that are done, in order. All have one, or none has."""
        tables = (self._columns(each.columns) for each in self.capture.segments if each.columns)
        noted = itertools.takewhile(lambda table: NOTE in table.column_names, tables)
        return (table[NOTE][0].as_py() for table in noted)

    def save(self) -> None:
        """Keep what is done. If that is nothing, the capture leaves no trace."""
        if self._target.is_claimed and (self._is_changed or not self.done):
            self._commit(self.capture if self.done else None)

    def finish(
        self,
        input_crc32c: int,
        units: Mapping[str, Any] | None = None,
        provenance: Mapping[str, dict[str, Any]] | None = None,
        token_ids: Array | None = None,
    ) -> None:
        """Commit the layers and columns as whole. The columns are gathered into a few parts.

        `units` gives some of the layers a table with a row for each of their units, and
        `provenance` what is known of them only now. Partial layers hold the `token_ids`.
        """
        self.save()
        capture, rows = self.capture, self.plan.rows
        assert sorted(self.done) == list(range(len(capture.first_tokens(rows))))
        noted = {"input_crc32c": input_crc32c}
        extension = Extension(self._store, "float32", capture.provenance | noted, self.plan.root)
        for segment in capture.segments:
            if segment.columns and capture.columns:
                columns = self._columns(segment.columns).select([*capture.columns.values()])
                extension.append_columns(columns)
        manifest = extension.finish([], list(capture.columns.values()))
        layers, arrays = dict(manifest.layers), {}
        for name, spec in capture.layers.items():
            self._target.describe(self._layouts[name], spec.stored.rows, token_ids)
            arrays[spec.folder] = self._layouts[name].zarr_metadata(spec.stored.rows)
            known = spec.provenance | noted | scrubbed((provenance or {}).get(name, {}))
            whole = replace(spec, rows=rows, provenance=known)
            layers[name] = open_layer(self._store.place, name, whole).measured()
        manifest = replace(manifest, layers=layers, capture=None)
        manifest = with_unit_columns(self._store, manifest, self.plan.root, units or {})
        self._target.put_tables()
        if arrays:
            self._target.relist(arrays)
        self._target.commit(manifest)

    def _commit(self, capture: Unfinished | None) -> None:
        with uninterrupted():
            self._target.commit(replace(self._store.manifest, capture=capture))
            self._committed, self._is_changed = time.monotonic(), False

    def _columns(self, part: Part) -> pa.Table:
        return pa.concat_tables(PartFile(self._store.place, UNFINISHED, part, 0).tables())

    def _has_shards(self, segment: Segment) -> bool:
        try:
            for layout in self._layouts.values():
                self._target.check_shard(layout, segment.number)
        except DamageError:
            return False
        return True

    def _has_columns(self, segment: Segment) -> bool:
        try:
            if segment.columns:
                self._columns(segment.columns)
        except DamageError:
            return False
        return True
