"""What the fields of a corpus's records are. It is settled once, so no row is read otherwise."""

import re
from collections import Counter
from typing import Any

from actstore.common.errors import warn
from actstore.ingest.corpus.files.column_types import flatten
from actstore.ingest.corpus.readers.records.fields import character_spans, listed
from actstore.ingest.corpus.readers.roles import find_field
from actstore.ingest.corpus.readers.tags import are_tags, span_kind
from actstore.ingest.corpus.splits import named_split

_OF_WORDS = re.compile(r"(ner|[ux]?pos|chunk|bio|iob2?)_?(tags|labels|ids)", re.IGNORECASE)


class Survey:
    def __init__(self) -> None:
        self.spans: set[str] = set()
        self.tokens: set[str] = set()
        self.tags: set[str] = set()
        self.split: str | None = None
        self._odd_split: Any = None
        self._unplaced: set[str] = set()
        self._lists: set[str] = set()  # also texts that seem to list values
        # Each counts the rows that have a value for each word, or tags, less those that do not.
        self._fits: Counter[str] = Counter()
        self._tagged: Counter[str] = Counter()
        self._misfits: set[str] = set()
        self._spaced: set[str] = set()

    def observe(self, record: dict[str, Any], text: str, words: list[str]) -> None:
        for name, value in record.items():
            if character_spans(name, value):
                (self.spans if text else self._unplaced).add(name)
            elif span_kind(name) == "entity" and _is_nested(value):
                self._unplaced.add(name)
        flat = flatten({k: v for k, v in record.items() if k not in self.spans})
        if size := len(words or text.split()):
            for name, value in flat.items():
                if isinstance(value, list | str):
                    self._observe(name, value, size, bool(words))
        if (name := find_field(flat, ["split"]) or "") and flat[name] is not None:
            self.split = name
            self._odd_split = self._odd_split if named_split(flat[name]) else flat[name]

    def _observe(self, name: str, value: list[Any] | str, size: int, has_words: bool) -> None:
        values = listed(value)
        is_tagged = are_tags(values)
        self._fits[name] += 1 if len(values) == size else -1
        self._tagged[name] += 1 if is_tagged else -1
        if len(values) != size:
            self._misfits.add(name)
        if isinstance(value, list) or (len(values) > 1 and (is_tagged or _OF_WORDS.match(name))):
            self._lists.add(name)
        elif has_words and len(values) > 1:
            self._spaced.add(name)

    def settle(self) -> None:
        """Tags belong to words however many there are, so that a wrong number is a fault."""
        unplaced = self._unplaced - self.spans
        lists = self._lists - self.spans - unplaced
        self.tags = {name for name in lists if self._tagged[name] >= 0}
        self.tokens = {n for n in lists if self._fits[n] >= 0 or _OF_WORDS.fullmatch(n)}
        self.tokens |= self.tags | (self._spaced - self._misfits)
        for name in sorted(unplaced):
            warn(
                f"The field {name!r} gives no spans, and is kept with the sentence. Spans need a "
                "text, and a start and an end that count its characters; or a BIO tag on each word."
            )
        if self._odd_split is not None:
            self.split = None
            warn(
                f"The field split is not used, since {self._odd_split!r} is not train, dev or test."
            )


def _is_nested(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, list | dict) for item in value)
