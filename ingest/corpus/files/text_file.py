"""Reading files as a stream of text, however they were saved."""

import bz2
import codecs
import functools
import gzip
import hashlib
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from io import BufferedIOBase
from pathlib import Path

from actstore.common.errors import ActstoreError

CHUNK_BYTES = 1 << 20
PREVIEW_BYTES = 1 << 16
MAX_LINE = 1 << 24  # characters
MAX_WHOLE = 1 << 30  # characters of a file that cannot be streamed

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
_WINDOWS_1252 = {b: bytes([b]).decode("cp1252", "ignore") or chr(b) for b in range(0x80, 0xA0)}


class File:
    """A file that can be read any number of times. Its text has \\n line ends."""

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
        """In lower case, and without that of a compression."""
        return Path(re.sub(r"\.(gz|bz2|xz)$", "", self.path.name.lower())).suffix

    @functools.cached_property
    def is_parquet(self) -> bool:
        return self._start(4) == b"PAR1"

    @functools.cached_property
    def assumed(self) -> bool:
        """Whether it is read as Windows-1252, for want of anything better."""
        if self._named_encoding or self.is_parquet or self._encoding != "utf-8":
            return False
        # With some valid multi-byte characters it may be damaged UTF-8, which a guess would garble.
        decoder, plain = codecs.getincrementaldecoder("utf-8")("ignore"), True
        for block in self._blocks(CHUNK_BYTES):
            plain &= block.isascii()
            if not decoder.decode(block).isascii():
                return False
        return not plain

    def is_blank(self) -> bool:
        return not self.preview().strip() and not any(map(str.strip, self.chunks()))

    def preview(self) -> str:
        """The first lines, decoded well enough to tell the format."""
        content = self._start(PREVIEW_BYTES)
        text = _newlines(content.decode(self._encoding, errors="replace")).removeprefix("\ufeff")
        whole_lines = text[: text.rfind("\n") + 1] if len(content) == PREVIEW_BYTES else ""
        return whole_lines or text.rstrip("\x1a")

    def chunks(self) -> Iterator[str]:
        """The text, in pieces of whole lines."""
        rest, first = "", True
        for piece in self._decoded():
            if "\0" in piece:
                raise ActstoreError(
                    f"{self.path} holds a NUL, so it is not a text file. If it is an archive, "
                    "unpack it first; if it is a spreadsheet, save it as CSV."
                )
            rest += piece.removeprefix("\ufeff") if first else piece
            first = first and not piece
            settled = rest.rstrip("\r")  # a \n may follow
            if end := max(settled.rfind("\n"), settled.rfind("\r")) + 1:
                yield _newlines(rest[:end])
                rest = rest[end:]
            elif len(rest) > MAX_LINE:
                raise ActstoreError(
                    f"{self.path} has a line of over {MAX_LINE:,} characters. Give each sentence "
                    "or record a line of its own."
                )
        yield _newlines(rest).rstrip("\x1a")

    def lines(self) -> Iterator[str]:
        """Without their ends, and without the byte order marks that joining files leaves."""
        for chunk in filter(None, self.chunks()):
            for line in chunk.removesuffix("\n").split("\n"):
                yield line.removeprefix("\ufeff")

    def text(self) -> str:
        chunks, size = [], 0
        for chunk in self.chunks():
            chunks.append(chunk)
            if (size := size + len(chunk)) > MAX_WHOLE:
                raise ActstoreError(f"{self.path} holds over {MAX_WHOLE:,} characters. Split it.")
        return "".join(chunks)

    def sha256(self) -> str:
        """Of the text, so that it does not depend on how that was saved."""
        digest = hashlib.sha256()
        for block in self._blocks(CHUNK_BYTES) if self.is_parquet else self.chunks():
            digest.update(block.encode() if isinstance(block, str) else block)
        return digest.hexdigest()

    @functools.cached_property
    def _encoding(self) -> str:
        return self._named_encoding or _unicode_encoding(self._start(400))

    def _decoded(self) -> Iterator[str]:
        if self.assumed:
            for block in self._blocks(CHUNK_BYTES):
                yield block.decode("latin-1").translate(_WINDOWS_1252)
            return
        decoder, line = codecs.getincrementaldecoder(self._encoding)(), 1
        try:
            for block in self._blocks(CHUNK_BYTES):
                yield (piece := decoder.decode(block))
                line += piece.count("\n")
            yield decoder.decode(b"", final=True)
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                line += error.object.count(b"\n", 0, error.start)
            raise ActstoreError(
                f"{self.path}:{line}: these bytes are not {self._encoding}. Save the file as "
                "UTF-8, or name its encoding with --encoding."
            ) from None

    def _start(self, size: int) -> bytes:
        return next(self._blocks(size), b"")

    def _blocks(self, size: int) -> Iterator[bytes]:
        """The content, decompressed."""
        path = self.path
        try:
            with path.open("rb") as file:
                start = file.read(6)
            opener = next((o for magic, o in _COMPRESSED.items() if start.startswith(magic)), None)
            with opener(path) if opener else path.open("rb") as stream:
                while block := stream.read(size):
                    yield block
        except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
            cause = getattr(error, "strerror", None) or error
            raise ActstoreError(
                f"Cannot read {path}: {cause}. Check the path and the file."
            ) from None


def read_text(path: Path, encoding: str | None) -> tuple[str, bool]:
    """The whole text, and whether Windows-1252 had to be assumed."""
    file = File(path, encoding)
    return file.text(), file.assumed


def _unicode_encoding(content: bytes) -> str:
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
