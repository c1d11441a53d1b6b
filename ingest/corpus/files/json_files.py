"""JSON and JSONL files, as a stream of records."""

import json
import re
from typing import Any

from actstore.ingest.corpus.files.rows import Malformed, Records
from actstore.ingest.corpus.files.text_file import File

SUFFIXES = (".jsonl", ".ndjson", ".json")
MAX_JSON_NESTING = 100

# msgspec would refuse NaN and raw tabs in strings, which users' files have.
_DECODER = json.JSONDecoder(strict=False)
_RECORD, _VALUE = re.compile(r"[^\s,\[\]]"), re.compile(r"[^\s,]")  # where the next one starts
_LIST_OF_TEXTS = re.compile(r"""\s*(\[\s*)+("([^"\\]|\\.)*+"|'([^'\\]|\\.)*+')\s*[,\]]""")


def looks_like_json(start: str) -> bool:
    """Whether a file starts like JSON, or like Python's lists and dicts, which are then refused."""
    return bool(re.match(r"""\s*(\[\s*)*\{\s*["']""", start) or _LIST_OF_TEXTS.match(start))


def json_records(file: File) -> Records:
    """The records. JSONL is streamed; an array, or objects spread over lines, is read whole."""
    if _LIST_OF_TEXTS.match(file.preview()):
        yield from _json_document(_without_outer_list(file.text()), 1, bare=True)
    elif re.match(r"\s*(\[|\{\s*\n)", file.preview()):
        yield from _json_document(file.text(), 1)
    else:
        for number, line in enumerate(file.lines(), 1):
            yield from _json_document(line.strip(), number)


def _without_outer_list(text: str) -> str:
    """The items of one list without its brackets. A list on each line is left as it is."""
    text = text.rstrip()
    if re.match(r"\s*\[.*\] *\n\s*\[", text):
        return text
    return text.replace("[", " ", 1).removesuffix("]")


def as_record(value: Any) -> Any:
    """A record for a text, a list of words or messages, or spaCy's pair of a text and its spans."""
    match value:
        case str():
            return {"text": value}
        case [str() as text, dict() as others]:
            return {**others, "text": text}
        case list() if all(isinstance(word, str) for word in value):
            return {"tokens": value}
        case list() if all(isinstance(message, dict) for message in value):
            return {"messages": value}
    return value


def _json_document(text: str, first_line: int, bare: bool = False) -> Records:
    """The records in a text of JSON values. With `bare`, texts and lists count as records too."""
    line, counted, end = first_line, 0, 0
    content = _VALUE if bare else _RECORD
    while found := content.search(text, end):
        start = found.start()
        line, counted = line + text.count("\n", counted, start), start
        try:
            record, end = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            cause = f"this is not JSON: {error.msg.removesuffix(' at')} at column {error.colno}"
            cause += ", which spoils the rest" if "\n" in text else ""
            yield Malformed(first_line + error.lineno - 1, cause)
            return
        except (RecursionError, ValueError):
            yield Malformed(line, "the JSON is nested too deeply, or has an endless number")
            return
        record = as_record(record) if bare else record
        cause = _flaw(record, text[start:end])
        yield Malformed(line, cause) if cause else (line, record)


def _flaw(record: Any, source: str) -> str:
    """Why a value cannot be a record, or "" if it can."""
    if not isinstance(record, dict):
        return f"{source[:40]} is no JSON object"
    level: list[Any] = [record] if source.count("{") + source.count("[") > MAX_JSON_NESTING else []
    for _ in range(MAX_JSON_NESTING if level else 0):
        inner = (x for v in level for x in (v.values() if isinstance(v, dict) else v))
        level = [value for value in inner if isinstance(value, dict | list)]
    if level:
        return f"the JSON is nested over {MAX_JSON_NESTING} deep"
    escapes = "\\ud" in source or "\\uD" in source
    if escapes and re.search("[\ud800-\udfff]", json.dumps(record, ensure_ascii=False)):
        return "a \\u escape is half of a surrogate pair"
    return ""
