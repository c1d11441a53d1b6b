"""What every reader is given and what it yields."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from actstore.ingest.corpus.files import File

MAX_WORDS = 100_000
MAX_NESTING = 10_000
TOO_LONG = f"the sentence has over {MAX_WORDS:,} words"
TOO_DEEP = f"brackets are nested over {MAX_NESTING:,} deep"


class Tree(NamedTuple):
    """A sentence as nodes in reading order, so that no depth can overflow the stack.

    A word has a label (its tag) and a word. A phrase opens with a label alone, and closes with
    neither.
    """

    labels: list[str | None]
    words: list[str | None]


class Span(NamedTuple):
    """`first` and `last` are positions of words, and both are included."""

    kind: str
    label: str | None
    first: int
    last: int


class Sentence(NamedTuple):
    line: int
    words: list[str]
    text: str
    starts: list[int]  # of the words in `text`
    ends: list[int]
    tokens: Mapping[str, Sequence[Any]] = {}  # a value for each word; `head` holds positions
    labels: Mapping[str, Any] = {}  # a value for the sentence
    spans: Sequence[Span] = ()
    tree: Tree | None = None
    document: Hashable = None  # a new document starts wherever this changes
    split: str | None = None


class Malformed(NamedTuple):
    line: int
    cause: str


Records = Iterator[tuple[int, dict[str, Any]] | Malformed]  # with their lines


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
