"""Recognising the aggregate calls that a reduction can compute."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import NamedTuple

import numpy as np
from sqlglot import exp

from actstore.queries.engine.reductions import (
    MOMENTS,
    SWAPPED,
    Moments,
    PairedMoments,
    Quantiles,
    Reduction,
    Sums,
    Top,
)
from actstore.queries.sql.parse import dialect, functions
from actstore.queries.sql.parse.dialect import Node
from actstore.queries.sql.pushdown.operands import Argument, Arguments, Input
from actstore.queries.sql.pushdown.per_token import PerToken
from actstore.queries.sql.rewrite.programs import NotCompiled

MAX_TOP = 10_000

# DuckDB's aggregates of one argument: the reduction for each, and which of its statistics it is.
UNARY: dict[str, tuple[Reduction, str]] = {
    "count": (Sums(), "count"),
    "median": (Quantiles((0.5,)), "continuous"),
    **dict.fromkeys(("avg", "mean"), (Sums(), "mean")),
    **dict.fromkeys(("sum", "count_if", "countif"), (Sums(), "sum")),
    **{name: (Moments(), name) for name in ("var_pop", "var_samp", "stddev_pop", "stddev_samp")},
}
_SYNONYMS = {"variance": "var_samp", "stddev": "stddev_samp"}
_QUANTILES = {"quantile_cont": "continuous", "quantile_disc": "discrete", "quantile": "discrete"}
_MODIFIERS = exp.Distinct | exp.Order | exp.IgnoreNulls | exp.RespectNulls


@dataclass(frozen=True)
class Request:
    input: Input
    reduction: Reduction
    statistic: str
    probe: Node  # the call with a NULL for each activation, from which DuckDB tells its type
    filter: Node | None = None
    target: Node | None = None  # the other argument of corr and its like
    label: Node | None = None  # what arg_max reports
    as_list: bool = False


class _Call(NamedTuple):
    """How a function of the right arguments is computed."""

    places: list[int]  # of the arguments that the reduction reads
    reduction: Reduction
    statistic: str
    target: Node | None = None
    label: Node | None = None
    as_list: bool = False


class Recogniser:
    """`masks` are the conditions on `value` in WHERE, which then apply to every aggregate."""

    def __init__(self, per_token: PerToken, masks: Sequence[Node]) -> None:
        self._per_token, self._masks = per_token, list(masks)
        self._arguments, self._session = Arguments(per_token), per_token.scope.session

    def request(self, aggregate: Node) -> Request | None:
        """None if it reads no activations unit by unit. Raises NotCompiled."""
        call, condition, masks = aggregate, None, self._masks
        if isinstance(aggregate, exp.Filter):
            call, condition = aggregate.this, aggregate.expression.this
            if self._per_token.reads_value(condition):
                masks = [*masks, condition]
                condition = None
        name, nodes = dialect.function_name(call) or "", call.expressions
        if name == "count" and all(isinstance(node, exp.Star) for node in nodes):
            return self.count(masks, condition) if masks else self._count_of_unit(condition)
        if not name or any(isinstance(node, _MODIFIERS) for node in nodes):
            return None
        arguments = [self._arguments.read(node) for node in nodes]
        if masks and nodes and not any(arguments):
            place = int(name in functions.ARG_EXTREMES and len(nodes) > 1)
            arguments[place] = self._arguments.of_activations(nodes[place])
        found = self._call(_SYNONYMS.get(name, name), nodes, arguments) if any(arguments) else None
        if found is None:
            if any(arguments):
                raise NotCompiled("the engine lacks that aggregate")
            return None
        if functions.is_volatile(aggregate) and any(
            functions.is_volatile(nodes[n]) for n in found.places
        ):
            raise NotCompiled("it is random")
        read = [self._arguments.masked(a, masks) for a in (arguments[n] for n in found.places) if a]
        source, probe = self._arguments.compile(*read), call.copy()
        for place, type in zip(found.places, source.types, strict=True):
            probe.expressions[place].replace(dialect.raw(f"NULL::{type}"))
        reduction = found.reduction
        if isinstance(reduction, Quantiles) and source.program and source.types[0] == "DOUBLE":
            reduction = replace(reduction, dtype=np.float64)
        return Request(source, reduction, found.statistic, probe, condition, *found[3:])

    def count(self, masks: Sequence[Node], condition: Node | None = None) -> Request:
        """count(*) of the rows of `activations` that meet these conditions on `value`."""
        source = self._arguments.compile(self._arguments.all_hold(masks))
        return Request(source, Sums(), "total", dialect.raw("count(*)"), condition)

    def _count_of_unit(self, condition: Node | None) -> Request | None:
        """count(*) FILTER (c[3] > 0)"""
        argument = condition and self._arguments.read(condition)
        if not isinstance(argument, Argument) or argument.shape != "unit":
            return None
        source = self._arguments.compile(argument)
        is_test = source.types[0] == "BOOLEAN"
        return Request(source, Sums(), "total", dialect.raw("count(*)")) if is_test else None

    def _call(self, name: str, nodes: list[Node], given: list[Argument | None]) -> _Call | None:
        first, second, *_ = [*given, None]
        if name in functions.ARG_EXTREMES and second:
            top = self._top(nodes[2:], functions.ARG_EXTREMES[name])
            return _Call([1], top, "ids", None, nodes[0], len(nodes) > 2) if top else None
        if name in MOMENTS and len(nodes) == 2:  # f(y, x)
            if first and second and first.shape == second.shape != "unit":
                return _Call([1, 0], PairedMoments(), name)
            if first and (not second or first.shape != "unit"):
                return _Call([0], Moments(), name + SWAPPED, nodes[1])
            return _Call([1], Moments(), name, nodes[0])
        if first is None:
            return None
        if name in ("min", "max"):
            top = self._top(nodes[1:], name == "max")
            return _Call([0], top, "values", as_list=len(nodes) > 1) if top else None
        if name in _QUANTILES and len(nodes) == 2:
            return self._quantiles(_QUANTILES[name], nodes[1])
        return _Call([0], *UNARY[name]) if name in UNARY and len(nodes) == 1 else None

    def _top(self, count: list[Node], largest: bool) -> Top | None:
        k = functions.constant(self._session, count[0]) if count else 1
        return Top(k, largest) if isinstance(k, int) and 1 <= k <= MAX_TOP else None

    def _quantiles(self, statistic: str, node: Node) -> _Call | None:
        given = functions.constant(self._session, node)
        levels = given if isinstance(given, list) else [given]
        if levels and all(isinstance(q, int | float | Decimal) and 0 <= q <= 1 for q in levels):
            return _Call([0], Quantiles(tuple(levels)), statistic, as_list=isinstance(given, list))
        return None
