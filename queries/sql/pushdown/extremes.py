"""Answering `min`, `max`, `arg_min` and `arg_max` over all tokens from dense layers' indexes.

The indexes are read while planning, since only they can tell whether a pass is needed.
"""

from collections.abc import Sequence

import numpy as np
from sqlglot import exp

from actstore.common.arrays import Array
from actstore.queries.engine.reductions import Top
from actstore.queries.selection.evaluate import GROUP
from actstore.queries.sql.parse import dialect
from actstore.queries.sql.parse.dialect import Node, clauses
from actstore.queries.sql.pushdown.aggregate_calls import Request
from actstore.queries.sql.rewrite.activations import UnitChoice
from actstore.queries.sql.rewrite.scope import Scope
from actstore.queries.sql.rewrite.vectors import Stored
from actstore.queries.sql.session import Session
from actstore.queries.vectors.indexes import indexed_best
from actstore.queries.vectors.sources import Labels, ResultSource
from actstore.store.tables.table import ChosenRows


def reads_every_token(select: exp.Select, scope: Scope, choice: UnitChoice | None) -> bool:
    """Whether a SELECT reads each token once, from `tokens` or for some units of `activations`."""
    relation, *others = scope.relations
    if others or select.args.get("sample") or relation.node.args.get("sample"):
        return False
    if choice is None:
        return relation.table == "tokens" and not clauses(select, ("where",))
    return choice.filtered_first and not (choice.other_conditions or choice.unit_filter)


def is_extreme(aggregate: Node, request: Request | None, scope: Scope) -> bool:
    """Whether it asks for the extremes of a dense layer's own values, or for a column at those."""
    if request is None or not isinstance(request.reduction, Top):
        return False
    if isinstance(aggregate, exp.Filter) or request.input.program:
        return False
    value = aggregate.expressions[1 if request.label else 0]
    columns = [value.this if isinstance(value, exp.Bracket) else value, request.label]
    return not any(map(scope.session.sparse_layer, request.input.units)) and all(
        isinstance(column, exp.Column) and scope.owner(column) for column in filter(None, columns)
    )


def listed_extremes(
    session: Session, requests: Sequence[Request], types: Sequence[str]
) -> list[Stored] | None:
    """The results of such aggregates, as a pass would give them. None if any takes a scan."""
    vectors = []
    for request, type in zip(requests, types, strict=True):
        if (pieces := _listed(session, request)) is None:
            return None
        labels = _labels(session, request.label, pieces) if request.label else None
        if labels and labels.values.null_count:  # arg_max passes over such a token
            return None
        width = sum(piece.shape[1] for piece in pieces)
        results = ResultSource(width, type, request.as_list, labels is not None)
        results.fill(pieces, labels)
        vectors.append(Stored(session, session.add_source(results), GROUP, range(width)))
    return vectors


def _listed(session: Session, request: Request) -> list[Array] | None:
    """For each layer, the values or the ids [1, unit, rank]."""
    top, pieces = request.reduction, []
    assert isinstance(top, Top)
    for source, units in request.input.units.items():
        find = indexed_best(session.layer_source(source).layer, units, top.k, top.largest)
        if find is None:
            return None
        values, ids = find()
        pieces.append((ids if request.label else values)[None])
    return pieces


def _labels(session: Session, column: Node, pieces: list[Array]) -> Labels:
    ids = np.unique(np.concatenate(pieces, axis=1))
    tokens = session.add_tokens(ChosenRows.of(session.store.table("tokens"), ids.astype(np.int64)))
    found = session.fetch(f"SELECT {dialect.quote(column.name)} FROM {tokens} ORDER BY token_id")
    return Labels(ids, found[0].combine_chunks())
