"""Top k per unit: when a query keeps only each unit's best rows, only those are made."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import exp

from actstore.queries.reductions.declared import Top, Transform
from actstore.queries.sql import dialect, functions
from actstore.queries.sql.aggregates import MAX_TOP, Operand, Request
from actstore.queries.sql.catalog import METADATA, activations
from actstore.queries.sql.cells import CELL_COLUMNS, Cells, cell_table
from actstore.queries.sql.dialect import Node
from actstore.queries.sql.expressions import Rewriter
from actstore.queries.sql.grouping import aggregates_of, clauses
from actstore.queries.sql.reducing import reduce
from actstore.queries.sql.scope import Scope
from actstore.queries.sql.selection import SelectionQuery


class _Ranking(NamedTuple):
    k: int
    order: list[Node]
    keeps_ties: bool


def best_rows(select: exp.Select, scope: Scope, rewriter: Rewriter, cells: Cells) -> str | None:
    """A query for the rows of `activations` that may make the cut. May raise NotPushed."""
    ranking = _find_ranking(select, scope) if len(scope.relations) == 1 and len(cells) else None
    if ranking is None or not 1 <= ranking.k < MAX_TOP:
        return None
    first, *tie_breakers = ranking.order
    aliases = {item.alias.lower() for item in select.expressions}
    if not _is_column(first.this, {"value"} - aliases) or first.args.get("nulls_first"):
        return None
    session, k = scope.session, ranking.k
    query = SelectionQuery(select, scope, rewriter, cells)
    row = f"{dialect.quote(cells.relation.name)}.token_id"
    operand = Operand(first.this, row, cells.units, "cells", Transform())
    top = Top(k + 1, largest=bool(first.args.get("desc")))
    values = Request(operand, top, "values", None, as_list=True)
    tokens = Request(operand, top, "ids", None, label=dialect.raw(row), as_list=True)
    wanted = [(request, query.inputs(tokens), "") for request in (values, tokens)]
    results = reduce(session, query.run(), wanted, f"the best {k} tokens of each unit")
    if session.dry_run:
        return activations(session, {})

    table = cell_table(scope, cells.units)
    best, ids = (result.block(np.zeros(1, int), np.arange(len(table))) for result in results)
    # A unit with too few values, or a tie at the cut that the query breaks in its own way, is
    # streamed whole. The reduction breaks ties by token_id.
    settled = np.asarray(pc.list_value_length(best).fill_null(0)) > k
    by_token = tie_breakers and _is_column(tie_breakers[0].this, {"token_id"} - aliases)
    if ranking.keeps_ties or (tie_breakers and (not by_token or tie_breakers[0].args.get("desc"))):
        grid = np.asarray(best.filter(settled).flatten()).reshape(-1, k + 1)
        settled[settled] = grid[:, -1] != grid[:, -2]
    best, ids = best.filter(settled), ids.filter(settled)
    found = table.filter(settled).select(["layer", "unit"]).take(pc.list_parent_indices(best))
    found = found.append_column("value", best.flatten().cast(pa.float32()))
    found = found.append_column("token_id", ids.flatten())
    whole = table.filter(~settled).group_by("__source").aggregate([("unit", "list")])
    return (
        f"SELECT * FROM {METADATA} JOIN {session.add_table(found)} USING (token_id) UNION ALL "
        + activations(session, dict(zip(*whole.to_pydict().values(), strict=True)))
    )


def _find_ranking(select: exp.Select, scope: Scope) -> _Ranking | None:
    parts = [part for clause in clauses(select) for part in dialect.walk(clause)]
    if (
        clauses(select, ("group", "having", "distinct", "windows"))
        or aggregates_of(select)
        or any(map(functions.expands, clauses(select)))
        or any(part.args.get(m) for part in parts for m in ("replace", "rename"))
    ):
        return None
    windows = [part for part in parts if isinstance(part, exp.Window)]
    if not windows:
        return _limited(select, scope)
    window = windows[0]
    function = dialect.function_name(window.this)
    if (
        any(other != window for other in windows)
        or function not in ("row_number", "rank")
        or window.this.expressions
        or not window.args.get("order")
        or not all(_is_column(key, CELL_COLUMNS) for key in window.args.get("partition_by") or [])
    ):
        return None
    aliases = [item.alias.lower() for item in select.expressions]
    names = {
        alias
        for item, alias in zip(select.expressions, aliases, strict=True)
        if item.unalias() == window and aliases.count(alias) == 1
    } - scope.relations[0].columns.keys()  # a column hides an alias
    for rank, k in _upper_bounds(select, scope):
        if rank == window or _is_column(rank, names):
            return _Ranking(k, window.args["order"].expressions, function == "rank")
    return None


def _limited(select: exp.Select, scope: Scope) -> _Ranking | None:
    """ORDER BY value LIMIT k: the best of all units are among the best of each."""
    order, limit = select.args.get("order"), select.args.get("limit")
    if not order or not isinstance(limit, exp.Limit) or limit.args.get("limit_options"):
        return None
    counts = [_count(clause.expression, scope) for clause in clauses(select, ("limit", "offset"))]
    if None in counts or select.args.get("qualify"):
        return None
    return _Ranking(sum(filter(None, counts)), order.expressions, False)


def _upper_bounds(select: exp.Select, scope: Scope) -> list[tuple[Node, int]]:
    """Each x with x <= k in QUALIFY, or in the WHERE of a query that reads this one alone."""
    qualify = select.args.get("qualify")
    conditions = dialect.conjuncts(qualify and qualify.this)
    if (reader := _only_reader(select)) is not None:
        conditions += dialect.conjuncts(reader.args.get("where"))
    return [
        (condition.this, k)
        for condition in conditions
        if isinstance(condition, exp.LTE | exp.LT | exp.EQ)
        and (k := _count(condition.expression, scope)) is not None
    ]


def _only_reader(select: exp.Select) -> exp.Select | None:
    """The one SELECT that reads this subquery or CTE, if its WHERE sees the rows unchanged."""
    holder = use = select.parent
    if not isinstance(holder, exp.Subquery | exp.CTE) or clauses(select, ("limit", "offset")):
        return None
    if isinstance(holder, exp.CTE):
        uses = [
            t for t in holder.root().find_all(exp.Table) if t.name.lower() == holder.alias.lower()
        ]
        use = uses[0] if len(uses) == 1 else None
    if use is None or not isinstance(use.parent, exp.From) or holder.alias_column_names:
        return None
    reader = use.parent.parent
    changed = use.alias_column_names or use.args.get("pivots") or use.args.get("sample")
    if changed or not isinstance(reader, exp.Select) or clauses(reader, ("joins", "sample")):
        return None
    return reader


def _count(node: Node, scope: Scope) -> int | None:
    value = functions.constant(scope.session, node)
    return value if isinstance(value, int) else None


def _is_column(node: Node, names: set[str] | frozenset[str]) -> bool:
    return isinstance(node, exp.Column) and node.name.lower() in names
