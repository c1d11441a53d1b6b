"""JSON and JSONL corpora."""

import re

from actstore.ingest.corpus.files import json_files
from actstore.ingest.corpus.readers.reader import Options
from actstore.ingest.corpus.readers.records.record_reader import RecordReader
from actstore.ingest.corpus.readers.roles import TEXT_FIELDS, TOKEN_FIELDS


class Jsonl(RecordReader):
    ALIASES = ("json",)
    SUFFIXES = json_files.SUFFIXES
    UNMISTAKABLE = True
    records = staticmethod(json_files.json_records)

    @staticmethod
    def recognises(start: str, options: Options) -> bool:
        return json_files.looks_like_json(start)

    @staticmethod
    def holds_sentences(start: str, options: Options) -> bool:
        wanted = [options.field.split(".")[-1]] if options.field else [*TEXT_FIELDS, *TOKEN_FIELDS]
        names = "|".join(map(re.escape, wanted))
        return bool(re.search(rf'"({names})"\s*:\s*[\["]', start, re.IGNORECASE))
