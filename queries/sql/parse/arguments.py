"""The SQL expressions that analyses take as targets, keys and filters."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from sqlglot import exp
from sqlglot.errors import SqlglotError

from actstore.common.errors import ActstoreError
from actstore.common.sql_fragments import fragment, not_one_expression
from actstore.queries.sql.parse import dialect
from actstore.queries.sql.parse.dialect import quote
from actstore.store.reader import Store
from actstore.store.tokens import feats
from actstore.store.tokens.sentence_columns import sentence_columns

Expressions = str | Sequence[str] | None


def expression(store: Store, text: Any, argument: str) -> tuple[str, str]:
    """The name and SQL of one expression. A column's name needs no quotes."""
    fields = [*store.schema("tokens"), *sentence_columns(store).values()]
    if isinstance(text, str) and any(field.name == text for field in fields):
        return text, quote(text)
    is_feature = isinstance(text, str) and re.fullmatch(feats.NAME, text)  # such as Case
    if is_feature and text.lower() in feats.feats_columns(store):
        return text, quote(text)
    return parse_expression(text, argument)


def parse_expression(text: Any, argument: str) -> tuple[str, str]:
    """The name of an expression, which may have an alias, and its SQL in parentheses."""
    bare = fragment(text, argument)
    try:
        select = dialect.parse(f"SELECT {bare}")
    except (SqlglotError, RecursionError):
        raise not_one_expression(text, argument) from None
    items = select.expressions if isinstance(select, exp.Select) else []
    if len(items) > 1:
        raise not_one_expression(text, argument, " Where several are allowed, give a list.")
    if not items or items[0].is_star or len(list(select.iter_expressions())) > 1:
        raise not_one_expression(text, argument)
    (item,) = items
    value = dialect.sql(item.unalias())
    return item.alias or (item.name if isinstance(item, exp.Column) else bare), f"({value})"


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
