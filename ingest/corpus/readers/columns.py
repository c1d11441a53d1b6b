"""Files with a word on each line: CoNLL-2003, WNUT, and the vertical files of corpus managers."""

import html
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from actstore.common.errors import ActstoreError
from actstore.ingest.corpus.files.column_types import CellType
from actstore.ingest.corpus.files.delimited import BATCH_ROWS
from actstore.ingest.corpus.files.rows import Malformed
from actstore.ingest.corpus.files.text_file import File
from actstore.ingest.corpus.readers.column_sample import BLANKS, MARKUP, Sample, is_comment, split
from actstore.ingest.corpus.readers.reader import Options, Reader
from actstore.ingest.corpus.readers.roles import WORD_NAMES, sentence_ids
from actstore.ingest.corpus.readers.tags import is_tag, tagged_spans
from actstore.ingest.corpus.sentence import MAX_WORDS, TOO_LONG, Sentence
from actstore.ingest.corpus.text import detokenise, join
from actstore.store.format.names import check_distinct

IGNORED = "_"
_DOCUMENTS = ("doc", "text", "document", "article")
_BREAKS = (*_DOCUMENTS, "s", "p", "head", "div", "u")
_ATTRIBUTE = re.compile(r"""([\w.:-]+)=(?:"([^"]*)"|'([^']*)'|(\S+))""")
_STOP = re.compile(r"[.!?\u3002\uff01\uff1f]+")
_TRAILING = re.compile(r"[.!?,;:)\]\u201d\u2019\u00bb]+|''")


@dataclass
class _Lines:
    """The lines of one sentence."""

    labels: dict[str, str]
    document: int
    numbers: list[int] = field(default_factory=list)  # of the lines
    rows: list[list[str]] = field(default_factory=list)
    joined: list[bool] = field(default_factory=list)
    stopped: bool = False  # whether final punctuation has come


class Columns(Reader):
    ALIASES = ("conll",)
    SUFFIXES = (".conll", ".vert", ".vrt", ".iob", ".iob2", ".bio", ".bioes")
    OPTIONS = ("columns",)

    def __init__(self, files: Sequence[File], options: Options) -> None:
        super().__init__(files, options)
        sample = next((s for s in (Sample(file.preview()) for file in files) if s.rows), Sample(""))
        self._names = names = options.columns or sample.names()
        check_distinct((name for name in names if name != IGNORED), "The columns")
        words = [index for index, name in enumerate(names) if name.lower() in WORD_NAMES]
        if not words or (sample.rows and len(names) != sample.width):
            raise ActstoreError(
                f"The columns are named {','.join(names)}, but {files[0].path} has "
                f"{sample.width}. Give --columns a name for each, one of them 'word', and _ for "
                "any to leave out."
            )
        self._word = words[0]
        self._kept = {n: i for i, n in enumerate(names) if n != IGNORED and i != self._word}
        self._tagged = [name for name, index in self._kept.items() if sample.tagged(index)]
        ids = sentence_ids(self._kept)
        self._id = self._kept[ids[0]] if ids else None
        self._numbers = self._numeric_columns(files, sample)
        if not options.columns:
            self.guesses["columns"] = ",".join(names)

    @staticmethod
    def recognises(start: str, options: Options) -> bool:
        return Sample(start).is_columns()

    def read(self, file: File) -> Iterator[Sentence | Malformed]:
        sample = Sample(file.preview())
        if self._id is not None:
            self.guesses["sentences"] = f"cut where {self._names[self._id]} changes"
        elif not sample.has_sentences:
            self.guesses["sentences"] = "cut after . ! ?"
        for lines in self._grouped(file, sample):
            if lines.rows:
                yield self._fault(lines) or self._sentence(lines, "g" in sample.tags)

    def _numeric_columns(self, files: Sequence[File], sample: Sample) -> dict[str, CellType]:
        """The columns that hold numbers, typed as in a CSV file by a pass over all rows."""
        names = [name for name, index in self._kept.items() if sample.may_be_numbers(index)]
        columns = {name: CellType(name) for name in names}
        groups = (lines for file in files for lines in self._grouped(file, Sample(file.preview())))
        rows = (row for lines in groups if not self._fault(lines) for row in lines.rows)
        while columns and (batch := list(itertools.islice(rows, BATCH_ROWS))):
            for name, column in columns.items():
                column.observe(self._cells(batch, name))
        for column in columns.values():
            column.settle(".", files[0].path)
        return {name: column for name, column in columns.items() if column.type != pa.string()}

    def _cells(self, rows: list[list[str]], name: str) -> pa.Array:
        cells = (row[self._kept[name]] for row in rows)
        return pa.array(["" if cell in BLANKS else cell for cell in cells], pa.string())

    def _grouped(self, file: File, sample: Sample) -> Iterator[_Lines]:
        """The lines of a file, sentence by sentence."""
        structures: dict[str, dict[str, str]] = {}
        lines, glued = _Lines({}, 0), False
        for number, line in enumerate(file.lines(), 1):
            bare = line.strip()
            markup = MARKUP.fullmatch(bare) if bare[:1] == "<" else None
            if markup and markup[2] not in _BREAKS:
                glued |= markup[2] == "g"
            elif markup or not bare or bare.startswith("-DOCSTART-"):
                yield lines
                document = lines.document + (markup[2] in _DOCUMENTS if markup else bool(bare))
                if markup:
                    structures[markup[2]] = _attributes(markup)
                lines = _Lines({k: v for s in structures.values() for k, v in s.items()}, document)
            else:
                row = split(line, sample.tabs)
                if not lines.rows and (
                    row == sample.header or is_comment(bare, len(row), sample.width)
                ):
                    continue
                if self._starts_sentence(lines, row, glued or sample.has_sentences):
                    yield lines
                    lines = _Lines(lines.labels, lines.document)
                self._add(lines, number, row, glued)
                glued = False
        yield lines

    def _starts_sentence(self, lines: _Lines, row: list[str], only_by_id: bool) -> bool:
        if not lines.rows or len(row) != len(self._names):
            return False
        if self._id is not None:  # it may be given only on a sentence's first line
            return row[self._id] not in ("", *BLANKS, *lines.rows[0][self._id : self._id + 1])
        if not lines.stopped or only_by_id:
            return False
        word = row[self._word]
        inside = any(row[self._kept[name]][:1] in "IMEL" for name in self._tagged)
        return not (inside or word[:1].islower() or _TRAILING.fullmatch(word))

    def _add(self, lines: _Lines, number: int, row: list[str], glued: bool) -> None:
        word = row[self._word] if self._word < len(row) else ""
        lines.stopped = bool(_STOP.fullmatch(word)) or (lines.stopped and not word[:1].isalnum())
        if len(lines.rows) <= MAX_WORDS:
            lines.numbers.append(number)
            lines.rows.append(row)
            lines.joined.append(glued)

    def _fault(self, lines: _Lines) -> Malformed | None:
        if len(lines.rows) > MAX_WORDS:
            return Malformed(lines.numbers[0], TOO_LONG)
        for line, row in zip(lines.numbers, lines.rows, strict=True):
            if len(row) != len(self._names):
                names = ",".join(self._names)
                return Malformed(line, f"it has {len(row)} fields, but the columns are {names}")
            if not row[self._word]:
                return Malformed(line, "its word is empty")
            for name in self._tagged:
                if not is_tag(tag := row[self._kept[name]]):
                    return Malformed(line, f"{tag[:40]!r} in {name} is no tag like O or B-PER")
        return None

    def _sentence(self, lines: _Lines, has_glue: bool) -> Sentence:
        words = [row[self._word] for row in lines.rows]
        text = join(words, lines.joined) if has_glue or any(lines.joined) else detokenise(words)
        tokens = {name: [row[index] for row in lines.rows] for name, index in self._kept.items()}
        spans = [span for name in self._tagged for span in tagged_spans(name, tokens[name])]
        for name, column in self._numbers.items():
            tokens[name] = column.array(self._cells(lines.rows, name)).to_pylist()
        labels = dict(lines.labels)
        if self._id is not None:
            labels[self._names[self._id]] = tokens.pop(self._names[self._id])[0]
        return Sentence(lines.numbers[0], words, *text, tokens, labels, spans, None, lines.document)


def _attributes(markup: re.Match[str]) -> dict[str, str]:
    """<doc id="a"> gives the sentences inside it the column doc_id."""
    pairs = _ATTRIBUTE.findall(markup[3])
    return {f"{markup[2]}_{name}": html.unescape("".join(value)) for name, *value in pairs}
