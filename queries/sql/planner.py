"""Rewriting a query, from the inside out, into one that plain DuckDB can run."""

from dataclasses import replace

from sqlglot import exp

from actstore.queries.sql.parse import dialect, functions
from actstore.queries.sql.parse.dialect import Node, raw
from actstore.queries.sql.pushdown.aggregates import push_down
from actstore.queries.sql.pushdown.attention import narrow_attention
from actstore.queries.sql.pushdown.group_by import NotPushed
from actstore.queries.sql.pushdown.top_k import best_rows, best_tokens
from actstore.queries.sql.rewrite.activations import (
    UnitChoice,
    choose_units,
    is_filtered_first,
    narrow,
)
from actstore.queries.sql.rewrite.expressions import Rewriter
from actstore.queries.sql.rewrite.from_clause import add_tables, rewrite_conditions, rewrite_pivot
from actstore.queries.sql.rewrite.programs import NotCompiled
from actstore.queries.sql.rewrite.projections import name_windowed, rewrite_outputs
from actstore.queries.sql.rewrite.scope import Scope
from actstore.queries.sql.rewrite.vectors import shown_type, unpack
from actstore.queries.sql.rewrite.zeros import narrow_tokens
from actstore.store.format.manifest import ATTENTION


def plan(node: Node, outer: Scope, by_value: bool = False) -> Node:
    """Rewrite a query in its tree, and return it. `by_value` says that its rows are compared."""
    scope = _plan_ctes(node, outer.child())
    match node:
        case exp.Select():
            return _plan_select(node, scope, by_value)
        case exp.SetOperation():
            _sort_by_position(node)
            for side in (node.this, node.expression):
                plan(side, scope, by_value=True)
            _plan_modifiers(node, scope)
        case exp.Subquery():
            plan(node.this, scope, by_value or bool(node.args.get("order")))
            _plan_modifiers(node, scope)
        case exp.Values():
            for row in list(node.expressions):
                Rewriter(scope, plan).scalar(row)
        case exp.Pivot():
            add_tables(node.this, [], scope, plan)
            rewrite_pivot(node, scope, plan)
        case exp.Describe() | exp.Summarize():
            return _plan_overview(node, scope)
        case exp.Show():
            return node.replace(raw(f"FROM ({dialect.sql(node)}) WHERE name NOT GLOB '__*'"))
    return node


def _plan_ctes(node: Node, scope: Scope) -> Scope:
    clause = node.args.get("with_")
    if clause is None:
        return scope
    scope.recursive = bool(clause.args.get("recursive"))
    # A pass runs separately, so it would draw another sample than the rest of the query.
    if any(map(functions.is_volatile, clause.expressions)):
        scope.sees_random_cte = True
        scope.detachable &= all(len(functions.readers(cte)) < 2 for cte in node.find_all(exp.CTE))
    for cte in clause.expressions:
        name, body = cte.alias.lower(), cte.this
        visible = replace(scope, ctes=dict(scope.ctes))
        if scope.recursive and name in (table.name.lower() for table in body.find_all(exp.Table)):
            _plan_recursion(cte, visible)
        else:
            plan(body, visible)
        cte.set("this", raw(dialect.sql(cte.this)))
        scope.ctes[name] = dialect.sql(cte)
    return scope


def _plan_recursion(cte: exp.CTE, scope: Scope) -> None:
    """The recursive part sees the CTE with the columns of the first part."""
    union = cte.this.unnest()
    if isinstance(union, exp.SetOperation):
        first = dialect.sql(plan(union.this, scope, by_value=True))
        names = ", ".join(map(dialect.quote, cte.alias_column_names))
        heading = dialect.quote(cte.alias) + (names and f"({names})")
        scope = replace(scope.child(), ctes={cte.alias.lower(): f"{heading} AS ({first})"})
        plan(union.expression, replace(scope, detachable=False), by_value=True)


def _sort_by_position(node: exp.SetOperation) -> None:
    """ORDER BY may repeat an expression of the first SELECT, which is about to be rewritten."""
    items = [item.unalias() for item in node.selects]
    if node.args.get("order") and not node.is_star and not node.args.get("by_name"):
        for ordered in node.args["order"].expressions:
            if ordered.this in items and not isinstance(ordered.this, exp.Column | exp.Literal):
                ordered.set("this", exp.Literal.number(items.index(ordered.this) + 1))


def _plan_modifiers(node: Node, scope: Scope) -> None:
    """The ORDER BY and LIMIT that follow a set operation or parentheses."""
    modifiers = [part for name in ("order", "limit", "offset") if (part := node.args.get(name))]
    if not modifiers or not scope.has_vectors:
        return
    bare = node.copy()
    for name in ("order", "limit", "offset", "with_"):
        bare.set(name, None)
    inner = scope.child()
    add_tables(raw(f"({dialect.sql(bare)})"), [], inner, plan)
    for modifier in modifiers:
        for part in list(modifier.iter_expressions()):
            if not isinstance(part.this, exp.Column):
                Rewriter(inner, plan).scalar(part)


def _plan_select(select: exp.Select, scope: Scope, by_value: bool) -> Node:
    source = select.args.get("from_")
    joins = add_tables(source.this, select.args.get("joins") or [], scope, plan) if source else []
    rewriter = Rewriter(scope, plan)
    texts, windows = [dialect.sql(item) for item in select.expressions], _windows(select)
    uses = []
    ungrouped = None
    for relation in scope.relations:
        if relation.table == "activations":
            uses.append(choose_units(select, relation, scope, rewriter))
        elif relation.table == ATTENTION and scope.session.has_attention:
            ungrouped = narrow_attention(select, relation, scope)
        elif relation.table == "tokens" and scope.draft.pushdown and select.find(exp.Bracket):
            if is_filtered_first(select, relation):
                narrow_tokens(select, relation, scope, rewriter)
            best_tokens(select, scope)
    rest, best = (ungrouped, None) if ungrouped else _reduce(select, scope, rewriter, uses)
    if rest is not None:
        select, scope = select.replace(rest), replace(scope, relations=[])
        joins = add_tables(rest.args["from_"].this, [], scope, plan)
        rewriter = Rewriter(scope, plan)
    else:
        narrow(select, uses, scope, best)
    rewrite_conditions(joins, rewriter)
    rewrite_outputs(select, texts, scope, rewriter, by_value)
    if _windows(select) != windows:
        name_windowed(select, texts)
    return select


def _windows(select: exp.Select) -> list[str]:
    return [dialect.sql(window) for window in select.args.get("windows") or []]


def _reduce(
    select: exp.Select, scope: Scope, rewriter: Rewriter, uses: list[UnitChoice]
) -> tuple[exp.Select | None, str | None]:
    """Plan what reductions there are. Gives the rest of an aggregation, or a view of a top k."""
    if not scope.has_vectors or not scope.draft.pushdown or len(uses) > 1:
        return None, None
    if uses and uses[0].listed:  # DuckDB gets its few values without any tile being read
        return None, None

    def plan_alone(text: str) -> str:
        root = exp.Paren(this=dialect.parse(text))
        alone = Scope(scope.session, scope.draft, has_vectors=True, detachable=False)
        return dialect.sql(plan(root.this, alone))

    try:
        rest = push_down(select, scope, rewriter, next(iter(uses), None), plan_alone)
        return rest, best_rows(select, scope, rewriter, uses[0]) if uses and not rest else None
    except (NotPushed, NotCompiled) as reason:
        scope.draft.not_pushed.append(str(reason))
        return None, None


def _plan_overview(node: Node, scope: Scope) -> Node:
    """DESCRIBE shows vectors as arrays. SUMMARIZE leaves them out."""
    session, inner = scope.session, node.this
    if isinstance(inner, exp.Table):
        inner = exp.select("*").from_(inner.copy())
    text = dialect.sql(plan(exp.Paren(this=inner).this, scope))
    vectors = [(c, v) for c in scope.describe(text) if (v := unpack(session, c.name, c.type))]
    if not vectors:
        text = f"{node.key} {text}"
    elif isinstance(node, exp.Summarize):
        names = ", ".join(dialect.quote(column.name) for column, _ in vectors)
        text = f"SUMMARIZE SELECT * EXCLUDE ({names}) FROM ({text})"
    else:
        cases = " ".join(
            f"WHEN {dialect.literal(column.type)} THEN '{shown_type(vector, column.type)}'"
            for column, vector in vectors
        )
        shown = f"CASE column_type {cases} ELSE column_type END AS column_type"
        text = f"SELECT * REPLACE ({shown}) FROM (DESCRIBE {text})"
    if isinstance(node, exp.Describe):  # answered here, so that the query inside never runs
        text = f"FROM {session.add_table(session.fetch(scope.enclose(text)))}"
    return node.replace(raw(text))
