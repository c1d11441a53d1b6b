"""Recognising the aggregate calls that a reduction can compute."""

import math
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import numpy as np
from sqlglot import exp

from actstore.queries.engine.reductions import (
    MOMENTS,
    SWAPPED,
    Moments,
    Quantiles,
    Reduction,
    Sums,
    Top,
    Transform,
)
from actstore.queries.sql.parse import dialect, functions
from actstore.queries.sql.parse.dialect import Node
from actstore.queries.sql.plan import UnitsByLayer
from actstore.queries.sql.rewrite.activations import UnitChoice, reserved_columns
from actstore.queries.sql.rewrite.scope import Scope
from actstore.queries.sql.rewrite.subscripts import indices
from actstore.queries.sql.rewrite.vectors import Stored
from actstore.queries.vectors.sources import LayerSource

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
_MIRRORED: dict[type[Node], type[Node]] = {
    exp.GT: exp.LT,
    exp.GTE: exp.LTE,
    exp.LT: exp.GT,
    exp.LTE: exp.GTE,
}
_NUMBERS = (*exp.DataType.INTEGER_TYPES, exp.DType.FLOAT, exp.DType.DOUBLE)


@dataclass(frozen=True)
class Operand:
    """The activations that an aggregate reads."""

    node: Node  # `value`, `c`, `c[3]` or `c[0:8]`
    row: str
    units: UnitsByLayer
    shape: str  # "activations", "vector" or "unit"
    transform: Transform


@dataclass(frozen=True)
class Request:
    operand: Operand
    reduction: Reduction
    statistic: str
    filter: Node | None
    target: Node | None = None  # the other argument of corr and its like
    label: Node | None = None  # what arg_max reports
    as_list: bool = False


class Recogniser:
    def __init__(self, scope: Scope, choice: UnitChoice | None) -> None:
        self._scope = scope
        self._choice = choice

    def request(self, aggregate: Node) -> Request | None:
        call, condition = aggregate, None
        if isinstance(aggregate, exp.Filter):
            call, condition = aggregate.this, aggregate.expression.this
        name = dialect.function_name(call) or ""
        name, arguments = _SYNONYMS.get(name, name), call.expressions
        if name == "count" and condition and all(isinstance(a, exp.Star) for a in arguments):
            operand = self._operand(condition)
            if operand and operand.transform.interval and operand.shape != "vector":
                return Request(operand, Sums(), "total", None)
        first, second, *_ = [self._operand(argument) for argument in arguments] + [None, None]
        if name in functions.ARG_EXTREMES and second:
            top = self._top(arguments[2:], functions.ARG_EXTREMES[name])
            label, as_list = arguments[0], len(arguments) > 2
            return Request(second, top, "ids", condition, None, label, as_list) if top else None
        if name in MOMENTS and len(arguments) == 2:  # f(y, x)
            if first and (not second or first.shape != "unit"):
                return Request(first, Moments(), name + SWAPPED, condition, arguments[1])
            return Request(second, Moments(), name, condition, arguments[0]) if second else None
        if first is None:
            return None
        if name in ("min", "max"):
            top = self._top(arguments[1:], name == "max")
            as_list = len(arguments) > 1
            return Request(first, top, "values", condition, as_list=as_list) if top else None
        if name in _QUANTILES and len(arguments) == 2:
            return self._quantiles(first, _QUANTILES[name], arguments[1], condition)
        is_unary = name in UNARY and len(arguments) == 1
        return Request(first, *UNARY[name], condition) if is_unary else None

    def _top(self, count: list[Node], largest: bool) -> Top | None:
        k = self._constant(count[0]) if count else 1
        return Top(k, largest) if isinstance(k, int) and 1 <= k <= MAX_TOP else None

    def _quantiles(
        self, operand: Operand, statistic: str, node: Node, condition: Node | None
    ) -> Request | None:
        given = self._constant(node)
        levels = given if isinstance(given, list) else [given]
        if levels and all(isinstance(q, int | float | Decimal) and 0 <= q <= 1 for q in levels):
            as_list = isinstance(given, list)
            return Request(operand, Quantiles(tuple(levels)), statistic, condition, as_list=as_list)
        return None

    def _operand(self, node: Node) -> Operand | None:
        node = node.unnest() if isinstance(node, exp.Paren) else node
        if isinstance(node, exp.Cast):
            inner = self._operand(node.this)
            is_flag = inner is not None and inner.transform.interval is not None
            # A cast to DOUBLE would change how a comparison around it rounds its bound.
            compared = isinstance(node.find_ancestor(exp.Predicate, exp.Filter), exp.Predicate)
            widens = node.to.is_type("float") or (node.to.is_type("double") and not compared)
            return inner if widens or (is_flag and node.to.is_type(*_NUMBERS)) else None
        if dialect.function_name(node) == "abs" and len(node.expressions) == 1:
            inner = self._operand(node.expressions[0])
            if inner is None or inner.transform.interval:
                return None
            return replace(inner, transform=Transform(absolute=True))
        if isinstance(node, (*_MIRRORED, exp.EQ, exp.NEQ, exp.Between)):
            return self._condition(node)
        return self._activations(node)

    def _activations(self, node: Node) -> Operand | None:
        column = node.this if isinstance(node, exp.Bracket) else node
        if not isinstance(column, exp.Column) or self._scope.owner(column) is None:
            return None
        if self._choice is not None:
            relation = self._choice.relation
            if node is not column or reserved_columns(node, relation, self._scope) != {"value"}:
                return None
            row = f"{dialect.quote(relation.name)}.token_id"
            return Operand(node, row, self._choice.units, "activations", Transform())
        vector = self._scope.vector(column)
        if not isinstance(vector, Stored):
            return None
        if not isinstance(self._scope.session.sources[vector.source], LayerSource):
            return None
        units, shape = vector.units, "vector"
        if node is not column:
            (index,) = node.expressions
            if not functions.is_constant(index):
                return None
            units = vector.slice(indices(self._scope.session, index, vector.width)).units
            shape = "vector" if isinstance(index, exp.Slice) else "unit"
        return Operand(node, vector.row, {vector.source: np.array(units)}, shape, Transform())

    def _condition(self, node: Node) -> Operand | None:
        """A comparison with constants, as a test for a closed interval."""
        kind, subject = type(node), node.this
        if isinstance(node, exp.Between):
            bounds = [] if node.args.get("symmetric") else [node.args["low"], node.args["high"]]
        elif functions.is_constant(subject):
            kind, subject, bounds = _MIRRORED.get(kind, kind), node.expression, [subject]
        else:
            bounds = [node.expression]
        inner = self._operand(subject)
        if not bounds or inner is None or inner.transform.interval:
            return None
        limits = [
            limit for bound in bounds if (limit := self._as_compared(bound, bounds)) is not None
        ]
        if len(limits) < len(bounds):
            return None
        low, high = limits[0], limits[-1]
        if kind in (exp.GT, exp.LTE):
            low = -math.inf
        elif kind in (exp.LT, exp.GTE):
            high = math.inf
        inside = kind not in (exp.GT, exp.LT, exp.NEQ)
        return replace(inner, transform=Transform(inner.transform.absolute, (low, high), inside))

    def _as_compared(self, bound: Node, bounds: list[Node]) -> float | None:
        """The bound as DuckDB compares it with a FLOAT: 0.1 is rounded to FLOAT, 1e-1 is not."""
        if not all(isinstance(self._constant(b), int | float | Decimal) for b in bounds):
            return None
        together = ", ".join(map(dialect.sql, [bound, *bounds]))
        value = self._scope.session.scalar(f"coalesce(NULL::FLOAT, {together})::DOUBLE")
        return None if math.isnan(value) else value

    def _constant(self, node: Node) -> Any:
        return functions.constant(self._scope.session, node)
