"""Narrowing `activations` to the layers and units that a SELECT needs."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from sqlglot import exp

from actstore.common.arrays import Array
from actstore.common.errors import unknown, warn
from actstore.queries.sql.parse import dialect, functions
from actstore.queries.sql.parse.dialect import Node, columns_in, literal
from actstore.queries.sql.plan import UnitFilter, UnitsByLayer
from actstore.queries.sql.rewrite.expressions import Rewriter
from actstore.queries.sql.rewrite.scope import Relation, Scope
from actstore.queries.sql.rewrite.zeros import (
    excludes_zeros,
    extreme_tokens,
    firing_tokens,
    held_tokens,
)
from actstore.queries.sql.session import METADATA, Session
from actstore.queries.vectors.sparse_source import slice_units
from actstore.store.format.names import RESERVED

UNIT_COLUMNS = frozenset({"layer", "unit"})


@dataclass
class UnitChoice:
    """What WHERE says of the layers and units in one use of `activations`."""

    relation: Relation
    units: UnitsByLayer  # with a `unit_filter`, only the candidates
    other_conditions: list[Node]  # the rest of WHERE
    filtered_first: bool = True  # False if a join or a sample sees the rows before WHERE does
    unit_filter: UnitFilter | None = None  # for the conditions that hold a subquery
    fixed: frozenset[str] = frozenset()  # those of `layer` and `unit` that it sets to one value
    skips_zeros: bool = False  # whether a layer is sparse, and no zero or NULL meets WHERE
    skips_missing: bool = False  # whether a layer is partial, and no NULL meets WHERE
    listed: str | None = None  # a table of the few tokens that an index gave for its one unit

    def reads_entries(self, session: Session) -> bool:
        """Whether all of its rows are entries of sparse layers."""
        return self.skips_zeros and all(map(session.sparse_layer, self.units))


def choose_units(
    select: exp.Select, relation: Relation, scope: Scope, rewriter: Rewriter
) -> UnitChoice:
    """Apply the conditions in WHERE that speak of `layer` and `unit` alone."""
    session = scope.session
    units = every_unit(session)
    conditions = dialect.conjuncts(select.args.get("where"))
    if not is_filtered_first(select, relation):
        return UnitChoice(relation, units, conditions, filtered_first=False)
    table = session.add_table(unit_table(session, units))
    query = f"SELECT __source, unit FROM {table} AS {dialect.quote(relation.name)} WHERE "
    now, later, others, fixed = [], [], [], set()
    for condition in conditions:
        holder = exp.Paren(this=condition.copy())
        if eligible := _is_about_units(condition, relation, scope):
            rewriter.scalar(holder.this)
        if not eligible or not session.binds(scope.enclose(query + dialect.sql(holder))):
            others.append(condition)
        elif condition.find(exp.Query):
            later.append(dialect.sql(holder))
            fixed |= _fixed_columns(holder.this, scope)
        else:
            check_layer_names(condition, session)
            now.append(dialect.sql(holder))
    if now:
        units = fetch_units(session, query + " AND ".join(now), " AND ".join(now))

    def value(column: Node) -> Node | None:
        return column if reserved_columns(column, relation, scope) == {"value"} else None

    skips_zeros = any(map(session.sparse_layer, units)) and any(
        excludes_zeros(condition, scope, rewriter, value) for condition in others
    )
    if not later or not units:
        layers = [*session.store.layers.values()]
        skips_missing = any(layers[source].is_partial for source in units) and any(
            excludes_zeros(condition, scope, rewriter, value, True) for condition in others
        )
        choice = UnitChoice(
            relation, units, others, skips_zeros=skips_zeros, skips_missing=skips_missing
        )
        if sum(map(len, units.values())) == 1:
            ((source, (unit,)),) = units.items()
            found = (extreme_tokens(c, scope, rewriter, value, source, int(unit)) for c in others)
            choice.listed = next(filter(None, found), None)
        return choice
    query = scope.enclose(query + " AND ".join(now + later))
    reads_values = _may_read_values(select, relation)
    step = UnitFilter(session.fresh_name("units"), query, units, reads_values, skips_zeros)
    session.add_table(unit_table(session, {}), step.name)
    session.execute(f"CREATE TEMP VIEW {step.rows} AS {activations_query(session, {})}")
    scope.draft.steps.append(step)
    return UnitChoice(relation, units, others, True, step, frozenset(fixed), skips_zeros)


def every_unit(session: Session) -> UnitsByLayer:
    return {n: np.arange(session.sources[n].width) for n in range(len(session.store.layers))}


def fetch_units(session: Session, query: str, condition: str) -> UnitsByLayer:
    """Run a query of a `unit_table`. The warning that it found nothing names `condition`."""
    sources, numbers = (np.asarray(column) for column in session.fetch(query).columns)
    if not len(sources) and session.store.layers:
        widths = ", ".join(f"{n} has {a.spec.units}" for n, a in session.store.layers.items())
        warn(f"No unit fits {condition:.200}. Units count from 0, and {widths}.")
    return {n: np.sort(numbers[sources == n]) for n in np.unique(sources).tolist()}


def activations_query(
    session: Session,
    wanted: Mapping[int, Sequence[int] | Array],
    read: bool = True,
    firing: Callable[[int, Array], str] | None = None,
    held: Callable[[int], str] | None = None,
) -> str:
    """A query for the rows of `activations` with these units of these layers.

    With `firing`, sparse layers have no rows for zeros. It names a table of metadata that has at
    least the tokens at which some units of a layer are not 0. `held` names one that has at least
    those that a layer holds.
    """
    names = list(session.store.layers)
    branches = []
    for source, chosen in wanted.items():
        units, layer = np.asarray(chosen, np.int64), f"{literal(names[source])} AS layer"
        if read and session.sparse_layer(source) and (firing or len(units) > slice_units()):
            entries = _entries(session, source, units, firing and firing(source, units))
            columns = f"{layer}, __entry.unit AS unit, __entry.value AS value"
            branches.append(f"SELECT * EXCLUDE (__entry), {columns} FROM ({entries})")
            continue
        every = np.array_equal(units, np.arange(len(units)))
        listed = f"range({len(units)})" if every else f"{units.tolist()}::BIGINT[]"
        reader = read and session.list_reader(
            source, range(len(units)) if every else units.tolist()
        )
        values = f"unnest({reader}(token_id))" if read else "NULL::FLOAT"
        tokens = held(source) if held else METADATA
        branches.append(
            f"SELECT *, {layer}, unnest({listed}) AS unit, {values} AS value FROM {tokens}"
        )
    nothing = "NULL::VARCHAR AS layer, NULL::BIGINT AS unit, NULL::FLOAT AS value"
    return " UNION ALL ".join(branches) or f"SELECT *, {nothing} FROM {METADATA} WHERE false"


def _entries(session: Session, source: int, units: Array, tokens: str | None) -> str:
    """A query for the entries of these `tokens`, or else for all values, a slice at a time."""
    reader = session.entry_reader(source, units, has_zeros=tokens is None)
    if tokens is not None:
        return f"SELECT *, unnest({reader}(token_id)) AS __entry FROM {tokens}"
    slices = f"SELECT *, unnest(range(0, {len(units)}, {slice_units()})) AS __from FROM {METADATA}"
    return (
        f"SELECT * EXCLUDE (__from), unnest({reader}(token_id, __from)) AS __entry FROM ({slices})"
    )


def narrow(select: exp.Select, uses: list[UnitChoice], scope: Scope, view: str | None) -> None:
    """Put a query for just the chosen units, or else `view`, in the place of `activations`."""

    def query(use: UnitChoice) -> str:
        if name := view or (use.unit_filter and use.unit_filter.rows):
            return f"FROM {name}"
        if listed := use.listed:
            return activations_query(scope.session, use.units, held=lambda _: listed)
        firing = functools.partial(firing_tokens, scope) if use.skips_zeros else None
        read = _may_read_values(select, use.relation)
        held = functools.partial(held_tokens, scope) if use.skips_missing else None
        return activations_query(scope.session, use.units, read, firing, held)

    for use, text in zip(uses, list(map(query, uses)), strict=True):
        use.relation.read_from(text)
    if uses:  # a condition that chose units is not evaluated again, as it may read a sample
        unused = set.intersection(*(set(map(id, use.other_conditions)) for use in uses))
        left = [condition for condition in uses[0].other_conditions if id(condition) in unused]
        select.set("where", exp.Where(this=dialect.conjunction(left)) if left else None)


def _is_about_units(condition: Node, relation: Relation, scope: Scope) -> bool:
    return (
        all(
            column.name.lower() in UNIT_COLUMNS and scope.owner(column) is relation
            for column in columns_in(condition)
        )
        and not functions.is_volatile(condition)
        and not functions.expands(condition)
        and not reads_whole_row(condition, relation)
        and (scope.detachable or not condition.find(exp.Query))
    )


def _fixed_columns(condition: Node, scope: Scope) -> set[str]:
    """The column in `layer = (SELECT ...)`, if that subquery stands alone and so has one value."""
    if not isinstance(condition, exp.EQ) or not isinstance(condition.this, exp.Column):
        return set()
    value = condition.expression
    query = scope.enclose(f"SELECT {dialect.sql(value)}")
    is_one = isinstance(value, exp.Subquery) and scope.session.binds(query)
    return {condition.this.name.lower()} if is_one else set()


def _may_read_values(select: exp.Select, relation: Relation) -> bool:
    return any(
        (isinstance(part, exp.Identifier) and part.name.lower() == "value")
        or (isinstance(part, exp.Column) and part.name.lower() == relation.name)
        or functions.hides_columns(part)
        or (isinstance(part, exp.Join) and part.method == "NATURAL")
        or (isinstance(part, exp.Var) and part.find_ancestor(exp.Join))  # rewritten, maybe lateral
        for part in select.walk()
    )


def unit_table(session: Session, units: UnitsByLayer) -> pa.Table:
    """A row for each layer and unit. `__place` numbers the rows, and `__source` the layers."""
    sources = np.repeat(np.array(list(units), np.int64), [len(u) for u in units.values()])
    return pa.table(
        {
            "__place": np.arange(len(sources)),
            "__source": sources,
            "layer": pa.array(list(session.store.layers), pa.string()).take(sources),
            "unit": np.concatenate([np.empty(0, np.int64), *units.values()]),
        }
    )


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


def is_filtered_first(select: exp.Select, relation: Relation) -> bool:
    """Whether WHERE may be applied to a table before any join or sample sees its rows."""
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


def check_layer_names(condition: Node, session: Session) -> None:
    """A misspelt layer would otherwise give an empty answer and no hint."""
    for name in layer_names(condition, session):
        if name not in session.store.layers:
            session.store.refuse_unfinished(name)
            raise unknown("layer", name, session.store.layers)


def layer_names(condition: Node, session: Session) -> list[str]:
    """The names in `layer = 'c'` or `layer IN ('c', 'h')`."""
    if not isinstance(condition, exp.EQ | exp.In):
        return []
    sides = [condition.this, *filter(None, [condition.args.get("expression")])]
    columns = [side for side in sides if isinstance(side, exp.Column)]
    if len(columns) != 1 or columns[0].name.lower() != "layer":
        return []
    values = (functions.constant(session, value) for value in [*sides, *condition.expressions])
    return [name for name in values if isinstance(name, str)]
