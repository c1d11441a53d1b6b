"""What CoNLL-U Plus adds to CoNLL-U: a line that names the columns, and further columns."""

import json
import re
from typing import Any

from actstore.ingest.corpus.readers import arguments
from actstore.ingest.corpus.readers.column_sample import Sample
from actstore.ingest.corpus.readers.reader import Fault
from actstore.ingest.corpus.readers.tags import is_tag, tagged_spans
from actstore.ingest.corpus.sentence import Sentence

_NUMBER = re.compile(r"-?(0|[1-9]\d{0,17})(\.\d+)?([eE][-+]?\d+)?").fullmatch


class FurtherColumns:
    """The columns that CoNLL-U lacks. The start of the file tells which hold numbers or tags."""

    def __init__(self, start: str, names: list[str], standard: tuple[str, ...]) -> None:
        further = {name: index for index, name in enumerate(names) if name not in standard}
        sample = Sample(start if further else "")
        further = {name: index for name, index in further.items() if index < sample.width}
        self._tagged = [name for name, index in further.items() if sample.tagged(index)]
        self._bare = [name for name, index in further.items() if sample.bare(index)]
        self._numbers = [
            name
            for name, index in further.items()
            if (values := {row[index] for row in sample.rows} - {"_"}) and all(map(_NUMBER, values))
        ]

    def read(self, sentence: Sentence) -> Sentence:
        """The sentence with its numbers parsed, and the spans that its columns mark."""
        tokens: dict[str, Any] = dict(sentence.tokens)
        spans = []
        for name in filter(tokens.__contains__, self._tagged):
            tags = [tag or "O" for tag in tokens[name]]
            if name not in self._bare and (strays := [tag for tag in tags if not is_tag(tag)]):
                cause = f"{strays[0][:40]!r} in {name} is no tag like O or B-PER"
                raise Fault(sentence.line, cause)
            spans += tagged_spans(name, tags)
        for name in filter(tokens.__contains__, self._numbers):
            tokens[name] = [json.loads(v) if v and _NUMBER(v) else v for v in tokens[name]]
        lists = next((tokens[n] for n in ("up:argspans", "up:argheads") if n in tokens), None)
        if lists and "up:pred" in tokens:
            tokens["predicate"] = tokens.pop("up:pred")
            spans += arguments.from_lists(tokens["predicate"], lists, sentence.line)
        return sentence._replace(tokens=tokens, spans=spans)
