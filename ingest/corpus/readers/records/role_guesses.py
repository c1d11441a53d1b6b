"""Telling from a table's first rows whether each holds a word, and what its columns mean."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

from actstore.common.errors import ActstoreError
from actstore.ingest.corpus.readers.reader import Options
from actstore.ingest.corpus.readers.roles import (
    DOCUMENT_FIELDS,
    TEXT_FIELDS,
    WORD_NAMES,
    Roles,
    column_named,
    find_field,
    item_ids,
    names_roles,
    sentence_ids,
    word_numbers,
)
from actstore.ingest.corpus.readers.word_rows import ends_sentence
from actstore.ingest.corpus.splits import named_split
from actstore.ingest.corpus.text import find_words

_ID = re.compile(r"(sentence:? )?[!-~]+", re.IGNORECASE)

Columns = dict[str, list[Any]]


def table_roles(columns: Columns, options: Options) -> Roles | None:
    """The roles in a table that starts with these values, or None if each row is a sentence."""
    if options.word and options.field:
        raise ActstoreError("Give --word if each row has a word, or else --field, but not both.")
    if not columns:
        return None
    field = options.field
    word = find_field(columns, [field.lower()] if field else [*WORD_NAMES, "text"])
    if options.word or options.sentence:
        return _named(columns, options)
    if word is None or not are_single_words(columns[word], word):
        return None
    texts = [name for name in columns if name.lower() in TEXT_FIELDS and name != word]
    ids = _sentence_id(columns, word)
    if not field and not all(are_single_words(columns[n], n) for n in texts if n not in ids):
        return None  # each row is a sentence, with a word of interest
    if names_roles(options):
        return _named(columns, options)
    return _with_ids(Roles(word, ids), columns) if ids else _experiment(columns, word, bool(field))


def is_id(value: object) -> bool:
    return bool(_ID.fullmatch(str(value)))


def are_single_words(values: Sequence[Any], name: str) -> bool:
    """Whether nearly all values are one word, and not a sentence in a script without spaces."""

    def is_single(value: str) -> bool:
        if len(value.split()) != 1 or re.match(r"""[\[(]['"].*[\])]""", value):
            return False
        return name.lower() in WORD_NAMES or (len(value) < 20 and len(find_words(value)[0]) == 1)

    known = [value for value in values if value is not None]
    single = sum(is_single(str(value)) for value in known if not isinstance(value, list | dict))
    return single >= 0.8 * len(known) > 0


def _named(columns: Columns, options: Options) -> Roles:
    ids = [column_named(name, columns) for name in options.sentence or ()]
    if given := options.word or options.field:
        word = column_named(given, columns)
    elif not (word := find_field(columns.keys() - {*ids}, [*WORD_NAMES, *TEXT_FIELDS]) or ""):
        raise ActstoreError(f"Name the column of words with --word: one of {', '.join(columns)}.")
    roles = _with_ids(Roles(word, _sentence_id(columns, word)), columns).named(options, columns)
    if word in (*roles.ids, *roles.order):
        raise ActstoreError(
            f"{word!r} holds the words, so it can have no other role. Name another."
        )
    if word.lower() in WORD_NAMES:
        return roles
    several = sum(len(str(value).split()) > 1 for value in columns[word])
    return roles._replace(
        regions=bool(options.field and options.sentence)
        or several > len(columns[word]) / 5
        or any(name.lower().startswith("region") for name in roles.order)
    )


def _with_ids(roles: Roles, columns: Columns) -> Roles:
    documents = [name for name in columns if name.lower() in DOCUMENT_FIELDS]
    splits = [name for name in columns if name.lower() == "split"]
    if not roles.sentence:  # then it may say something about each word
        splits = [name for name in splits if named_split(columns[name][0])]
    return roles._replace(document=documents, split=splits)


def _sentence_id(columns: Columns, word: str) -> list[str]:
    for name in sentence_ids([name for name in columns if name != word]):
        if all(is_id(id) for id in columns[name] if id) and _has_runs(columns[name]):
            return [name]
    return []


def _has_runs(ids: list[Any]) -> bool:
    """Whether some adjacent rows share an id, which may be written on the first alone."""
    return ids[0] not in (None, "") and any(b in (a, None, "") for a, b in itertools.pairwise(ids))


def _experiment(columns: Columns, word: str, may_be_list: bool) -> Roles | None:
    """The roles in a table that numbers the words of running text, perhaps item by item."""
    numbers = word_numbers(columns)
    items = item_ids(columns)
    if len(numbers) != 1 or len(items) > 1 or word.lower() not in WORD_NAMES:
        return None
    if not all(isinstance(number, int | float | None) for number in columns[numbers[0]]):
        return None
    if not all(_has_runs(columns[name]) for name in items):
        return None
    if (may_be_list or not items) and not any(map(ends_sentence, columns[word])):
        return None
    return Roles(word, document=items, order=numbers, gather=True, as_shown=True)
