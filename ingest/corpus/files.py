"""Finding corpus files and reading them as text, however they were saved."""

import bz2
import codecs
import gzip
import lzma
import os
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path

from actstore.store.errors import ActstoreError, warn
from actstore.store.files import PathLike, local_path

MAX_FILE_BYTES = 1 << 30

_COMPRESSED: dict[bytes, Callable[[Path], BufferedIOBase]] = {
    b"\x1f\x8b": gzip.GzipFile,
    b"BZh": bz2.BZ2File,
    b"\xfd7zXZ\0": lzma.LZMAFile,
}
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_PAPERWORK = re.compile(r"licen[cs]e|readme|copying|notice|changelog|citation", re.IGNORECASE)


@dataclass(frozen=True)
class CorpusFile:
    path: Path
    source: str  # the name that the store keeps; never an absolute path


def find_files(
    corpus: PathLike | Sequence[PathLike], belongs: Callable[[Path], bool]
) -> list[CorpusFile]:
    """The files named, and those in the folders named that `belongs` accepts, in sorted order."""
    names = [corpus] if isinstance(corpus, str | os.PathLike) else list(corpus)
    if not names:
        raise ActstoreError("No corpus was given. Name at least one file or folder.")
    found: dict[Path, CorpusFile] = {}
    paths = [local_path(name) for name in names]
    apart = len({path.parent for path in paths}) > 1  # then their folders tell them apart
    for name, path in zip(names, paths, strict=True):
        base = path.parent.parent if apart and path.is_file() else path.parent
        if not path.exists():
            raise ActstoreError(f"The corpus {name} does not exist. Check the path.")
        if path.is_dir():
            files = _in_folder(path, belongs)
        elif path.is_file():
            files = [path]
        else:
            raise ActstoreError(f"{name} is no regular file. Save it as one first.")
        for file in files:
            source = os.fsencode(file.relative_to(base).as_posix()).decode(errors="replace")
            found.setdefault(file.resolve(), CorpusFile(file, source))
    return list(found.values())


def _in_folder(folder: Path, belongs: Callable[[Path], bool]) -> list[Path]:
    files: list[Path] = []
    others: list[Path] = []
    for path in _walk(folder, set()):
        (files if belongs(path) else others).append(path)
    if not files:
        raise ActstoreError(f"The folder {folder} holds no bracketed trees. Check the path.")
    if names := [path.name for path in others if not _PAPERWORK.match(path.name)]:
        listed = ", ".join(names[:5]) + (f" and {len(names) - 5} more" if names[5:] else "")
        warn(f"Left out of {folder}, as backups or as not being bracketed trees: {listed}.")
    return files


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    seen.add(folder.resolve())
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        raise ActstoreError(
            f"Cannot list {folder}: {error.strerror}. Check its permissions."
        ) from None
    for path in entries:
        if path.name.startswith(".") or path.name.endswith("~") or path.name == "__MACOSX":
            continue
        if not path.is_dir():
            yield path
        elif path.resolve() not in seen:
            yield from _walk(path, seen)


def read_bytes(path: Path, limit: int) -> bytes:
    """At most `limit` bytes of the content, decompressed."""
    try:
        with path.open("rb") as file:
            start = file.read(6)
        opener = next((o for magic, o in _COMPRESSED.items() if start.startswith(magic)), None)
        with opener(path) if opener else path.open("rb") as stream:
            blocks = []
            while limit > 0 and (block := stream.read(min(limit, 1 << 24))):
                blocks.append(block)
                limit -= len(block)
            return b"".join(blocks)
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise ActstoreError(f"Cannot read {path}: {cause}. Check the path and the file.") from None


def preview(path: Path) -> str:
    """The start of a file, decoded well enough to tell its format."""
    content = read_bytes(path, 1 << 16)
    return _newlines(content.decode(_unicode_encoding(content), errors="replace"))


def read_text(path: Path, encoding: str | None) -> tuple[str, bool]:
    """The text with \\n line ends, and whether Windows-1252 had to be assumed."""
    too_large = path.is_file() and path.stat().st_size > MAX_FILE_BYTES
    content = b"" if too_large else read_bytes(path, MAX_FILE_BYTES + 1)
    if too_large or len(content) > MAX_FILE_BYTES:
        raise ActstoreError(f"{path} holds over {MAX_FILE_BYTES:,} bytes. Split it into several.")
    tried = encoding or _unicode_encoding(content)
    try:
        text, assumed = content.decode(tried), False
    except LookupError:
        raise ActstoreError(f"Unknown encoding {encoding!r}. Use a name such as cp1250.") from None
    except UnicodeDecodeError as error:
        # With some valid multi-byte characters it is damaged UTF-8, which a guess would garble.
        if encoding or tried != "utf-8" or not content.decode(errors="ignore").isascii():
            line = content.count(b"\n", 0, error.start) + 1
            raise ActstoreError(
                f"{path}:{line}: these bytes are not {tried}. Save the file as UTF-8, or name its "
                "encoding with --encoding."
            ) from None
        text, assumed = content.decode("latin-1").translate(_WINDOWS_1252), True
    if "\0" in text:
        raise ActstoreError(f"{path} is not a text file. If it is an archive, unpack it first.")
    return _newlines(text), assumed


_WINDOWS_1252 = {b: bytes([b]).decode("cp1252", "ignore") or chr(b) for b in range(0x80, 0xA0)}


def _unicode_encoding(content: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if content.startswith(mark):
            return encoding
    even, odd = content[0:400:2], content[1:400:2]
    if odd.count(0) > len(odd) / 2 and even.count(0) < len(even) / 10:
        return "utf-16-le"
    if even.count(0) > len(even) / 2 and odd.count(0) < len(odd) / 10:
        return "utf-16-be"
    return "utf-8"


def _newlines(text: str) -> str:
    return re.sub(r"\r+\n|\r", "\n", text).removeprefix("\ufeff").rstrip("\x1a")
