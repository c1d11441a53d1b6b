"""Paths, checksums and writes that survive a power cut."""

import ctypes
import errno
import fcntl
import mmap
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import crc32c

from actstore.common.errors import ActstoreError, public_url

PathLike = str | os.PathLike[str]
LOCK = ".lock"
_RANGE_WRITE = 2  # Linux's SYNC_FILE_RANGE_WRITE
_HUGE_PAGES = 14  # Linux's MADV_HUGEPAGE, which conda's Python lacks


def local_path(path: PathLike) -> Path:
    """The absolute path, so that a change of working directory cannot redirect a store."""
    if not isinstance(path, str | os.PathLike):
        raise ActstoreError(f"{path!r:.60} is no path. Give a text or a pathlib.Path.")
    if "://" in os.fspath(path):
        raise ActstoreError(
            f"{public_url(os.fspath(path))} is a URL, and this needs a local path. To move a store "
            "to or from a URL, use `actstore copy`."
        )
    return Path(os.path.expanduser(path)).resolve()  # noqa: PTH111 (Path's raises on ~nobody)


def is_vacant(path: Path) -> bool:
    return not path.exists() or (
        path.is_dir() and all(entry.name == LOCK for entry in path.iterdir())
    )


def sync(path: Path) -> None:
    """Flush a file, or a folder's list of names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
        _flush_drive(descriptor)
    finally:
        os.close(descriptor)


def begin_flush(descriptor: int, start: int, stop: int) -> None:
    """On Linux, let the disk begin on these bytes, so that `sync` has less to wait for."""
    if stop > start and (begin := getattr(ctypes.CDLL(None), "sync_file_range", None)):
        begin(descriptor, ctypes.c_int64(start), ctypes.c_int64(stop - start), _RANGE_WRITE)


def _flush_drive(descriptor: int) -> None:
    """Flush the drive's cache, which fsync on macOS does not. Network drives may refuse."""
    if hasattr(fcntl, "F_FULLFSYNC"):
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY, errno.EINVAL):
                raise


def replace_file(path: Path, content: bytes) -> None:
    """Write `path` so that it holds either its old content or all of the new."""
    draft = path.with_name(f".{path.name}.draft")
    draft.write_bytes(content)
    sync(draft)
    draft.replace(path)
    sync(path.parent)


def is_unshared(path: Path) -> bool:
    """Whether a file is known to have no other name, and to be open in no process.

    Only Linux can tell: it grants a write lease on no other file.
    """
    with suppress(AttributeError, OSError), path.open("rb") as file:
        # Should someone open it just now, the usual signal would end this process.
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
        return os.fstat(file.fileno()).st_nlink == 1
    return False


def prefer_large_pages(mapped: mmap.mmap) -> None:
    """Ask Linux to cache a file in 2 MB pieces, which are several times quicker to map."""
    if sys.platform == "linux":
        with suppress(OSError):
            mapped.madvise(_HUGE_PAGES)


def checksum(path: Path) -> int:
    value = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            value = crc32c.crc32c(block, value)
    return value


def fingerprint(status: os.stat_result) -> tuple[int, ...]:
    """A value that changes whenever the file does, so that a checksum is checked only once."""
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
