"""Grouping rows of words into sentences, for tables and column files alike."""

import itertools
import math
import pickle
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from actstore.common.errors import ActstoreError
from actstore.ingest.corpus.files.rows import Malformed
from actstore.ingest.corpus.readers.roles import Roles
from actstore.ingest.corpus.sentence import MAX_WORDS, TOO_LONG
from actstore.ingest.corpus.text import detokenise, join

SAMPLE_ROWS = 2000
SAMPLE_STOPS = 20

_CLOSERS = "[\"')\\]\u201d\u2019\u00bb\u300d]*"
_STOP = re.compile(r"[.!?\u3002\uff01\uff1f]+")
_ATTACHED_STOP = re.compile(rf".*\w{_CLOSERS}{_STOP.pattern}{_CLOSERS}")
_ABBREVIATION = re.compile(r"\W*(Mrs?|Ms|Dr|Prof|St|Mt|vs|etc|[A-HJ-Z]|(\w\.)+[^\W\d])\.")
_TRAILING = re.compile(r"[.!?,;:)\]\u201d\u2019\u00bb]+|''")
_EMPTY = (None, "")

Key = tuple[Any, ...]


class Row(NamedTuple):
    line: int
    cells: dict[str, Any]
    block: int = 0  # changes where the file itself ends a sentence, as with a blank line
    continues: bool = False  # punctuation before it ends no sentence
    extra: Any = None  # whatever the reader needs back
    fault: Malformed | None = None


def sentence_rows(
    items: Iterable[Row | Malformed], roles: Roles, path: object
) -> Iterator[list[Row] | Malformed]:
    """The rows of each sentence. A malformed row spoils the sentences that it may belong to."""
    rows = _spoil_neighbours(_with_ids(items, roles))
    for group in _gathered(rows, roles, path) if roles.gather else [rows]:
        for sentence in _cut(iter(group), roles):
            if len(sentence) > MAX_WORDS:
                yield Malformed(sentence[0].line, TOO_LONG)
            else:
                yield next((row.fault for row in sentence if row.fault), sentence)


def sorted_rows(items: Iterable[Row | Malformed], roles: Roles, path: object) -> Iterator[Row]:
    """Rows that are each a sentence, document by document and in order."""
    rows = (
        Row(item.line, {}, fault=item) if isinstance(item, Malformed) else item
        for item in _with_ids(items, roles)
    )
    return itertools.chain.from_iterable(_gathered(rows, roles, path))


def has_attached_stop(word: object) -> bool:
    """Whether a word carries the punctuation that ends a sentence, as `slept.` does."""
    return bool(_ATTACHED_STOP.fullmatch(str(word))) and not _ABBREVIATION.fullmatch(str(word))


def ends_sentence(word: object) -> bool:
    return bool(_STOP.fullmatch(str(word))) or has_attached_stop(word)


def running_text(words: Sequence[str], roles: Roles) -> tuple[str, list[int], list[int]]:
    """The text, and the words' offsets. Words that kept their punctuation get a space each."""
    if roles.as_shown and has_attached_stop(words[-1]) and re.search("[.!?]", words[-1]):
        return join(words, [False] * len(words))
    return detokenise(words)


def _key(row: Row, names: Iterable[str]) -> Key:
    return tuple(map(row.cells.get, names))


def _with_ids(items: Iterable[Row | Malformed], roles: Roles) -> Iterator[Row | Malformed]:
    """Fill each empty id from the row above.

    Where rows are gathered, that holds only for ids that are written once, and not on every row.
    """
    names = roles.ids
    above: dict[str, Any] = {}
    written: dict[str, Any] = {}
    on_every_row: set[str] = set()
    block = 0
    for item in items:
        if isinstance(item, Row) and names:
            if item.block != block and not roles.gather:
                above, block = {}, item.block
            for name in names:
                value = item.cells.get(name)
                value = None if value in _EMPTY or value != value else value
                if isinstance(value, list | dict):
                    value = str(value)
                if roles.gather and value is not None and value == written.get(name):
                    on_every_row.add(name)
                written[name] = value
                if value is not None or name in on_every_row:
                    above[name] = value
                item.cells[name] = above.get(name)
            needed = roles.sentence or roles.document
            if roles.gather and needed and all(value is None for value in _key(item, needed)):
                item = Malformed(item.line, f"it has no value for {' or '.join(needed)}")
        yield item


def _spoil_neighbours(items: Iterable[Row | Malformed]) -> Iterator[Row]:
    """Pass each malformed row's fault on to the rows before and after it."""
    last, fault = None, None
    for item in items:
        if isinstance(item, Malformed):
            fault = fault or item
            last = last and last._replace(fault=last.fault or item)
            continue
        if last:
            yield last
        last, fault = item._replace(fault=fault) if fault else item, None
    if last or fault:
        yield last or Row(0, {}, fault=fault)


def _gathered(rows: Iterable[Row], roles: Roles, path: object) -> Iterator[list[Row]]:
    """The rows that share the values of `roles.gather`, sorted. They wait in a temporary file."""
    documents: dict[Key, dict[Key, list[int]]] = {}
    with tempfile.TemporaryFile() as file:
        for row in rows:
            groups = documents.setdefault(_key(row, roles.document), {})
            groups.setdefault(_key(row, roles.gathered_by), []).append(file.tell())
            pickle.dump(row, file)

        def load(offset: int) -> Row:
            file.seek(offset)
            return pickle.load(file)

        for groups in documents.values():
            for offsets in groups.values():
                group = list(map(load, offsets))
                yield _in_order(group, roles, path) if roles.order else group


def _in_order(rows: list[Row], roles: Roles, path: object) -> list[Row]:
    columns = [_ranks([row.cells.get(name) for row in rows]) for name in roles.order]
    for name, ranks in zip(roles.order, columns, strict=True):
        if None in ranks:
            row = rows[ranks.index(None)]
            cause = (
                f"its {name} is {row.cells.get(name) or 'empty'!s:.40}, and --order needs a number"
            )
            return [row._replace(fault=row.fault or Malformed(row.line, cause))]
    ranked = sorted(zip(zip(*columns, strict=True), rows, strict=True), key=lambda pair: pair[0])
    for (rank, row), (next_rank, next_row) in itertools.pairwise(ranked):
        if rank == next_rank:
            raise _same_place(row, next_row, roles, path)
    return [row for _, row in ranked]


def _ranks(values: list[Any]) -> list[Any]:
    """What to sort by: numbers, or else the numbers inside texts such as w9 and w10."""
    try:
        numbers = [float(value) for value in values]
        if len(set(numbers)) == len(set(values)):  # unlike 1.1 and 1.10
            return [None if math.isnan(number) else number for number in numbers]
    except (TypeError, ValueError, OverflowError):
        pass
    parts = [re.split(r"(\d{1,18})", str(value)) for value in values]
    return [
        tuple(int(part) if index % 2 else part for index, part in enumerate(split))
        if len(split) > 1
        else None
        for split in parts
    ]


def _same_place(row: Row, other: Row, roles: Roles, path: object) -> ActstoreError:
    place = ", ".join(f"{name} {row.cells[name]}" for name in [*roles.gathered_by, *roles.order])
    names = [name for name, value in row.cells.items() if value != other.cells.get(name)]
    differences = f"differ in {', '.join(names[:10])}" if names else "are the same"
    subjects = "--sentence" if roles.sentence and not roles.document else "--document"
    option = "--sentence" if roles.sentence else "--sentence or --document"
    return ActstoreError(
        f"{path}:{row.line} and {other.line}: both rows have {place}, and they {differences}. If "
        f"they belong to different sentences, add the column that says so to {option}. If they "
        "are several subjects' rows for one word, first reduce the table to one row for each "
        f"word, or keep each reading by adding the subject's column to {subjects}."
    )


def _sample_stops(rows: Iterator[Row], word: str, by_block: bool) -> tuple[list[Row], bool]:
    """The first rows, and whether their stops are on words, where they are not abbreviations."""
    first: list[Row] = []
    attached = alone = 0
    for row in itertools.islice(rows, SAMPLE_ROWS):
        first.append(row)
        attached += has_attached_stop(row.cells.get(word))
        alone += bool(_STOP.fullmatch(str(row.cells.get(word))))
        if attached + alone >= SAMPLE_STOPS or (by_block and row.block != first[0].block):
            break
    return first, attached >= max(alone, 1)


def _cut(rows: Iterator[Row], roles: Roles) -> Iterator[list[Row]]:
    """End a sentence where an id or the block changes, or without ids after final punctuation."""
    names, by_punctuation = roles.ids, not roles.sentence
    by_block = not (roles.gather and (roles.sentence or roles.order))
    first, attached = _sample_stops(rows, roles.word, by_block) if by_punctuation else ([], False)
    sentence: list[Row] = []
    key, stopped = None, False
    for row in itertools.chain(first, rows):
        key, last_key = (by_block and row.block, *_key(row, names)), key
        word = str(row.cells.get(roles.word) or "").strip() if by_punctuation else ""
        starts = stopped and not (row.continues or word[:1].islower() or _TRAILING.fullmatch(word))
        if sentence and (key != last_key or starts):
            yield sentence
            sentence, stopped = [], False
        if len(sentence) <= MAX_WORDS:
            sentence.append(row)
        if by_punctuation:
            only_marks = not (any(map(str.isalnum, word)) if attached else word[:1].isalnum())
            is_stop = _STOP.fullmatch(word) or (attached and has_attached_stop(word))
            stopped = bool(is_stop) or (stopped and only_marks)
    if sentence:
        yield sentence
