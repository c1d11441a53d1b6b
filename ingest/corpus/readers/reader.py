"""The interface of a corpus format."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

from actstore.ingest.corpus.files.rows import Malformed
from actstore.ingest.corpus.files.text_file import File
from actstore.ingest.corpus.sentence import Sentence


class Fault(Exception):
    """Spoils one sentence. Its arguments are a place, as its reader counts, and the cause."""


class Options(NamedTuple):
    field: str | None = None
    columns: list[str] | None = None


class Reader:
    """One format. A reader sees all the files first, so that it can read them all alike."""

    SUFFIXES: ClassVar[tuple[str, ...]] = ()
    OPTIONS: ClassVar[tuple[str, ...]] = ()  # those that it heeds
    UNIT: ClassVar[str] = "sentence"  # what messages call one

    def __init__(self, files: Sequence[File], options: Options) -> None:
        self.guesses: dict[str, str] = {}  # what it settled for itself, to be reported
        self.doubts: dict[str, list[Any]] = {}  # a warning, and its count and first place

    @staticmethod
    def recognises(start: str, options: Options) -> bool:
        """Whether the start of a file looks like this format."""
        raise NotImplementedError

    def read(self, file: File) -> Iterator[Sentence | Malformed]:
        raise NotImplementedError

    def doubt(self, message: str, file: File, line: int) -> None:
        self.doubts.setdefault(message, [0, f"{file.source}:{line}"])[0] += 1
