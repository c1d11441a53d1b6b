"""Files with a word on each line: CoNLL-2003, WNUT, and the vertical files of corpus managers."""

import itertools
import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from actstore.common.errors import ActstoreError
from actstore.ingest.corpus.files.column_types import CellType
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
    sentence_ids,
)
from actstore.ingest.corpus.readers.tags import continues_span, is_tag, tagged_spans
from actstore.ingest.corpus.readers.word_rows import Row, running_text, sentence_rows
from actstore.ingest.corpus.sentence import Sentence
from actstore.ingest.corpus.text import join
from actstore.store.format.names import check_distinct

IGNORED = "_"


@dataclass
class _Lines:
    """The lines of one sentence."""

    labels: dict[str, str]
    document: Hashable
    numbers: list[int] = field(default_factory=list)  # of the lines
    rows: list[list[str]] = field(default_factory=list)
    joined: list[bool] = field(default_factory=list)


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
        if not words or (sample.rows and len(names) != sample.width):
            raise ActstoreError(
                f"The columns are named {','.join(names)}, but {files[0].path} has "
                f"{sample.width}. Give --columns a name for each, one of them 'word', and _ for "
                "any to leave out. Or name the column of words with --word."
            )
        self._word = words[0]
        self._kept = {n: i for i, n in enumerate(names) if n != IGNORED and i != self._word}
        self._tagged = [name for name, index in self._kept.items() if sample.tagged(index)]
        self._bare = {name for name, index in self._kept.items() if sample.bare(index)}
        self.roles = Roles(names[self._word], sentence_ids(self._kept)[:1]).named(options, names)
        self._numbers = self._numeric_columns(files, sample)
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
        for lines in self._grouped(file, sample):
            if isinstance(lines, Malformed):
                yield lines
            else:
                yield self._fault(lines) or self._sentence(lines, "g" in sample.tags)

    def _numeric_columns(self, files: Sequence[File], sample: Sample) -> dict[str, CellType]:
        """The columns that hold numbers, typed as in a CSV file by a pass over all rows."""
        names = [name for name, index in self._kept.items() if sample.may_be_numbers(index)]
        names = [
            name for name in names if name != "id" or not sample.compound_ids(self._kept[name])
        ]
        columns = {name: CellType(name) for name in names}
        groups = (lines for file in files for lines in self._grouped(file, Sample(file.preview())))
        whole = (lines for lines in groups if isinstance(lines, _Lines) and not self._fault(lines))
        rows = (row for lines in whole for row in lines.rows)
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
        for rows in sentence_rows(self._rows(file, sample), self.roles, file.path):
            if isinstance(rows, Malformed):
                yield rows
                continue
            fields, joined, labels, documents = zip(*(row.extra for row in rows), strict=True)
            ids = [rows[0].cells[name] for name in self.roles.document]
            numbers = [row.line for row in rows]
            lines = _Lines(labels[0], tuple(ids) or documents[0], numbers, [*fields], [*joined])
            if len(fields[0]) == len(self._names):
                for name in self.roles.ids:  # it may be given only on a sentence's first line
                    index = self._names.index(name)
                    fields[0][index] = rows[0].cells[name] or fields[0][index]
            yield lines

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
                cells |= {name: None for name in ids if cells.get(name) in BLANKS}
                continues = glued or not fits or (sample.has_sentences and not self.roles.order)
                continues = continues or any(continues_span(cells[name]) for name in self._tagged)
                yield Row(number, cells, block, continues, (row, glued, labels, document))
                glued, has_rows = False, True

    def _fault(self, lines: _Lines) -> Malformed | None:
        for line, row in zip(lines.numbers, lines.rows, strict=True):
            if len(row) != len(self._names):
                names = ",".join(self._names)
                return Malformed(line, f"it has {len(row)} fields, but the columns are {names}")
            if not row[self._word]:
                return Malformed(line, "its word is empty")
            for name in self._tagged:
                if name not in self._bare and not is_tag(tag := row[self._kept[name]]):
                    return Malformed(line, f"{tag[:40]!r} in {name} is no tag like O or B-PER")
        return None

    def _sentence(self, lines: _Lines, has_glue: bool) -> Sentence:
        words = [row[self._word] for row in lines.rows]
        has_glue = has_glue or any(lines.joined)
        text = join(words, lines.joined) if has_glue else running_text(words, self.roles)
        tokens = {name: [row[index] for row in lines.rows] for name, index in self._kept.items()}
        spans = [span for name in self._tagged for span in tagged_spans(name, tokens[name])]
        for name, column in self._numbers.items():
            tokens[name] = column.array(self._cells(lines.rows, name)).to_pylist()
        labels = dict(lines.labels)
        labels |= {name: tokens.pop(name)[0] for name in self.roles.ids if name in tokens}
        return Sentence(lines.numbers[0], words, *text, tokens, labels, spans, None, lines.document)
