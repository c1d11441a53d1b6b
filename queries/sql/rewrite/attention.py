"""The table `attention`, and narrowing it to the heads and keys that a SELECT needs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from sqlglot import exp

from actstore.common.arrays import Array
from actstore.common.errors import unknown, warn
from actstore.queries.engine.attention_source import WEIGHTS, AttentionSource, Rows
from actstore.queries.sql.parse import dialect, functions
from actstore.queries.sql.parse.dialect import Node, columns_in, literal, quote
from actstore.queries.sql.rewrite.activations import (
    UNIT_COLUMNS,
    layer_names,
    reads_whole_row,
)
from actstore.queries.sql.rewrite.scope import Relation, Scope
from actstore.queries.sql.session import METADATA, AttentionRead, Session
from actstore.store.format.manifest import ATTENTION, ATTENTION_SUFFIX

KEY, VALUE = "key_id", "value"
MANY = 1 << 20


class PairChoice(NamedTuple):
    """What WHERE says of one use of `attention`, which has the name `alias`."""

    heads: Mapping[str, Array]
    on_keys: Sequence[Node] = ()  # conditions on `key_id` and the token's columns
    alias: str = ATTENTION


def every_head(session: Session) -> dict[str, Array]:
    return {name: np.arange(layer.spec.units) for name, layer in session.store.attention.items()}


def attention_query(session: Session, choice: PairChoice, rows: Rows = Rows.ALL) -> str:
    """A query for the rows that are chosen, or for the heaviest of them."""
    heads, alias = choice.heads, choice.alias
    condition = " AND ".join(f"({_over_keys(each, alias)})" for each in choice.on_keys)
    is_taken = KEY in map(str.lower, session.store.schema("tokens").names)
    tokens = f"(SELECT * EXCLUDE ({KEY}) FROM {METADATA})" if is_taken else METADATA
    branches = []
    for name, units in heads.items():
        source = AttentionSource(layer := session.store.attention[name], units, rows)
        slices = "token_id"
        if not source.is_whole:
            slices = (
                f"unnest({session.add_function(source.slices, ['BIGINT'], 'BIGINT[]')}(token_id))"
            )
        types = ["BIGINT", "BOOLEAN[]"] if condition else ["BIGINT"]
        weights, wanted = session.add_function(source.weights, types, WEIGHTS), ""
        if condition:
            keys = session.add_function(source.keys, ["BIGINT"], "INTEGER[]")
            wanted = f", list_transform({keys}(__slice), lambda __key: ({condition})::BOOLEAN)"
        session.attention_reads[weights] = AttentionRead(layer, units, rows is not Rows.ALL)
        sliced = f"(SELECT *, {slices} AS __slice FROM {tokens})"
        entries = (
            f"SELECT * EXCLUDE (__slice), unnest({weights}(__slice{wanted})) AS __entry "
            f"FROM {sliced} AS {quote(alias)}"
        )
        branches.append(
            f"SELECT * EXCLUDE (__entry), {literal(name)} AS layer, __entry.unit AS unit, "
            f"token_id + __entry.key AS {KEY}, __entry.value AS value FROM ({entries})"
        )
    return " UNION ALL ".join([*branches, _no_rows_that_look_many(tokens)])


def _no_rows_that_look_many(tokens: str) -> str:
    """DuckDB takes every Arrow stream for one row, and so would hold `attention` in memory for a
    join, and not the other table. It can neither count these rows nor see that there are none."""
    any_number = "abs(token_id)"
    columns = f"{any_number}::VARCHAR AS layer, {any_number} AS unit, {any_number} AS {KEY}"
    return (
        f"SELECT t.*, {columns}, {any_number}::FLOAT AS value "
        f"FROM {tokens} AS t, range({MANY}) WHERE token_id < 0"
    )


def choose_pairs(select: exp.Select, relation: Relation, scope: Scope) -> PairChoice:
    """Find the conditions in WHERE that choose heads, and those that choose a token's keys."""
    conditions = dialect.conjuncts(select.args.get("where"))
    own = [(c, names) for c in conditions if (names := _own_columns(c, relation, scope))]
    heads = _heads(scope.session, relation, [c for c, names in own if names <= UNIT_COLUMNS])
    on_keys = [c for c, names in own if KEY in names and not names & {*UNIT_COLUMNS, VALUE}]
    return PairChoice(heads, on_keys if scope.draft.pushdown else [], relation.name)


def _own_columns(condition: Node, relation: Relation, scope: Scope) -> set[str]:
    """The columns of a condition, if it is a plain function of one row of this table alone."""
    columns = columns_in(condition)
    is_plain = not (
        condition.find(exp.Query, exp.Lambda, exp.Comprehension)
        or functions.is_volatile(condition)
        or functions.expands(condition)
        or reads_whole_row(condition, relation)
    )
    is_own = all(scope.owners(column) == [relation] and not column.db for column in columns)
    return {column.name.lower() for column in columns} if is_plain and is_own else set()


def _heads(session: Session, relation: Relation, conditions: Sequence[Node]) -> dict[str, Array]:
    """The heads of each layer that meet these conditions on `layer` and `unit`."""
    heads = every_head(session)
    if not conditions:
        return heads
    for condition in conditions:
        _check_names(condition, session)
    names = [name for name, units in heads.items() for _ in units]
    table = session.add_table(pa.table({"layer": names, "unit": np.hstack([*heads.values()])}))
    where = " AND ".join(f"({dialect.sql(condition)})" for condition in conditions)
    found = session.fetch(
        f"SELECT layer, list(unit ORDER BY unit) FROM {table} AS {quote(relation.name)} "
        f"WHERE {where} GROUP BY layer"
    )
    chosen = dict(zip(*found.to_pydict().values(), strict=True))
    if not chosen:
        widths = ", ".join(f"{name} has {len(units)}" for name, units in heads.items())
        warn(f"No head fits {where:.200}. Heads count from 0, and {widths}.")
    return {name: np.array(chosen[name], np.int64) for name in heads if name in chosen}


def _check_names(condition: Node, session: Session) -> None:
    for name in layer_names(condition, session):
        if name not in session.store.attention:
            session.store.refuse_unfinished(name + ATTENTION_SUFFIX)
            raise unknown("layer of attention", name, session.store.attention)


def _over_keys(condition: Node, alias: str) -> str:
    """The SQL of a condition, with the offset `__key` in the place of `key_id`."""
    holder = exp.Paren(this=condition.copy())
    for column in columns_in(holder):
        if column.name.lower() == KEY:
            column.replace(dialect.raw(f"({quote(alias)}.token_id + __key)"))
    return dialect.sql(holder)
