"""Rewriting the expressions of a SELECT whose tables have been planned."""

from sqlglot import exp

from actstore.queries.sql import dialect, functions
from actstore.queries.sql.dialect import Node, raw
from actstore.queries.sql.expressions import Rewriter
from actstore.queries.sql.grouping import clauses
from actstore.queries.sql.scope import Scope
from actstore.queries.sql.vectors import stand_in_type, unpack


def rewrite_outputs(
    select: exp.Select, texts: list[str], scope: Scope, rewriter: Rewriter, by_value: bool
) -> None:
    """`texts` are the select list as the user wrote it, from which columns get their names."""
    if scope.has_vectors:
        _inline_shadowed_aliases(select, scope)
    distinct = select.args.get("distinct")
    on = distinct and distinct.args.get("on")
    sorted_by = [o.this for order in clauses(select, ("order",)) for o in order.expressions]
    sorted_by += [] if not on else on.expressions if isinstance(on, exp.Tuple) else [on]
    by_value = by_value or bool(select.args.get("group") or (distinct and not on))
    has_star = any(map(_is_star, select.expressions))
    for number, (item, text) in enumerate(zip(list(select.expressions), texts, strict=True), 1):
        compared = by_value or any(_may_mean(key, item, number, has_star) for key in sorted_by)
        if _is_star(item):
            _rewrite_star(item, select, scope, rewriter, compared)
        else:
            _rewrite_item(item, text, scope, rewriter, compared)
    for key in sorted_by:
        if not (_is_bare(key) and key.name.lower() in scope.aliases):
            rewriter.key(key)
    for group in clauses(select, ("group",)):
        for key in list(group.expressions):
            if not (_is_bare(key) and key.name.lower() in scope.aliases and not scope.owner(key)):
                rewriter.key(key)
    for clause in clauses(select, ("where", "having", "qualify", "windows", "limit", "offset")):
        for part in list(clause.iter_expressions()):
            rewriter.scalar(part)


def _rewrite_item(item: Node, text: str, scope: Scope, rewriter: Rewriter, compared: bool) -> None:
    holder = exp.Paren(this=item.unalias().copy())
    vector = rewriter.visit(holder.this)
    if vector is not None:
        vector = vector.by_value() if compared else vector
    rewritten = vector.packed() if vector else dialect.sql(holder.this)
    if isinstance(item, exp.Alias):
        scope.aliases[item.alias.lower()] = stand_in_type(vector) if vector else ""
        if rewritten != dialect.sql(item.this):
            item.set("this", raw(rewritten))
    elif rewritten != text:
        name = dialect.column_name(text)
        item.replace(dialect.named(raw(rewritten), name))
        if vector:
            scope.aliases[name.lower()] = stand_in_type(vector)


def _rewrite_star(
    item: Node, select: exp.Select, scope: Scope, rewriter: Rewriter, compared: bool
) -> None:
    """Vectors pass through a star as they are, unless rows are compared."""
    star = item.this if isinstance(item, exp.Column) else item
    if isinstance(star, exp.Star) or compared:
        rewriter.scalar(star)
    if not (compared and scope.has_vectors and isinstance(star, exp.Star)):
        return
    tables = " ".join(map(dialect.sql, clauses(select, ("from_", "joins"))))
    replaced = {replacement.alias.lower() for replacement in star.args.get("replace") or []}
    prefix = dialect.sql(item.args["table"]) + "." if isinstance(item, exp.Column) else ""
    for name, type in scope.describe(f"SELECT {dialect.sql(item)} {tables}"):
        vector = unpack(scope.session, prefix + dialect.quote(name), type)
        if vector is not None and name.lower() not in replaced:
            star.append("replace", dialect.named(raw(vector.by_value().packed()), name))


def _inline_shadowed_aliases(select: exp.Select, scope: Scope) -> None:
    """After `avg(u) AS u`, let `ORDER BY u[3]` mean the average, as it does when pushed down."""
    aggregated = {
        item.alias.lower(): item.this
        for item in select.expressions
        if isinstance(item, exp.Alias) and functions.group_aggregates(item)
    }
    for clause in clauses(select, ("having", "order", "qualify")) if aggregated else []:
        inside = {id(n) for call in functions.group_aggregates(clause) for n in call.walk()}
        for node in list(dialect.walk(clause)):
            if _is_bare(node) and node.name.lower() in aggregated and id(node) not in inside:
                assert isinstance(node, exp.Column)
                if not isinstance(node.parent, exp.Ordered) and scope.vector(node):
                    node.replace(exp.Paren(this=aggregated[node.name.lower()].copy()))


def _may_mean(key: Node, item: Node, number: int, has_star: bool) -> bool:
    """Whether a key in ORDER BY or DISTINCT ON may name this item of the select list."""
    if isinstance(key, exp.Literal):
        return has_star or key.name == str(number)
    if _is_bare(key):
        return key.name.lower() == item.alias_or_name.lower()
    return isinstance(key, exp.Var | exp.Star)  # ALL


def _is_bare(node: Node) -> bool:
    return isinstance(node, exp.Column) and not node.table


def _is_star(item: Node) -> bool:
    item = item.unalias()
    is_column = isinstance(item, exp.Column) and isinstance(item.this, exp.Star)
    return is_column or isinstance(item, exp.Star) or dialect.function_name(item) == "columns"
