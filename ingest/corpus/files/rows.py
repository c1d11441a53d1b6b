"""Records, which are the rows of a file as dicts, and the names of their fields."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from actstore.store.tokens.numbering import CORPUS_PREFIX


class Malformed(NamedTuple):
    """A row or a sentence that could not be read."""

    line: int
    cause: str


Records = Iterator[tuple[int, dict[str, Any]] | Malformed]  # with their lines


def spoilt_lines(first: int, last: int) -> str:
    """What a fault's message adds if more than one line is lost."""
    return f" (this spoils lines {first} to {last})" if last > first else ""


def by_field(records: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """Records as columns, with None where a record lacks a field."""
    names = dict.fromkeys(name for record in records for name in record)
    return {name: [record.get(name) for record in records] for name in names}


def flatten(record: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """{"meta": {"year": 1}} becomes {"meta_year": 1}."""
    flat: dict[str, Any] = {}
    for key, value in record.items():
        name = prefix + key
        inner = flatten(value, f"{name}_") if isinstance(value, dict) else {name: value}
        for name, item in inner.items():
            while name in flat:
                name += "_"
            flat[name] = item
    return flat


def free_names(names: Iterable[str], taken: Collection[str]) -> dict[str, str]:
    """A column name for each field: the same, with corpus_ before it if that is taken."""
    used, chosen = set(taken), {}
    for name in names:
        free = name.replace("\0", "").strip() or "unnamed"
        while free.lower() in used:
            free = CORPUS_PREFIX + free
        used.add(free.lower())
        chosen[name] = free
    return chosen
