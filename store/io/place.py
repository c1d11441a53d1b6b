"""What a reader may ask of a place. A *key* is a file's path within the store."""

import os
import weakref
from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import IO, Any

from actstore.common.errors import DamageError, damaged

MISSING = "is missing"


class File(ABC):
    name: str
    size: int
    downloaded = 0  # the bytes that it holds in the temporary folder

    @abstractmethod
    def read(self, start: int, stop: int) -> bytes:
        """Exactly these bytes, from any thread."""


class LocalFile(File):
    def __init__(self, name: str, file: IO[bytes]) -> None:
        self.name = name
        self._descriptor = file.fileno()
        self.size = os.fstat(self._descriptor).st_size
        weakref.finalize(self, file.close)

    def read(self, start: int, stop: int) -> bytes:
        try:
            content = os.pread(self._descriptor, stop - start, start)
        except OSError as error:
            raise unreadable(self.name, error) from None
        if len(content) < stop - start:
            raise damaged(self.name, "is cut short")
        return content


class Place(ABC):
    """It holds no connection, so it can be sent to workers. It prints without credentials."""

    root: Any  # a folder's Path, or else a URL that is fit to be shown
    identity: Hashable

    def __repr__(self) -> str:
        return str(self.root)

    def name(self, key: str) -> str:
        return f"{self.root}/{key}"

    def version(self, key: str) -> Hashable:
        """Changes when the file does, if that can be told for free."""
        return None

    @abstractmethod
    def open(self, key: str, limit: int) -> File:
        """A file of up to `limit` bytes, to be read by range."""

    @abstractmethod
    def read(self, key: str, limit: int) -> bytes:
        """All of a small file, in one piece, so that it cannot change half way."""


def check_size(name: str, size: int, limit: int) -> None:
    if size > limit:
        raise damaged(name, f"has more than the {limit:,} bytes that such a file may have")


def unreadable(name: object, error: OSError) -> DamageError:
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return damaged(name, MISSING)
    return damaged(name, f"cannot be read ({error.strerror})")
