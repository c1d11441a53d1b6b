"""The reader for formats of records, in which a record is a sentence or a word."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from actstore.common.errors import ActstoreError
from actstore.ingest.corpus.files.rows import Malformed, Records, by_field, flatten
from actstore.ingest.corpus.files.text_file import File
from actstore.ingest.corpus.readers.reader import Options, Reader
from actstore.ingest.corpus.readers.records import fields
from actstore.ingest.corpus.readers.records.field_kinds import FieldKinds
from actstore.ingest.corpus.readers.records.fields import CharacterSpan, Unreadable
from actstore.ingest.corpus.readers.records.row_table import WordRows, are_single_words
from actstore.ingest.corpus.readers.roles import (
    DOCUMENT_FIELDS,
    TEXT_FIELDS,
    TOKEN_FIELDS,
    find_field,
    is_word_row_header,
)
from actstore.ingest.corpus.readers.tags import is_tag, tagged_spans
from actstore.ingest.corpus.sentence import Sentence, Span
from actstore.ingest.corpus.splits import named_split
from actstore.ingest.corpus.text import detokenise, find_words, is_inside_word, locate

_POS_FIELDS = ("pos", "upos", "pos_tags")
_REBUILT = "the tokens do not spell the text, so it was rebuilt from them"
_CUT_WORD = (
    "a span starts or ends inside a word, which was cut there. Check that offsets count characters "
    "from 0, and that the end is excluded"
)


class RecordReader(Reader):
    """Turns the `records` of a subclass into sentences, after a pass to learn the fields."""

    OPTIONS: ClassVar[tuple[str, ...]] = ("field",)
    UNIT = "record"

    def __init__(self, files: Sequence[File], options: Options) -> None:
        super().__init__(files, options)
        self._options = options
        self._word_rows = rows = WordRows.of(self._first_records(files[0]), options.field)
        named = [(None, rows.word) if rows else self._main_fields(file) for file in files]
        self._text, self._tokens = named[0]
        self._fields = FieldKinds()
        for item in (item for file in files for item in self._sentence_records(file)):
            with contextlib.suppress(Unreadable):
                self._fields.observe(*self._parts(item[1] if isinstance(item[1], dict) else {}))
        self._fields.settle()
        if not options.field:
            self.guesses["field"] = self._tokens or self._text or ""
        if rows:
            self.guesses["sentences"] = f"cut where {rows.sentence} changes"

    def records(self, file: File) -> Records:
        raise NotImplementedError

    def _sentence_records(self, file: File) -> Records:
        if not self._word_rows:
            return self.records(file)
        if missing := set(self._word_rows) - {
            k for record in self._first_records(file) for k in record
        }:
            raise ActstoreError(
                f"{file.path} has no field {min(missing)!r}. Give all files the same fields."
            )
        return self._word_rows.sentences(self.records(file))

    def _first_records(self, file: File) -> list[dict[str, Any]]:
        items = itertools.islice(self.records(file), 100)
        return [flatten(item[1]) for item in items if not isinstance(item, Malformed)]

    def read(self, file: File) -> Iterator[Sentence | Malformed]:
        for item in self._sentence_records(file):
            try:
                sentence = item if isinstance(item, Malformed) else self._sentence(file, *item)
            except Unreadable as cause:
                sentence = Malformed(item[0], str(cause))
            if sentence:
                yield sentence
            else:
                self.warn("a record has no words, and was left out", file, item[0])

    def _main_fields(self, file: File) -> tuple[str | None, str | None]:
        """The names of the text and of the list of words."""
        first = self._first_records(file)
        values = {k: v for record in first for k, v in record.items() if v is not None}
        text, tokens = find_field(values, TEXT_FIELDS), find_field(values, TOKEN_FIELDS)
        if not isinstance(values.get(tokens or ""), str | list):
            tokens = None  # a count
        if (field := self._options.field) is not None:
            field = field if field in values else field.replace(".", "_")
            is_list = isinstance(values.get(field), list) or _hold_lists(first, field)
            text, tokens = (text if text != field else None, field) if is_list else (field, None)
        elif text and (isinstance(values[text], list) or _hold_lists(first, text)):
            text, tokens = None, tokens or text
        if first and (tokens or text) not in values:
            if not field and is_word_row_header(list(first[0])):
                raise ActstoreError(
                    f"{file.path} is headed like a table with a word in each row, but is none. "
                    "Its first row needs a sentence's id, and its rows single words: remove any "
                    "row of units or totals. If the words are whole sentences, give --field."
                )
            wanted = repr(field) if field else "'text' or 'tokens'"
            raise ActstoreError(
                f"{file.path} has no field {wanted}, only {[name[:40] for name in values][:30]}. "
                "Name the one to read with --field. A CSV file's first row must name its fields, "
                "with no title above it, unless --columns does."
            )
        main = tokens or text or ""
        if not field and len(first) > 2 and are_single_words([r.get(main) for r in first], main):
            raise ActstoreError(
                f"In {file.path}, {main!r} nearly always holds one word or a number. A table with "
                "a word in each row needs the columns word and sentence_id. If each is meant as a "
                f"whole sentence, say so with --field {main}."
            )
        return text, tokens

    def _parts(self, record: dict[str, Any]) -> tuple[dict[str, Any], str, list[str]]:
        """The other fields, the text, and any words that the record lists."""
        main = {self._text, self._tokens}
        if any(name and name not in record for name in main):  # it may be nested
            record = flatten(record)
        if (self._tokens or self._text) not in record and self._text not in record:
            raise Unreadable(f"it has no field {self._tokens or self._text!r}")
        text, words = record.get(self._text or ""), record.get(self._tokens or "")
        others = {name: value for name, value in record.items() if name not in main}
        if isinstance(text, list | dict | bytes):
            raise Unreadable(f"its field {self._text!r} is no text")
        words = fields.listed_words(words, self._tokens)
        if words and all(isinstance(word, dict) for word in words):
            columns = by_field(words)
            key = find_field(columns, ("text", "form", "word", "token"))
            words = columns.pop(key) if key else [None]
            others |= {f"token_{k}" if k in others else k: v for k, v in columns.items()}
        if not all(isinstance(word, str) and word for word in words):
            raise Unreadable(f"its field {self._tokens!r} holds a word that is empty or no text")
        return others, "" if text is None or text != text else str(text), words

    def _sentence(self, file: File, line: int, record: dict[str, Any]) -> Sentence | None:
        record, given, words = self._parts(record)
        if not words and not given.strip():
            return None
        marked = [span for name in list(record) for span in self._take_spans(record, name, given)]
        labels = flatten(record)
        if not words and self._fields.tokens:
            words = given.split()
        if not words:
            edges = (offset for span in marked for offset in (span.start, span.end))
            text, (words, starts, ends) = given, find_words(given, edges)
            for span in marked:
                if is_inside_word(text, span.start) or is_inside_word(text, span.end):
                    self.warn(_CUT_WORD, file, line)
        elif found := locate(words, given):
            text, (starts, ends) = given, found
        elif marked:
            raise Unreadable("its tokens do not spell its text, so its spans cannot be placed")
        else:
            text, starts, ends = detokenise(words)
            if given:
                labels["text"] = given
                self.warn(_REBUILT, file, line)
        tokens, spans = self._take_token_columns(labels, len(words))
        spans += [fields.word_span(span, text, starts, ends) for span in marked]
        document = str(labels.get(find_field(labels, DOCUMENT_FIELDS) or ""))
        split = named_split(labels.pop(self._fields.split, None)) if self._fields.split else None
        return Sentence(
            line, words, text, starts, ends, tokens, labels, spans, None, document, split
        )

    def _take_spans(self, record: dict[str, Any], name: str, text: str) -> list[CharacterSpan]:
        """Take a field of character spans out of the record."""
        if name not in self._fields.spans or (value := record.pop(name)) is None:
            return []
        if (spans := fields.character_spans(name, value)) is None:
            raise Unreadable(f"its field {name!r} holds no spans with a start and an end")
        for span in spans:
            fields.check_span(span, text)
        return spans

    def _take_token_columns(
        self, labels: dict[str, Any], size: int
    ) -> tuple[dict[str, Any], list[Span]]:
        """Take the fields with a value for each word out of `labels`."""
        tokens, spans = {}, []
        for name in [name for name in labels if name in self._fields.tokens]:
            if (values := fields.listed(labels.pop(name))) is None:
                continue
            if not isinstance(values, list) or len(values) != size:
                count = len(values) if isinstance(values, list) else "no list of"
                raise Unreadable(f"it has {size} words, but {count} values in {name!r}")
            if name in self._fields.tags:
                if strays := [value for value in values if not is_tag(value)]:
                    raise Unreadable(f"{strays[0]!r} in {name!r} is no tag like O or B-PER")
                spans += tagged_spans(name, values)
            tokens[name] = values
        if (pos := find_field(tokens, _POS_FIELDS)) and isinstance(tokens[pos][0], str):
            tokens["pos"] = tokens.pop(pos) if pos.lower() == "pos" else tokens[pos]
        return tokens, spans


def _hold_lists(records: list[dict[str, Any]], name: str) -> bool:
    """Whether a field is mostly a list that was written as text."""
    lists = sum(isinstance(fields.parse_cell(record.get(name)), list) for record in records)
    return lists > len(records) / 2
