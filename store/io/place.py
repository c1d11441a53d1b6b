"""The storage interface: a *place* holds a store's files. A *key* is a file's path in it."""

import mmap
import os
import weakref
from abc import ABC, abstractmethod
from collections.abc import Hashable
from pathlib import Path
from typing import IO, Any

from actstore.common.errors import ActstoreError, DamageError, damaged
from actstore.common.files import fingerprint

MISSING = "is missing"


class File(ABC):
    name: str
    size: int
    downloaded = 0  # the bytes that it holds in the temporary folder

    @abstractmethod
    def read(self, start: int, stop: int) -> bytes:
        """Read exactly these bytes. Any thread may call this."""


class LocalFile(File):
    def __init__(self, name: str, file: IO[bytes]) -> None:
        self.name = name
        self._descriptor = file.fileno()
        status = os.fstat(self._descriptor)
        self.size, self.fingerprint = status.st_size, fingerprint(status)
        weakref.finalize(self, file.close)

    def map(self) -> mmap.mmap:
        try:
            return mmap.mmap(self._descriptor, self.size, access=mmap.ACCESS_READ)
        except OSError as error:
            raise unreadable(self.name, error) from None
        except ValueError:
            raise damaged(self.name, "is cut short") from None

    def read(self, start: int, stop: int) -> bytes:
        try:
            content = os.pread(self._descriptor, stop - start, start)
        except OSError as error:
            raise unreadable(self.name, error) from None
        if len(content) < stop - start:
            raise damaged(self.name, "is cut short")
        return content


class Place(ABC):
    """A folder or a URL. It can be sent to workers, and prints without credentials."""

    root: Any  # a folder's Path, or else a URL that is fit to be shown
    identity: Hashable
    is_local = False  # whether its files can be mapped, and its store locked
    takes_captures = False

    def __repr__(self) -> str:
        return str(self.root)

    def name(self, key: str) -> str:
        return f"{self.root}/{key}"

    def version(self, key: str) -> Hashable:
        """A value that changes when the file does, or None if that would take a request."""
        return None

    def is_absent(self) -> bool:
        """Whether nothing is there, as far as can be told without a request."""
        return False

    @abstractmethod
    def open(self, key: str, limit: int) -> File:
        """A file of up to `limit` bytes, to be read by range."""

    @abstractmethod
    def read(self, key: str, limit: int) -> bytes:
        """All of a small file, in one piece, so that it cannot change half way."""

    def names(self) -> set[str]:
        """List the files and folders at the top, before writing there."""
        raise self._read_only()

    def put(self, key: str, draft: Path) -> None:
        """Move the local file `draft` here. It arrives whole or not at all."""
        raise self._read_only()

    def remove(self, key: str) -> None:
        raise self._read_only()

    def check_room(self, size: int) -> None:
        """Refuse to begin a write of `size` bytes that is known not to fit."""
        return

    def _read_only(self) -> ActstoreError:
        return ActstoreError(
            f"{self} cannot be written to. Copy to a folder, and then upload that: to the "
            "Hub, with `hf upload OWNER/NAME FOLDER --repo-type dataset`."
        )


def check_size(name: str, size: int, limit: int) -> None:
    if size > limit:
        raise damaged(name, f"has more than the {limit:,} bytes that such a file may have")


def unreadable(name: object, error: OSError) -> DamageError:
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return damaged(name, MISSING)
    return damaged(name, f"cannot be read ({error.strerror})")
