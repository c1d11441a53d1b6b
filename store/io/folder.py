"""A store on a local disk."""

import os
import stat
from collections.abc import Hashable
from pathlib import Path
from typing import BinaryIO

from actstore.common.errors import damaged
from actstore.common.files import fingerprint
from actstore.store.io.place import File, LocalFile, Place, check_size, unreadable


class Folder(Place):
    root: Path

    def __init__(self, root: Path) -> None:
        self.root = self.identity = root

    def version(self, key: str) -> Hashable:
        try:
            return fingerprint((self.root / key).stat())
        except OSError as error:
            raise unreadable(self.name(key), error) from None

    def open(self, key: str, limit: int) -> File:
        file = LocalFile(self.name(key), self._open(key))
        check_size(file.name, file.size, limit)
        return file

    def read(self, key: str, limit: int) -> bytes:
        file = self.open(key, limit)
        return file.read(0, file.size)

    def _open(self, key: str) -> BinaryIO:
        path = self.root / key
        try:
            confine(self.root, path)
            return path.open("rb", buffering=0)
        except OSError as error:
            raise unreadable(path, error) from None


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
