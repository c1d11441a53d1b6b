"""Finding the conditions that no zero meets, and reading only the tokens that an index gives."""

import functools

import duckdb
import numpy as np
from sqlglot import exp

from actstore.common.arrays import Array
from actstore.queries.sql.parse import dialect, functions
from actstore.queries.sql.parse.dialect import Node, columns_in
from actstore.queries.sql.plan import SomeTokens
from actstore.queries.sql.rewrite.expressions import Rewriter
from actstore.queries.sql.rewrite.scope import Relation, Scope
from actstore.queries.sql.rewrite.subscripts import indices
from actstore.queries.sql.rewrite.thresholds import Activation, rows_beyond
from actstore.queries.sql.rewrite.vectors import Stored
from actstore.queries.sql.session import METADATA, Session
from actstore.queries.vectors.sparse_source import RowChoice, among, are_few, firing_rows
from actstore.store.tables.table import TableRange


def tokens_query(session: Session, metadata: str = METADATA) -> str:
    """A query for `tokens`, or for the part of it that another table of metadata has."""
    columns = ["*"]
    for source, (name, layer) in enumerate(session.store.layers.items()):
        vector = Stored(session, source, "token_id", range(layer.spec.units))
        columns.append(f"{vector.packed()} AS {dialect.quote(name)}")
    return f"SELECT {', '.join(columns)} FROM {metadata}"


def some_tokens(scope: Scope, source: int, units: Array, rows: RowChoice) -> str:
    """Plan a table with the metadata of the tokens that `rows` finds from these units."""
    session = scope.session
    name = session.add_tokens(TableRange(session.store.table("tokens"), range(0)))
    session.note_read(name, source, units, has_zeros=False)
    scope.draft.steps.append(SomeTokens(name, rows))
    return name


def firing_tokens(scope: Scope, source: int, units: Array) -> str:
    """A table of metadata that has at least the tokens at which any of these units is not 0."""
    layer = scope.session.sparse_layer(source)
    if layer is None or not are_few(layer, units):
        return METADATA
    return some_tokens(scope, source, units, firing_rows(layer, units))


def extreme_tokens(
    condition: Node,
    scope: Scope,
    rewriter: Rewriter,
    activation: Activation,
    source: int,
    unit: int,
) -> str | None:
    """A table of the tokens that meet a condition on one unit, if a dense layer lists them all."""
    rows = rows_beyond(condition, scope, rewriter, activation, source, unit)
    if rows is None:
        return None
    return some_tokens(scope, source, np.array([unit]), among(lambda: rows))


def held_tokens(scope: Scope, source: int) -> str:
    """A table of metadata that has at least the tokens that a layer holds."""
    session = scope.session
    if not (layer := [*session.store.layers.values()][source]).is_partial:
        return METADATA
    name = session.add_tokens(TableRange(session.store.table("tokens"), range(0)))
    scope.draft.steps.append(SomeTokens(name, among(layer.held)))
    return name


def excludes_zeros(
    condition: Node,
    scope: Scope,
    rewriter: Rewriter,
    activation: Activation,
    only_null: bool = False,
) -> bool:
    """Whether a condition reads only activations, and fails if they are all 0, or all NULL.

    With `only_null`, it need not fail at 0.
    `activation` gives the node that reads one by way of a column, or None for any other column.
    """
    holder = exp.Paren(this=condition.copy())
    nodes = [activation(column) for column in columns_in(holder)]
    if (
        not (scope.draft.pushdown and nodes and all(nodes))
        or holder.find(exp.Query, exp.Window)
        or any(map(functions.hides_columns, holder.walk()))
        or functions.is_volatile(holder)
        or functions.expands(holder)
    ):
        return False
    for node in filter(None, nodes):
        node.replace(dialect.raw("__zero"))
    rewriter.scalar(holder.this)
    zeros = f"(VALUES (NULL::FLOAT){'' if only_null else ', (0::FLOAT)'}) AS __zeros(__zero)"
    try:
        return not scope.session.scalar(f"count(*) FROM {zeros} WHERE {dialect.sql(holder)}")
    except duckdb.Error:
        return False


def single_unit(column: Node, relation: Relation, scope: Scope) -> Stored | None:
    """If `column` is the c of `c[17]` and belongs to this table, that unit as a vector."""
    if not isinstance(column, exp.Column) or scope.owner(column) is not relation:
        return None
    bracket, vector = column.parent, scope.vector(column)
    if not (isinstance(vector, Stored) and isinstance(bracket, exp.Bracket)):
        return None
    index, *more = bracket.expressions
    if more or isinstance(index, exp.Slice) or not functions.is_constant(index):
        return None
    return vector.slice(indices(scope.session, index, vector.width))


def narrow_tokens(select: exp.Select, relation: Relation, scope: Scope, rewriter: Rewriter) -> None:
    """If WHERE needs a sparse unit to fire or a dense one to be extreme, read only its tokens."""
    session, unit = scope.session, functools.partial(single_unit, relation=relation, scope=scope)

    def activation(column: Node) -> Node | None:
        return column.parent if unit(column) else None

    for condition in dialect.conjuncts(select.args.get("where")):
        read = list(filter(None, map(unit, columns_in(condition))))
        if len({one.source for one in read}) != 1:
            continue
        source, units, tokens = read[0].source, np.unique([one.units[0] for one in read]), None
        if session.sparse_layer(source):
            if excludes_zeros(condition, scope, rewriter, activation):
                tokens = firing_tokens(scope, source, units)
        elif len(units) == 1:
            tokens = extreme_tokens(condition, scope, rewriter, activation, source, int(units[0]))
        if tokens:
            relation.read_from(tokens_query(session, tokens))
            return
