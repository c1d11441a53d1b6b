"""Letting a vector expression leave a subquery unevaluated, for the outer query to compile."""

import re

from sqlglot import exp

from actstore.queries.sql.parse import functions
from actstore.queries.sql.parse.dialect import Node, clauses, function_name
from actstore.queries.sql.rewrite.programs import NotCompiled, ProgramBuilder
from actstore.queries.sql.rewrite.scope import Scope
from actstore.queries.sql.rewrite.vectors import (
    MARK,
    Deferred,
    Stored,
    Vector,
    leaves,
    varies,
)
from actstore.queries.vectors.row_functions import ROW_FUNCTIONS


def defer(vector: Vector, scope: Scope) -> Vector:
    """The vector as a struct of its inputs, or as it is if it could not be compiled anyway."""
    if not scope.draft.pushdown:
        return vector
    builder, session = ProgramBuilder(scope), scope.session
    try:
        builder.expression(vector)
    except NotCompiled as reason:
        scope.draft.not_pushed.append(str(reason))
        return vector
    inputs = [
        (leaf.row, "BIGINT") if isinstance(leaf, Stored) else (leaf, builder.type_of(leaf))
        for leaf in filter(varies, leaves(vector))
    ]
    name = f"{MARK}deferred{len(session.deferred)}"
    session.deferred.append(vector)
    fields = ", ".join(f"i{n}: {sql}" for n, (sql, _) in enumerate(inputs))
    types = ", ".join(f"i{n} {type}" for n, (_, type) in enumerate(inputs))
    return Deferred(
        vector.as_list(),
        vector.width,
        f"{{{name}: {{{fields}}}}}",
        f"STRUCT({name} STRUCT({types}))",
    )


def is_only_reduced(item: Node) -> bool:
    """Whether an item of a SELECT is read by its alias alone, and only to be reduced.

    Then its struct is never compared, and never reaches the answer.
    """
    select, name = item.parent, item.alias.lower()
    holder = select and select.parent
    if not (name and holder and isinstance(select, exp.Select)) or holder.alias_column_names:
        return False
    if isinstance(holder, exp.CTE):
        uses: list[Node] = [*functions.readers(holder)]
    elif isinstance(holder, exp.Subquery):
        uses = [holder]
    else:
        return False
    if clauses(select, ("order", "distinct")) or functions.expands(item):
        return False
    for use in uses:
        reader = use.parent.parent if isinstance(use.parent, exp.From | exp.Join) else None
        if not isinstance(reader, exp.Select) or use.alias_column_names or use.args.get("pivots"):
            return False
        parts = reader.walk(prune=lambda node: node is select)
        if any(map(functions.hides_columns, parts)):
            return False
    mentions = (c for c in select.root().find_all(exp.Column) if c.name.lower() == name)
    return all(map(is_reduced, mentions))


def is_reduced(column: Node) -> bool:
    """Whether a vector is only computed with, on its way into an aggregate or a row function."""
    node = column.parent
    while node is not None and not isinstance(node, (exp.Select, *functions.EQUALITIES)):
        name = function_name(node) or ""
        if name in functions.aggregates() or re.sub("^array_", "list_", name) in ROW_FUNCTIONS:
            return True
        if isinstance(node, exp.Distance | exp.CosineDistance):
            return True
        node = node.parent
    return False
