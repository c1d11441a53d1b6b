"""Tables with a word, or a region of words, in each row."""

import itertools
import pickle
import re
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from actstore.ingest.corpus.files.rows import Malformed, Records, by_field, flatten
from actstore.ingest.corpus.files.text_file import File
from actstore.ingest.corpus.readers.reader import Reader
from actstore.ingest.corpus.readers.records.field_kinds import FieldKinds
from actstore.ingest.corpus.readers.records.fields import Unreadable
from actstore.ingest.corpus.readers.records.role_guesses import Columns, is_id
from actstore.ingest.corpus.readers.roles import TEXT_FIELDS, Roles, find_field
from actstore.ingest.corpus.readers.word_rows import Row, running_text, sentence_rows
from actstore.ingest.corpus.sentence import Sentence, Span
from actstore.ingest.corpus.splits import named_split
from actstore.ingest.corpus.text import locate

_REGION_NAMES = ("region_name", "region_label", "region", "roi")
_UNSPELT = "the words do not spell the column {!r}, so the text was rebuilt from them"


class RowTable:
    """Makes sentences of the `records` of files, after a pass to learn their columns.

    The rows of each sentence wait in a temporary file, so that they are grouped only once.
    """

    def __init__(
        self, files: Sequence[File], records: Callable[[File], Records], roles: Roles
    ) -> None:
        self._roles, self._fields = roles, FieldKinds()
        self._needed = {roles.word, *roles.gathered_by, *roles.order}
        self._spill = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._spill.close)
        self._places: dict[File, tuple[int, int]] = {}  # the offsets at which each starts and ends
        ids = roles.ids
        varies: dict[str, bool] = {}  # whether each column has several values in some sentence
        for columns in (columns for file in files for columns in self._group(file, records(file))):
            for name, values in columns.items() if roles.as_shown else ():
                varies[name] = varies.get(name) or len({str(v) for v in values if v}) > 1
            others = {k: v for k, v in columns.items() if k != roles.word and k not in ids}
            others |= {name: columns[name][0] for name in roles.split}
            self._fields.observe(others, "", [""] * len(columns[roles.word]))
        self._fields.settle()
        constant = [name for name in varies if not varies[name] and name != roles.word]
        self._texts = [name for name in constant if name.lower() in (*TEXT_FIELDS, "sentence_text")]
        self._fields.tags -= set(constant)  # such as a condition S-RC

    def read(self, file: File, reader: Reader) -> Iterator[Sentence | Malformed]:
        start, end = self._places[file]
        self._spill.seek(start)
        while self._spill.tell() < end:
            item = pickle.load(self._spill)
            try:
                yield item if isinstance(item, Malformed) else self._sentence(file, reader, *item)
            except Unreadable as cause:
                yield Malformed(item[0], str(cause))

    def _group(self, file: File, records: Records) -> Iterator[Columns]:
        """The columns of each sentence, which are also saved for `read`."""
        start = self._spill.tell()
        for rows in sentence_rows(map(self._row, records), self._roles, file.path):
            if isinstance(rows, Malformed):
                pickle.dump(rows, self._spill)
            else:
                columns = by_field([row.cells for row in rows])
                pickle.dump((rows[0].line, columns), self._spill)
                yield columns
        self._places[file] = start, self._spill.tell()

    def _row(self, item: tuple[int, dict[str, Any]] | Malformed) -> Row | Malformed:
        """A record as a row, with its word as text, or with the fault that it has none."""
        if isinstance(item, Malformed):
            return item
        (line, cells), roles = item, self._roles
        if not self._needed <= cells.keys():
            cells = flatten(cells)
        word = cells.get(roles.word)
        word = str(word) if type(word) is int else "" if word is None or word != word else word
        if not isinstance(word, str):
            cause = f"its {roles.word} is {word!r:.40}, which is no text. Save that column as text"
            return Row(line, cells, fault=Malformed(line, cause))
        cells[roles.word] = (word.strip() or word) if roles.as_shown else word
        if not word and not roles.regions:
            cause = (
                f"its {roles.word} is empty (pandas empties NA and null, unless na_filter=False)"
            )
            return Row(line, cells, fault=Malformed(line, cause))
        return Row(line, cells)

    def _sentence(self, file: File, reader: Reader, line: int, columns: Columns) -> Sentence:
        roles, ids = self._roles, self._roles.ids
        labels = {
            name: next((value for value in columns.pop(name) if value not in (None, "")), None)
            for name in list(columns)
            if name in ids or name in self._texts
        }
        words = columns.pop(roles.word)
        regions: list[Span] = []
        if roles.regions:
            words, columns, regions = self._split_regions(words, columns)
        tokens, spans = self._fields.take_tokens(columns, len(words))
        text, starts, ends = running_text(words, roles)
        for name in self._texts:
            given = labels.get(name)
            if isinstance(given, str) and (found := locate(words, given)):
                text, (starts, ends) = given, found
                break
            if given and not is_id(given):
                reader.warn(_UNSPELT.format(name), file, line)
        document = tuple(str(labels[name]) for name in roles.document)
        split = named_split(labels.pop(self._fields.split, None)) if self._fields.split else None
        spans += regions
        return Sentence(
            line, words, text, starts, ends, tokens, labels, spans, None, document, split
        )

    def _split_regions(
        self, texts: list[str], columns: Columns
    ) -> tuple[list[str], Columns, list[Span]]:
        """The words of regions, their columns with a value for each word, and their spans."""
        name = find_field(columns, _REGION_NAMES) or next(reversed(self._roles.order), "")
        labels = columns.get(name) or range(1, len(texts) + 1)
        parts = [re.findall(r"\S+", text) for text in texts]
        if not any(parts):
            raise Unreadable(f"its {self._roles.word} is empty in every row")
        spans = [
            Span("region", None if label is None else str(label), end - len(part), end - 1)
            for label, part, end in zip(
                labels, parts, itertools.accumulate(map(len, parts)), strict=True
            )
            if part
        ]
        owners = [index for index, part in enumerate(parts) for _ in part]
        repeated = {name: [values[index] for index in owners] for name, values in columns.items()}
        return [word for part in parts for word in part], repeated, spans
