"""Parquet corpora."""

from actstore.ingest.corpus.files.parquet import parquet_records
from actstore.ingest.corpus.readers.reader import Options
from actstore.ingest.corpus.readers.records.record_reader import RecordReader


class Parquet(RecordReader):
    SUFFIXES = (".parquet",)
    UNMISTAKABLE = True
    records = staticmethod(parquet_records)

    @staticmethod
    def recognises(start: str, options: Options) -> bool:
        return start.startswith("PAR1") and "\0" in start
