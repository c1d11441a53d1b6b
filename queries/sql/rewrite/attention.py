"""The table `attention`, and narrowing it to the heads, keys and weights that a SELECT needs.

Narrowing only leaves out rows that cannot change the answer. The SELECT itself stays as it is.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
from sqlglot import exp

from actstore.common.arrays import Array
from actstore.common.errors import unknown, warn
from actstore.queries.sql.parse import dialect, functions
from actstore.queries.sql.parse.dialect import Node, columns_in, literal, quote
from actstore.queries.sql.rewrite.activations import (
    UNIT_COLUMNS,
    is_filtered_first,
    layer_names,
    reads_whole_row,
)
from actstore.queries.sql.rewrite.scope import Relation, Scope
from actstore.queries.sql.session import METADATA, AttentionRead, Session
from actstore.queries.vectors.attention_source import WEIGHTS, AttentionSource, Rows
from actstore.store.format.manifest import ATTENTION, ATTENTION_SUFFIX

KEY, VALUE = "key_id", "value"
_ARG_MAX = {name for name, is_max in functions.ARG_EXTREMES.items() if is_max}
_IGNORE_REPEATS = {"any_value", "arbitrary", "bool_and", "bool_or", "first", "max", "min"}


def every_head(session: Session) -> dict[str, Array]:
    return {name: np.arange(layer.spec.units) for name, layer in session.store.attention.items()}


def attention_query(
    session: Session,
    heads: Mapping[str, Array],
    condition: str = "",
    alias: str = ATTENTION,
    rows: Rows = Rows.ALL,
) -> str:
    """A query for the rows with these heads of these layers.

    The `condition` is SQL over the token, under the `alias`, and over `__key`.
    """
    is_taken = KEY in map(str.lower, session.store.schema("tokens").names)
    tokens = f"(SELECT * EXCLUDE ({KEY}) FROM {METADATA})" if is_taken else METADATA
    branches = []
    for name, units in heads.items():
        source = AttentionSource(layer := session.store.attention[name], units, rows)
        slices = session.add_function(source.slices, ["BIGINT"], "BIGINT[]")
        types = ["BIGINT", "BOOLEAN[]"] if condition else ["BIGINT"]
        weights, wanted = session.add_function(source.weights, types, WEIGHTS), ""
        if condition:
            keys = session.add_function(source.keys, ["BIGINT"], "INTEGER[]")
            wanted = f", list_transform({keys}(__slice), lambda __key: ({condition})::BOOLEAN)"
        session.attention_reads[weights] = AttentionRead(layer, units, rows is not Rows.ALL)
        sliced = f"(SELECT *, unnest({slices}(token_id)) AS __slice FROM {tokens})"
        entries = (
            f"SELECT * EXCLUDE (__slice), unnest({weights}(__slice{wanted})) AS __entry "
            f"FROM {sliced} AS {quote(alias)}"
        )
        branches.append(
            f"SELECT * EXCLUDE (__entry), {literal(name)} AS layer, __entry.unit AS unit, "
            f"token_id + __entry.key AS {KEY}, __entry.value AS value FROM ({entries})"
        )
    nothing = f"NULL::VARCHAR AS layer, NULL::BIGINT AS unit, NULL::BIGINT AS {KEY}"
    empty = f"SELECT *, {nothing}, NULL::FLOAT AS value FROM {tokens} WHERE false"
    return " UNION ALL ".join(branches) or empty


def narrow_attention(select: exp.Select, relation: Relation, scope: Scope) -> None:
    """Put a narrower query in the place of one use of `attention`."""
    if not is_filtered_first(select, relation):
        return
    conditions = dialect.conjuncts(select.args.get("where"))
    own = [(c, names) for c in conditions if (names := _own_columns(c, relation, scope))]
    heads = _heads(scope.session, relation, [c for c, names in own if names <= UNIT_COLUMNS])
    others = {*UNIT_COLUMNS, VALUE}
    on_keys = [c for c, names in own if KEY in names and not names & others]
    if not scope.draft.pushdown:
        on_keys = []
    rows = _rows_needed(select, relation, on_keys) if scope.draft.pushdown else Rows.ALL
    condition = " AND ".join(f"({_over_keys(c, relation)})" for c in on_keys)
    relation.read_from(attention_query(scope.session, heads, condition, relation.name, rows))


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


def _over_keys(condition: Node, relation: Relation) -> str:
    holder = exp.Paren(this=condition.copy())
    for column in columns_in(holder):
        if column.name.lower() == KEY:
            column.replace(dialect.raw(f"({quote(relation.name)}.token_id + __key)"))
    return dialect.sql(holder)


def _rows_needed(select: exp.Select, relation: Relation, applied: Sequence[Node]) -> Rows:
    """Whether a SELECT asks only for the heaviest of the weights that the `applied` conditions
    leave. It must then name keys and values nowhere else, and count no rows."""
    clauses = [part for part in select.iter_expressions() if part.arg_key != "with_"]
    nodes = [node for clause in clauses for node in clause.walk()]
    if any(_may_see_more(node) for node in nodes) or any(
        functions.is_volatile(clause) or reads_whole_row(clause, relation) for clause in clauses
    ):
        return Rows.ALL
    has_star = any(isinstance(node, exp.Star) for node in nodes)
    calls = [call for clause in clauses for call in functions.group_aggregates(clause)]
    windows = [node for node in nodes if isinstance(node, exp.Window)]
    kinds = [_aggregate_needs(call) for call in calls]
    if windows and not calls and not select.args.get("group"):
        return Rows.BEST if _keeps_first(select, windows, applied) else Rows.ALL
    best = [call for call, kind in zip(calls, kinds, strict=True) if kind]
    if has_star or not best or Rows.ALL in kinds or _names_weights(clauses, [*applied, *best]):
        return Rows.ALL
    return Rows.BEST if Rows.BEST in kinds else Rows.BEST_KEY


def _may_see_more(node: Node) -> bool:
    """Whether a node may use keys or values without naming them."""
    is_natural = isinstance(node, exp.Join) and node.method == "NATURAL"
    is_planned = isinstance(node, exp.Var) and bool(dialect.words(node.name) & {KEY, VALUE})
    is_output = isinstance(node.parent, exp.Select) and not any(node.args.values())  # a bare *
    is_hidden = functions.hides_columns(node) and not (isinstance(node, exp.Star) and is_output)
    return is_natural or is_planned or is_hidden or isinstance(node, exp.Query | exp.Pivot)


def _aggregate_needs(call: Node) -> Rows | None:
    """None if any one row of each token and head will do."""
    name, arguments = dialect.function_name(call), [_name(part) for part in call.expressions]
    if (
        name in _ARG_MAX
        and arguments == [KEY, VALUE]
        and len({c.table for c in call.expressions}) < 2
    ):
        return Rows.BEST_KEY  # arg_max passes over a NULL key
    if name == "max" and arguments == [VALUE]:
        return Rows.BEST
    return None if name in _IGNORE_REPEATS else Rows.ALL


def _keeps_first(select: exp.Select, windows: list[exp.Window], applied: Sequence[Node]) -> bool:
    """Whether it ends in QUALIFY row_number() OVER (... ORDER BY value DESC) = 1."""
    test, window = (qualify := select.args.get("qualify")) and qualify.this, windows[0]
    if len(windows) > 1 or not isinstance(test, exp.EQ | exp.LTE) or test.this is not window:
        return False
    keys = order.expressions if (order := window.args.get("order")) else []
    is_first = (
        dialect.sql(test.expression) == "1" and dialect.function_name(window.this) == "row_number"
    )
    if not (
        is_first and len(keys) == 1 and keys[0].args.get("desc") and _name(keys[0].this) == VALUE
    ):
        return False
    # WHERE and PARTITION BY may name the outputs, so those that hold a key or a value count too.
    outputs = {item.alias.lower() for item in select.expressions if item.alias}
    before = [*dialect.clauses(select, ("from_", "joins", "where")), window]
    return not _names_weights(before, [*applied, keys[0]], outputs)


def _names_weights(
    clauses: Sequence[Node], allowed: Sequence[Node], more: set[str] | None = None
) -> bool:
    """Whether `key_id`, `value` or `more` names occur outside the `allowed` nodes."""
    names = {KEY, VALUE, *(more or ())}

    def is_allowed(node: Node) -> bool:
        return any(node is other for other in allowed)

    return any(
        isinstance(node, exp.Identifier) and node.name.lower() in names and node.arg_key != "alias"
        for clause in clauses
        for node in clause.walk(prune=is_allowed)
    )


def _name(node: Node) -> str | None:
    return node.name.lower() if isinstance(node, exp.Column) else None
