"""A capture into a store on S3. Whoever computes a segment uploads its shards."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace

from actstore.common.disk import write_errors
from actstore.common.errors import ActstoreError, DamageError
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
from actstore.store.format.privacy import scrubbed
from actstore.store.io.cache import in_order
from actstore.store.io.folder import Folder
from actstore.store.layers.shard_file import ShardFile
from actstore.store.reader import Store
from actstore.store.tables.part import PartFile
from actstore.store.tables.table_writer import place_part
from actstore.store.write.extension import as_only_writer
from actstore.store.write.fencing import Fenced
from actstore.store.write.ledger import Ledger
from actstore.store.write.segments import Drafts


@contextmanager
def capturing(store: Store) -> Iterator[Store]:
    """The store as it now is. A folder is locked; a bucket is claimed by the first commit."""
    if isinstance(store.place, Folder):
        with as_only_writer(store) as current:
            yield current
    else:
        with write_errors(Path(tempfile.gettempdir())):
            yield Store(store.place)


@contextmanager
def ledger_of(store: Store, capture: Unfinished) -> Iterator[Ledger]:
    if isinstance(store.place, Folder):
        yield Ledger(store, capture, store.root)
        return
    layers = {n: replace(s, provenance=scrubbed(s.provenance)) for n, s in capture.layers.items()}
    capture = replace(capture, layers=layers, provenance=scrubbed(capture.provenance))
    with tempfile.TemporaryDirectory() as root:
        ledger = _BucketLedger(store, capture, Path(root))
        try:
            yield ledger
        finally:
            if ledger.is_claimed:
                ledger.target.tidy_up([spec.folder for spec in layers.values()])


def drop_unfinished(store: Store) -> list[str]:
    """Give up the capture, and return the names that it had begun."""
    manifest, target = store.manifest, Fenced(store.place)
    assert manifest.capture is not None
    target.claim(manifest, replace(manifest, capture=None))
    target.tidy_up([spec.folder for spec in manifest.capture.layers.values()])
    return manifest.unfinished


class _BucketLedger(Ledger):
    """Its root is a temporary folder, where files wait for their upload."""

    def __init__(self, store: Store, capture: Unfinished, root: Path) -> None:
        self.target, self.is_claimed = Fenced(store.place), False
        super().__init__(store, capture, root)
        self.plan = self.plan._replace(work=root, target=self.target)

    def begin(self) -> None:
        seen = self._store.manifest
        for spec in [] if seen.capture else self.plan.capture.layers.values():
            if self.target.etag(f"{LAYERS}/{spec.folder}/zarr.json"):
                raise ActstoreError(
                    f"{self._store.root}/{LAYERS}/{spec.folder} holds an array that is no layer "
                    "of the store. Delete it, or give the capture a --prefix (prefix= in Python)."
                )
        (self._root / TABLES).mkdir()
        self.target.claim(seen, replace(seen, capture=self.capture))
        self.is_claimed = True

    def save(self) -> None:
        if self.is_claimed:
            super().save()

    def _place(self, drafts: Drafts) -> Part | None:
        """Two attempts at a segment may differ by rounding, so its checksum is taken here."""
        if drafts.columns is None:
            return None
        pq.write_table(drafts.columns, draft := self._root / "columns")
        part = place_part(draft, self._folder, drafts.number)
        self._upload_tables()
        return part

    def _columns(self, part: Part) -> pa.Table:
        file = PartFile(self._store.place, UNFINISHED, part, 0)
        schema = file.schema
        return pa.concat_tables(
            file.read(own, schema, schema.names) for _, own in file.groups(schema)
        )

    def _describe(self, layout: Layout) -> None:
        self.target.describe(layout, self.plan.rows)

    def _publish(self, manifest: Manifest) -> None:
        self._upload_tables()
        if whole := [own for name, own in self._layouts.items() if name in manifest.layers]:
            self.target.relist({own.spec.folder: own.zarr_metadata(manifest.rows) for own in whole})
        self.target.commit(manifest)

    def _upload_tables(self) -> None:
        for draft in sorted(self._root.glob(f"{TABLES}/*/*.parquet")):
            self.target.put(draft.relative_to(self._root).as_posix(), draft)

    def _sound(self, listed: Sequence[Segment]) -> list[Segment]:
        found = in_order(partial(self._has_shards, segment) for segment in listed)
        kept = [segment for segment, is_there in zip(listed, found, strict=True) if is_there]
        return [own for own in kept if own.columns is None or self._has_part(own.columns)]

    def _has_shards(self, segment: Segment) -> bool:
        try:
            for layout in self._layouts.values():
                ShardFile(self._store.place, layout, segment.number)
        except DamageError:
            return False
        return True

    def _has_part(self, part: Part) -> bool:
        try:
            self._columns(part)
        except DamageError:
            return False
        return True
