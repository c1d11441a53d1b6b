"""The place that a copy goes to. Each file arrives whole or not at all."""

import json
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from actstore.common.disk import check_room, write_errors
from actstore.common.errors import ActstoreError
from actstore.common.files import LOCK, sync
from actstore.store.format.layout import Layout
from actstore.store.format.manifest import LAYERS, MANIFEST
from actstore.store.io.folder import Folder
from actstore.store.io.place import Place
from actstore.store.write.lock import lock

T = TypeVar("T")

PLAN = ".copying.json"  # there while a copy is unfinished, and says what of
WORK = ".copying"
_HARMLESS = {LOCK, WORK, ".gitattributes", ".git", ".DS_Store"}


class Target(ABC):
    """Files are made in the local folder `work`, and then `put`."""

    work: Path

    def __init__(self, place: Place) -> None:
        self.place = place

    @abstractmethod
    def names(self) -> set[str]:
        """Of the files and folders at the top."""

    @abstractmethod
    def put(self, key: str, draft: Path) -> None:
        """Move `draft` there."""

    @abstractmethod
    def remove(self, key: str) -> None: ...

    @abstractmethod
    def check_room(self, size: int) -> None: ...

    def write(self, key: str, content: bytes) -> None:
        (draft := self.work / "draft").write_bytes(content)
        self.put(key, draft)

    def describe(self, layout: Layout, rows: int) -> None:
        """Make a Zarr array of the shards that are in place."""
        metadata = json.dumps(layout.zarr_metadata(rows), indent=2)
        self.write(f"{LAYERS}/{layout.spec.folder}/zarr.json", metadata.encode())

    def check(self, plan: dict[str, Any]) -> set[str]:
        """Refuse a place that holds anything but a beginning of this copy. Return its names."""
        names = self.names() - _HARMLESS
        if PLAN in names:
            try:
                begun = dict(json.loads(self.place.read(PLAN, 1 << 20)))
            except (ValueError, TypeError, RecursionError):
                begun = {}
            if differences := [name for name in plan if begun.get(name) != plan[name]]:
                raise ActstoreError(
                    f"{self.place} holds part of a copy that differs in its "
                    f"{' and '.join(differences)}. Run that copy again, or delete it first."
                )
        elif names:
            what = "a store" if MANIFEST in names else repr(min(names))
            raise ActstoreError(
                f"{self.place} already holds {what}, and a copy never overwrites anything. Choose "
                "a new or empty folder."
            )
        return names


class _FolderTarget(Target):
    def names(self) -> set[str]:
        root = self.place.root
        return {entry.name for entry in root.iterdir()} if root.exists() else set()

    def put(self, key: str, draft: Path) -> None:
        path = self.place.root / key
        path.parent.mkdir(parents=True, exist_ok=True)
        sync(draft)
        draft.replace(path)
        for folder in Path(key).parents:
            sync(self.place.root / folder)

    def remove(self, key: str) -> None:
        (self.place.root / key).unlink()

    def check_room(self, size: int) -> None:
        check_room(self.place.root, size)


class RemoteTarget(Target):
    def __init__(self, place: Place) -> None:
        from actstore.store.io.bucket import Bucket

        if not isinstance(place, Bucket):
            raise ActstoreError(
                f"{place} cannot be written to. Copy to a folder, and then upload that: to the "
                "Hub, with `hf upload OWNER/NAME FOLDER --repo-type dataset`."
            )
        super().__init__(place)
        self._bucket = place

    def names(self) -> set[str]:
        def listing(files: Any, path: str) -> list[str]:
            with suppress(FileNotFoundError):
                return [name for name in files.ls(path, detail=False) if name != f"{path}/"]
            return []

        return {name.rstrip("/").rpartition("/")[2] for name in self._call("", listing)}

    def put(self, key: str, draft: Path) -> None:
        def upload(files: Any, path: str) -> None:
            if "s3" not in files.protocol:  # there it would make a bucket
                files.makedirs(path.rpartition("/")[0], exist_ok=True)
            files.put_file(str(draft), path)

        self._call(key, upload)
        draft.unlink()

    def remove(self, key: str) -> None:
        self._call(key, lambda files, path: files.rm_file(path))

    def check_room(self, size: int) -> None:
        pass

    def _call(self, key: str, work: Callable[[Any, str], T]) -> T:
        return self._bucket.retried(key, lambda: self._bucket.call(key, work, "write"), "write")


@contextmanager
def claimed(place: Place, plan: dict[str, Any]) -> Iterator[Target]:
    """The target of a copy of which `plan` says everything that decides its values."""
    if not isinstance(place, Folder):
        target: Target = RemoteTarget(place)
        with write_errors(Path(tempfile.gettempdir())), tempfile.TemporaryDirectory() as work:
            target.work = Path(work)
            yield target
        return
    target = _FolderTarget(place)
    target.work = place.root / WORK
    with write_errors(place.root):
        target.check(plan)  # before the lock's file is left there
        place.root.mkdir(parents=True, exist_ok=True)
        held = lock(place.root)
        try:
            shutil.rmtree(target.work, ignore_errors=True)
            target.work.mkdir()
            yield target
            sync(place.root.parent)
        finally:
            shutil.rmtree(target.work, ignore_errors=True)
            held.release()
