"""Which names layers and columns may have."""

import functools
import re
from collections.abc import Iterable
from typing import Any

from actstore.store.errors import ActstoreError
from actstore.store.interrupts import uninterrupted
from actstore.store.manifest import IDENTIFIER

RESERVED = ("layer", "unit", "value")


def repeated(names: Iterable[str]) -> str | None:
    """SQL ignores case, and so do some file systems."""
    seen = set()
    for name in names:
        if name.lower() in seen:
            return name
        seen.add(name.lower())
    return None


def check_distinct(names: Iterable[Any], place: str) -> None:
    names = list(names)
    for name in names:
        if not isinstance(name, str) or not name or "\0" in name:
            raise ActstoreError(f"{place}: {name!r} is no name. Name each one with a string.")
    if second := repeated(names):
        first = next(name for name in names if name.lower() == second.lower())
        raise ActstoreError(
            f"{place}: the names {first!r} and {second!r} collide, because SQL ignores case. "
            "Rename one of them."
        )


def check_token_names(columns: Iterable[str], layers: Iterable[str]) -> None:
    """In SQL, layers are columns of `tokens`, so the two share one set of names."""
    layers = list(layers)
    names = [*columns, *layers]
    check_distinct(names, "Token columns and layers")
    for name in names:
        if name.lower() in RESERVED:
            raise ActstoreError(
                f"The name {name!r} is reserved for a column of `activations`. Choose another."
            )
    for name in layers:
        if not re.match(IDENTIFIER, name) or name.startswith("__"):  # Zarr reserves "__"
            raise ActstoreError(
                f"The layer name {name!r} is not a bare SQL identifier. Use up to 128 letters, "
                "digits and underscores, starting with a letter, such as 'block_3'."
            )
        if name.lower() in _keywords():
            raise ActstoreError(
                f"The layer name {name!r} is an SQL keyword. Choose another, such as '{name}_1'."
            )


@functools.cache
def _keywords() -> frozenset[str]:
    import duckdb

    query = "FROM duckdb_keywords() WHERE keyword_category IN ('reserved', 'type_function')"
    with uninterrupted(), duckdb.connect() as connection:  # it turns Ctrl-C into a RuntimeError
        return frozenset(row[0] for row in connection.execute(query).fetchall())
