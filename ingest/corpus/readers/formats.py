"""The formats, and which one a file is in."""

import re

from actstore.common.errors import unknown
from actstore.ingest.corpus.files.delimited import looks_like_table
from actstore.ingest.corpus.files.text_file import File
from actstore.ingest.corpus.readers.brackets import Brackets
from actstore.ingest.corpus.readers.columns import Columns
from actstore.ingest.corpus.readers.conllu import Conllu
from actstore.ingest.corpus.readers.csv import Csv
from actstore.ingest.corpus.readers.jsonl import Jsonl
from actstore.ingest.corpus.readers.lisp import Lisp
from actstore.ingest.corpus.readers.parquet import Parquet
from actstore.ingest.corpus.readers.plain import Plain
from actstore.ingest.corpus.readers.reader import Options, Reader
from actstore.ingest.corpus.readers.roles import TEXT_FIELDS, TOKEN_FIELDS

# The most distinctive come first.
FORMATS: dict[str, type[Reader]] = {
    "parquet": Parquet,
    "jsonl": Jsonl,
    "conllu": Conllu,
    "lisp": Lisp,
    "brackets": Brackets,
    "csv": Csv,
    "columns": Columns,
    "text": Plain,
}
_UNMISTAKABLE = ("parquet", "jsonl", "conllu")
_ALIASES = {"tsv": "csv", "json": "jsonl", "conll": "columns", "ptb": "brackets", "txt": "text"}


def check_format(name: str) -> str:
    key = _ALIASES.get(name.lower(), name.lower().replace("-", ""))
    if key not in FORMATS:
        raise unknown("format", name, FORMATS)
    return key


def detect(file: File, options: Options) -> str | None:
    """By content. The file's name decides only where that leaves a doubt."""
    start = file.preview()
    named = next((name for name, reader in FORMATS.items() if file.suffix in reader.SUFFIXES), None)
    if "\0" in start and not file.is_parquet:
        return named
    if named and FORMATS[named].recognises(start, options) and named != "columns":
        return named
    found = next(name for name, reader in FORMATS.items() if reader.recognises(start, options))
    if found in _UNMISTAKABLE or (file.suffix, found) == (".tsv", "columns"):
        return found
    if not named and found == "text" and looks_like_table(start):
        return "csv"  # read as plain text, its labels would pass for words
    return named or found


def holds_sentences(file: File, name: str, options: Options) -> bool:
    """Tables of other things often lie beside a corpus."""
    if name == "jsonl":
        wanted = [options.field.split(".")[-1]] if options.field else [*TEXT_FIELDS, *TOKEN_FIELDS]
        names = "|".join(map(re.escape, wanted))
        return bool(re.search(rf'"({names})"\s*:\s*[\["]', file.preview(), re.IGNORECASE))
    return name != "csv" or Csv.has_field(file.preview(), options)
