"""Tables and iterables in memory, as streams of records that can be read any number of times."""

import dataclasses
import datetime
import decimal
import enum
import hashlib
import itertools
import os
import pickle
import re
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from actstore.common.errors import ActstoreError
from actstore.ingest.corpus.files.json_files import as_record
from actstore.ingest.corpus.files.parquet import with_class_names
from actstore.ingest.corpus.files.rows import Malformed, Records
from actstore.ingest.corpus.files.text_file import File
from actstore.ingest.corpus.splits import named_split
from actstore.store.format.names import check_distinct
from actstore.store.tables.columns import with_named_index

MEMORY = "memory"  # the format of such a corpus, and the source of its sentences
ROWS_AT_ONCE = 256
PEEKED = 100  # items of a list, which tell paths from texts

_PATH = re.compile(r"[\w~*/\\:.-]*[\w*/\\]|.*\.[a-z][a-z\d]*|\w+://\S*", re.ASCII)
_SURROGATE = re.compile("[\ud800-\udfff]")
_STORABLE = (type(None), bool, int, bytes, datetime.date, datetime.datetime, decimal.Decimal)


class Unstorable(Exception):
    """Why a value cannot be kept."""


class MemoryFile(File):
    """The records of a table or an iterable, which is read once into a temporary file."""

    is_windows_1252 = False

    def __init__(self, data: Any, source: str) -> None:
        super().__init__(Path(source), source=source)
        self._spill = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._spill.close)
        self._digest = hashlib.sha256()
        self._offsets: list[int] = []
        items = itertools.starmap(_record, enumerate(_items(data), 1))
        while batch := list(itertools.islice(items, ROWS_AT_ONCE)):
            self._digest.update(ascii(batch).encode())
            self._offsets.append(self._spill.tell())
            pickle.dump(batch, self._spill)
        if not self._offsets:
            raise ActstoreError(
                f"The corpus in {source} has no rows. If it is a generator or a reader, which can "
                "be read only once, make it again."
            )

    def records(self) -> Records:
        for offset in self._offsets:
            self._spill.seek(offset)
            yield from pickle.load(self._spill)

    def sha256(self) -> str:
        """The hash of the records, which is the same whatever held them."""
        return self._digest.hexdigest()


def paths_or_records(corpus: Any) -> tuple[list[Any], list[File]]:
    """The paths that `corpus` names, or else its records, with a file for each of its splits."""
    if isinstance(corpus, str | os.PathLike):
        return [corpus], []
    if isinstance(corpus, Mapping) and _holds_splits(corpus):
        return [], [MemoryFile(part, str(name)) for name, part in corpus.items()]
    if isinstance(corpus, Mapping) or _is_table(corpus):
        return [], [MemoryFile(corpus, MEMORY)]
    items = _items(corpus)
    first = list(itertools.islice(items, PEEKED))
    if _are_paths(first):
        return [*first, *items], []
    return [], [MemoryFile(itertools.chain(first, items), MEMORY)]


def _are_paths(items: list[Any]) -> bool:
    """Whether a list names files. One that may hold either paths or texts is refused."""
    if not items or any(isinstance(item, os.PathLike) for item in items):
        return True
    if not all(isinstance(item, str) for item in items):
        return False
    missing = [item for item in items if not os.path.lexists(os.path.expanduser(item or "."))]  # noqa: PTH111
    names_a_file = any(item.strip("./~") for item in set(items) - set(missing))
    if missing and (names_a_file or all(map(_PATH.fullmatch, missing))):
        if "://" in missing[0]:
            return True
        raise ActstoreError(
            f"The corpus {missing[0][:200]} does not exist. Check the path. If the list holds "
            'texts and not paths, pass it as {"text": texts}.'
        )
    return not missing


def _holds_splits(data: Mapping[Any, Any]) -> bool:
    return bool(data) and (all(map(_is_table, data.values())) or all(map(named_split, data)))


def _is_table(data: Any) -> bool:
    """Whether it is a data frame, a table of Arrow or a Hugging Face dataset."""
    return any(hasattr(type(data), name) for name in ("columns", "schema", "column_names"))


def _items(data: Any) -> Iterator[Any]:
    """The rows of a table, or the items of any other iterable."""
    if isinstance(data, Mapping):
        return _rows_of_columns(data)
    if hasattr(data, "iloc") and _is_table(data):
        return _rows_of_frame(with_named_index(data))
    if hasattr(type(data), "features"):
        schema = getattr(data.features, "arrow_schema", pa.schema([]))  # a stream may have none
        return with_class_names(_unbatched(data), schema)
    if hasattr(type(data), "scanner"):
        data = data.scanner(batch_readahead=1, fragment_readahead=1).to_reader()
    if hasattr(type(data), "__arrow_c_stream__") and _is_table(data):
        return _rows_of_arrow(pa.RecordBatchReader.from_stream(data))
    if isinstance(data, str | bytes | os.PathLike) or not (
        isinstance(data, Iterable) or hasattr(data, "__getitem__")
    ):
        raise ActstoreError(
            f"The corpus holds {data!r:.60}. Give paths, a table, or a list of texts or records."
        )
    return _unbatched(data)


def _unbatched(items: Iterable[Any]) -> Iterator[Any]:
    """The items, or their rows if they are tables, as the chunks of a large file are."""
    for item in items:
        is_frame = hasattr(type(item), "iloc") or hasattr(type(item), "__arrow_c_stream__")
        yield from _items(item) if is_frame and _is_table(item) else [item]


def _rows_of_columns(columns: Mapping[Any, Any]) -> Iterator[dict[Any, Any]]:
    sizes = {
        name: len(values) if hasattr(values, "__len__") and not isinstance(values, str) else None
        for name, values in columns.items()
    }
    if None in sizes.values() or len(set(sizes.values())) > 1:
        found = ", ".join(f"{name!r} has {size or 'no list'}" for name, size in sizes.items())
        raise ActstoreError(
            f"The corpus is a dict, so each of its columns needs a value for each row, but {found}."
            " Put a single record in a list."
        )
    return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))


def _rows_of_frame(frame: Any) -> Iterator[dict[Any, Any]]:
    check_distinct(map(str, frame.columns), "Columns of the corpus")
    for start in range(0, len(frame), ROWS_AT_ONCE):
        yield from frame.iloc[start : start + ROWS_AT_ONCE].to_dict("records")


def _rows_of_arrow(reader: pa.RecordBatchReader) -> Iterator[dict[str, Any]]:
    check_distinct(reader.schema.names, "Columns of the corpus")
    parts = (b.slice(i, ROWS_AT_ONCE) for b in reader for i in range(0, len(b), ROWS_AT_ONCE))
    return with_class_names((row for part in parts for row in part.to_pylist()), reader.schema)


def _record(number: int, item: Any) -> tuple[int, dict[str, Any]] | Malformed:
    try:
        record = as_record(_plain(item))
    except Unstorable as cause:
        return Malformed(number, str(cause))
    except RecursionError:
        return Malformed(number, "it is nested too deeply")
    if record is None:
        return number, {"text": None}
    # A tuple of texts is more likely a text and its label than a sentence's words.
    if not isinstance(record, dict) or (type(item) is tuple and record.keys() == {"tokens"}):
        return Malformed(number, f"{item!r:.60} is no text, and no dict with named fields")
    return number, record


def _plain(value: Any) -> Any:
    """The value in Python's own types, as a file's reader would give it. A missing one is None."""
    if type(value) in _STORABLE:
        return value
    match value:
        case enum.Enum():
            return _plain(value.value)
        case str():
            if not value.isascii() and _SURROGATE.search(value):
                raise Unstorable(f"the text {value[:40]!r} has half of a surrogate pair")
            return str(value)
        case float():
            return float(value) if value == value else None
        case Mapping():
            return {str(key): _plain(item) for key, item in value.items()}
        case tuple() if hasattr(value, "_asdict"):
            return _plain(value._asdict())
        case list() | tuple():
            return [_plain(item) for item in value]
        case set() | frozenset():
            return sorted(map(_plain, value), key=repr)
    if type(value).__name__ in ("NAType", "NaTType"):  # of pandas
        return None
    if type(value).__name__ == "datetime64":  # which may count nanoseconds
        return value.astype("datetime64[us]").item()
    if dataclasses.is_dataclass(value):
        return {f.name: _plain(getattr(value, f.name)) for f in dataclasses.fields(value)}
    for method in ("as_py", "to_pydatetime", "to_dict", "tolist", "model_dump"):
        if hasattr(value, method):
            return _plain(getattr(value, method)())
    if not any("__str__" in vars(kind) for kind in type(value).__mro__[:-1]):
        raise Unstorable(f"it holds a {type(value).__name__}, which is no text, number or list")
    return str(value)
