"""The sentences of a store, as a model is to read them."""

import itertools
import operator
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError, warn
from actstore.ingest.corpus.sentence import MESSAGE_COLUMNS
from actstore.ingest.corpus.text import detokenise, join, locate
from actstore.store.reader import Store
from actstore.store.tokens.sentences import key_columns, runs
from actstore.store.tokens.words import has_pieces

OFFSETS = ("char_start", "char_end")


class Message(NamedTuple):
    role: str
    turn: int
    others: str | None  # its other fields, as JSON


class Sentence(NamedTuple):
    first_token: int
    document: Any
    words: list[str | None]
    text: str
    starts: Array  # of the words in `text`; a row that is no word has an empty range
    ends: Array
    piece_ids: list[int | None] | None = None  # in a store with a row per piece
    before: str | None = None  # the end of the sentence before, if the model reads on from it
    after: str | None = None  # likewise the start of the next
    message: Message | None = None  # if it is to be read through a chat template

    @property
    def lead(self) -> str:
        """What stands before the text in its document."""
        return f"{self.before} " if self.before else ""


def read_sentences(store: Store, column: str) -> Iterator[Sentence]:
    """Read each sentence with its stored text, or else with its words detokenised."""
    if has_pieces(store):
        return _of_pieces(store)
    return _of_words(store) if column == "word" else _of_symbols(store, column)


def has_trailing_space(store: Store) -> bool:
    """Whether any `sentences.text` ends in white space."""
    if "text" not in store.schema("sentences").names:
        return False
    texts = (
        text for batch in store.batches("sentences", ["text"]) for text in batch[0].to_pylist()
    )
    return any(isinstance(text, str) and text[-1:].isspace() for text in texts)


def _of_words(store: Store) -> Iterator[Sentence]:
    has_offsets = set(OFFSETS) <= set(store.schema("tokens").names)
    texts, astray = _Texts(store), None
    for first, key, rows in runs(store, ["word", *(OFFSETS if has_offsets else ())]):
        words, text = _strings(rows["word"]), texts.take(key)
        if text is not None and has_offsets:
            spans = np.array([[place or 0 for place in rows[name]] for name in OFFSETS], np.int64)
        else:
            present = [word for word in words if word]
            found = None if text is None else locate(present, text)
            if text is None or found is None:
                astray = first if astray is None and text is not None else astray
                text, starts, ends = detokenise(present)
                found = starts, ends
            spans = _spread(words, *found)
        yield Sentence(first, key.get("document_id"), words, text, spans[0], spans[1])
    if astray is not None:
        warn(
            f"In some sentences, first at token {astray}, the words do not spell `sentences.text`. "
            "The model read those words detokenised instead."
        )


def _of_symbols(store: Store, column: str) -> Iterator[Sentence]:
    for first, key, rows in runs(store, [column]):
        symbols = _strings(rows[column])
        present = [symbol for symbol in symbols if symbol]
        text, *found = join(present, [False] * len(present))
        starts, ends = _spread(symbols, *found)
        yield Sentence(first, key.get("document_id"), symbols, text, starts, ends)


def _of_pieces(store: Store) -> Iterator[Sentence]:
    """Read a store with a row per piece. Its words need no offsets, as the rows are fixed."""
    texts = _Texts(store)
    for first, key, rows in runs(store, ["word", "word_id", "piece_id"]):
        by_id = dict(zip(rows["word_id"], rows["word"], strict=True))
        words = [word for id, word in by_id.items() if id is not None]
        nowhere, text = np.zeros(len(words), np.int64), texts.take(key) or ""
        yield Sentence(first, key["document_id"], words, text, nowhere, nowhere, rows["piece_id"])


def _strings(values: list[Any]) -> list[str | None]:
    return [None if value is None else str(value) for value in values]


def _spread(words: list[str | None], starts: list[int], ends: list[int]) -> Array:
    """Starts and ends [2, word] for all words, given those of the words that are not empty."""
    spans = np.zeros((2, len(words)), np.int64)
    spans[:, [bool(word) for word in words]] = starts, ends
    return spans


def in_context(sentences: Iterable[Sentence], context: str) -> Iterator[Sentence]:
    """Mark the sentences that continue a document, if the model is to read across them."""
    if context == "sentence":
        yield from sentences
        return
    for document, members in itertools.groupby(sentences, operator.attrgetter("document")):
        if document is None:
            raise ActstoreError(
                "Reading across sentences needs a document_id for each token. Write a store "
                "that has one, or leave --context out."
            )
        before = None
        for sentence, following in itertools.pairwise(itertools.chain(members, [None])):
            assert sentence is not None
            after = None if following is None else _through_first_word(following.text)
            sentence = sentence._replace(before=before, after=after)
            yield sentence
            before = _through_first_word((sentence.lead + sentence.text)[::-1])[::-1]


def in_conversations(sentences: Iterable[Sentence], table: Iterable[Any]) -> Iterator[Sentence]:
    """The sentences as messages that are read on from each other, given batches of `sentences`."""
    columns = (part.select(["first_token", *MESSAGE_COLUMNS]).to_pydict() for part in table)
    rows = itertools.chain.from_iterable(zip(*part.values(), strict=True) for part in columns)
    for sentence in in_context(sentences, "document"):
        first_token, role, turn, others = next(rows, [None] * 4)
        if first_token != sentence.first_token or role is None or turn is None:
            raise ActstoreError(
                f"The store holds conversations, but its sentence at token {sentence.first_token} "
                "is no message. Read all of them as plain sentences with --chat-template none."
            )
        yield sentence._replace(message=Message(role, turn, others))


def _through_first_word(text: str) -> str:
    """The first word, and any white space before it."""
    stripped = text.lstrip()
    return text[: len(text) - len(stripped)] + "".join(stripped.split(maxsplit=1)[:1])


class _Texts:
    """`sentences.text` by key. Where both tables are in the same order, it holds one batch."""

    def __init__(self, store: Store) -> None:
        names = store.schema("sentences").names
        self._keys = [key for key in key_columns(store) if key in names]
        usable = {"sentence_id", "text"} <= set(names)
        self._batches = store.batches("sentences", [*self._keys, "text"]) if usable else iter(())
        self._waiting: defaultdict[tuple[Any, ...], deque[Any]] = defaultdict(deque)

    def take(self, key: dict[str, Any]) -> str | None:
        wanted = tuple(key[name] for name in self._keys)
        while wanted not in self._waiting:
            if (batch := next(self._batches, None)) is None:
                return None
            for *values, text in zip(*batch.to_pydict().values(), strict=True):
                self._waiting[tuple(values)].append(text)
        text = self._waiting[wanted].popleft()
        if not self._waiting[wanted]:
            del self._waiting[wanted]
        return text if isinstance(text, str) else None
