"""Changing a store on S3, which has no lock.

Each commit names its `writer` in the manifest. To change a file, a process notes the file's ETag,
then sees that its writer is still the one named, and then writes on condition that the ETag still
holds. So however late a request arrives, it cannot touch what a later writer has put there.
"""

import re
import uuid
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from msgspec.structs import replace

from actstore.common.errors import ActstoreError, warn
from actstore.store.format.layout import TOKEN_IDS, Layout
from actstore.store.format.manifest import LAYERS, MANIFEST, TABLES, UNFINISHED, Manifest
from actstore.store.format.validation import encode, read_manifest
from actstore.store.format.zarr_group import (
    GROUP,
    MAX_GROUP_BYTES,
    Json,
    group_metadata,
    listed_nodes,
    parse,
)
from actstore.store.io.cache import in_order
from actstore.store.io.place import Place
from actstore.store.io.remote import TransientError
from actstore.store.layers.kinds import open_layer
from actstore.store.write.lock import WORK, listed_parts
from actstore.store.write.target import Target

if TYPE_CHECKING:
    from actstore.store.io.bucket import Bucket

_OF_LAYER = re.compile(rf"{re.escape(LAYERS)}/(\w+)/(c/[0-9]+/0|zarr\.json|{TOKEN_IDS})")
_OF_COLUMNS = re.compile(
    rf"{TABLES}/({UNFINISHED}|(?:tokens|units)_[0-9a-f]{{12}})/([0-9]+\.parquet)"
)


def drop_unfinished(place: Place, manifest: Manifest) -> list[str]:
    """Give up the capture in a store on S3, and return the names that it had begun."""
    assert manifest.capture is not None
    target = Fenced(place)
    target.claim(manifest, replace(manifest, capture=None))
    target.tidy_up([spec.folder for spec in manifest.capture.layers.values()])
    return manifest.unfinished


class Fenced(Target):
    """One writer of a store on S3, of which workers get copies. Only a capture needs `work`."""

    def __init__(self, place: Place, work: Path = Path()) -> None:
        super().__init__(place, work)
        self._bucket = cast("Bucket", place)
        self.writer, self.is_claimed = uuid.uuid4().hex, False

    def begin(self, seen: Manifest, manifest: Manifest) -> None:
        assert manifest.capture is not None
        for spec in [] if seen.capture else manifest.capture.layers.values():
            if self.etag(f"{LAYERS}/{spec.folder}/zarr.json"):
                raise ActstoreError(
                    f"{self.place}/{LAYERS}/{spec.folder} holds an array that is no layer "
                    "of the store. Delete it, or give the capture a --prefix (prefix= in Python)."
                )
        (self.work / TABLES).mkdir()
        self.claim(seen, manifest)

    def claim(self, seen: Manifest, manifest: Manifest) -> None:
        """Make the first commit, if the store is still as `seen`. It stops earlier writers."""
        self._check_server()
        self.write(MANIFEST, encode(replace(manifest, writer=self.writer), self.place), seen)
        self.is_claimed = True

    def commit(self, manifest: Manifest) -> None:
        self.write(MANIFEST, encode(replace(manifest, writer=self.writer), self.place))

    def put(self, key: str, draft: Path) -> None:
        self.write(key, draft.read_bytes())
        draft.unlink()

    def write(self, key: str, content: bytes, seen: Manifest | None = None) -> None:
        def attempt() -> None:
            if etag := self.etag(key):
                self.confirm(seen)
            elif key == MANIFEST:
                raise ActstoreError(f"{self.place} was deleted meanwhile. Copy it there again.")
            condition = {"IfMatch": etag} if etag else {"IfNoneMatch": "*"}
            put = partial(_if_met, "put_object", Body=content, **condition)
            if not self._bucket.call(key, put, "write"):
                raise TransientError("it keeps changing")

        self._bucket.retried(key, attempt, "write")

    def check_shard(self, layout: Layout, number: int) -> None:
        open_layer(self.place, layout.spec.folder, layout.spec).check_shard(number)

    def confirm(self, seen: Manifest | None = None) -> Manifest:
        """Read the manifest, and stop if another writer has committed."""
        found = read_manifest(self.place)
        if found.writer != self.writer and found != seen:
            raise ActstoreError(
                f"Another writer has changed {self.place} meanwhile, so this one stops. All that "
                "was committed is kept. Wait for the other to end, and run this again."
            )
        return found

    def etag(self, key: str) -> str | None:
        def head(files: Any, path: str) -> str | None:
            with suppress(FileNotFoundError):
                return str(_request(files, "head_object", path)["ETag"])
            return None

        return self._bucket.run(key, head)

    def relist(self, added: Mapping[str, Json], removed: Collection[str] = ()) -> None:
        """Change the arrays in Zarr's consolidated metadata, if the store has any."""
        group = parse(self.place.read(GROUP, MAX_GROUP_BYTES)) if self.etag(GROUP) else {}
        if (nodes := listed_nodes(group)) is not None:
            kept = {folder: node for folder, node in nodes.items() if folder not in removed}
            if (changed := {**kept, **added}) != nodes:
                self.write(GROUP, group_metadata(changed, group))

    def tidy_up(self, begun: Collection[str]) -> None:
        """Remove the unlisted files that captures left. `begun` are this one's layer folders."""

        def listing(files: Any, path: str) -> dict[str, str]:
            found = files.find(path, detail=True)
            return {name[len(path) + 1 :]: entry.get("ETag") for name, entry in found.items()}

        try:
            etags = self._bucket.run("", listing)
            try:
                manifest = self.confirm()
            except ActstoreError:  # it is the next writer's to tidy
                return
            keys = _unlisted(etags, manifest, begun)
            if arrays := [key.split("/")[1] for key in keys if key.endswith("/zarr.json")]:
                self.relist({}, arrays)
            list(in_order(partial(self._remove, key, etags[key]) for key in keys))
        except ActstoreError as error:
            warn(f"Could not tidy {self.place}. Its data is sound, but stale files stay. {error}")

    def _remove(self, key: str, etag: str) -> None:
        self._bucket.run(key, partial(_if_met, "delete_object", IfMatch=etag))

    def _check_server(self) -> None:
        """Some imitations of S3 accept conditions, and ignore them."""
        key, put = f"{WORK}/{self.writer}", partial(_if_met, "put_object", Body=b"")
        conditions: list[dict[str, str]] = [{}, {"IfNoneMatch": "*"}, {"IfMatch": f'"{"0" * 32}"'}]
        met = [self._bucket.run(key, partial(put, **condition)) for condition in conditions]
        self.place.remove(key)
        if met != [True, False, False]:
            raise ActstoreError(
                f"The server of {self.place} ignores conditional writes, so two writers could "
                "spoil the store. Download it with `actstore copy`, and change the copy."
            )


def _request(files: Any, method: str, path: str, **arguments: Any) -> Any:
    bucket, key, _ = files.split_path(path)
    return files.call_s3(method, Bucket=bucket, Key=key, **files.req_kw, **arguments)


def _if_met(method: str, files: Any, path: str, **arguments: Any) -> bool:
    """Whether the request's condition held."""
    try:
        _request(files, method, path, **arguments)
    except OSError as error:
        code = getattr(error.__cause__, "response", {}).get("Error", {}).get("Code")
        if code in ("PreconditionFailed", "NoSuchKey"):
            return False
        raise
    return True


def _unlisted(keys: Collection[str], manifest: Manifest, begun: Collection[str]) -> list[str]:
    """The stale keys. A whole array that was not `begun` is someone else's, and stays."""
    folders = manifest.layer_folders
    parts = {(name, part.file) for name, some in listed_parts(manifest).items() for part in some}

    def is_stale(key: str) -> bool:
        if found := _OF_LAYER.fullmatch(key):
            is_ours = found[1] in begun or f"{LAYERS}/{found[1]}/zarr.json" not in keys
            return is_ours and found[1] not in folders
        found = _OF_COLUMNS.fullmatch(key)
        return found is not None and found.groups() not in parts

    return sorted(filter(is_stale, keys), reverse=True)  # zarr.json goes before its shards
