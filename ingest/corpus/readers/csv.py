"""CSV and TSV corpora."""

from collections.abc import Sequence

from actstore.ingest.corpus.files.delimited import Delimited, first_row, looks_like_table
from actstore.ingest.corpus.files.rows import Malformed, Records
from actstore.ingest.corpus.files.text_file import File
from actstore.ingest.corpus.readers.column_sample import Sample
from actstore.ingest.corpus.readers.reader import Options
from actstore.ingest.corpus.readers.records import fields
from actstore.ingest.corpus.readers.records.record_reader import RecordReader
from actstore.ingest.corpus.readers.roles import (
    TEXT_FIELDS,
    TOKEN_FIELDS,
    WORD_NAMES,
    find_field,
    is_word_row_header,
)


class Csv(RecordReader):
    ALIASES = ("tsv",)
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
        wanted = [options.field.lower()] if options.field else [*TEXT_FIELDS, *TOKEN_FIELDS]
        return find_field(names, wanted) is not None or is_word_row_header(names)

    def records(self, file: File) -> Records:
        texts = (*TEXT_FIELDS, *WORD_NAMES)
        for batch in self._tables[file].batches():
            if isinstance(batch, Malformed):
                yield batch
                continue
            for line, cells in zip(batch[0], batch[1].to_pylist(), strict=True):
                for name, cell in cells.items():
                    if name.lower() not in texts and name != self._options.field:
                        cells[name] = fields.parse_cell(cell)
                yield line, cells
