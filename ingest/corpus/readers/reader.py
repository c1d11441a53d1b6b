"""The interface of a corpus format."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

from actstore.ingest.corpus.files.rows import Malformed
from actstore.ingest.corpus.files.text_file import File
from actstore.ingest.corpus.readers.roles import Roles
from actstore.ingest.corpus.sentence import Sentence


class Fault(Exception):
    """Why one sentence cannot be read: a place, in the reader's units, and the cause."""


class Options(NamedTuple):
    """What the user said about the columns. Those that are given go into the provenance."""

    field: str | None = None  # several have commas between them
    columns: list[str] | None = None
    word: str | None = None
    sentence: list[str] | None = None
    document: list[str] | None = None
    order: list[str] | None = None
    pretokenized: bool | None = None
    paragraphs: bool | None = None

    def fields(self, names: Collection[str] = ()) -> list[str]:
        """The names in `field`. If it is one of a file's `names`, its commas separate nothing."""
        if not self.field or self.field in names:
            return [self.field] if self.field else []
        return list(dict.fromkeys(name.strip() for name in self.field.split(",")))


class Reader:
    """A corpus format. Subclass it in a file of this folder, and list that in `formats.py`.

    A reader is given all the files first, so that it can read them all alike.
    """

    ALIASES: ClassVar[tuple[str, ...]] = ()  # other names for it in --format
    SUFFIXES: ClassVar[tuple[str, ...]] = ()
    OPTIONS: ClassVar[tuple[str, ...]] = ()  # the fields of `Options` that apply to it
    UNIT: ClassVar[str] = "sentence"  # what messages call a sentence
    UNMISTAKABLE: ClassVar[bool] = False  # content that it recognises outweighs any suffix
    HAS_HEADS: ClassVar[bool] = False  # its columns `head` and `dep_depth` are dependencies

    roles: Roles | None = None  # if each word has a row
    has_pairs = False  # whether each record gives several sentences, which share a `record_id`

    def __init__(self, files: Sequence[File], options: Options) -> None:
        self.guesses: dict[str, str] = {}  # printed, and kept in the provenance
        self.warnings: dict[str, list[Any]] = {}  # each message's count and first place

    @staticmethod
    def recognises(start: str, options: Options) -> bool:
        """Whether the start of a file looks like this format."""
        raise NotImplementedError

    @staticmethod
    def holds_sentences(start: str, options: Options) -> bool:
        """Whether a file in this format is a corpus, and not some other table beside one."""
        return True

    @staticmethod
    def doubt(start: str, options: Options) -> str | None:
        """Why a file that was detected as this format may be misread, to follow its path."""
        return None

    def read(self, file: File) -> Iterator[Sentence | Malformed]:
        raise NotImplementedError

    def warn(self, message: str, file: File, line: int) -> None:
        """Count a warning. It is shown once, after all files are read."""
        self.warnings.setdefault(message, [0, f"{file.source}:{line}"])[0] += 1
