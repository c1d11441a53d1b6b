"""A file as a stream of text, whatever its compression, encoding and line ends."""

import bz2
import codecs
import functools
import gzip
import hashlib
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from actstore.common.errors import ActstoreError
from actstore.ingest.corpus.files.workbook import Formatted, is_workbook, sheet_as_csv

CHUNK_BYTES = 1 << 20
PREVIEW_BYTES = 1 << 16
MAX_LINE = 1 << 24  # characters
MAX_WHOLE = 1 << 30  # characters of a file that cannot be streamed

# By first bytes, not by suffix as in fsspec: a compressed file is read whatever its name.
_OPENERS: dict[bytes, Callable[[Path, str], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
    b"": open,
}
_PACKED = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # zip archives with .ods, and .xls
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_WINDOWS_1252 = {b: bytes([b]).decode("cp1252", "ignore") or chr(b) for b in range(0x80, 0xA0)}


class File:
    """A file that can be read any number of times. Its text has \\n line ends.

    A workbook reads as the CSV text of its first sheet.
    """

    def __init__(self, path: Path, encoding: str | None = None, source: str = "") -> None:
        try:
            b"a".decode(encoding or "utf-8", "ignore")
        except LookupError:
            raise ActstoreError(
                f"Unknown encoding {encoding!r}. Use a name such as cp1250."
            ) from None
        self.path = path
        self.source = source or path.name  # the name that a store keeps; never an absolute path
        self._named_encoding = encoding

    @property
    def suffix(self) -> str:
        """The name's suffix in lower case, ignoring a final .gz, .bz2 or .xz."""
        if self.is_workbook:
            return ".xlsx"
        return Path(re.sub(r"\.(gz|bz2|xz)$", "", self.path.name.lower())).suffix

    @functools.cached_property
    def is_workbook(self) -> bool:
        return self.path.is_file() and is_workbook(self.path)

    @property
    def formatted_cells(self) -> Formatted:
        """The first date or formatted number in each column of a workbook."""
        return self._sheet[1] if self.is_workbook else {}

    @functools.cached_property
    def is_parquet(self) -> bool:
        return self._start(4) == b"PAR1"

    @functools.cached_property
    def is_windows_1252(self) -> bool:
        """Whether it is taken for Windows-1252: it is not ASCII, and none of the rest is UTF-8."""
        if self._named_encoding or self.is_parquet or self._encoding != "utf-8":
            return False
        if all(block.isascii() for block in self._blocks(CHUNK_BYTES)):
            return False
        return all(
            map(str.isascii, codecs.iterdecode(self._blocks(CHUNK_BYTES), "utf-8", "ignore"))
        )

    def is_blank(self) -> bool:
        return not self.preview().strip() and not any(map(str.strip, self.chunks()))

    def preview(self) -> str:
        """The first lines, decoded well enough to tell the format."""
        content = self._start(PREVIEW_BYTES)
        text = _newlines(content.decode(self._encoding, errors="replace")).removeprefix("\ufeff")
        whole_lines = text[: text.rfind("\n") + 1] if len(content) == PREVIEW_BYTES else ""
        return whole_lines or text.rstrip("\x1a")

    def chunks(self, whole: bool = False) -> Iterator[str]:
        """The text, in pieces of whole lines. If it is read `whole`, one line may be all of it."""
        if self._start(4) in _PACKED:
            raise ActstoreError(
                f"{self.path} is not a text file. If it is an archive, unpack it first; if it is "
                "a spreadsheet, save it as .xlsx or CSV, without a password."
            )
        longest = MAX_WHOLE if whole else MAX_LINE
        rest: list[str] = []
        size = 0
        for number, piece in enumerate(self._decoded()):
            if "\0" in piece:
                raise ActstoreError(
                    f"{self.path} holds a NUL, so it is not a text file. If it is an archive, "
                    "unpack it first; if it is a spreadsheet, save it as CSV."
                )
            piece = piece if number else piece.removeprefix("\ufeff")
            complete = piece.rstrip("\r")  # a \n may follow
            if end := max(complete.rfind("\n"), complete.rfind("\r")) + 1:
                yield _newlines("".join([*rest, piece[:end]]))
                rest, size = [], 0
            rest.append(piece[end:])
            if (size := size + len(rest[-1])) > longest:
                raise ActstoreError(
                    f"{self.path} has a line of over {longest:,} characters. Give each sentence "
                    "or record a line of its own."
                )
        yield _newlines("".join(rest)).rstrip("\x1a")

    def lines(self) -> Iterator[str]:
        """The lines, without their ends or the byte order marks that joining files leaves."""
        for chunk in filter(None, self.chunks()):
            for line in chunk.removesuffix("\n").split("\n"):
                yield line.removeprefix("\ufeff")

    def text(self) -> str:
        chunks, size = [], 0
        for chunk in self.chunks(whole=True):
            chunks.append(chunk)
            if (size := size + len(chunk)) > MAX_WHOLE:
                raise ActstoreError(f"{self.path} holds over {MAX_WHOLE:,} characters. Split it.")
        return "".join(chunks)

    def sha256(self) -> str:
        """The hash of the decoded text, which is the same however that was saved."""
        digest = hashlib.sha256()
        for block in self._blocks(CHUNK_BYTES) if self.is_parquet else self.chunks(whole=True):
            digest.update(block.encode() if isinstance(block, str) else block)
        return digest.hexdigest()

    @functools.cached_property
    def _encoding(self) -> str:
        if self.is_workbook:
            return "utf-8"
        return self._named_encoding or _unicode_encoding(self._start(400))

    def _decoded(self) -> Iterator[str]:
        # io.TextIOWrapper would not tell the line of a bad byte, and reads \r\r\n as two lines.
        blocks, line = self._blocks(CHUNK_BYTES), 1
        if self.is_windows_1252:  # Python's cp1252 refuses five bytes that Windows accepts
            yield from (block.decode("latin-1").translate(_WINDOWS_1252) for block in blocks)
            return
        try:
            for piece in codecs.iterdecode(blocks, self._encoding):
                yield piece
                line += piece.count("\n")
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                line += error.object.count(b"\n", 0, error.start)
            raise ActstoreError(
                f"{self.path}:{line}: these bytes are not {self._encoding}. Save the file as "
                "UTF-8, or name its encoding with --encoding."
            ) from None

    @functools.cached_property
    def _sheet(self) -> tuple[bytes, Formatted]:
        return sheet_as_csv(self.path)

    def _start(self, size: int) -> bytes:
        return next(self._blocks(size), b"")

    def _blocks(self, size: int) -> Iterator[bytes]:
        """The content, decompressed."""
        if self.is_workbook:
            yield from iter(functools.partial(io.BytesIO(self._sheet[0]).read, size), b"")
            return
        try:
            with self.path.open("rb") as file:
                start = file.read(6)
            opener = next(opener for magic, opener in _OPENERS.items() if start.startswith(magic))
            with opener(self.path, "rb") as stream:
                while block := stream.read(size):
                    yield block
        except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
            cause = getattr(error, "strerror", None) or error
            raise ActstoreError(
                f"Cannot read {self.path}: {cause}. Check the path and the file."
            ) from None


def _unicode_encoding(content: bytes) -> str:
    """The encoding that a byte order mark names, or else that the zero bytes show."""
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if content.startswith(mark):
            return encoding
    even, odd = content[0::2], content[1::2]
    if odd.count(0) > len(odd) / 2 and even.count(0) < len(even) / 10:
        return "utf-16-le"
    if even.count(0) > len(even) / 2 and odd.count(0) < len(odd) / 10:
        return "utf-16-be"
    return "utf-8"


def _newlines(text: str) -> str:
    if "\r\r\n" in text:  # converted twice
        text = re.sub(r"\r++\n", "\n", text)
    return text.replace("\r\n", "\n").replace("\r", "\n")
