"""What every reader is given and what it yields."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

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
