"""Claiming a path for writing, without harming what is there."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from actstore.store.errors import ActstoreError
from actstore.store.files import LOCK, is_vacant, sync
from actstore.store.manifest import LAYERS, MANIFEST, TABLES, is_store

_SIZES = ("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)


@contextmanager
def write_errors(root: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ActstoreError(
            f"Cannot write to {root}: {error.strerror or error}. Check the path, its permissions "
            "and the free space."
        ) from error


def check_room(path: Path, size: int) -> None:
    """Refuse at the start what would fill the disk hours later."""
    free = shutil.disk_usage(next(p for p in (path, *path.parents) if p.exists())).free
    if size > free:
        raise ActstoreError(
            f"The new layers need {format_size(size)}, but the disk of {path} has "
            f"{format_size(free)} free. Make room, choose fewer layers or sentences, or halve the "
            "size with --dtype float16."
        )


def format_size(size: int) -> str:
    unit, scale = next((u, s) for u, s in _SIZES if size >= s or u == "kB")
    return f"{size / scale:,.1f} {unit}"


def lock(root: Path) -> filelock.BaseFileLock:
    """Become the store's only writer. The system lets go of the lock if the process dies."""
    held = filelock.FileLock(root / LOCK, thread_local=False)
    try:
        held.acquire(blocking=False)
    except filelock.Timeout:
        raise ActstoreError(
            f"Another writer has {root} open. Wait for it to end, or close it if it is yours."
        ) from None
    return held


def check_destination(path: Path, overwrite: bool) -> None:
    if is_vacant(path):
        return
    if not is_store(path):
        raise ActstoreError(
            f"{path} already exists and is not a store, so it is never overwritten. Choose "
            "another path."
        )
    if not overwrite:
        raise ActstoreError(
            f"{path} already holds a store. Choose another path, or replace it with --overwrite "
            "(overwrite=True in Python)."
        )
    for entry in path.iterdir():
        if entry.name not in (MANIFEST, LAYERS, TABLES, LOCK, f".{MANIFEST}.draft", ".DS_Store"):
            raise ActstoreError(
                f"Replacing {path} would delete {entry.name}, which is no part of the store. "
                "Move it away first."
            )


class Destination:
    """Where a new store is written. One that replaces another is built beside it until done."""

    def __init__(self, path: Path, overwrite: bool) -> None:
        check_destination(path, overwrite)
        self.path = path
        self.replaces = not is_vacant(path)
        self._existed = path.exists()
        path.mkdir(parents=True, exist_ok=True)
        self._lock = lock(path)
        self.folder = self._sibling("new") if self.replaces else path
        self.folder.mkdir(exist_ok=True)

    def publish(self) -> None:
        if self.replaces:
            old = self.path.rename(self._sibling("old"))
            self.folder.rename(self.path)
            shutil.rmtree(old, ignore_errors=True)
        sync(self.path.parent)
        self._lock.release()

    def discard(self) -> None:
        """Leave the path as it was found."""
        for name in (LAYERS, TABLES):
            shutil.rmtree(self.folder / name, ignore_errors=True)
        self._lock.release()
        for name in (MANIFEST, f".{MANIFEST}.draft", LOCK):
            (self.folder / name).unlink(missing_ok=True)
        if (self.replaces or not self._existed) and self.folder.exists() and is_vacant(self.folder):
            self.folder.rmdir()

    def _sibling(self, role: str) -> Path:
        return self.path.with_name(f"{self.path.name}.{role}-{uuid.uuid4().hex[:8]}")


@contextmanager
def replacing(path: Path, overwrite: bool) -> Iterator[Path]:
    """Where to build a store in several steps. One at `path` is replaced only if all succeed."""
    if is_vacant(path):
        yield path
        return
    destination = Destination(path, overwrite)
    try:
        yield destination.folder
    except BaseException:
        destination.discard()
        raise
    destination.publish()
