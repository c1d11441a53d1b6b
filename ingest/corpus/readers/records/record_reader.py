"""The reader for formats of records, in which a record is a sentence, a word or a conversation."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

from actstore.common.errors import ActstoreError
from actstore.ingest.corpus.files.rows import Malformed, Records, by_field, flatten, free_names
from actstore.ingest.corpus.files.text_file import File
from actstore.ingest.corpus.readers.reader import Options, Reader
from actstore.ingest.corpus.readers.records import fields
from actstore.ingest.corpus.readers.records.conversations import Conversations, conversation_fields
from actstore.ingest.corpus.readers.records.field_kinds import FieldKinds
from actstore.ingest.corpus.readers.records.fields import CharacterSpan, Unreadable
from actstore.ingest.corpus.readers.records.role_guesses import are_single_words, table_roles
from actstore.ingest.corpus.readers.records.row_table import RowTable
from actstore.ingest.corpus.readers.roles import (
    DOCUMENT_FIELDS,
    ROLE_OPTIONS,
    TEXT_FIELDS,
    TOKEN_FIELDS,
    Roles,
    find_field,
    is_word_row_header,
)
from actstore.ingest.corpus.readers.word_rows import Row, sorted_rows
from actstore.ingest.corpus.sentence import Sentence
from actstore.ingest.corpus.splits import named_split
from actstore.ingest.corpus.text import (
    detokenise,
    find_words,
    is_inside_word,
    locate,
    split_at_spaces,
)

_REBUILT = "the tokens do not spell the text, so it was rebuilt from them"
_CUT_WORD = (
    "a span starts or ends inside a word, which was cut there. Check that offsets count characters "
    "from 0, and that the end is excluded"
)


class _Main(NamedTuple):
    """The fields that hold a sentence's text and its list of words."""

    text: str | None
    tokens: str | None

    @property
    def name(self) -> str:
        return self.tokens or self.text or ""


class RecordReader(Reader):
    """Turns the `records` of a subclass into sentences, after a pass to learn the fields."""

    OPTIONS: ClassVar[tuple[str, ...]] = ("field", "pretokenized", *ROLE_OPTIONS)
    UNIT = "record"

    def __init__(self, files: Sequence[File], options: Options) -> None:
        super().__init__(files, options)
        self._options, self._fields = options, FieldKinds()
        first = self._first_records(files[0])
        columns = by_field(first)
        named = options.fields(columns)
        if len(named) > 1 and (options.word or options.sentence):
            raise ActstoreError(
                "Several fields each give a whole sentence. Name one in --field, or leave out "
                "--word and --sentence."
            )
        chats = conversation_fields(columns, options)
        self.conversations = Conversations(chats, bool(options.pretokenized)) if chats else None
        self.roles = None if chats else self.find_roles(columns)
        self._table = self.roles and self._row_table(files, self.roles)
        if self._table:
            return
        self._sorting = Roles("").named(options, columns) if columns else Roles("")
        if chats:
            self._learn_splits(files)
            self.has_pairs = len(chats) > 1
            self.guesses |= {} if options.field else {"field": chats[0]}
            return
        wanted: Sequence[str | None] = named or (None,)
        self._mains = [self._main_fields(files[0], first, field) for field in wanted]
        for file, field in itertools.product(files[1:], wanted):
            self._main_fields(file, self._first_records(file), field)
        self.has_pairs = len(self._mains) > 1
        if self.has_pairs:
            self._mains = [_Main(None, m.tokens) if m.tokens else m for m in self._mains]
        self._record_ids = itertools.count()
        self._learn_fields(files)
        if not options.field:
            self.guesses["field"] = self._mains[0].name

    def records(self, file: File) -> Records:
        raise NotImplementedError

    def find_roles(self, columns: dict[str, list[Any]]) -> Roles | None:
        """The roles in a table that starts with these values, or None if each row is a sentence."""
        return table_roles(columns, self._options)

    def read(self, file: File) -> Iterator[Sentence | Malformed]:
        if self._table:
            yield from self._table.read(file, self)
            return
        for item in self._sorted_records(file):
            try:
                sentences = [item] if isinstance(item, Malformed) else self._sentences(file, *item)
            except Unreadable as cause:
                sentences = [Malformed(item[0], str(cause))]
            yield from filter(None, sentences)
            if not all(sentences):
                self.warn("a record has no words, and was left out", file, item[0])

    def _row_table(self, files: Sequence[File], roles: Roles) -> RowTable:
        for file in files[1:]:
            names = by_field(self._first_records(file))
            needed = {roles.word, *roles.sentence, *roles.gathered_by, *roles.order}
            if missing := needed - names.keys():
                raise ActstoreError(
                    f"{file.path} has no field {min(missing)!r}. Give all files the same fields."
                )
        options, guesses = self._options, self.guesses
        if not (options.field or options.word):
            guesses["field"] = roles.word
        if roles.regions:
            guesses["rows"] = "regions"
        if roles.as_shown and roles.document and not options.document:
            guesses["documents"] = f"by {', '.join(roles.document)}"
        if roles.order and not options.order:
            guesses["words"] = f"sorted by {roles.order[0]}"
        if not roles.sentence:
            guesses["sentences"] = "cut after . ! ?"
        elif not options.sentence:
            guesses["sentences"] = f"cut where {roles.sentence[0]} changes"
        return RowTable(files, self.records, roles)

    def _learn_fields(self, files: Sequence[File]) -> None:
        items = (item for file in files for item in self.records(file))
        filled: dict[str, bool] = {}
        for record in (item[1] for item in items if not isinstance(item, Malformed)):
            for main in self._mains:
                try:
                    others, text, words = self._parts(record, main)
                except Unreadable:
                    filled[main.name] = True  # the fault is listed when it is read
                    continue
                filled[main.name] = filled.get(main.name, False) or bool(words or text.strip())
                if self.has_pairs:  # nothing says which text its tags or spans belong to
                    others = {k: v for k, v in others.items() if k.lower() == "split"}
                self._fields.observe(others, text, words)
        if empty := [name for name, is_filled in filled.items() if not is_filled]:
            raise _empty_column(files[0], empty[0])
        self._fields.settle()

    def _learn_splits(self, files: Sequence[File]) -> None:
        """Like `_learn_fields`, for records whose other fields cannot belong to words."""
        for item in (item for file in files for item in self.records(file)):
            if not isinstance(item, Malformed) and (name := find_field(item[1], ["split"])):
                self._fields.observe({name: item[1][name]}, "", [])
        self._fields.settle()

    def _sorted_records(self, file: File) -> Records:
        if not self._sorting.gather:
            return self.records(file)
        items = (i if isinstance(i, Malformed) else Row(*i) for i in self.records(file))
        rows = sorted_rows(items, self._sorting, file.path)
        return (row.fault or (row.line, row.cells) for row in rows)

    def _first_records(self, file: File) -> list[dict[str, Any]]:
        items = itertools.islice(self.records(file), 100)
        return [flatten(item[1]) for item in items if not isinstance(item, Malformed)]

    def _main_fields(self, file: File, first: list[dict[str, Any]], field: str | None) -> _Main:
        values = {k: v for record in first for k, v in record.items() if v is not None}
        text, tokens = find_field(values, TEXT_FIELDS), find_field(values, TOKEN_FIELDS)
        if not isinstance(values.get(tokens or ""), str | list):
            tokens = None  # a count
        if field is not None:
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
                    "row of units or totals. If the words are whole sentences, give --field. Or "
                    "name the columns with --word and --sentence."
                )
            name = find_field(first[0], [field.lower()] if field else TEXT_FIELDS)
            if name and name not in values:
                raise _empty_column(file, name)
            wanted = repr(field) if field else "'text' or 'tokens'"
            raise ActstoreError(
                f"{file.path} has no field {wanted}, only {[name[:40] for name in values][:30]}. "
                "Name the one to read with --field, or with --word if each row has a word. A CSV "
                "file's first row must name its fields, with no title above it, unless --columns "
                "does."
            )
        main = tokens or text or ""
        if not field and len(first) > 2 and are_single_words([r.get(main) for r in first], main):
            raise ActstoreError(
                f"In {file.path}, {main!r} nearly always holds one word or a number. If each row "
                f"is a word, give --word {main}, with --sentence or --document. If each is meant "
                f"as a whole sentence, say so with --field {main}."
            )
        return _Main(text, tokens)

    def _sentences(
        self, file: File, line: int, record: dict[str, Any]
    ) -> Sequence[Sentence | Malformed | None]:
        """The sentence of each main field, or None where it has no words."""
        if self.conversations:
            others = {k: v for k, v in record.items() if k != self._fields.split}
            split = named_split(record.get(self._fields.split or ""))
            return [s._replace(split=split) for s in self.conversations.sentences(line, others)]
        if not self.has_pairs:
            return [self._sentence(file, line, record, self._mains[0])]
        record, number = flatten(record), next(self._record_ids)
        texts = {main.name: record.pop(main.name, None) for main in self._mains}
        names = free_names(record, ("field", "record_id"))
        others = {names[name]: value for name, value in record.items()}
        sentences = []
        for main in self._mains:
            sentence = self._sentence(file, line, others | {main.name: texts[main.name]}, main)
            labels = {"field": main.name, "record_id": number}
            sentences.append(sentence and sentence._replace(labels=labels | dict(sentence.labels)))
        return sentences if all(sentences) else [None]

    def _parts(self, record: dict[str, Any], main: _Main) -> tuple[dict[str, Any], str, list[str]]:
        """The other fields, the text, and any words that the record lists."""
        if any(name and name not in record for name in main):  # it may be nested
            record = flatten(record)
        if main.name not in record and main.text not in record:
            raise Unreadable(f"it has no field {main.name!r}")
        text, words = record.get(main.text or ""), record.get(main.tokens or "")
        others = {name: value for name, value in record.items() if name not in main}
        if isinstance(text, list | dict | bytes):
            raise Unreadable(f"its field {main.text!r} is no text")
        words = fields.listed_words(words, main.tokens)
        if words and all(isinstance(word, dict) for word in words):
            columns = by_field(words)
            key = find_field(columns, ("text", "form", "word", "token"))
            words = columns.pop(key) if key else [None]
            others |= {f"token_{k}" if k in others else k: v for k, v in columns.items()}
        if not all(isinstance(word, str) and word for word in words):
            raise Unreadable(f"its field {main.tokens!r} holds a word that is empty or no text")
        return others, "" if text is None or text != text else str(text), words

    def _sentence(
        self, file: File, line: int, record: dict[str, Any], main: _Main
    ) -> Sentence | None:
        record, given, words = self._parts(record, main)
        if not words and not given.strip():
            return None
        marked = [span for name in list(record) for span in self._take_spans(record, name, given)]
        labels = flatten(record)
        if not words and self._options.pretokenized:
            words = split_at_spaces(given)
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
        tokens, spans = self._fields.take_tokens(labels, len(words))
        spans += [fields.word_span(span, text, starts, ends) for span in marked]
        ids = self._sorting.document or [find_field(labels, DOCUMENT_FIELDS) or ""]
        document = tuple(str(labels.get(name)) for name in ids)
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


def _empty_column(file: File, name: str) -> ActstoreError:
    return ActstoreError(
        f"In {file.path}, the column {name!r} is empty. Fill it, or name another with --field."
    )


def _hold_lists(records: list[dict[str, Any]], name: str) -> bool:
    """Whether a field is mostly a list that was written as text."""
    lists = sum(isinstance(fields.parse_cell(record.get(name)), list) for record in records)
    return lists > len(records) / 2
