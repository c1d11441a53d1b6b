"""Files with a word on each line: CoNLL-2003, WNUT, and the vertical files of corpus managers."""

import itertools
import re
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from actstore.common.errors import ActstoreError
from actstore.ingest.corpus.files.column_types import MISSING, CellType
from actstore.ingest.corpus.files.delimited import BATCH_ROWS
from actstore.ingest.corpus.files.rows import Malformed
from actstore.ingest.corpus.files.text_file import File
from actstore.ingest.corpus.readers.column_sample import BLANKS, Sample, split
from actstore.ingest.corpus.readers.markup import BREAKS, DOCUMENTS, MARKUP, attributes
from actstore.ingest.corpus.readers.reader import Options, Reader
from actstore.ingest.corpus.readers.roles import (
    ROLE_OPTIONS,
    WORD_NAMES,
    Roles,
    column_named,
    names_roles,
    sentence_ids,
)
from actstore.ingest.corpus.readers.tags import continues_span, is_tag, tagged_spans
from actstore.ingest.corpus.readers.word_rows import Row, running_text, sentence_rows
from actstore.ingest.corpus.sentence import Sentence
from actstore.ingest.corpus.text import join
from actstore.store.format.names import check_distinct

IGNORED = "_"
BATCH_SENTENCES = 100  # whose numbers are parsed together


class _Lines(NamedTuple):
    """The lines of one sentence."""

    first: int  # the number of the first
    labels: dict[str, str]
    document: Hashable
    rows: Sequence[list[str]]
    joined: Sequence[bool]


class Columns(Reader):
    ALIASES = ("conll",)
    SUFFIXES = (".conll", ".vert", ".vrt", ".iob", ".iob2", ".bio", ".bioes")
    OPTIONS = ("columns", *ROLE_OPTIONS)
    roles: Roles

    def __init__(self, files: Sequence[File], options: Options) -> None:
        super().__init__(files, options)
        sample = next((s for s in (Sample(file.preview()) for file in files) if s.rows), Sample(""))
        self._names = names = options.columns or sample.names()
        check_distinct((name for name in names if name != IGNORED), "The columns")
        words = [index for index, name in enumerate(names) if name.lower() in WORD_NAMES]
        words = [names.index(column_named(options.word, names))] if options.word else words
        if sample.rows and len(names) != sample.width:
            raise ActstoreError(
                f"The columns are named {','.join(names)}, but {files[0].path} has "
                f"{sample.width}. Give --columns a name for each, one of them 'word', and _ for "
                "any to leave out."
            )
        if not words:
            raise ActstoreError(
                f"The columns of {files[0].path} are named {','.join(names)}. Say which holds the "
                "words with --word, or give --columns a name for each, one of them 'word'."
            )
        self._word = words[0]
        self._kept = {n: i for i, n in enumerate(names) if n != IGNORED and i != self._word}
        self._tagged = [name for name, index in self._kept.items() if sample.tagged(index)]
        self._bare = {name for name, index in self._kept.items() if sample.bare(index)}
        self.roles = Roles(names[self._word], sentence_ids(self._kept)[:1]).named(options, names)
        self._numbers = self._numeric_columns(files, sample, options)
        if not options.columns:
            self.guesses["columns"] = ",".join(names)

    @staticmethod
    def recognises(start: str, options: Options) -> bool:
        return Sample(start).is_columns()

    @staticmethod
    def doubt(start: str, options: Options) -> str | None:
        sample = Sample(start)
        if options.columns or not sample.rows or sample.width < 2:
            return None
        firsts = [row[0] for row in sample.rows]
        if sum(map(str.isdigit, firsts)) > len(firsts) / 2 and any(
            re.fullmatch(r"\d+-\d+", first) for first in firsts
        ):
            return (
                "has ids such as 3-4, as multiword tokens do, but each line is read as a word. To "
                "read it as CoNLL-U, name its columns in a first line # global.columns = ID FORM "
                "and give --format conllu."
            )
        if sample.names()[0] == "word" and not options.word and sample.may_start_with_ids():
            return (
                f"has words such as {firsts[0][:40]!r}, which look like ids. Say which column "
                "holds the words with --columns, as id,word."
            )
        return None

    def read(self, file: File) -> Iterator[Sentence | Malformed]:
        sample = Sample(file.preview())
        if self.roles.sentence and not self.roles.gather_sentences:
            self.guesses["sentences"] = f"cut where {self.roles.sentence[0]} changes"
        elif not self.roles.sentence and (self.roles.order or not sample.has_sentences):
            self.guesses["sentences"] = "cut after . ! ?"
        items = self._grouped(file, sample)
        while batch := list(itertools.islice(items, BATCH_SENTENCES if self._numbers else 1)):
            rows = [row for lines in batch if isinstance(lines, _Lines) for row in lines.rows]
            numbers = {
                name: iter(column.array(self._cells(rows, name)).to_pylist())
                for name, column in self._numbers.items()
            }
            for lines in batch:
                if isinstance(lines, Malformed):
                    yield lines
                else:
                    yield self._sentence(lines, numbers, "g" in sample.tags)

    def _numeric_columns(
        self, files: Sequence[File], sample: Sample, options: Options
    ) -> dict[str, CellType]:
        """The columns that hold numbers, typed as in a CSV file by a pass over all rows."""
        names = [name for name, index in self._kept.items() if sample.may_be_numbers(index)]
        names = [
            name for name in names if name != "id" or not sample.compound_ids(self._kept[name])
        ]
        is_named = names_roles(options)
        ids = [*self.roles.ids, *self.roles.order] if is_named else []
        missing = [*MISSING, "."] if is_named else MISSING
        columns = {name: CellType(name, is_id=name in ids, missing=missing) for name in names}
        lines = (row for file in files for row in self._rows(file, Sample(file.preview())))
        rows = (row.extra[0] for row in lines if not self._fault(row))
        while columns and (batch := list(itertools.islice(rows, BATCH_ROWS))):
            for name, column in columns.items():
                column.observe(self._cells(batch, name))
        for column in columns.values():
            column.settle(".", files[0].path)
        return {name: column for name, column in columns.items() if column.type != pa.string()}

    def _cells(self, rows: list[list[str]], name: str) -> pa.Array:
        cells = (row[self._kept[name]] for row in rows)
        return pa.array(["" if cell in BLANKS else cell for cell in cells], pa.string())

    def _grouped(self, file: File, sample: Sample) -> Iterator[_Lines | Malformed]:
        """The lines of a file, sentence by sentence."""
        has_breaks = sample.has_sentences and not self.roles.order
        for rows in sentence_rows(self._rows(file, sample), self.roles, file.path, has_breaks):
            if isinstance(rows, Malformed):
                yield rows
                continue
            fields, joined, labels, documents = zip(*(row.extra for row in rows), strict=True)
            if fault := next(filter(None, map(self._fault, rows)), None):
                yield fault
                continue
            for name in self.roles.ids:  # it may be given only on a sentence's first line
                index = self._names.index(name)
                fields[0][index] = rows[0].cells[name] or fields[0][index]
            ids = tuple(rows[0].cells[name] for name in self.roles.document)
            yield _Lines(rows[0].line, labels[0], ids or documents[0], fields, joined)

    def _rows(self, file: File, sample: Sample) -> Iterator[Row]:
        structures: dict[str, dict[str, str]] = {}
        labels: dict[str, str] = {}
        block = document = 0
        glued = has_rows = False
        ids = self.roles.ids
        for number, line in enumerate(file.lines(), 1):
            bare = line.strip()
            markup = MARKUP.fullmatch(bare) if bare[:1] == "<" else None
            if markup and markup[2] not in BREAKS:
                glued |= markup[2] == "g"
            elif markup or not bare or bare.startswith("-DOCSTART-"):
                block, has_rows = block + 1, False
                document += markup[2] in DOCUMENTS if markup else bool(bare)
                if markup:
                    structures[markup[2]] = attributes(markup)
                    labels = {k: v for s in structures.values() for k, v in s.items()}
            else:
                row = split(line, sample.tabs)
                if not has_rows and (row == sample.header or sample.is_comment(bare, row)):
                    continue
                fits = len(row) == len(self._names)
                cells: dict[str, Any] = dict(zip(self._names, row, strict=True)) if fits else {}
                for name in ids:
                    if cells.get(name) in BLANKS:
                        cells[name] = None
                tags = map(cells.__getitem__, self._tagged)
                continues = glued or not fits or any(map(continues_span, tags))
                yield Row(number, cells, block, continues, (row, glued, labels, document))
                glued, has_rows = False, True

    def _fault(self, item: Row) -> Malformed | None:
        line, row = item.line, item.extra[0]
        if len(row) != len(self._names):
            names = ",".join(self._names)
            return Malformed(line, f"it has {len(row)} fields, but the columns are {names}")
        if not row[self._word]:
            return Malformed(line, "its word is empty")
        for name in self._tagged:
            if name not in self._bare and not is_tag(tag := row[self._kept[name]]):
                return Malformed(line, f"{tag[:40]!r} in {name} is no tag like O or B-PER")
        return None

    def _sentence(
        self, lines: _Lines, numbers: dict[str, Iterator[Any]], has_glue: bool
    ) -> Sentence:
        """The sentence of these lines, which takes its values from the front of `numbers`."""
        words = [row[self._word] for row in lines.rows]
        has_glue = has_glue or any(lines.joined)
        text = join(words, lines.joined) if has_glue else running_text(words, self.roles)
        tokens = {name: [row[index] for row in lines.rows] for name, index in self._kept.items()}
        spans = [span for name in self._tagged for span in tagged_spans(name, tokens[name])]
        tokens |= {name: list(itertools.islice(v, len(words))) for name, v in numbers.items()}
        labels = dict(lines.labels)
        labels |= {name: tokens.pop(name)[0] for name in self.roles.ids if name in tokens}
        return Sentence(lines.first, words, *text, tokens, labels, spans, None, lines.document)
