"""A store on a local disk."""

import os
import stat
from collections.abc import Hashable
from pathlib import Path

from actstore.common.disk import check_room
from actstore.common.errors import damaged
from actstore.common.files import fingerprint, sync
from actstore.store.io.place import File, LocalFile, Place, check_size, unreadable


class Folder(Place):
    root: Path
    is_local = takes_captures = True

    def __init__(self, root: Path) -> None:
        self.root = self.identity = root

    def version(self, key: str) -> Hashable:
        try:
            return fingerprint((self.root / key).stat())
        except OSError as error:
            raise unreadable(self.name(key), error) from None

    def is_absent(self) -> bool:
        return not self.root.exists()

    def open(self, key: str, limit: int) -> File:
        path = self.root / key
        try:
            confine(self.root, path)
            file = LocalFile(self.name(key), path.open("rb", buffering=0))
        except OSError as error:
            raise unreadable(path, error) from None
        check_size(file.name, file.size, limit)
        return file

    def read(self, key: str, limit: int) -> bytes:
        file = self.open(key, limit)
        return file.read(0, file.size)

    def names(self) -> set[str]:
        return set() if self.is_absent() else {entry.name for entry in self.root.iterdir()}

    def put(self, key: str, draft: Path) -> None:
        path = self.root / key
        path.parent.mkdir(parents=True, exist_ok=True)
        sync(draft)
        draft.replace(path)
        for folder in Path(key).parents:
            sync(self.root / folder)

    def remove(self, key: str) -> None:
        (self.root / key).unlink()

    def check_room(self, size: int) -> None:
        check_room(self.root, size)


def confine(root: Path, path: Path) -> None:
    """Refuse, without opening it, anything but a plain file inside the store."""
    if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(root)):
        raise damaged(
            path,
            "is reached by a link that leads out of the store",
            "Such links are never followed. The Hugging Face cache is made of them: open the "
            "hf:// URL instead, or download with `hf download --local-dir`. If the links are your "
            "own, `cp -rL` replaces them with files.",
        )
    if not stat.S_ISREG(path.stat().st_mode):
        raise damaged(path, "is not a plain file")
