"""Parquet corpora."""

from actstore.ingest.corpus.files.parquet import parquet_records
from actstore.ingest.corpus.files.rows import Records
from actstore.ingest.corpus.files.text_file import File
from actstore.ingest.corpus.readers.reader import Options
from actstore.ingest.corpus.readers.records.record_reader import RecordReader


class Parquet(RecordReader):
    SUFFIXES = (".parquet",)

    @staticmethod
    def recognises(start: str, options: Options) -> bool:
        return start.startswith("PAR1") and "\0" in start

    def records(self, file: File) -> Records:
        return parquet_records(file)
