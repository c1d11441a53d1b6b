"""Formats that are known but not read, so that a message can say what a file is."""

import re

from actstore.common.errors import ActstoreError
from actstore.ingest.corpus.files.text_file import File
from actstore.ingest.corpus.readers.brackets import Brackets
from actstore.ingest.corpus.readers.column_sample import Sample
from actstore.ingest.corpus.readers.reader import Options

_AS_TEXT = "Save its text as a .txt file, and read that with --paragraphs."
_AS_TABLE = "Export it as a CSV file, with a sentence or a word in each row."
_OFFICE = {
    **dict.fromkeys([".docx", ".doc"], "a Word document"),
    ".odt": "an OpenDocument text",
    ".epub": "an EPUB book",
}
_DOCUMENTS = {r"%PDF-\d": "PDF", r"\{\\rtf\d": "RTF"}
_TRANSCRIPTS = {
    r"@(UTF8|Begin)\s*\n|@(Font|PID|Languages|Participants):\t": "CHAT",
    r'File type = "ooTextFile|ooBinaryFile': "a Praat TextGrid",
    r"WEBVTT\b|\d+ *\n\d\d:\d\d:\d\d[,.]\d+ --> ": "a file of subtitles",
    r"(%%.*\n)*#(FORMAT \d|BOT [A-Z]+\n|BOS \d)": "a NEGRA export",
}
_XML = re.compile(r"<(\?xml|!DOCTYPE|html\b|TEI\b|teiCorpus\b|ANNOTATION_DOCUMENT\b)", re.I)
_XML_ROOTS = {"ANNOTATION_DOCUMENT": "ELAN XML", "TEI|teiCorpus": "TEI XML", "html": "HTML"}


def unsupported(file: File, format: str | None) -> ActstoreError | None:
    """The error for a file in such a format. One that is text can be read by naming a `format`."""
    start = file.preview().lstrip()
    name, remedy = _matching(_DOCUMENTS, start), _AS_TEXT
    if "\0" in start:
        name = name or _OFFICE.get(file.suffix)
    if not name and not format:
        name, remedy = _matching(_TRANSCRIPTS, start) or _xml(file, start), _AS_TABLE
    if not name:
        return None
    return ActstoreError(f"{file.path} is {name}, which is not supported. {remedy}")


def _matching(names: dict[str, str], start: str) -> str | None:
    return next((name for pattern, name in names.items() if re.match(pattern, start)), None)


def _xml(file: File, start: str) -> str | None:
    """The kind of XML, unless that only frames trees or the lines of a vertical file."""
    if not (_XML.match(start) or (file.suffix == ".xml" and start[:1] == "<")):
        return None
    sample = Sample(start)
    has_words = sum("</" not in "".join(row) for row in sample.rows) > len(sample.rows) / 2
    if (has_words and sample.is_columns()) or Brackets.recognises(start, Options()):
        return None
    roots = (name for root, name in _XML_ROOTS.items() if re.search(rf"<({root})\b", start))
    return next(roots, "XML")
