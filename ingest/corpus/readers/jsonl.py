"""JSON and JSONL corpora."""

import re

from actstore.ingest.corpus.files import json_files
from actstore.ingest.corpus.readers.reader import Options
from actstore.ingest.corpus.readers.records.record_reader import RecordReader
from actstore.ingest.corpus.readers.roles import (
    CONVERSATION_FIELDS,
    TEXT_FIELDS,
    TOKEN_FIELDS,
    WORD_NAMES,
    names_roles,
)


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
        named = [options.word] if options.word else options.fields()
        usual = [*TEXT_FIELDS, *TOKEN_FIELDS, *CONVERSATION_FIELDS]
        usual += WORD_NAMES if names_roles(options) else ()
        names = "|".join(re.escape(name.split(".")[-1]) for name in named or usual)
        return bool(re.search(rf'"({names})"\s*:\s*[\["]', start, re.IGNORECASE))
