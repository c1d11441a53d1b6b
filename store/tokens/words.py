"""The words of each sentence, also in a store that has a row for each piece of a word."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from actstore.store.reader import Store
from actstore.store.tokens.sentences import Run, runs

_OF_PIECES = ("word", "word_position", "n_pieces", "char_start", "char_end")


class Word(NamedTuple):
    """`first` and `last` are rows of its sentence, and `start` and `end` characters of its text.

    A word whose pieces all belong to later words is `hidden`: no row names it, so its `text` is
    what lies between its neighbours, or None if that does not tell.
    """

    text: str | None
    first: int
    last: int
    start: int | None = None
    end: int | None = None
    hidden: bool = False


class SentenceWords(NamedTuple):
    run: Run
    words: list[Word]
    owners: list[int | None]  # for each row, its place in `words`


def has_pieces(store: Store) -> bool:
    return {*_OF_PIECES, "word_id", "piece_id"} <= set(store.schema("tokens").names)


def sentence_words(store: Store) -> Iterator[SentenceWords]:
    if not has_pieces(store):
        return map(_of_words, runs(store, ["word"]))
    texts = (
        text for batch in store.batches("sentences", ["text"]) for text in batch[0].to_pylist()
    )
    return itertools.starmap(_of_pieces, zip(runs(store, _OF_PIECES), texts, strict=True))


def _of_words(run: Run) -> SentenceWords:
    words, places = run.rows["word"], itertools.count()
    found = [Word(word, row, row) for row, word in enumerate(words) if word is not None]
    return SentenceWords(run, found, [None if word is None else next(places) for word in words])


def _of_pieces(run: Run, text: str) -> SentenceWords:
    rows, end = run.rows, 0
    found: dict[int, Word] = {}
    for position, row in _first_rows(rows["word_position"]):
        hidden = range(len(found), position)
        word = _located(rows, row, text, end, bool(hidden))
        between = _between(text, end, word.start or 0, len(hidden))
        for place, (spelling, start, stop) in zip(hidden, between, strict=True):
            found[place] = Word(spelling, row, row, start, stop, hidden=True)
        found[position], end = word, word.end or end
    return SentenceWords(run, list(found.values()), rows["word_position"])


def _first_rows(positions: list[int | None]) -> list[tuple[int, int]]:
    first = {place: row for row, place in reversed(list(enumerate(positions)))}
    return sorted((place, row) for place, row in first.items() if place is not None)


def _located(rows: dict[str, list[Any]], row: int, text: str, after: int, is_last: bool) -> Word:
    """Find a word in the text of its pieces, which may take in a space or earlier words."""
    word = rows["word"][row]
    last = min(row + max(rows["n_pieces"][row], 1), len(rows["word"])) - 1
    start, end = rows["char_start"][row], rows["char_end"][last]
    if start is None or end is None:  # it has no piece
        start = text.find(word, after)
        is_next = start >= 0 and not text[after:start].strip()
        return Word(word, row, last, *((start, start + len(word)) if is_next else (None, None)))
    start = max(start, after if after < end else 0)
    found = text.rfind(word, start, end) if is_last else text.find(word, start, end)
    if found >= 0:
        return Word(word, row, last, found, found + len(word))
    return Word(word, row, last, end - len(text[start:end].lstrip()), end)  # it is spelt otherwise


def _between(text: str, start: int, end: int, count: int) -> list[tuple[Any, Any, Any]]:
    """The text and offsets of `count` words in a gap, or None if it does not split so."""
    gap = text[start:end]
    for parts in (gap.split(), list("".join(gap.split()))):
        if len(parts) == count:
            found = []
            for part in parts:
                start = text.index(part, start) + len(part)
                found.append((part, start - len(part), start))
            return found
    return [(None, None, None)] * count
