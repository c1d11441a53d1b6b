"""Finding the tokens that meet a condition such as `c[17] > 9` in a dense layer's index."""

from collections.abc import Callable
from decimal import Decimal

import duckdb
import numpy as np
import pyarrow as pa
from sqlglot import exp

from actstore.common.arrays import Array
from actstore.queries.sql.parse import dialect, functions
from actstore.queries.sql.parse.dialect import Node, columns_in
from actstore.queries.sql.rewrite.expressions import Rewriter
from actstore.queries.sql.rewrite.scope import Scope

Activation = Callable[[Node], Node | None]  # as in `zeros.excludes_zeros`


def rows_beyond(
    condition: Node,
    scope: Scope,
    rewriter: Rewriter,
    activation: Activation,
    source: int,
    unit: int,
) -> Array | None:
    """The ascending rows that meet a condition on one unit; None if the index may lack some.

    All values that the index does not list lie between the last of its highest and the last of its
    lowest. The condition fails on an interval, so if it fails at those two, it fails between them.
    DuckDB evaluates it, so that a number is cast just as it is in the query.
    """
    session, holder = scope.session, exp.Paren(this=condition.copy())
    nodes = [node for node in map(activation, columns_in(holder)) if node]
    array = session.layer_source(source)
    if not scope.draft.pushdown or not _fails_on_interval(holder, nodes, scope):
        return None
    extremes = next(array.layer.extremes(np.array([unit])), None)
    if extremes is None or not all(len(ranked.rows) for ranked in extremes):
        return None
    for node in nodes:
        node.replace(dialect.raw("__value"))
    rewriter.scalar(holder.this)
    rows, values = map(np.concatenate, zip(*extremes, strict=True))
    listed = session.add_table(pa.table({"__place": np.arange(len(rows)), "__value": values}))
    try:
        places = np.asarray(
            session.fetch(f"SELECT __place FROM {listed} WHERE {dialect.sql(holder)}")[0]
        )
    except duckdb.Error:
        return None
    if np.isin([len(extremes.highest.rows) - 1, len(rows) - 1], places).any():
        return None
    array.remember(unit, rows[places], values[places])
    return np.unique(rows[places])


def _fails_on_interval(condition: Node, activations: list[Node], scope: Scope) -> bool:
    """Whether it is `x > 1`, `x < 1` or `abs(x) > 1` in any spelling, or an OR of those."""
    condition = condition.unnest()
    if isinstance(condition, exp.Or):
        sides = condition.left, condition.right
        return all(_fails_on_interval(side, activations, scope) for side in sides)
    if not isinstance(condition, exp.GT | exp.GTE | exp.LT | exp.LTE):
        return False
    greater, less = condition.left.unnest(), condition.right.unnest()
    if isinstance(condition, exp.LT | exp.LTE):
        greater, less = less, greater
    pairs = [(greater, less), (less, greater)]
    if dialect.function_name(greater) == "abs" and len(greater.expressions) == 1:
        pairs = [(greater.expressions[0].unnest(), less)]
    return any(
        any(one is node for node in activations) and _is_number(other, scope)
        for one, other in pairs
    )


def _is_number(node: Node, scope: Scope) -> bool:
    try:
        return isinstance(functions.constant(scope.session, node), int | float | Decimal)
    except duckdb.Error:
        return False
