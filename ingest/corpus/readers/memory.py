"""Corpora that are tables or iterables in memory."""

from actstore.ingest.corpus.files.memory import MemoryFile
from actstore.ingest.corpus.files.rows import Records
from actstore.ingest.corpus.files.text_file import File
from actstore.ingest.corpus.readers.records.record_reader import RecordReader


class Memory(RecordReader):
    def records(self, file: File) -> Records:
        assert isinstance(file, MemoryFile)
        return file.records()
