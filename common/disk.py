"""A disk that is full or refuses a write, in words."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from actstore.common.errors import ActstoreError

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
