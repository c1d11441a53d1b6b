"""CSV, TSV and Excel corpora."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from actstore.common.errors import warn
from actstore.ingest.corpus.files.column_types import MISSING
from actstore.ingest.corpus.files.delimited import Delimited
from actstore.ingest.corpus.files.dialect import first_row, has_quoted_cells, looks_like_table
from actstore.ingest.corpus.files.rows import Malformed, Records
from actstore.ingest.corpus.files.text_file import File
from actstore.ingest.corpus.readers.column_sample import Sample
from actstore.ingest.corpus.readers.reader import Options
from actstore.ingest.corpus.readers.records import fields
from actstore.ingest.corpus.readers.records.record_reader import RecordReader
from actstore.ingest.corpus.readers.roles import (
    ROLE_OPTIONS,
    TEXT_FIELDS,
    TOKEN_FIELDS,
    WORD_NAMES,
    Roles,
    find_field,
    is_word_row_header,
    item_ids,
    names_roles,
    sentence_ids,
    word_numbers,
)
from actstore.ingest.corpus.readers.word_rows import has_detached_stops


class Csv(RecordReader):
    ALIASES = ("tsv", "xlsx")
    SUFFIXES = (".csv", ".tsv", ".xlsx")
    OPTIONS = ("field", "columns", "pretokenized", *ROLE_OPTIONS)

    def __init__(self, files: Sequence[File], options: Options) -> None:
        self._tables, self._texts = {}, {*TEXT_FIELDS, *WORD_NAMES}
        ids = [*(options.sentence or ()), *(options.document or ()), *(options.order or ())]
        # SAS, SPSS and eye trackers write a missing number as a full stop.
        missing = [*MISSING, "."] if names_roles(options) else MISSING
        for file in files:
            names = options.columns or first_row(file.preview())[1]
            texts = _texts(names, options)
            self._texts.update(name.lower() for name in (*texts, *ids))
            keys = [name for name in names if name.lower() in map(str.lower, ids)]
            self._tables[file] = Delimited(file, options.columns, texts, keys, missing)
        self._has_tabs = first_row(files[0].preview())[0] == "\t"
        super().__init__(files, options)
        for file, table in self._tables.items():
            texts = [self.roles.word] if self.roles else _texts(table.names, options)
            for index, (cell, text) in file.formatted_cells.items():
                if set(table.names[index : index + 1]) & set(texts):
                    warn(
                        f"In {file.path}, the cell {cell} holds a date or a formatted number, and "
                        f"is read as {text!r}. Format its column as text, and retype such words."
                    )

    @staticmethod
    def recognises(start: str, options: Options) -> bool:
        if not Csv.holds_sentences(start, options):
            return False
        sample = Sample(start)  # a column file may have a header too
        names = first_row(start)[1]
        is_table = any(options) or looks_like_table(start) or is_word_row_header(names)
        if sample.header and not options.columns and not find_field(sample.header, WORD_NAMES):
            return is_table  # any blank lines are inside its texts
        return is_table and not (sample.has_sentences and sample.is_columns())

    @staticmethod
    def holds_sentences(start: str, options: Options) -> bool:
        names = options.columns or first_row(start)[1]
        if options.word or options.field:
            return bool(_texts(names, options))
        if find_field(names, [*TEXT_FIELDS, *TOKEN_FIELDS]) or is_word_row_header(names):
            return True
        is_experiment = item_ids(names) and word_numbers(names) and not _is_tokenised(start)
        is_table = names_roles(options) or is_experiment or has_quoted_cells(start)
        return bool(is_table and find_field(names, WORD_NAMES))

    def find_roles(self, columns: dict[str, list[Any]]) -> Roles | None:
        """Words between tabs are cut after punctuation, as they are in a column file."""
        roles, word = super().find_roles(columns), find_field(columns, WORD_NAMES)
        has_texts = find_field(columns, [*TEXT_FIELDS, *TOKEN_FIELDS]) or self._options.field
        if roles or has_texts or sentence_ids(columns) or not (word and self._has_tabs):
            return roles
        return Roles(word, as_shown=True) if len(columns) > 1 else None

    def records(self, file: File) -> Records:
        for batch in self._tables[file].batches():
            if isinstance(batch, Malformed):
                yield batch
                continue
            lines, table = batch
            may_be_lists = [
                column.name
                for column in table.schema
                if column.type == pa.string() and column.name.lower() not in self._texts
            ]
            for line, cells in zip(lines, table.to_pylist(), strict=True):
                for name in may_be_lists:
                    cells[name] = fields.parse_cell(cells[name])
                yield line, cells


def _is_tokenised(start: str) -> bool:
    """Whether it is a column file whose sentences end in rows that hold just a stop."""
    sample = Sample(start)
    names = sample.header or []
    if not (sample.tabs and (word := find_field(names, WORD_NAMES)) and len(names) == sample.width):
        return False
    return has_detached_stops([row[names.index(word)] for row in sample.rows])


def _texts(names: Sequence[str], options: Options) -> list[str]:
    """The columns that hold the texts or the words, and so are never read as numbers."""
    if named := [options.word] if options.word else options.fields(names):
        return [name for name in names if name.lower() in map(str.lower, named)]
    ids = [name.lower() for name in options.sentence or ()]
    word = find_field(names, WORD_NAMES) if options.sentence else None
    text = word or find_field([name for name in names if name.lower() not in ids], TEXT_FIELDS)
    return [text] if text else []
