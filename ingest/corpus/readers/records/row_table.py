"""Tables with a word in each row, and a column that says which sentence it belongs to."""

import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from actstore.ingest.corpus.files.rows import Malformed, Records, by_field
from actstore.ingest.corpus.readers.roles import (
    DOCUMENT_FIELDS,
    TEXT_FIELDS,
    WORD_NAMES,
    find_field,
    sentence_ids,
)
from actstore.ingest.corpus.sentence import MAX_WORDS
from actstore.ingest.corpus.text import find_words

_ID = re.compile(r"(sentence:? )?[!-~]+", re.IGNORECASE)

Record = dict[str, Any]


def are_single_words(values: Sequence[Any], name: str) -> bool:
    """Whether nearly all values are one word, and not a sentence in a script without spaces."""

    def is_single(value: str) -> bool:
        if len(value.split()) != 1 or re.match(r"""[\[(]['"].*[\])]""", value):
            return False
        return name.lower() in WORD_NAMES or (len(value) < 20 and len(find_words(value)[0]) == 1)

    known = [value for value in values if value is not None]
    single = sum(is_single(str(value)) for value in known if not isinstance(value, list | dict))
    return single >= 0.8 * len(known) > 0


class WordRows(NamedTuple):
    """The names of the columns that hold the word and the id of its sentence."""

    word: str
    sentence: str

    @staticmethod
    def of(first: list[Record], field: str | None) -> "WordRows | None":
        """The two columns, if a file that starts with these records is such a table."""
        values = by_field(first)
        word = find_field(values, [field.lower()] if field else [*WORD_NAMES, "text"])
        if word is None or not are_single_words(values[word], word):
            return None
        for name in sentence_ids([name for name in values if name != word]):
            ids = values[name]
            texts = [n for n in values if n.lower() in TEXT_FIELDS and n not in (word, name)]
            if (
                all(_ID.fullmatch(str(id)) for id in ids if id)
                and any(b in (a, None, "") for a, b in itertools.pairwise(ids))
                and ids[0] not in (None, "")
                and (field or all(are_single_words(values[text], text) for text in texts))
            ):
                return WordRows(word, name)
        return None

    def sentences(self, rows: Records) -> Records:
        """One record for each sentence. A malformed row spoils those that it may belong to."""
        for _, members in itertools.groupby(self._with_keys(rows), lambda pair: pair[0]):
            items = [item for _, item in itertools.islice(members, MAX_WORDS + 1)]
            if fault := next((item for item in items if isinstance(item, Malformed)), None):
                yield fault
                continue
            columns = by_field([record for _, record in items])
            yield items[0][0], columns | {n: columns[n][0] for n in self._key_fields(columns)}

    def _key_fields(self, names: Collection[str]) -> list[str]:
        wanted = (*DOCUMENT_FIELDS, "split")
        return [name for name in names if name == self.sentence or name.lower() in wanted]

    def _with_keys(self, rows: Records) -> Iterator[tuple[Record, Any]]:
        """Each row with the key of its sentence. An empty id is that of the row above."""
        key: Record = {}
        fault = None
        for item in rows:
            if isinstance(item, Malformed):
                yield key, (fault := item)
                continue
            record = item[1]
            names = self._key_fields(record)
            key = key | {name: record[name] for name in names if record[name] not in (None, "")}
            yield key, fault or (item[0], record | key)
            fault = None
