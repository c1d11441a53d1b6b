"""Giving users' fields a name and one type, whatever each row holds."""

import datetime
import decimal
import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from actstore.common.errors import ActstoreError, warn
from actstore.store.tokens.numbering import OWN

MAX_COLUMNS = 1000

_TYPES = {
    frozenset([bool]): pa.bool_(),
    frozenset([int]): pa.int64(),
    frozenset([float]): pa.float64(),
    frozenset([int, float]): pa.float64(),
    frozenset([bytes]): pa.binary(),
    frozenset([datetime.date]): pa.date32(),
    frozenset([datetime.datetime]): pa.timestamp("us"),
}


class Types:
    """The narrowest type that holds every value seen, by column. Text holds anything."""

    def __init__(self) -> None:
        self._seen: dict[str, set[type]] = defaultdict(set)
        self._items: dict[str, set[type]] = defaultdict(set)  # inside lists

    @property
    def names(self) -> list[str]:
        return list(self._seen)

    @property
    def mixed(self) -> list[str]:
        """The columns that are text only because their values are of several types."""
        return [
            name
            for name, seen in self._seen.items()
            if len(seen) > 1 and self._type(name) == pa.string()
        ]

    def observe(self, name: str, values: Sequence[Any]) -> None:
        kinds = _kinds(values)
        self._seen[name] |= kinds
        if list in kinds:
            self._items[name] |= _kinds([x for v in values if isinstance(v, list) for x in v])
        if len(self._seen) > MAX_COLUMNS:
            raise ActstoreError(
                f"There are over {MAX_COLUMNS:,} different fields, such as {name!r}. Remove those "
                "that you do not need."
            )

    def array(self, name: str, values: Sequence[Any]) -> pa.Array:
        kind = self._type(name)
        if kind == pa.string() and self._seen[name] != {str}:
            values = [_as_text(value) for value in values]
        elif kind == pa.list_(pa.string()):
            values = [value and [_as_text(item) for item in value] for value in values]
        elif kind == pa.float64():
            values = [None if value is None else float(value) for value in values]
        return pa.array(values, kind, from_pandas=True)

    def _type(self, name: str) -> pa.DataType:
        if self._seen[name] == {list} and not self._items[name] & {list, dict}:
            return pa.list_(_TYPES.get(frozenset(self._items[name]), pa.string()))
        return _TYPES.get(frozenset(self._seen[name]), pa.string())


def warn_of_mixed(names: Sequence[str]) -> None:
    if names:
        warn(f"Read as text, since their types vary between rows: {', '.join(names)}.")


def _kinds(values: Iterable[Any]) -> set[type]:
    kinds = set(map(type, values)) - {type(None)}
    if int in kinds and any(type(value) is int and abs(value) >= 2**63 for value in values):
        kinds.add(str)
    return {float if kind is decimal.Decimal else kind for kind in kinds}


def _as_text(value: Any) -> str | None:
    if value is None or value != value:  # NaN is how pandas writes a missing value
        return None
    if isinstance(value, list | dict | bool):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)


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
    """A column name for each field: its own, with corpus_ before it if that is not free."""
    used, chosen = set(taken), {}
    for name in names:
        free = name.replace("\0", "").strip() or "unnamed"
        while free.lower() in used:
            free = OWN + free
        used.add(free.lower())
        chosen[name] = free
    return chosen
