"""The place that a copy or a capture writes to."""

from pathlib import Path

import numpy as np

from actstore.common.arrays import Array
from actstore.common.files import sync
from actstore.common.interrupts import uninterrupted
from actstore.store.format.layout import Layout, encode_ids
from actstore.store.format.manifest import LAYERS, TABLES, Manifest
from actstore.store.format.validation import commit
from actstore.store.format.zarr_group import Json
from actstore.store.io.place import Place
from actstore.store.layers.kinds import open_layer


class Target:
    """Files are made in the local folder `work`, and then moved to `place`, each one whole."""

    def __init__(self, place: Place, work: Path) -> None:
        self.place, self.work = place, work

    def put(self, key: str, draft: Path) -> None:
        self.place.put(key, draft)

    def write(self, key: str, content: bytes) -> None:
        (draft := self.work / "draft").write_bytes(content)
        self.put(key, draft)

    def put_tables(self) -> None:
        """Move the Parquet files that wait in `work`."""
        for draft in sorted(self.work.glob(f"{TABLES}/*/*.parquet")):
            self.put(draft.relative_to(self.work).as_posix(), draft)

    def describe(self, layout: Layout, rows: int, token_ids: Array | None = None) -> None:
        """Make a Zarr array of the shards that are in place, and list a partial layer's tokens."""
        if token_ids is not None:
            self.write(layout.token_ids_key, encode_ids(token_ids))
        self.write(layout.metadata_key, layout.zarr_json(rows))


class Locked(Target):
    """A capture's target in a folder whose lock is held. `Fenced` has the same methods for S3."""

    is_claimed = True

    def begin(self, seen: Manifest, manifest: Manifest) -> None:
        """Make the first commit of a capture, which changes the store from `seen` to `manifest`."""
        assert manifest.capture is not None
        layers = self.place.root / LAYERS
        for spec in manifest.capture.layers.values():
            (layers / spec.folder / "c").mkdir(parents=True, exist_ok=seen.capture is not None)
            sync(layers / spec.folder)
        sync(layers)
        self.work.mkdir(parents=True)
        with uninterrupted():
            self.commit(manifest)

    def commit(self, manifest: Manifest) -> None:
        commit(self.place.root, manifest)

    def check_shard(self, layout: Layout, number: int) -> None:
        """Raise a DamageError if a shard of an earlier run was lost since."""
        last = np.array(layout.tokens(number)[-1:], np.int64)
        open_layer(self.place, layout.spec.folder, layout.spec).batch(last, np.arange(1))

    def relist(self, added: dict[str, Json]) -> None:
        """Do nothing: Zarr's consolidated metadata is written when the folder is tidied."""
