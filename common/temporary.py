"""Temporary files, and a clear error when their disk is full."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from actstore.common.errors import ActstoreError

SPARE_BYTES = 64 << 20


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


@contextmanager
def temporary_file() -> Iterator[IO[bytes]]:
    with temporary_errors(), tempfile.TemporaryFile() as file:
        yield file


def _no_room(cause: str) -> ActstoreError:
    return ActstoreError(
        f"Cannot keep temporary data in {tempfile.gettempdir()}: {cause}. Make room, or set "
        "TMPDIR to another folder."
    )
