"""Finding the layers and statistics of the table `units` that a query can depend on."""

from collections.abc import Iterator

import pyarrow as pa
from sqlglot import exp

from actstore.queries.sql.parse import dialect, functions
from actstore.queries.sql.parse.dialect import Node
from actstore.queries.sql.rewrite.activations import check_layer_names
from actstore.queries.sql.session import Session
from actstore.store.format.manifest import UNITS
from actstore.store.format.names import UNIT_STATISTICS

Needs = dict[str, set[str]]  # the statistics to compute, for each layer whose rows are needed


def everything(session: Session) -> Needs:
    return {layer: set(UNIT_STATISTICS) for layer in session.store.layers}


def unit_needs(query: Node, session: Session) -> Needs | None:
    """What all uses of `units` in a query need together. None if the query has no such use.

    `SELECT mean FROM units WHERE layer = 'c'` needs {"c": {"mean"}}. In doubt, more is needed.
    """
    uses = [_needs(table, session) for table in query.find_all(exp.Table) if _is_units(table)]
    quoted = (node.this for node in query.find_all(exp.Summarize) if node.this.is_string)
    uses += [everything(session) for name in quoted if name.name.lower() == UNITS]
    if query.find(exp.Show) and session.store.manifest.unit_groups:
        uses.append({})  # only its name and its columns
    needs: Needs = {}
    for layer, statistics in (item for use in uses for item in use.items()):
        needs.setdefault(layer, set()).update(statistics)
    return needs if uses else None


def _is_units(table: exp.Table) -> bool:
    if dialect.function_name(table.this) in functions.TABLE_READERS:
        return UNITS in dialect.sql(table.this).lower()
    return table.name.lower() == UNITS and bool(table.db or not _sees_cte(table))


def _sees_cte(node: Node) -> bool:
    """Whether a CTE named units is in scope. Inside a WITH, the earlier ones are."""
    while (parent := node.parent) is not None:
        if isinstance(parent, exp.With) and isinstance(node, exp.CTE):
            recurs = parent.args.get("recursive") and isinstance(node.this.unnest(), exp.Union)
            ctes = parent.expressions[: (node.index or 0) + bool(recurs)]
        else:
            clause = parent.args.get("with_")
            ctes = clause.expressions if clause and clause is not node else []
        if any(cte.alias.lower() == UNITS for cte in ctes):
            return True
        node = parent
    return False


def _needs(table: exp.Table, session: Session) -> Needs:
    if (described := table.find_ancestor(exp.Describe)) and not described.find(exp.Pivot):
        return {}
    select = table.parent.parent if isinstance(table.parent, exp.From | exp.Join) else None
    is_plain = isinstance(table.this, exp.Identifier) and not (
        table.alias_column_names or table.args.get("pivots") or table.args.get("joins")
    )
    if not is_plain or not isinstance(select, exp.Select) or _has_pivot(select):
        return everything(session)
    layers, alias = set(session.store.layers), table.alias_or_name.lower()
    spellings = {(alias, "layer"), *([("", "layer")] if _owns_layer(select, table) else [])}
    for condition in _filters(select, table):
        names = {(c.table.lower(), c.name.lower()) for c in condition.find_all(exp.Column)}
        if names and names <= spellings:
            layers &= _passing(condition, alias, session)
    return dict.fromkeys(layers, _named_statistics(select, table))


def _has_pivot(select: exp.Select) -> bool:
    """Whether the FROM clause may be pivoted as a whole, which groups by all other columns."""
    joins = select.args.get("joins") or []
    return bool(select.args.get("pivots")) or any(join.find(exp.Pivot) for join in joins)


def _owns_layer(select: exp.Select, table: exp.Table) -> bool:
    """Whether a bare `layer` is the table's. USING may give that name to two other tables."""

    def uses_layer(join: exp.Join) -> bool:
        return "layer" in (name.name.lower() for name in join.args.get("using") or [])

    joins = select.args.get("joins") or []
    if any(map(uses_layer, [table.parent] if isinstance(table.parent, exp.Join) else joins[:1])):
        return True
    nested = (join for part in (select.args["from_"], *joins) for join in part.find_all(exp.Join))
    return not any(uses_layer(join) or join.method == "NATURAL" for join in nested)


def _filters(select: exp.Select, table: exp.Table) -> list[Node]:
    """The conditions such that a row of the table that fails one has no part in the answer."""
    joins = select.args.get("joins") or []
    if (
        select.args.get("sample")
        or table.args.get("sample")
        or any(join.method in ("POSITIONAL", "ASOF") or join.args.get("nearest") for join in joins)
    ):
        return []
    join = table.parent
    where = dialect.conjuncts(select.args.get("where"))
    if not isinstance(join, exp.Join):
        return where
    on = [] if join.side in ("RIGHT", "FULL") else dialect.conjuncts(join.args.get("on"))
    return on if join.kind in ("SEMI", "ANTI") else on + where


def _passing(condition: Node, alias: str, session: Session) -> set[str]:
    """The layers that may fit a condition on `layer` alone."""
    layers = set(session.store.layers)
    if (
        condition.find(exp.Query)
        or functions.is_volatile(condition)
        or functions.expands(condition)
    ):
        return layers
    listing = session.add_table(pa.table({"layer": pa.array([*layers, None], pa.string())}))
    query = f"SELECT layer FROM {listing} AS {dialect.quote(alias)} WHERE {dialect.sql(condition)}"
    if not session.binds(query):
        return layers
    check_layer_names(condition, session)
    found = set(session.fetch(query)[0].to_pylist())
    return layers if None in found else found  # NULL may stand for no match in an outer join


def _named_statistics(select: exp.Select, table: exp.Table) -> set[str]:
    alias, named = table.alias_or_name.lower(), set()
    for node in _nodes_that_see(select):
        if isinstance(node, exp.Column) and node.name.lower() == alias:  # the row as one value
            return set(UNIT_STATISTICS)
        if isinstance(node, exp.Join) and node.method == "NATURAL":
            return set(UNIT_STATISTICS)
        if functions.hides_columns(node) and _may_cover(node, select, alias):
            return set(UNIT_STATISTICS)
        if isinstance(node, exp.Identifier) and not _names_another(node, select, alias):
            named.add(node.name.lower())
    return named & set(UNIT_STATISTICS)


def _nodes_that_see(select: exp.Select) -> Iterator[Node]:
    """The parts of a SELECT that can refer to its tables: all but its CTEs and its first table."""
    first = select.args["from_"].this
    blind = [select.args.get("with_"), None if first.args.get("joins") else first]
    return select.walk(prune=lambda node: any(node is other for other in blind))


def _may_cover(star: Node, select: exp.Select, alias: str) -> bool:
    """Whether a *, COLUMNS(...) or #n may stand for columns of the table."""
    if isinstance(star.parent, exp.Column) and isinstance(star, exp.Star):
        return alias in (part.name.lower() for part in star.parent.parts)
    return star.find_ancestor(exp.Select) is select


def _names_another(name: exp.Identifier, select: exp.Select, alias: str) -> bool:
    """Whether it is the n of `other.n`, of `count(*) AS n`, or of an `ORDER BY n` after that."""
    parent = name.parent
    if isinstance(parent, exp.Column) and parent.table:
        return name.arg_key == "this" and parent.table.lower() != alias
    if isinstance(parent, exp.Alias):
        return name.arg_key == "alias"
    keys = [key.this for order in dialect.clauses(select, ("order",)) for key in order.expressions]
    aliases = [item.alias.lower() for item in select.expressions if isinstance(item, exp.Alias)]
    is_key = isinstance(parent, exp.Column) and any(key is parent for key in keys)
    return is_key and name.name.lower() in aliases
