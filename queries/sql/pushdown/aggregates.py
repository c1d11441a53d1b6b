"""Pushing the aggregates of one SELECT down to reductions.

The SELECT is cut in three. The *selection* has a row per token, with its keys and targets. The
*groups* have a row per group, with the aggregates over metadata. The *rest* reads the groups,
and points into the results of the reductions.
"""

from collections.abc import Callable

from sqlglot import exp

from actstore.queries.sql.parse import dialect
from actstore.queries.sql.parse.dialect import Node
from actstore.queries.sql.pushdown.aggregate_calls import Recogniser
from actstore.queries.sql.pushdown.group_by import Grouping, NotPushed
from actstore.queries.sql.pushdown.pass_builder import SelectionQuery
from actstore.queries.sql.rewrite.activations import Cells, cell_table, columns_in, reserved_columns
from actstore.queries.sql.rewrite.expressions import Rewriter
from actstore.queries.sql.rewrite.scope import Scope
from actstore.queries.sql.rewrite.vectors import Stored
from actstore.queries.sql.run.steps import reduce
from actstore.queries.sql.session import Session


def push_down(
    select: exp.Select,
    scope: Scope,
    rewriter: Rewriter,
    cells: Cells | None,
    plan: Callable[[str], str],
) -> exp.Select | None:
    """Run the reductions and return the rest; None if there are none. May raise NotPushed."""
    session = scope.session
    grouping = Grouping(select, scope)
    recogniser = Recogniser(scope, cells)
    requests = [recogniser.request(aggregate) for aggregate in grouping.aggregates]
    for aggregate, request in zip(grouping.aggregates, requests, strict=True):
        if request is None and session.dry_run and _names_activations(aggregate, session):
            session.not_pushed.append(f"no reduction computes {dialect.sql(aggregate)}")
    if not any(requests):
        return None
    keys = grouping.keys()
    token_keys = keys if cells is None else _token_keys(keys, cells, scope)
    columns = [(key, f"__key{number}") for number, key in enumerate(token_keys)]
    columns += [(key, f"__{key.name.lower()}") for key in keys if key not in token_keys]
    rest = grouping.rest(columns)
    session.shown |= {name: dialect.sql(key) for key, name in columns[: len(token_keys)]}
    session.shown |= {f"__aggregate{n}": dialect.sql(a) for n, a in enumerate(grouping.aggregates)}

    query = SelectionQuery(select, scope, rewriter, cells)
    pushed, wanted, carried = [], [], []
    for number, (node, request) in enumerate(zip(grouping.aggregates, requests, strict=True)):
        if request is None:
            carried.append(f"{query.carry(node)} AS __aggregate{number}")
        else:
            pushed.append(number)
            inputs = query.inputs(request, dialect.sql(node))
            wanted.append((request, inputs, query.result_type(node, request)))
    key_columns = [query.key(key) for key in token_keys]
    selected, tables = query.run_grouped(key_columns, carried, bool(keys), plan)
    description = ", ".join(dict.fromkeys(dialect.sql(grouping.aggregates[n]) for n in pushed))
    results = reduce(session, selected, wanted, description)

    outputs = ["*"]
    for number, (request, _, _), result in zip(pushed, wanted, results, strict=True):
        vector = Stored(session, session.add_source(result), "__group", range(result.width))
        outputs.append(f"{_shaped(vector, request.operand.shape)} AS __aggregate{number}")
    if cells is not None:
        table = cell_table(scope, cells.units)
        table = table.rename_columns({"layer": "__layer", "unit": "__unit"})
        tables += f", {session.add_table(table)}"
    rest.set("from_", exp.From(this=dialect.raw(f"(SELECT {', '.join(outputs)} FROM {tables})")))
    return rest


def _names_activations(node: Node, session: Session) -> bool:
    names = {"value", *map(str.lower, session.store.layers)}
    return any(column.name.lower() in names for column in columns_in(node))


def _shaped(vector: Stored, shape: str) -> str:
    if shape == "vector":
        return vector.packed()
    return vector.element(0) if shape == "unit" else vector.pick("__cell")


def _token_keys(keys: list[Node], cells: Cells, scope: Scope) -> list[Node]:
    """The keys other than `layer` and `unit`. Those two must tell the chosen cells apart."""
    names, others = set(), []
    for key in keys:
        own = reserved_columns(key, cells.relation, scope) - {"value"}
        if own and isinstance(key, exp.Column):
            names |= own
        else:
            others.append(key)
    table = cell_table(scope, cells.units)
    distinct = len(table.group_by(sorted(names)).aggregate([])) if names else 1
    if not len(table) or distinct < len(table):
        raise NotPushed("a group spans several units or layers" if len(table) else "no unit fits")
    return others
