"""What each field of a corpus's records holds, decided once so that all rows read alike."""

import re
from collections import Counter
from typing import Any

from actstore.common.errors import warn
from actstore.ingest.corpus.files.rows import flatten
from actstore.ingest.corpus.readers.records.fields import Unreadable, character_spans, listed
from actstore.ingest.corpus.readers.roles import find_field
from actstore.ingest.corpus.readers.tags import are_tags, is_tag, span_kind, tagged_spans
from actstore.ingest.corpus.sentence import Span
from actstore.ingest.corpus.splits import named_split

_POS_FIELDS = ("pos", "upos", "pos_tags")
_TOKEN_FIELD = re.compile(r"(ner|[ux]?pos|chunk|bio|iob2?)_?(tags|labels|ids)", re.IGNORECASE)


class FieldKinds:
    """`observe` every record and `settle`. The fields not named here belong to the sentence."""

    def __init__(self) -> None:
        self.spans: set[str] = set()  # of character offsets
        self.tokens: set[str] = set()  # with a value for each word
        self.tags: set[str] = set()  # those of `tokens` that hold BIO tags
        self.split: str | None = None
        self._unknown_split: Any = None
        self._unplaced: set[str] = set()  # like spans, but without usable offsets
        self._lists: set[str] = set()  # also texts that seem to list values
        # Each counts the rows that have a value for each word, or tags, less those that do not.
        self._fits: Counter[str] = Counter()
        self._tagged: Counter[str] = Counter()
        self._prefixed: set[str] = set()  # some tag starts with B-, I- or the like
        self._misfits: set[str] = set()  # some row has not one value for each word
        self._spaced: set[str] = set()  # texts of values with spaces between them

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
            self._unknown_split = self._unknown_split if named_split(flat[name]) else flat[name]

    def _observe(self, name: str, value: list[Any] | str, size: int, has_words: bool) -> None:
        values = listed(value)
        is_tagged = are_tags(values)
        self._fits[name] += 1 if len(values) == size else -1
        self._tagged[name] += 1 if is_tagged else -1
        if any(value != "O" and is_tag(value) for value in values):
            self._prefixed.add(name)
        if len(values) != size:
            self._misfits.add(name)
        if isinstance(value, list) or (len(values) > 1 and (is_tagged or _TOKEN_FIELD.match(name))):
            self._lists.add(name)
        elif has_words and len(values) > 1:
            self._spaced.add(name)

    def settle(self) -> None:
        """Decide the kinds. Tags always belong to words, so a wrong number is a fault."""
        unplaced = self._unplaced - self.spans
        lists = self._lists - self.spans - unplaced
        self.tags = {name for name in lists if self._tagged[name] >= 0}
        self.tokens = {n for n in lists if self._fits[n] >= 0 or _TOKEN_FIELD.fullmatch(n)}
        self.tokens |= self.tags | (self._spaced - self._misfits)
        for name in sorted(unplaced):
            warn(
                f"The field {name!r} gives no spans, and is kept with the sentence. Spans need a "
                "text, and a start and an end that count its characters; or a BIO tag on each word."
            )
        if self._unknown_split is not None:
            self.split = None
            warn(
                f"The field split is not used, since {self._unknown_split!r} is not train, dev or "
                "test."
            )

    def take_tokens(self, labels: dict[str, Any], size: int) -> tuple[dict[str, Any], list[Span]]:
        """Take the fields with a value for each word out of `labels`."""
        tokens, spans = {}, []
        for name in [name for name in labels if name in self.tokens]:
            if (values := listed(labels.pop(name))) is None:
                continue
            if not isinstance(values, list) or len(values) != size:
                count = len(values) if isinstance(values, list) else "no list of"
                raise Unreadable(f"it has {size} words, but {count} values in {name!r}")
            if name in self.tags:
                bare = name not in self._prefixed
                if strays := [v for v in values if not (isinstance(v, str) if bare else is_tag(v))]:
                    raise Unreadable(f"{strays[0]!r} in {name!r} is no tag like O or B-PER")
                spans += tagged_spans(name, values)
            tokens[name] = values
        if (pos := find_field(tokens, _POS_FIELDS)) and isinstance(tokens[pos][0], str):
            tokens["pos"] = tokens.pop(pos) if pos.lower() == "pos" else tokens[pos]
        return tokens, spans


def _is_nested(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, list | dict) for item in value)
