"""The analyses that are methods of a Dataset. Each is a query, so it is planned like any other."""

from collections.abc import Sequence
from typing import Any

from sqlglot import exp
from sqlglot.errors import SqlglotError

from actstore.queries.sql import dialect
from actstore.queries.sql.dialect import quote
from actstore.store.errors import ActstoreError
from actstore.store.reader import Store

Keys = str | Sequence[str] | None


def correlate(store: Store, layer: str, target: str, where: str | None, by: Keys) -> str:
    width = store.layer(layer).spec.units
    _, value = expression(store, target, "target")
    keys = _keys(store, by, taken=("unit", "r", "n"))
    tokens = _tokens(store, layer, keys, where, f"({value})::DOUBLE AS __target")
    listed = "".join(f"{quote(name)}, " for name in keys)
    return f"""
        SELECT {listed} unnest(range({width})) AS unit, unnest(r) AS r, unnest(n)::BIGINT AS n
        FROM (
            SELECT {listed} corr(__layer, __target) AS r, regr_count(__layer, __target) AS n
            FROM {tokens} GROUP BY ALL
        ) ORDER BY {listed} unit"""


def mean(store: Store, layer: str, where: str | None, by: Keys) -> str:
    keys = _keys(store, by, taken=("n", "mean"))
    listed = ", ".join(map(quote, keys))
    return f"""
        SELECT {listed}{listed and ","} list_max(count(__layer)) AS n, avg(__layer) AS mean
        FROM {_tokens(store, layer, keys, where)}
        {listed and f"GROUP BY {listed} ORDER BY {listed}"}"""


def _tokens(store: Store, layer: str, keys: dict[str, str], where: str | None, *more: str) -> str:
    """Keys and targets are evaluated before `where`, so lead(pos) is the next token's."""
    _, keep = expression(store, "true" if where is None else where, "where")
    columns = [f"{quote(store.layer(layer).name)} AS __layer", f"{keep} AS __keep", *more]
    columns += [f"{value} AS {quote(name)}" for name, value in keys.items()]
    return f"(SELECT {', '.join(columns)} FROM tokens) WHERE __keep"


def _keys(store: Store, by: Keys, taken: Sequence[str]) -> dict[str, str]:
    keys: dict[str, str] = {}
    for text in by if isinstance(by, list | tuple) else [] if by is None else [by]:
        name, value = expression(store, text, "by")
        if name.lower() in (*taken, *map(str.lower, keys)):
            raise ActstoreError(
                f"The result already has a column {name!r}. Rename the key: '{value} AS other'."
            )
        keys[name] = value
    return keys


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
        raise ActstoreError(
            f"`{argument}` must be one SQL expression over tokens, such as \"pos = 'NN'\", and "
            f"{text!r:.80} is not." + " Give several keys as a list." * (argument == "by")
        )
    item = select.expressions[0]
    value = dialect.sql(item.unalias())
    return item.alias or (item.name if isinstance(item, exp.Column) else text.strip()), f"({value})"
