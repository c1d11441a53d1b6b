"""Giving DuckDB only each head's heaviest weights, where a SELECT of `attention` asks for those."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from sqlglot import exp

from actstore.queries.engine.attention_source import AttentionSource, Rows
from actstore.queries.sql.parse import dialect, functions
from actstore.queries.sql.parse.dialect import Node, quote
from actstore.queries.sql.pushdown.group_by import Grouping, NotPushed
from actstore.queries.sql.rewrite.activations import is_filtered_first, reads_whole_row
from actstore.queries.sql.rewrite.attention import (
    KEY,
    VALUE,
    PairChoice,
    attention_query,
    choose_pairs,
)
from actstore.queries.sql.rewrite.scope import Relation, Scope

_ARG_MAX = {name for name, is_max in functions.ARG_EXTREMES.items() if is_max}
_IGNORE_REPEATS = {"any_value", "arbitrary", "bool_and", "bool_or", "first", "max", "min"}
_COMPARISONS = exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE


def narrow_attention(select: exp.Select, relation: Relation, scope: Scope) -> exp.Select | None:
    """Put a query without the rows that cannot matter in the place of one use of `attention`.

    If that leaves one row in each group, this returns what is left of the SELECT.
    """
    if not is_filtered_first(select, relation):
        return None
    session, choice = scope.session, choose_pairs(select, relation, scope)
    rows = _rows_needed(select, relation, choice.on_keys) if scope.draft.pushdown else Rows.ALL
    if rows is Rows.BEST and any(map(_excludes_special, choice.on_keys)):
        rows = Rows.BEST_KEY
    query, layers = attention_query(session, choice, rows), session.store.attention
    is_whole = all(AttentionSource(layers[n], u, rows).is_whole for n, u in choice.heads.items())
    if rows is Rows.BEST_KEY and is_whole and len(scope.relations) == 1:
        if qualify := select.args.get("qualify"):
            window = qualify.find(exp.Window)
            keys = window and window.args.get("partition_by")
            if not Grouping(select, scope).aggregates and _tell_apart(keys or [], choice):
                qualify.pop()
        else:
            with suppress(NotPushed):
                return _ungrouped(select, f"({query}) AS {quote(relation.name)}", choice, scope)
    relation.read_from(query)
    return None


def _ungrouped(select: exp.Select, table: str, choice: PairChoice, scope: Scope) -> exp.Select:
    """The SELECT without its GROUP BY, for a table with one row for each token and head."""
    grouping, where = Grouping(select, scope), select.args.get("where")
    keys = [(key, f"__key{number}") for number, key in enumerate(grouping.keys())]
    if not _tell_apart([key for key, _ in keys], choice):
        raise NotPushed("its groups have several rows")
    items = [f"{dialect.sql(key)} AS {name}" for key, name in keys]
    for number, call in enumerate(grouping.aggregates):
        if not _aggregate_needs(call):
            raise NotPushed("it has other aggregates")
        items.append(f"{dialect.sql(call.expressions[0])} AS __aggregate{number}")
    query = f"SELECT {', '.join(items)} FROM {table} {dialect.sql(where) if where else ''}"
    if not scope.session.binds(scope.enclose(query)):
        raise NotPushed("it names an alias, or a column of an outer query")
    rest = grouping.rest(keys)
    rest.set("from_", exp.From(this=dialect.raw(f"({query})")))
    return rest


def _tell_apart(keys: Collection[Node], choice: PairChoice) -> bool:
    """Whether each token and head has its own values of these keys."""
    needed = {"token_id", *(["layer"] if len(choice.heads) > 1 else [])}
    needed |= {"unit" for units in choice.heads.values() if len(units) > 1}
    own = [
        key
        for key in keys
        if isinstance(key, exp.Column) and key.table.lower() in ("", choice.alias)
    ]
    return needed <= set(map(_name, own))


def _excludes_special(condition: Node) -> bool:
    """Whether it plainly fails if `key_id` is NULL."""
    if isinstance(condition, _COMPARISONS):
        return KEY in map(_name, condition.iter_expressions())
    return dialect.sql(condition).lower() in (f"not {KEY} is null", f"{KEY} is not null")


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
    return None if name in _IGNORE_REPEATS and len(arguments) == 1 else Rows.ALL  # not max(x, n)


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
