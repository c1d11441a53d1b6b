"""Users' CSV, JSONL and Parquet files, as one table or as a stream of records."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from actstore.ingest.corpus.delimited import ADVICE, BATCH_ROWS, Delimited
from actstore.ingest.corpus.files import File
from actstore.ingest.corpus.sentence import Malformed
from actstore.ingest.corpus.values import Types, flatten, free_names
from actstore.store.errors import ActstoreError, warn

MAX_JSON_NESTING = 100

Records = Iterator[tuple[int, dict[str, Any]] | Malformed]  # with their lines

_DECODER = json.JSONDecoder(strict=False)
_RECORD, _VALUE = re.compile(r"[^\s,\[\]]"), re.compile(r"[^\s,]")  # where the next one starts
_LIST_OF_TEXTS = re.compile(r"""\s*(\[\s*)+("([^"\\]|\\.)*+"|'([^'\\]|\\.)*+')\s*[,\]]""")


def read_table(path: Path) -> Any:
    """An Arrow table; for Parquet an Arrow dataset, which is read only when it is scanned."""
    file = File(path)
    if file.is_parquet:
        import pyarrow.dataset

        with _parquet_errors(path):
            return pyarrow.dataset.dataset(path, format="parquet")
    if file.assumed:
        warn(f"{path} is not UTF-8, so it was read as Windows-1252 (Latin-1).")
    if looks_like_json(file.preview()):
        return _json_table(file)
    batches = _sound(Delimited(file).batches(), path, ADVICE)
    return pa.concat_tables(table for _, table in batches).combine_chunks()


def _json_table(file: File) -> pa.Table:
    advice = "Each line must hold one JSON object"
    records = [flatten(record) for _, record in _sound(json_records(file), file.path, advice)]
    types, columns = Types(), {}
    for field, name in free_names(dict.fromkeys(k for r in records for k in r), ()).items():
        values = [record.get(field) for record in records]
        types.observe(name, values)
        columns[name] = types.array(name, values)
    return pa.table(columns)


def _sound(items: Iterator[Any], path: Path, advice: str) -> Iterator[Any]:
    for item in items:
        if isinstance(item, Malformed):
            raise ActstoreError(f"{path}:{item.line}: {item.cause}. {advice}.")
        yield item


def csv_records(table: Delimited) -> Records:
    for batch in table.batches():
        if isinstance(batch, Malformed):
            yield batch
        else:
            yield from zip(batch[0], batch[1].to_pylist(), strict=True)


def looks_like_json(start: str) -> bool:
    """So do Python's lists and dicts, which are then refused rather than read as words."""
    return bool(re.match(r"""\s*(\[\s*)*\{\s*["']""", start) or _LIST_OF_TEXTS.match(start))


def json_records(file: File) -> Records:
    """One object a line. An array, or objects spread over lines, is read whole."""
    if _LIST_OF_TEXTS.match(file.preview()):
        yield from _json_document(_without_outer_list(file.text()), 1, bare=True)
    elif re.match(r"\s*(\[|\{\s*\n)", file.preview()):
        yield from _json_document(file.text(), 1)
    else:
        for number, line in enumerate(file.lines(), 1):
            yield from _json_document(line.strip(), number)


def _without_outer_list(text: str) -> str:
    """Unless there is a list on each line."""
    text = text.rstrip()
    if re.match(r"\s*\[.*\] *\n\s*\[", text):
        return text
    return text.replace("[", " ", 1).removesuffix("]")


def _as_record(value: Any) -> Any:
    """A text, a list of words, or a text and its annotation as spaCy pairs them."""
    match value:
        case str():
            return {"text": value}
        case [str() as text, dict() as others]:
            return {**others, "text": text}
        case list() if all(isinstance(word, str) for word in value):
            return {"tokens": value}
    return value


def _json_document(text: str, first_line: int, bare: bool = False) -> Records:
    """`bare` is for values that need not be objects."""
    line, counted, end = first_line, 0, 0
    content = _VALUE if bare else _RECORD
    while found := content.search(text, end):
        start = found.start()
        line, counted = line + text.count("\n", counted, start), start
        try:
            record, end = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            cause = f"this is not JSON: {error.msg.removesuffix(' at')} at column {error.colno}"
            yield Malformed(
                first_line + error.lineno - 1, cause + ", which spoils the rest" * ("\n" in text)
            )
            return
        except (RecursionError, ValueError):
            yield Malformed(line, "the JSON is nested too deeply, or has an endless number")
            return
        record = _as_record(record) if bare else record
        cause = _flaw(record, text[start:end])
        yield Malformed(line, cause) if cause else (line, record)


def _flaw(record: Any, source: str) -> str:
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


def parquet_records(file: File) -> Records:
    """Rows count as lines. The class labels of Hugging Face datasets get their names."""
    with _parquet_errors(file.path), pq.ParquetFile(file.path, pre_buffer=False) as parquet:
        classes = _class_names(parquet.schema_arrow)
        rows = (row for batch in parquet.iter_batches(BATCH_ROWS) for row in batch.to_pylist())
        for line, record in enumerate(rows, 1):
            for field, names in classes.items():
                record[field] = _named(record[field], names)
            yield line, record


def _class_names(schema: pa.Schema) -> dict[str, dict[int, str]]:
    classes = {}
    try:
        features = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
        for field in features.keys() & set(schema.names):
            feature = features[field][0] if isinstance(features[field], list) else features[field]
            if isinstance(names := feature.get("feature", feature).get("names"), list):
                classes[field] = dict(enumerate(names))
    except (AttributeError, LookupError, TypeError, ValueError):
        return {}
    return classes


def _named(value: Any, names: dict[int, str]) -> Any:
    if isinstance(value, list):
        return [_named(item, names) for item in value]
    return names.get(value) if isinstance(value, int) else value  # -1 means no label


@contextmanager
def _parquet_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise ActstoreError(
            f"Cannot read {path}: {error} Check that it is a whole, uncompressed Parquet file."
        ) from None
