"""Rewriting the expressions of a SELECT whose tables have been planned."""

from sqlglot import exp

from actstore.common.errors import ActstoreError
from actstore.queries.sql.parse import dialect, functions
from actstore.queries.sql.parse.dialect import Node, clauses, columns_in, raw
from actstore.queries.sql.rewrite.deferral import defer, is_only_reduced, is_reduced
from actstore.queries.sql.rewrite.expressions import Rewriter
from actstore.queries.sql.rewrite.scope import Scope
from actstore.queries.sql.rewrite.vectors import (
    Chosen,
    Mapped,
    Stored,
    stand_in_type,
    unpack,
)


def rewrite_outputs(
    select: exp.Select, texts: list[str], scope: Scope, rewriter: Rewriter, by_value: bool
) -> None:
    """`texts` are the select list as the user wrote it, from which columns get their names."""
    if scope.has_vectors:
        _inline_shadowed_aliases(select, scope)
        rewriter.compiles &= not _groups_by_vector(select, scope)
    distinct = select.args.get("distinct")
    on = distinct and distinct.args.get("on")
    sorted_by = [o.this for order in clauses(select, ("order",)) for o in order.expressions]
    sorted_by += [] if not on else on.expressions if isinstance(on, exp.Tuple) else [on]
    by_value = by_value or bool(select.args.get("group") or (distinct and not on))
    position = 1
    for item, text in zip(list(select.expressions), texts, strict=True):
        if _is_star(item):
            position += _rewrite_star(item, select, scope, rewriter, by_value, sorted_by, position)
        else:
            compared = by_value or _is_sorted_by(sorted_by, item.alias_or_name, position)
            _rewrite_item(item, text, scope, rewriter, compared)
            position += 1
    for key in sorted_by:
        is_output = _is_bare(key) and key.name.lower() in scope.aliases
        if not is_output and not isinstance(key, exp.PositionalColumn):
            rewriter.key(key)
    for group in clauses(select, ("group",)):
        for key in list(group.expressions):
            if not (_is_bare(key) and key.name.lower() in scope.aliases and not scope.owner(key)):
                rewriter.key(key)
    for clause in clauses(select, ("where", "having", "qualify", "windows", "limit", "offset")):
        for part in list(clause.iter_expressions()):
            rewriter.scalar(part)


def name_windowed(select: exp.Select, texts: list[str]) -> None:
    """Name `rank() OVER w` as it was written. DuckDB would spell out the rewritten window."""
    for item, text in zip(list(select.expressions), texts, strict=True):
        nodes = [] if isinstance(item, exp.Alias) else list(dialect.walk(item))
        has_window = any(isinstance(node, exp.Window) and node.alias for node in nodes)
        if has_window and not any(map(functions.hides_columns, nodes)):
            item.replace(dialect.named(item.copy(), text))


def _rewrite_item(item: Node, text: str, scope: Scope, rewriter: Rewriter, compared: bool) -> None:
    holder = exp.Paren(this=item.unalias().copy())
    vector = rewriter.visit(holder.this)
    if vector is not None and compared:
        vector = vector.by_value()
    elif isinstance(vector, Mapped | Chosen) and is_only_reduced(item):
        vector = defer(vector, scope)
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
    item: Node,
    select: exp.Select,
    scope: Scope,
    rewriter: Rewriter,
    by_value: bool,
    sorted_by: list[Node],
    first: int,
) -> int:
    """Vectors pass through a star as they are, unless they are compared. Returns its width."""
    star = item.this if isinstance(item, exp.Column) else item
    if isinstance(star, exp.Star):
        rewriter.scalar(star)
    if not scope.has_vectors or not (by_value or sorted_by):
        return 1
    tables = " ".join(map(dialect.sql, clauses(select, ("from_", "joins"))))
    columns = scope.describe(f"SELECT {dialect.sql(item)} {tables}")
    changed = {part.alias.lower() for m in ("replace", "rename") for part in star.args.get(m) or []}
    scope.aliases |= {name: "" for name in changed if name not in scope.aliases}
    prefix = dialect.sql(item.args["table"]) + "." if isinstance(item, exp.Column) else ""
    for position, (name, type) in enumerate(columns, first):
        vector = unpack(scope.session, prefix + dialect.quote(name), type)
        compared = by_value or _is_sorted_by(sorted_by, name * (name.lower() in changed), position)
        if isinstance(vector, Stored) and compared:
            names = [column.name.lower() for column in columns]
            if (
                not isinstance(star, exp.Star)
                or name.lower() in changed
                or len(set(names)) < len(names)
            ):
                raise ActstoreError(
                    f"To compare rows by the vector {name}, select it by name, or with a.* for "
                    "each table."
                )
            star.append("replace", dialect.named(raw(vector.by_value().packed()), name))
    return len(columns)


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


def _is_sorted_by(keys: list[Node], name: str, position: int) -> bool:
    """Whether ORDER BY or DISTINCT ON names this column of the output."""
    return any(
        (isinstance(key, exp.Literal | exp.PositionalColumn) and key.name == str(position))
        or (_is_bare(key) and key.name.lower() == name.lower())
        or isinstance(key, exp.Var | exp.Star)  # ALL
        for key in keys
    )


def _is_bare(node: Node) -> bool:
    return isinstance(node, exp.Column) and not node.table


def _is_star(item: Node) -> bool:
    item = item.unalias()
    is_column = isinstance(item, exp.Column) and isinstance(item.this, exp.Star)
    return is_column or isinstance(item, exp.Star) or dialect.function_name(item) == "columns"


def _groups_by_vector(select: exp.Select, scope: Scope) -> bool:
    """Whether a whole vector may be a key. Then only its list is left, and not its row."""
    group = select.args.get("group")
    columns = (
        [c for part in [*group.expressions, *select.expressions] for c in columns_in(part)]
        if group
        else []
    )
    return any(scope.vector(c) and not is_reduced(c) and not _is_unit(c.parent) for c in columns)


def _is_unit(node: Node | None) -> bool:
    return isinstance(node, exp.Bracket) and not isinstance(node.expressions[0], exp.Slice)
