"""JSONL, CSV and Parquet files, in which a record is a sentence."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from actstore.ingest.corpus import user_tables
from actstore.ingest.corpus.delimited import Delimited, first_row, looks_like_table
from actstore.ingest.corpus.files import File
from actstore.ingest.corpus.readers import fields
from actstore.ingest.corpus.readers.column_names import Sample
from actstore.ingest.corpus.readers.fields import (
    TEXT_FIELDS,
    TOKEN_FIELDS,
    CharacterSpan,
    Unreadable,
    find_field,
)
from actstore.ingest.corpus.readers.plain import find_words
from actstore.ingest.corpus.readers.tags import are_tags, is_tag, tagged_spans
from actstore.ingest.corpus.sentence import Malformed, Options, Reader, Sentence, Span
from actstore.ingest.corpus.splits import named_split
from actstore.ingest.corpus.text import detokenise, locate
from actstore.ingest.corpus.user_tables import Records
from actstore.ingest.corpus.values import flatten
from actstore.store.errors import ActstoreError, warn

_DOCUMENT_FIELDS = ("document_id", "doc_id")
_POS_FIELDS = ("pos", "upos", "pos_tags")


class RecordReader(Reader):
    """A first pass over the corpus settles what each field is, so that no row is read otherwise."""

    OPTIONS: ClassVar[tuple[str, ...]] = ("field",)
    UNIT = "record"

    def __init__(self, files: Sequence[File], options: Options) -> None:
        super().__init__(files, options)
        self._options = options
        self._text, self._tokens = self._main_fields(files[0])
        for file in files[1:]:
            self._main_fields(file)
        self._span_fields: set[str] = set()
        self._token_fields: set[str] = set()
        self._tag_fields: set[str] = set()
        self._split: str | None = None
        self._survey(files)
        if not options.field:
            self.guesses["field"] = self._tokens or self._text or ""

    def records(self, file: File) -> Records:
        raise NotImplementedError

    def read(self, file: File) -> Iterator[Sentence | Malformed]:
        for item in self.records(file):
            if isinstance(item, Malformed):
                yield item
                continue
            line, record = item
            try:
                sentence = self._sentence(file, line, record)
            except Unreadable as cause:
                yield Malformed(line, str(cause))
                continue
            if sentence:
                yield sentence
            else:
                self.doubt("a record has no words, and was left out", file, line)

    def _main_fields(self, file: File) -> tuple[str | None, str | None]:
        """The names of the text and of the list of words."""
        first = [
            r[1] for r in itertools.islice(self.records(file), 100) if not isinstance(r, Malformed)
        ]
        values = {k: v for r in first for k, v in flatten(r).items() if v is not None}
        text, tokens = find_field(values, TEXT_FIELDS), find_field(values, TOKEN_FIELDS)
        if not isinstance(values.get(tokens or ""), str | list):
            tokens = None  # a count
        if (field := self._options.field) is not None:
            field = field if field in values else field.replace(".", "_")
            text, tokens = (text, field) if isinstance(values.get(field), list) else (field, None)
        elif text and isinstance(values[text], list):
            text, tokens = None, tokens or text
        if first and (tokens or text) not in values:
            wanted = repr(field) if field else "'text' or 'tokens'"
            raise ActstoreError(
                f"{file.path} has no field {wanted}, only {[name[:40] for name in values][:30]}. "
                "Name the one to read with --field. A CSV file's first row must name its fields, "
                "with no title above it, unless --columns does."
            )
        return text, tokens

    def _survey(self, files: Sequence[File]) -> None:
        fits: Counter[str] = Counter()  # rows with a value for each word, less those without
        tags: Counter[str] = Counter()
        odd_split = None
        for item in (item for file in files for item in self.records(file)):
            try:
                record, text, words = self._parts(item[1] if isinstance(item[1], dict) else {})
            except Unreadable:
                continue
            if text:
                self._span_fields |= {k for k, v in record.items() if fields.character_spans(k, v)}
            size = len(words or text.split())
            flat = flatten({k: v for k, v in record.items() if k not in self._span_fields})
            for name, value in flat.items():
                if isinstance(value, list) and size:
                    fits[name] += 1 if len(value) == size else -1
                    tags[name] += 1 if are_tags(value) else -1
            if (name := find_field(flat, ["split"]) or "") and flat[name] is not None:
                self._split = name
                odd_split = odd_split if named_split(flat[name]) else flat[name]
        self._token_fields = {name for name in fits if fits[name] >= 0} - self._span_fields
        self._tag_fields = {name for name in self._token_fields if tags[name] >= 0}
        if odd_split is not None:
            self._split = None
            warn(f"The field split is not used, since {odd_split!r} is not train, dev or test.")

    def _parts(self, record: dict[str, Any]) -> tuple[dict[str, Any], str, list[str]]:
        """The other fields, the text, and the words that the record itself gives."""
        main = {self._text, self._tokens}
        if any(name and name not in record for name in main):  # it may be nested
            record = flatten(record)
        if (self._tokens or self._text) not in record and self._text not in record:
            raise Unreadable(f"it has no field {self._tokens or self._text!r}")
        text, words = record.get(self._text or ""), record.get(self._tokens or "")
        others = {name: value for name, value in record.items() if name not in main}
        if isinstance(text, list | dict | bytes):
            raise Unreadable(f"its field {self._text!r} is no text")
        words = words.split() if isinstance(words, str) else words or []
        if not isinstance(words, list):
            raise Unreadable(f"its field {self._tokens!r} is no list")
        if words and all(isinstance(word, dict) for word in words):
            keys = dict.fromkeys(key for word in words for key in word)
            columns = {key: [word.get(key) for word in words] for key in keys}
            words = columns.pop(find_field(keys, ("text", "form", "word", "token")), [None])
            others |= {f"token_{k}" if k in others else k: v for k, v in columns.items()}
        if not all(isinstance(word, str) and word for word in words):
            raise Unreadable(f"its field {self._tokens!r} holds a word that is empty or no text")
        return others, "" if text is None or text != text else str(text), words

    def _sentence(self, file: File, line: int, record: dict[str, Any]) -> Sentence | None:
        record, given, words = self._parts(record)
        if not words and not given.strip():
            return None
        marked = [span for name in list(record) for span in self._marked(record, name, given)]
        labels = flatten(record)
        if not words and self._token_fields:
            words = given.split()
        if not words:
            text, (words, starts, ends) = (
                given,
                find_words(given, (o for s in marked for o in s[1:3])),
            )
        elif found := locate(words, given):
            text, (starts, ends) = given, found
        elif marked:
            raise Unreadable("its tokens do not spell its text, so its spans cannot be placed")
        else:
            text, starts, ends = detokenise(words)
            if given:
                labels["text"] = given
                self.doubt(
                    "the tokens do not spell the text, so it was rebuilt from them", file, line
                )
        tokens, spans = self._token_columns(labels, len(words))
        spans += [fields.word_span(span, text, starts, ends) for span in marked]
        document = str(labels.get(find_field(labels, _DOCUMENT_FIELDS) or ""))
        split = named_split(labels.pop(self._split, None)) if self._split else None
        return Sentence(
            line, words, text, starts, ends, tokens, labels, spans, None, document, split
        )

    def _marked(self, record: dict[str, Any], name: str, text: str) -> list[CharacterSpan]:
        """Take a field of character spans out of the record."""
        if name not in self._span_fields or (value := record.pop(name)) is None:
            return []
        if (spans := fields.character_spans(name, value)) is None:
            raise Unreadable(f"its field {name!r} holds no spans with a start and an end")
        for span in spans:
            fields.check_span(span, text)
        return spans

    def _token_columns(
        self, labels: dict[str, Any], size: int
    ) -> tuple[dict[str, Any], list[Span]]:
        """Take the fields with a value for each word out of `labels`."""
        tokens, spans = {}, []
        for name in [name for name in labels if name in self._token_fields]:
            if (values := labels.pop(name)) is None:
                continue
            if not isinstance(values, list) or len(values) != size:
                count = len(values) if isinstance(values, list) else "no list of"
                raise Unreadable(f"it has {size} words, but {count} values in {name!r}")
            if name in self._tag_fields:
                if odd := [value for value in values if not is_tag(value)]:
                    raise Unreadable(f"{odd[0]!r} in {name!r} is no tag like O or B-PER")
                spans += tagged_spans(name, values)
            tokens[name] = values
        if (pos := find_field(tokens, _POS_FIELDS)) and isinstance(tokens[pos][0], str):
            tokens["pos"] = tokens.pop(pos) if pos.lower() == "pos" else tokens[pos]
        return tokens, spans


class Jsonl(RecordReader):
    SUFFIXES = (".jsonl", ".ndjson")

    @staticmethod
    def recognises(start: str, options: Options) -> bool:
        return user_tables.looks_like_json(start)

    def records(self, file: File) -> Records:
        return user_tables.json_records(file)


class Parquet(RecordReader):
    SUFFIXES = (".parquet",)

    @staticmethod
    def recognises(start: str, options: Options) -> bool:
        return start.startswith("PAR1") and "\0" in start

    def records(self, file: File) -> Records:
        return user_tables.parquet_records(file)


class Csv(RecordReader):
    SUFFIXES = (".csv", ".tsv")
    OPTIONS = ("field", "columns")

    def __init__(self, files: Sequence[File], options: Options) -> None:
        self._tables = {}
        for file in files:
            names = options.columns or first_row(file.preview())[1]
            text = options.field or find_field(names, TEXT_FIELDS)
            self._tables[file] = Delimited(file, options.columns, [text] if text else [])
        super().__init__(files, options)

    @staticmethod
    def recognises(start: str, options: Options) -> bool:
        if not Csv.has_field(start, options):
            return False
        sample = Sample(start)  # a column file may have a header too
        is_table = any(options) or looks_like_table(start)
        return is_table and not (sample.has_sentences and sample.is_columns())

    @staticmethod
    def has_field(start: str, options: Options) -> bool:
        names = options.columns or first_row(start)[1]
        wanted = [options.field.lower()] if options.field else [*TEXT_FIELDS, *TOKEN_FIELDS]
        return find_field(names, wanted) is not None

    def records(self, file: File) -> Records:
        for item in user_tables.csv_records(self._tables[file]):
            if isinstance(item, Malformed):
                yield item
            else:
                line, cells = item
                yield (
                    line,
                    {
                        name: cell if name.lower() in TEXT_FIELDS else fields.parse_cell(cell)
                        for name, cell in cells.items()
                    },
                )
