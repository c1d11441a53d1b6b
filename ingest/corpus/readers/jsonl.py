"""JSON and JSONL corpora."""

from actstore.ingest.corpus.files import json_files
from actstore.ingest.corpus.files.rows import Records
from actstore.ingest.corpus.files.text_file import File
from actstore.ingest.corpus.readers.reader import Options
from actstore.ingest.corpus.readers.records.record_reader import RecordReader


class Jsonl(RecordReader):
    SUFFIXES = json_files.SUFFIXES

    @staticmethod
    def recognises(start: str, options: Options) -> bool:
        return json_files.looks_like_json(start)

    def records(self, file: File) -> Records:
        return json_files.json_records(file)
