"""The list of formats, and which one a file is in."""

from pkgutil import resolve_name

from actstore.common.errors import unknown
from actstore.ingest.corpus.files.dialect import looks_like_table
from actstore.ingest.corpus.files.text_file import File
from actstore.ingest.corpus.readers.reader import Options, Reader

# Each format's module and class in this folder. Detection tries them in this order.
_READERS = {
    "parquet": "parquet:Parquet",
    "jsonl": "jsonl:Jsonl",
    "conll2012": "conll2012:Conll2012",
    "conll2009": "conll2009:Conll2009",
    "propositions": "propositions:Propositions",
    "conllu": "conllu:Conllu",
    "lisp": "lisp:Lisp",
    "historical": "historical:Historical",
    "brackets": "brackets:Brackets",
    "csv": "csv:Csv",
    "columns": "columns:Columns",
    "text": "plain:Plain",
}
FORMATS: dict[str, type[Reader]] = {
    name: resolve_name(f"{__package__}.{reader}") for name, reader in _READERS.items()
}


def check_format(name: str) -> str:
    """The format that the user means by `name`."""
    for format, reader in FORMATS.items():
        if name.lower() in reader.ALIASES or name.lower().replace("-", "") == format:
            return format
    raise unknown("format", name, FORMATS)


def detect(file: File, options: Options) -> str | None:
    """A file's format, by its content. Its suffix decides only where that leaves a doubt."""
    start = file.preview()
    by_suffix = [name for name, reader in FORMATS.items() if file.suffix in reader.SUFFIXES]
    named = by_suffix[-1] if by_suffix else None  # of several, the last is the most general
    if "\0" in start and not file.is_parquet:
        return named
    for name in by_suffix:
        if name != "columns" and FORMATS[name].recognises(start, options):
            return name  # but a .conll file may hold CoNLL-U
    found = next(name for name, reader in FORMATS.items() if reader.recognises(start, options))
    if FORMATS[found].UNMISTAKABLE or (file.suffix, found) == (".tsv", "columns"):
        return found
    if found == "columns" and options.columns and named != "csv":
        return found
    if not named and found == "text" and looks_like_table(start):
        return "csv"  # read as plain text, its labels would pass for words
    return named or found
