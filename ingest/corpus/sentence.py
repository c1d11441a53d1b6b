"""A parsed sentence: what readers yield, and what the tables are made from."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

MAX_WORDS = 100_000
MAX_NESTING = 10_000
# The columns of `sentences` that mark them as messages. The last holds their other fields.
MESSAGE_COLUMNS = ("role", "turn", "message_json")
TOO_LONG = f"the sentence has over {MAX_WORDS:,} words"
TOO_DEEP = f"brackets are nested over {MAX_NESTING:,} deep"


class Tree(NamedTuple):
    """A sentence as nodes in reading order, so that no depth can overflow the stack.

    A word has a label (its tag) and a word. A phrase opens with a label alone, and closes with
    neither.
    """

    labels: list[str | None]
    words: list[str | None]
    is_code: bool = False  # words have no brackets around them, and labels no function tags


class Span(NamedTuple):
    """A labelled range of words. `first` and `last` are positions, and both are included."""

    kind: str
    label: str | None
    first: int
    last: int
    full_label: str | None = None  # if it says more than the label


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
    split_key: Sequence[str] = ()  # hashed in place of the words, if nothing names the split
