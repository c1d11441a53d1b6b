"""Planning a FROM clause: what its tables are, and which of their columns are vectors."""

from collections.abc import Callable
from dataclasses import replace

from sqlglot import exp

from actstore.common.errors import ActstoreError
from actstore.queries.sql.parse import dialect
from actstore.queries.sql.parse.dialect import Node
from actstore.queries.sql.rewrite.expressions import Rewriter
from actstore.queries.sql.rewrite.scope import Relation, Scope
from actstore.queries.sql.rewrite.vectors import MARK

Plan = Callable[[Node, Scope], Node]


def add_tables(first: Node, joins: list[exp.Join], scope: Scope, plan: Plan) -> list[exp.Join]:
    """Add each table to `scope`. Return the joins whose ON conditions are yet to be rewritten."""
    pending = _add_table(first, scope, plan)
    for join in joins:
        before = list(scope.relations)
        pending += [*_add_table(join.this, scope, plan), join]
        for relation in scope.relations[len(before) :]:
            relation.only_filters |= join.kind in ("SEMI", "ANTI")
        if scope.has_vectors and (join.args.get("using") or join.method == "NATURAL"):
            _refuse_vector_keys(join, before, scope.relations[len(before) :])
    return pending


def rewrite_conditions(joins: list[exp.Join], rewriter: Rewriter) -> None:
    for join in joins:
        for part in filter(None, (join.args.get("on"), join.args.get("nearest"))):
            rewriter.scalar(part)


def rewrite_pivot(pivot: exp.Pivot, scope: Scope, plan: Plan) -> None:
    """`scope` holds the table that is pivoted."""
    scope.draft.run_early(scope.draft.steps)
    used = {column.name.lower() for column in pivot.find_all(exp.Column)}
    columns = scope.relations[0].columns if scope.has_vectors else {}
    keys = [name for name, type in columns.items() if MARK in type and name not in used]
    if keys and "token_id" not in columns and not (pivot.args.get("group") or pivot.unpivot):
        raise ActstoreError(f"This PIVOT would group by the vector {keys[0]}. Give it a GROUP BY.")
    aggregates = pivot.args.get("using") or ([] if pivot.this else pivot.expressions)
    texts = [dialect.sql(aggregate) for aggregate in aggregates]
    for part in list(pivot.iter_expressions()):
        if part.arg_key not in ("this", "with_", "alias"):
            Rewriter(scope, plan).scalar(part)
    if len(aggregates) > 1:  # then the columns are named after them
        for aggregate, text in zip(list(aggregates), texts, strict=True):
            if not aggregate.alias and dialect.sql(aggregate) != text:
                aggregate.replace(dialect.named(aggregate.copy(), dialect.column_name(text)))


def _add_table(node: Node, scope: Scope, plan: Plan) -> list[exp.Join]:
    # A table may refer to those on its left.
    visible = replace(scope, relations=list(scope.relations))
    nested, pivots = node.args.get("joins"), node.args.get("pivots")
    if nested:  # a join in parentheses hangs on its first table
        node.set("joins", None)
        pending = add_tables(node, nested, scope, plan)
        node.set("joins", nested)
        return pending
    if pivots:
        node.set("pivots", None)
        _add_table(node, inner := visible.child(), plan)
        for pivot in pivots:
            rewrite_pivot(pivot, inner, plan)
            node.append("pivots", pivot)
            inner.relations = [Relation("", dialect.sql(node), node, visible)]
    elif isinstance(node, exp.Subquery) and _is_join(node.this):
        if not node.alias:
            return _add_table(node.this, scope, plan)
        inner = visible.child()
        rewrite_conditions(_add_table(node.this, inner, plan), Rewriter(inner, plan))
    else:
        _plan_contents(node, visible, plan)
    name = pivots[-1].alias if pivots else node.alias_or_name
    if not name and isinstance(node.this, exp.Anonymous):
        name = node.this.name
    is_plain = isinstance(node, exp.Table) and not (pivots or node.alias_column_names)
    is_named = is_plain and not isinstance(node.this, exp.Anonymous)
    table = node.name.lower() if is_named and not scope.is_cte(node.name.lower()) else ""
    scope.relations.append(Relation(name.lower(), dialect.sql(node), node, visible, table))
    return []


def _is_join(node: Node) -> bool:
    return isinstance(node, exp.Table) or (
        isinstance(node, exp.Subquery) and bool(node.args.get("joins") or node.alias)
    )


def _plan_contents(node: Node, visible: Scope, plan: Plan) -> None:
    if isinstance(node, exp.Lateral):
        _plan_contents(node.this, visible, plan)
    elif isinstance(node, exp.Subquery):
        node.set("this", dialect.raw(dialect.sql(plan(node.this, visible))))
    elif isinstance(node, exp.Values):
        plan(node, visible)
    elif isinstance(node, exp.Unnest):
        for argument in list(node.expressions):
            rewriter = Rewriter(visible, plan)  # WITH ORDINALITY would number units from 1
            rewriter.scalar(argument) if node.args.get("offset") else rewriter.key(argument)
    elif dialect.function_name(node) == "query" and len(node.expressions) == 1:
        _plan_query_text(node.expressions[0], visible, plan)
    elif isinstance(node, exp.Anonymous):
        for argument in list(node.expressions):
            Rewriter(visible, plan).scalar(argument)
    elif isinstance(node.this, exp.Anonymous):
        _plan_contents(node.this, visible, plan)


def _plan_query_text(argument: Node, visible: Scope, plan: Plan) -> None:
    """Rewrite the SQL in query('...') like any subquery, though it can take no parameters."""
    text = visible.session.scalar(dialect.sql(argument))
    root = exp.Paren(this=dialect.parse(str(text)))
    plan(root.this, replace(visible, detachable=False))
    argument.replace(exp.Literal.string(dialect.sql(root.this)))


def _refuse_vector_keys(join: exp.Join, left: list[Relation], right: list[Relation]) -> None:
    sides = [{name for relation in side for name in relation.columns} for side in (left, right)]
    keys = {name.name.lower() for name in join.args.get("using") or []} or sides[0] & sides[1]
    for relation in left + right:
        for name in keys:
            if MARK in relation.columns.get(name, ""):
                raise ActstoreError(
                    f"This join would match on the vector {name}. Join on token_id or other "
                    "columns, with USING or ON."
                )
