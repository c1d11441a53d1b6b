"""The SQL expressions that analyses take as targets, keys and filters."""

from collections.abc import Iterable, Sequence
from typing import Any

from sqlglot import exp
from sqlglot.errors import SqlglotError

from actstore.queries.sql import dialect
from actstore.queries.sql.dialect import quote
from actstore.store.errors import ActstoreError
from actstore.store.reader import Store

Expressions = str | Sequence[str] | None


def expression(store: Store, text: Any, argument: str) -> tuple[str, str]:
    """The name and SQL of one expression. A column's name needs no quotes."""
    if isinstance(text, str) and text in store.schema("tokens").names:
        return text, quote(text)
    try:
        select = dialect.parse(f"SELECT {text}\n")
    except (SqlglotError, ValueError):
        select = None
    if (
        not isinstance(text, str)
        or not isinstance(select, exp.Select)
        or len(list(select.iter_expressions())) != 1
        or select.expressions[0].is_star
    ):
        several = isinstance(select, exp.Select) and len(select.expressions) > 1
        raise ActstoreError(
            f"`{argument}` must be one SQL expression over tokens, such as \"pos = 'NN'\", and "
            f"{text!r:.80} is not." + " Where several are allowed, give a list." * several
        )
    item = select.expressions[0]
    value = dialect.sql(item.unalias())
    return item.alias or (item.name if isinstance(item, exp.Column) else text.strip()), f"({value})"


def listed(given: Any) -> list[Any]:
    """None, one value, or any sort of list or array of them."""
    for method in ("to_pylist", "tolist"):
        given = getattr(given, method)() if hasattr(given, method) else given
    is_several = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    return list(given) if is_several else [] if given is None else [given]


def named(
    store: Store, texts: Expressions, argument: str, taken: Sequence[str] = ()
) -> dict[str, str]:
    """None, one or several expressions, by their names. `taken` names are the result's own."""
    found: dict[str, str] = {}
    for text in listed(texts):
        name, value = expression(store, text, argument)
        if name.lower() in map(str.lower, taken) or any(
            name == other or (name.isidentifier() and name.lower() == other.lower())
            for other in found
        ):
            raise ActstoreError(
                f"The result already has a column {name!r}. Rename the one in `{argument}`: "
                f"'{value} AS other'."
            )
        found[name] = value
    return found
