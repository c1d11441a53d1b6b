"""Which layers and units a SELECT needs of `activations`. A *cell* is one unit of one layer."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from sqlglot import exp

from actstore.common.arrays import Array
from actstore.common.errors import unknown, warn
from actstore.queries.sql.parse import dialect, functions
from actstore.queries.sql.parse.dialect import Node
from actstore.queries.sql.rewrite.expressions import Rewriter
from actstore.queries.sql.rewrite.scope import Relation, Scope
from actstore.queries.sql.run.catalog import activations
from actstore.store.format.names import RESERVED

CELL_COLUMNS = frozenset({"layer", "unit"})


@dataclass
class Cells:
    relation: Relation
    units: dict[int, Array]  # by source
    other_conditions: list[Node]  # the rest of WHERE
    # False if a join or a sample sees the rows before WHERE does.
    filtered_first: bool

    def __len__(self) -> int:
        return sum(map(len, self.units.values()))


def choose_cells(select: exp.Select, relation: Relation, scope: Scope, rewriter: Rewriter) -> Cells:
    """Evaluate the conditions in WHERE that speak of `layer` and `unit` alone."""
    session = scope.session
    units = {n: np.arange(session.sources[n].width) for n in range(len(session.store.layers))}
    conditions = dialect.conjuncts(select.args.get("where"))
    if not _is_filtered_first(select, relation):
        return Cells(relation, units, conditions, False)
    table = session.add_table(cell_table(scope, units))
    query = f"SELECT __source, unit FROM {table} AS {dialect.quote(relation.name)} WHERE "
    chosen, others = [], []
    for condition in conditions:
        eligible = (
            all(
                column.name.lower() in CELL_COLUMNS and scope.owner(column) is relation
                for column in columns_in(condition)
            )
            and not functions.is_volatile(condition)
            and not functions.expands(condition)
            and not reads_whole_row(condition, relation)
            and (not condition.find(exp.Query) or (scope.detachable and not session.dry_run))
        )
        holder = exp.Paren(this=condition.copy())
        if eligible:
            rewriter.scalar(holder.this)
        if eligible and session.binds(scope.enclose(query + dialect.sql(holder))):
            _check_layer_names(condition, scope)
            chosen.append(dialect.sql(holder))
        else:
            others.append(condition)
    if chosen:
        kept = session.fetch(scope.enclose(query + " AND ".join(chosen)))
        sources, numbers = (np.asarray(column) for column in kept.columns)
        units = {n: np.sort(numbers[sources == n]) for n in np.unique(sources).tolist()}
        if not units and session.store.layers:
            widths = ", ".join(f"{n} has {a.spec.units}" for n, a in session.store.layers.items())
            warn(f"No unit fits {' AND '.join(chosen):.200}. Units count from 0, and {widths}.")
    return Cells(relation, units, others, True)


def narrow(select: exp.Select, uses: list[Cells], scope: Scope, rows: str | None) -> None:
    """Put a query for just the chosen cells, or else `rows`, in the place of `activations`."""
    queries = [
        rows or activations(scope.session, cells.units, _may_read_values(select, cells.relation))
        for cells in uses
    ]
    for cells, query in zip(uses, queries, strict=True):
        node = cells.relation.node
        node.set("alias", exp.TableAlias(this=exp.to_identifier(node.alias_or_name, quoted=True)))
        node.set("catalog", None)
        node.set("db", None)
        node.set("this", dialect.raw(f"({query})"))
    if uses:  # a condition that chose cells is not evaluated again, as it may read a sample
        unused = set.intersection(*(set(map(id, cells.other_conditions)) for cells in uses))
        left = [condition for condition in uses[0].other_conditions if id(condition) in unused]
        select.set("where", exp.Where(this=dialect.conjunction(left)) if left else None)


def _may_read_values(select: exp.Select, relation: Relation) -> bool:
    return any(
        (isinstance(part, exp.Identifier) and part.name.lower() == "value")
        or (isinstance(part, exp.Column) and part.name.lower() == relation.name)
        or functions.hides_columns(part)
        or (isinstance(part, exp.Join) and part.method == "NATURAL")
        or (isinstance(part, exp.Var) and part.find_ancestor(exp.Join))  # rewritten, maybe lateral
        for part in select.walk()
    )


def cell_table(scope: Scope, units: dict[int, Array]) -> pa.Table:
    """One row per cell; `__cell` numbers them."""
    sources = np.repeat(np.array(list(units), np.int64), [len(u) for u in units.values()])
    return pa.table(
        {
            "__cell": np.arange(len(sources)),
            "__source": sources,
            "layer": pa.array(list(scope.session.store.layers), pa.string()).take(sources),
            "unit": np.concatenate([np.empty(0, np.int64), *units.values()]),
        }
    )


def columns_in(node: Node) -> list[exp.Column]:
    return [part for part in dialect.walk(node) if isinstance(part, exp.Column)]


def reserved_columns(node: Node, relation: Relation, scope: Scope) -> set[str]:
    """Which of layer, unit and value an expression reads from this use of `activations`."""
    columns = [column for column in columns_in(node) if column.name.lower() in RESERVED]
    return {column.name.lower() for column in columns if scope.owner(column) is relation}


def reads_whole_row(node: Node, relation: Relation) -> bool:
    """Whether an expression or its subqueries may use a table as one value: `a` or `a.*`."""
    return any(
        (column.table if column.is_star else column.name).lower() == relation.name
        for column in node.find_all(exp.Column)
        if column.is_star or not (column.table or column.name.lower() in relation.columns)
    )


def _is_filtered_first(select: exp.Select, relation: Relation) -> bool:
    if select.args.get("sample") or relation.node.args.get("sample"):
        return False
    if relation.node.parent is None or relation.node.parent.parent is not select:
        return False
    joins = select.args.get("joins") or []
    return not any(
        join.method in ("POSITIONAL", "ASOF")
        or join.args.get("nearest")
        or join.side in ("RIGHT", "FULL")
        or (join.this is relation.node and (join.side or join.kind in ("SEMI", "ANTI")))
        for join in joins
    )


def _check_layer_names(condition: Node, scope: Scope) -> None:
    """A misspelt layer would otherwise give an empty answer and no hint."""
    if not isinstance(condition, exp.EQ | exp.In):
        return
    sides = [condition.this, *filter(None, [condition.args.get("expression")])]
    columns = [side for side in sides if isinstance(side, exp.Column)]
    if len(columns) != 1 or columns[0].name.lower() != "layer":
        return
    layers = scope.session.store.layers
    for value in [*sides, *condition.expressions]:
        name = functions.constant(scope.session, value)
        if isinstance(name, str) and name not in layers:
            scope.session.store.refuse_unfinished(name)
            raise unknown("layer", name, layers)
