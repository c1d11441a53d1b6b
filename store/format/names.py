"""Which names layers and columns may have."""

import functools
import re
from collections.abc import Iterable

from actstore.common.errors import ActstoreError
from actstore.common.interrupts import uninterrupted
from actstore.store.format.manifest import IDENTIFIER

# A sentence is a run of tokens that agree in these, as ids may start again in each document.
SENTENCE_KEYS = ("document_id", "sentence_id")
RESERVED = ("layer", "unit", "value")
UNIT_STATISTICS = ("n", "mean", "std", "min", "max", "density")
UNIT_RESERVED = ("layer", "unit", *UNIT_STATISTICS)


def bookkeeping(columns: Iterable[str]) -> set[str]:
    """Those columns of `tokens` that say where a token is or how it was cut, not what it is."""
    lower = {name: name.lower() for name in columns}
    found = {"token_id", *SENTENCE_KEYS, "word_id", "piece_id", "head", "char_start", "char_end"}
    for name in lower.values():
        if name.endswith("n_pieces"):  # each tokeniser has such a pair of columns
            found |= {name, name.removesuffix("n_pieces") + "alignment"}
    return {name for name in lower if lower[name] in found}


def check_distinct(names: Iterable[object], place: str) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if not isinstance(name, str) or not name or "\0" in name:
            raise ActstoreError(f"{place}: {name!r} is no name. Name each one with a string.")
        if name.lower() in seen:
            raise ActstoreError(
                f"{place}: the names {seen[name.lower()]!r} and {name!r} collide, because SQL "
                "ignores case. Rename one of them."
            )
        seen[name.lower()] = name


def check_token_names(columns: Iterable[str], layers: Iterable[str]) -> None:
    """Refuse reserved or colliding names. In SQL, layers are columns of `tokens` too."""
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


def check_unit_names(columns: Iterable[str]) -> None:
    """Refuse names that the table `units` has for its keys and statistics."""
    if taken := [name for name in columns if name.lower() in UNIT_RESERVED]:
        raise ActstoreError(
            f"The table `units` has the columns {', '.join(taken)} already, and works them out "
            "itself. Rename yours, or leave them out."
        )


@functools.cache
def _keywords() -> frozenset[str]:
    import duckdb

    query = "FROM duckdb_keywords() WHERE keyword_category IN ('reserved', 'type_function')"
    with uninterrupted(), duckdb.connect() as connection:  # it turns Ctrl-C into a RuntimeError
        return frozenset(row[0] for row in connection.execute(query).fetchall())
