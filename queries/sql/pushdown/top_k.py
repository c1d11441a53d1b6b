"""Top k per unit: when a query keeps only each unit's best rows, only those are made."""

import re
from typing import NamedTuple

import numpy as np
from sqlglot import exp

from actstore.common.arrays import Array
from actstore.queries.engine.reductions import Top
from actstore.queries.sql.parse import dialect, functions
from actstore.queries.sql.parse.dialect import Node, clauses
from actstore.queries.sql.plan import IndexedTop, Pass, TopK
from actstore.queries.sql.pushdown.aggregate_calls import MAX_TOP, Request
from actstore.queries.sql.pushdown.group_by import NotPushed, aggregates_of
from actstore.queries.sql.pushdown.operands import Arguments, Input
from actstore.queries.sql.pushdown.pass_builder import PassBuilder
from actstore.queries.sql.pushdown.per_token import PerToken
from actstore.queries.sql.rewrite.activations import UNIT_COLUMNS, UnitChoice, activations_query
from actstore.queries.sql.rewrite.expressions import Rewriter
from actstore.queries.sql.rewrite.scope import Relation, Scope
from actstore.queries.sql.rewrite.zeros import single_unit, some_tokens, tokens_query
from actstore.queries.vectors.indexes import indexed_best
from actstore.queries.vectors.sparse_source import among


class _Ranking(NamedTuple):
    k: int
    order: list[Node]
    keeps_ties: bool


def best_rows(
    select: exp.Select, scope: Scope, rewriter: Rewriter, choice: UnitChoice
) -> str | None:
    """A view of the rows of `activations` that may make the cut. May raise NotPushed."""
    ranking = _find_ranking(select, scope) if len(scope.relations) == 1 and choice.units else None
    if ranking is None or not 1 <= ranking.k < MAX_TOP:
        return None
    first = ranking.order[0]
    if _source_column(first.this, select, scope) != "value" or first.args.get("nulls_first"):
        return None
    # WHERE is evaluated twice: for the reduction, and on the rows that it finds.
    if scope.sees_random_cte and any(part.find(exp.Query) for part in choice.other_conditions):
        raise NotPushed("its filter may read a random CTE")
    session, k, description = scope.session, ranking.k, f"the best {ranking.k} tokens of each unit"
    top = Top(k + 1, largest=bool(first.args.get("desc")))
    (source, units), *others = choice.units.items()
    layer = session.layer_source(source).layer
    is_narrowed = others or choice.other_conditions or choice.unit_filter
    best: Pass | IndexedTop
    is_whole = choice.filtered_first and not is_narrowed
    if is_whole and (find := indexed_best(layer, units, top.k, top.largest)):
        best = IndexedTop(source, units, find, description)
    else:
        per_token = PerToken(select, scope, rewriter, choice)
        best = _builder(select, per_token, choice, first, top).build(description)
    step = TopK(session.fresh_name("best"), best, k, _ties_matter(ranking, select, scope))
    session.execute(f"CREATE TEMP VIEW {step.name} AS {activations_query(session, {})}")
    scope.draft.steps.append(step)
    return step.name


def _builder(
    select: exp.Select, per_token: PerToken, choice: UnitChoice, key: Node, top: Top
) -> PassBuilder:
    """A pass for the values and the ids. On entries, it applies the conditions on `value` too."""
    reads_entries = choice.reads_entries(per_token.scope.session)
    masks = list(filter(per_token.reads_value, choice.other_conditions)) if reads_entries else []
    builder = PassBuilder(select, per_token, masks)
    row = f"{dialect.quote(choice.relation.name)}.token_id"
    source = Input(row, choice.units, "activations")
    if masks:
        arguments = Arguments(per_token)
        source = arguments.compile(arguments.masked(arguments.of_activations(key.this), masks))
    for statistic in ("values", "ids"):
        builder.add(Request(source, top, statistic, key, label=dialect.raw(row), as_list=True), "")
    return builder


def _ties_matter(ranking: _Ranking, select: exp.Select, scope: Scope) -> bool:
    """Whether a later token may be needed in place of an earlier one with the same value."""
    others = ranking.order[1:]
    by_token = others and _source_column(others[0].this, select, scope) == "token_id"
    return ranking.keeps_ties or (
        bool(others) and not (by_token and not others[0].args.get("desc"))
    )


def best_tokens(select: exp.Select, scope: Scope) -> None:
    """For `FROM tokens ORDER BY f[17] LIMIT k`, read only the tokens that f's index gives."""
    relation, *others = scope.relations
    if others or clauses(select, ("where", "sample")) or relation.node.args.get("sample"):
        return
    ranking = None if select.find(exp.Window) else _find_ranking(select, scope)
    if ranking is None or not 1 <= ranking.k < MAX_TOP or _ties_matter(ranking, select, scope):
        return
    first, key = ranking.order[0], ranking.order[0].this
    if isinstance(key, exp.Column) and not key.table:
        named = [item for item in select.expressions if _output_name(item) == key.name.lower()]
        key = named[0].unalias() if len(named) == 1 and not scope.owner(key) else key
    elif any(item.alias.lower() in relation.columns for item in select.expressions):
        return  # the layer's name may mean an output
    unit = single_unit(key.this, relation, scope) if isinstance(key, exp.Bracket) else None
    if unit is None or first.args.get("nulls_first"):
        return
    source, units = scope.session.layer_source(unit.source), np.array(unit.units)
    find = indexed_best(source.layer, units, ranking.k, bool(first.args.get("desc")))
    if find is None:
        return

    def rows() -> Array:
        (values,), (ids,) = find()
        if np.isnan(ids[-1]):  # then NULLs follow
            return np.arange(source.layer.spec.rows)
        source.remember(int(units[0]), ids.astype(np.int64), values)
        return np.sort(ids).astype(np.int64)

    tokens = some_tokens(scope, unit.source, units, among(rows))
    relation.read_from(tokens_query(scope.session, tokens))


def _find_ranking(select: exp.Select, scope: Scope) -> _Ranking | None:
    parts = [part for clause in clauses(select) for part in dialect.walk(clause)]
    if (
        clauses(select, ("group", "having", "distinct", "windows"))
        or aggregates_of(select)
        or any(map(functions.expands, clauses(select)))
        or any(_is_foreign_star(item, scope.relations[0]) for item in select.expressions)
        or any(part.args.get(m) for part in parts for m in ("replace", "rename"))
    ):
        return None
    windows = [part for part in parts if isinstance(part, exp.Window)]
    if not windows:
        return _limited(select, scope)
    window = windows[0]
    function = dialect.function_name(window.this)
    partitions = window.args.get("partition_by") or []
    if (
        any(other != window for other in windows)
        or function not in ("row_number", "rank")
        or window.this.expressions
        or not window.args.get("order")
        or any(_source_column(key, select, scope) not in UNIT_COLUMNS for key in partitions)
    ):
        return None
    k = _rank_limit(select, window, scope)
    return None if k is None else _Ranking(k, window.args["order"].expressions, function == "rank")


def _rank_limit(select: exp.Select, window: exp.Window, scope: Scope) -> int | None:
    """The k of `rank <= k` in QUALIFY, or in the WHERE of the one query that reads this one."""
    names = _aliases_of(window, select, scope.relations[0])
    qualify = select.args.get("qualify")
    for rank, k in _upper_bounds(qualify and qualify.this, scope):
        # In QUALIFY, DuckDB prefers even an outer query's column to an alias.
        if rank == window or (_is_column(rank, names) and not scope.is_outer(rank.name.lower())):
            return k
    if (use := _only_use(select)) is not None:
        reader = use.find_ancestor(exp.Select)
        for rank, k in _upper_bounds(reader and reader.args.get("where"), scope):
            if _is_column(rank, names, use.alias_or_name):
                return k
    return None


def _aliases_of(window: exp.Window, select: exp.Select, relation: Relation) -> set[str]:
    """The names of the output that can mean only this window."""
    items = select.expressions
    names = [_output_name(item) for item in items]
    # A repeated name gets a suffix, so x_1 may mean the second x.
    stems = [re.sub(r"(_\d+)+$", "", name) for name in [*names, *relation.columns]]
    return {
        name
        for item, name, stem in zip(items, names, stems, strict=False)
        if item.unalias() == window and stems.count(stem) == 1
    }


def _limited(select: exp.Select, scope: Scope) -> _Ranking | None:
    """ORDER BY value LIMIT k: the best of all units are among the best of each."""
    order, limit = select.args.get("order"), select.args.get("limit")
    if not order or not isinstance(limit, exp.Limit) or limit.args.get("limit_options"):
        return None
    counts = [_count(clause.expression, scope) for clause in clauses(select, ("limit", "offset"))]
    if None in counts or select.args.get("qualify"):
        return None
    return _Ranking(sum(filter(None, counts)), order.expressions, False)


def _upper_bounds(where: Node | None, scope: Scope) -> list[tuple[Node, int]]:
    """Each x and k for which a condition requires x <= k."""
    return [
        (condition.this, k)
        for condition in dialect.conjuncts(where)
        if isinstance(condition, exp.LTE | exp.LT | exp.EQ)
        and (k := _count(condition.expression, scope)) is not None
    ]


def _only_use(select: exp.Select) -> Node | None:
    """The one FROM item that reads this subquery or CTE, if its WHERE sees the rows unchanged."""
    holder = use = select.parent
    if not isinstance(holder, exp.Subquery | exp.CTE) or clauses(select, ("limit", "offset")):
        return None
    if isinstance(holder, exp.CTE):
        uses = functions.readers(holder)
        use = uses[0] if len(uses) == 1 and isinstance(uses[0].this, exp.Identifier) else None
    if use is None or not isinstance(use.parent, exp.From) or holder.alias_column_names:
        return None
    reader = use.parent.parent
    changed = use.alias_column_names or any(map(use.args.get, ("pivots", "sample", "joins")))
    if changed or not isinstance(reader, exp.Select) or clauses(reader, ("joins", "sample")):
        return None
    return use


def _count(node: Node, scope: Scope) -> int | None:
    value = functions.constant(scope.session, node)
    return value if isinstance(value, int) else None


def _source_column(node: Node, select: exp.Select, scope: Scope) -> str | None:
    """Which column of the SELECT's own table `node` is, unless an output could be meant."""
    if not isinstance(node, exp.Column) or scope.owner(node) is None:
        return None
    name = node.name.lower()
    for item in select.expressions:
        is_itself = _is_column(item.unalias(), {name}, scope.relations[0].name)
        if not node.table and _output_name(item) == name and not is_itself:
            return None
    return name


def _is_foreign_star(item: Node, relation: Relation) -> bool:
    """Whether an item is the x.* of a struct or of an outer table, whose names are unknown."""
    is_qualified = item.is_star and isinstance(item, exp.Column | exp.Dot)
    return is_qualified and item.text("table").lower() != relation.name


def _output_name(item: Node) -> str:
    """In lower case. It is empty if the column would be named after its whole expression."""
    item = item.unnest() if isinstance(item, exp.Paren) else item
    return item.alias_or_name.lower() if isinstance(item, exp.Alias | exp.Column | exp.Dot) else ""


def _is_column(node: Node, names: set[str], table: str = "") -> bool:
    """Whether `node` is one of these names, either bare or qualified by `table`."""
    return (
        isinstance(node, exp.Column)
        and node.name.lower() in names
        and node.table.lower() in ("", table.lower())
        and not node.db
    )
