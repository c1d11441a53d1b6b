"""Clear errors for a disk that is full or refuses a write: a store's, or the temporary one."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from actstore.common.errors import ActstoreError

SPARE_BYTES = 64 << 20  # that are left free in the temporary folder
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


def free_temporary_bytes() -> int:
    return shutil.disk_usage(tempfile.gettempdir()).free


def check_temporary_room(size: int) -> None:
    if size + SPARE_BYTES > free_temporary_bytes():
        raise _no_room(f"there is no room for {size:,} more bytes")


@contextmanager
def temporary_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _no_room(error.strerror or str(error)) from None


def _no_room(cause: str) -> ActstoreError:
    return ActstoreError(
        f"Cannot keep temporary data in {tempfile.gettempdir()}: {cause}. Make room, or set "
        "TMPDIR to another folder."
    )


def format_size(size: int) -> str:
    unit, scale = next((u, s) for u, s in _SIZES if size >= s or u == "kB")
    return f"{size / scale:,.1f} {unit}"
