"""Pushing the aggregates of one SELECT down to reductions.

The SELECT is cut in three. The *selection* has a row per token, with its keys and targets. The
*groups* have a row per group, with the aggregates over metadata. The *rest* reads the groups,
and points into the results of the reductions.
"""

from collections.abc import Callable, Sequence

import pyarrow as pa
from sqlglot import exp

from actstore.queries.selection.evaluate import GROUP
from actstore.queries.sql.parse import dialect
from actstore.queries.sql.parse.dialect import Node
from actstore.queries.sql.plan import IndexedExtremes, TooManyGroups
from actstore.queries.sql.pushdown.aggregate_calls import Recogniser, Request
from actstore.queries.sql.pushdown.extremes import is_extreme, listed_extremes, reads_every_token
from actstore.queries.sql.pushdown.group_by import Grouping, NotPushed
from actstore.queries.sql.pushdown.pass_builder import PassBuilder
from actstore.queries.sql.pushdown.per_token import PerToken
from actstore.queries.sql.pushdown.pooling import SPANS_UNITS, Pool
from actstore.queries.sql.rewrite.activations import UnitChoice, reserved_columns, unit_table
from actstore.queries.sql.rewrite.expressions import Rewriter
from actstore.queries.sql.rewrite.programs import NotCompiled
from actstore.queries.sql.rewrite.scope import Scope
from actstore.queries.sql.rewrite.vectors import Stored


def push_down(
    select: exp.Select,
    scope: Scope,
    rewriter: Rewriter,
    choice: UnitChoice | None,
    plan: Callable[[str], str],
) -> exp.Select | None:
    """Add a pass to the plan, and return the rest; None if no pass fits. May raise NotPushed."""
    session = scope.session
    grouping = Grouping(select, scope)
    per_token = PerToken(select, scope, rewriter, choice)
    masks = list(filter(per_token.reads_value, choice.other_conditions)) if choice else []
    recogniser = Recogniser(per_token, masks)
    requests = [_request(recogniser, node, scope, bool(masks)) for node in grouping.aggregates]
    if not any(requests):
        return None
    keys = grouping.keys()
    token_keys, is_pooled = (keys, False) if choice is None else _token_keys(keys, choice, scope)
    skips_zeros = choice is not None and choice.reads_entries(session)
    if skips_zeros and token_keys and TooManyGroups in scope.draft.avoids:
        raise NotPushed("its groups and units make more pairs than there are values")
    columns = [(key, f"__key{number}") for number, key in enumerate(token_keys)]
    columns += [(key, f"__{key.name.lower()}") for key in keys if key not in token_keys]
    rest = grouping.rest(columns)
    session.shown |= {name: dialect.sql(key) for key, name in columns[: len(token_keys)]}
    session.shown |= {f"__aggregate{n}": dialect.sql(a) for n, a in enumerate(grouping.aggregates)}

    builder = PassBuilder(select, per_token, masks)
    is_whole = not (token_keys or is_pooled) and reads_every_token(select, scope, choice)
    if is_whole and (query := _from_indexes(grouping.aggregates, requests, builder, scope, choice)):
        rest.set("from_", exp.From(this=dialect.raw(f"({query})")))
        return rest
    pool = Pool(builder, [name for _, name in columns]) if is_pooled else None
    outputs, pushed, carried = [], [], []
    for number, (node, request) in enumerate(zip(grouping.aggregates, requests, strict=True)):
        name = f"__aggregate{number}"
        if request is None:
            outputs += [f"{pool.carried(node, name)} AS {name}"] if pool else []
            carried.append(f"{builder.carry(node)} AS {name}")
        else:
            pushed.append(dialect.sql(node))
            how = request, builder.result_type(node, request), pushed[-1]
            found = pool.pushed(*how) if pool else _shaped(builder.add(*how), request.input.shape)
            outputs.append(f"{found} AS {name}")
    is_met = ""
    if masks and keys:  # a group exists only if some value meets WHERE
        is_met = f"WHERE {builder.add(recogniser.count(masks), 'BIGINT').pick('__place')} > 0"
    step = builder.build(", ".join(dict.fromkeys(pushed)), token_keys, carried, bool(keys), plan)
    scope.draft.steps.append(step)
    source = f"{_for_each_unit(step.name, scope, choice)} {is_met}"
    query = pool.query(outputs, source) if pool else f"SELECT *, {', '.join(outputs)} FROM {source}"
    rest.set("from_", exp.From(this=dialect.raw(f"({query})")))
    return rest


def _from_indexes(
    aggregates: Sequence[Node],
    requests: Sequence[Request | None],
    builder: PassBuilder,
    scope: Scope,
    choice: UnitChoice | None,
) -> str | None:
    """A query for these aggregates of every token, if all are extremes that an index lists."""
    if not all(is_extreme(*pair, scope) for pair in zip(aggregates, requests, strict=True)):
        return None
    session, extremes = scope.session, list(filter(None, requests))
    types = list(map(builder.result_type, aggregates, extremes))
    if (vectors := listed_extremes(session, extremes, types)) is None:
        return None
    groups = session.add_table(pa.table({GROUP: [0]}))
    description = ", ".join(dict.fromkeys(map(dialect.sql, aggregates)))
    scope.draft.steps.append(
        IndexedExtremes(groups, [request.input.units for request in extremes], description)
    )
    outputs = [
        f"{_shaped(vector, request.input.shape)} AS __aggregate{number}"
        for number, (vector, request) in enumerate(zip(vectors, extremes, strict=True))
    ]
    return f"SELECT *, {', '.join(outputs)} FROM {_for_each_unit(groups, scope, choice)}"


def _for_each_unit(groups: str, scope: Scope, choice: UnitChoice | None) -> str:
    """What follows FROM: the table of groups, and for `activations` its product with the units."""
    if choice is None:
        return groups
    session, later = scope.session, choice.unit_filter
    units = later.name if later else session.add_table(unit_table(session, choice.units))
    return f"{groups}, (SELECT __place, layer AS __layer, unit AS __unit FROM {units})"


def _request(recogniser: Recogniser, node: Node, scope: Scope, is_masked: bool) -> Request | None:
    """None leaves the aggregate to DuckDB, which cannot apply conditions on `value` per token."""
    try:
        request = recogniser.request(node)
    except NotCompiled as reason:
        request = None
        scope.draft.not_pushed.append(f"no reduction computes {dialect.sql(node)}, since {reason}")
    if request is None and is_masked:
        raise NotPushed(f"{dialect.sql(node)} depends on a condition on value")
    return request


def _shaped(vector: Stored, shape: str) -> str:
    if shape == "vector":
        return vector.packed()
    return vector.element(0) if shape == "unit" else vector.pick("__place")


def _token_keys(keys: list[Node], choice: UnitChoice, scope: Scope) -> tuple[list[Node], bool]:
    """The keys other than `layer` and `unit`, and whether a group pools several units.

    That is done only to skip a sparse layer's zeros, and only if there are no other keys.
    """
    names, others = set(choice.fixed if keys else ()), []
    for key in keys:
        reserved = reserved_columns(key, choice.relation, scope) - {"value"}
        if reserved and isinstance(key, exp.Column):
            names |= reserved
        else:
            others.append(key)
    table = unit_table(scope.session, choice.units)
    distinct = len(table.group_by(sorted(names)).aggregate([])) if names else 1
    if not len(table):
        raise NotPushed("no unit fits")
    if is_pooled := distinct < len(table):
        has_zeros = any(map(scope.session.sparse_layer, choice.units)) and not choice.skips_zeros
        if others or choice.unit_filter or not has_zeros:
            raise NotPushed(SPANS_UNITS)
    if choice.unit_filter and not keys:
        raise NotPushed("a subquery may leave it no unit")
    return others, is_pooled
