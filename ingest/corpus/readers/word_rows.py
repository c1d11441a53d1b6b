"""Grouping rows of words into sentences, for tables and column files alike."""

import itertools
import math
import mmap
import pickle
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from actstore.common.errors import ActstoreError
from actstore.ingest.corpus.files.rows import Malformed
from actstore.ingest.corpus.readers.roles import Roles
from actstore.ingest.corpus.sentence import MAX_WORDS, TOO_LONG
from actstore.ingest.corpus.text import detokenise, join, looks_tokenised

SAMPLE_ROWS = 2000  # which show whether ids are on every row
SAMPLE_CHARACTERS = 4000  # of the words that show whether stops are attached

_CLOSERS = "[\"')\\]\u201d\u2019\u00bb\u300d]*"
_STOP = re.compile(r"[.!?\u3002\uff01\uff1f]+")
_ATTACHED_STOP = re.compile(rf".*[\w%]{_CLOSERS}{_STOP.pattern}{_CLOSERS}")
_ABBREVIATION = re.compile(r"\W*(Mrs?|Ms|Dr|Prof|St|Mt|vs|etc|[A-HJ-Z]|(\w\.)+[^\W\d])\.")
_TRAILING = re.compile(r"[.!?,;:)\]\u201d\u2019\u00bb]+|''")
_DETACHED = (".", ",", "\u3002")  # unlike ! and ?, which French sets apart too
_PADDED = re.compile(r"\d+\.\d+0")

Key = tuple[Any, ...]


class Row(NamedTuple):
    line: int
    cells: dict[str, Any]
    block: int = 0  # changes where the file itself ends a sentence, as with a blank line
    continues: bool = False  # punctuation before it ends no sentence
    extra: Any = None  # whatever the reader needs back
    fault: Malformed | None = None


def sentence_rows(
    items: Iterable[Row | Malformed], roles: Roles, path: object, has_breaks: bool = False
) -> Iterator[list[Row] | Malformed]:
    """The rows of each sentence. A malformed row spoils the sentences that it may belong to.

    In a file that `has_breaks` between its sentences, punctuation ends none.
    """
    rows = _spoil_neighbours(_with_ids(items, roles) if roles.ids else items)
    for group in _gathered(rows, roles, path) if roles.gather else [rows]:
        for sentence in _cut(iter(group), roles, not (roles.sentence or has_breaks)):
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
    text = str(word)
    if text[-1:].isalnum():
        return False
    return bool(_ATTACHED_STOP.fullmatch(text)) and not _ABBREVIATION.fullmatch(text)


def has_detached_stops(words: Sequence[object]) -> bool:
    """Whether stops have their own rows, so that one on a word, as in `Gen.`, ends nothing."""
    detached = sum(word in _DETACHED for word in words)
    return detached > 0 and sum(map(has_attached_stop, words)) <= 3 * detached


def ends_sentence(word: object) -> bool:
    return bool(_STOP.fullmatch(str(word))) or has_attached_stop(word)


def running_text(words: Sequence[str], roles: Roles) -> tuple[str, list[int], list[int]]:
    """The text, and the words' offsets. Words that kept their punctuation get a space each."""
    has_stop = roles.as_shown and has_attached_stop(words[-1]) and re.search("[.!?]", words[-1])
    if has_stop or (roles.as_shown and not looks_tokenised(words)):
        return join(words, [False] * len(words))
    return detokenise(words)


def _key(row: Row, names: Iterable[str]) -> Key:
    return tuple(map(row.cells.get, names))


def _id(value: object) -> object:
    if value == "" or value != value:  # NaN
        return None
    return str(value) if isinstance(value, list | dict) else value


def _with_ids(items: Iterable[Row | Malformed], roles: Roles) -> Iterator[Row | Malformed]:
    """Fill each empty id from the row above.

    Where rows are gathered, that holds only for ids that are written once, and not on every row.
    """
    names, needed = roles.ids, roles.sentence or roles.document
    items = iter(items)
    first = list(itertools.islice(items, SAMPLE_ROWS if roles.gather else 0))
    keys = (tuple(map(_id, _key(item, names))) for item in first if isinstance(item, Row))
    full = [key for key in keys if None not in key]
    on_every_row = set(names if len(set(full)) < len(full) else ())
    above: dict[str, Any] = {}
    written: dict[str, Any] = {}
    block = 0
    for item in itertools.chain(first, items):
        if isinstance(item, Row):
            cells = item.cells
            if item.block != block and not roles.gather:
                above, block = {}, item.block
            for name in names:
                value = _id(cells.get(name))
                if roles.gather and value is not None and value == written.get(name):
                    on_every_row.add(name)
                written[name] = value
                if value is not None or name in on_every_row:
                    above[name] = value
                cells[name] = above.get(name)
            if roles.gather and needed and _key(item, needed).count(None) == len(needed):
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
    names, offsets = roles.gathered_by, [0]
    with tempfile.TemporaryFile() as file:
        for number, row in enumerate(rows):
            groups = documents.setdefault(_key(row, roles.document), {})
            groups.setdefault(_key(row, names), []).append(number)
            offsets.append(offsets[-1] + file.write(pickle.dumps(tuple(row))))
        if not documents:
            return
        file.flush()
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as saved:
            for groups in documents.values():
                for numbers in groups.values():
                    parts = (saved[offsets[number] : offsets[number + 1]] for number in numbers)
                    group = list(map(Row._make, map(pickle.loads, parts)))
                    yield _in_order(group, roles, path) if roles.order else group


def _in_order(rows: list[Row], roles: Roles, path: object) -> list[Row]:
    columns = [_ranks([row.cells.get(name) for row in rows]) for name in roles.order]
    for name, ranks in zip(roles.order, columns, strict=True):
        if None in ranks:
            row = rows[ranks.index(None)]
            cause = (
                f"its {name} is {row.cells.get(name) or 'empty'!s:.40}, but --order needs numbers, "
                "or numbered names such as w9 and w10. Without --order, rows keep the file's order"
            )
            return [row._replace(fault=row.fault or Malformed(row.line, cause))]
    ranked = sorted(zip(zip(*columns, strict=True), rows, strict=True), key=lambda pair: pair[0])
    for (rank, row), (next_rank, next_row) in itertools.pairwise(ranked):
        if rank == next_rank:
            raise _same_place(row, next_row, roles, path)
    return [row for _, row in ranked]


def _ranks(values: list[Any]) -> list[Any]:
    """What to sort by: numbers, or else the numbers inside texts such as w9 and w10."""
    texts = list(map(str, values))
    try:
        numbers = [float(value) for value in values]
        # 1.10 comes after 1.9, but before 1.90.
        is_dotted = any(map(_PADDED.fullmatch, texts)) and (
            len({len(text.partition(".")[2]) for text in texts}) > 1
        )
        if len(set(numbers)) == len(set(values)) and not is_dotted:
            return [None if math.isnan(number) else number for number in numbers]
    except (TypeError, ValueError, OverflowError):
        pass
    parts = [re.split(r"(\d{1,18})", text) for text in texts]
    name = next((split[0] for split in parts if len(split) > 1), "")  # NP2 and V1 have no order
    return [
        tuple(int(part) if index % 2 else part for index, part in enumerate(split))
        if len(split) > 1 and split[0] == name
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


def _cut(rows: Iterator[Row], roles: Roles, by_punctuation: bool) -> Iterator[list[Row]]:
    """End a sentence where an id or the block changes, and perhaps after final punctuation."""
    names = roles.ids
    by_block = not (roles.gather and (roles.sentence or roles.order))
    first, size = [], 0
    while by_punctuation and size < SAMPLE_CHARACTERS and (row := next(rows, None)):
        first.append(row)
        size += len(str(row.cells.get(roles.word))) + 1
    words = [row.cells.get(roles.word) for row in first]
    attached = any(map(has_attached_stop, words)) and not has_detached_stops(words)
    sentence: list[Row] = []
    key, stopped = None, False
    for row in itertools.chain(first, rows):
        key, last_key = (by_block and row.block, *map(row.cells.get, names)), key
        word = str(row.cells.get(roles.word) or "").strip() if by_punctuation else ""
        starts = stopped and not (row.continues or word[:1].islower() or _TRAILING.fullmatch(word))
        if sentence and (key != last_key or starts):
            yield sentence
            sentence, stopped = [], False
        if len(sentence) <= MAX_WORDS:
            sentence.append(row)
        if by_punctuation and (stopped or not word.isalnum()):
            only_marks = not (any(map(str.isalnum, word)) if attached else word[:1].isalnum())
            is_stop = _STOP.fullmatch(word) or (attached and has_attached_stop(word))
            stopped = bool(is_stop) or (stopped and only_marks)
    if sentence:
        yield sentence
