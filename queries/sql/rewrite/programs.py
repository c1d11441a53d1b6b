"""From a vector in a query to a program. DuckDB's binder gives every operation its types."""

import math
import re
from collections.abc import Sequence
from typing import Any

import duckdb
import numpy as np

from actstore.queries.sql.parse.dialect import words
from actstore.queries.sql.rewrite.scope import Scope
from actstore.queries.sql.rewrite.vectors import Chosen, Listed, Literal, Mapped, Operand, Stored
from actstore.queries.vectors.expression import (
    ARITHMETIC,
    COMPARISONS,
    INTRINSICS,
    LIMITS,
    MATH,
    Apply,
    Column,
    Constant,
    Element,
    Expression,
    cast,
)
from actstore.queries.vectors.program import Program, Table, VectorInput

MAX_OPERATIONS = 100
MAX_VECTORS = 12

# The number of operands, for the operators whose operands have the type of their result.
_UNIFORM = dict.fromkeys([*MATH, *INTRINSICS, "neg", "not"], 1)
_UNIFORM |= dict.fromkeys([*ARITHMETIC, "and", "or", "atan2", "pow"], 2)
_PLAIN = re.compile(r"""(struct_extract\()*[\w."]+(, '\w+'\))*""")  # a column, which cannot fail
_answers: dict[str, Any] = {}  # DuckDB's, to questions that depend on no query


class NotCompiled(Exception):
    """The reason, for EXPLAIN, why an expression is left to DuckDB."""


class ProgramBuilder:
    """Collects the inputs of some expressions. Any method may raise NotCompiled.

    `tile` is the vector that a reduction will supply, which is then the first input.
    """

    def __init__(self, scope: Scope, tile: Stored | None = None) -> None:
        self._scope, self._session = scope, scope.session
        self._columns: dict[str, int] = {}
        self._constants: list[float] = []
        self._vectors: dict[object, VectorInput] = {}
        self._types: dict[object, str] = {}
        self._operations = 0
        self._is_retried = tile is not None  # a pass whose columns fail is planned again, streamed
        if tile is not None:
            self._vectors[tile] = VectorInput(None, tile.units, None)

    @property
    def columns(self) -> list[str]:
        """The SQL of each number that the program needs for a token."""
        return list(self._columns)

    def program(self, outputs: Sequence[Expression]) -> Program:
        return Program(tuple(outputs), tuple(self._vectors.values()), tuple(self._constants))

    def vectors_at(self, row: str) -> set[int]:
        """The numbers of the input vectors that are read at this row."""
        return {
            n for n, key in enumerate(self._vectors) if isinstance(key, Stored) and key.row == row
        }

    def expression(
        self, operand: Operand, type: str | None = None, lazy: bool = False
    ) -> Expression:
        """`operand` as `type`. It is `lazy` if DuckDB might evaluate it for only some tokens."""
        type = supported_type(type or self.type_of(operand))
        if isinstance(operand, Literal):
            return self._constant(self._ask(f"SELECT ({operand})::{type}::DOUBLE"), type)
        if isinstance(operand, str):
            if lazy and not self._is_retried and not _PLAIN.fullmatch(operand):
                raise NotCompiled(f"{operand:.80} is in a branch")
            return Column(self._column(f"({operand})::{type}::DOUBLE"), type)
        if isinstance(operand, Listed):
            return Element(self._vector(operand, self._table(operand, type), None), type)
        if isinstance(operand, Stored):
            array = self._session.sources[operand.source].array()
            if array is None:
                raise NotCompiled("it reads a vector of lists or labels")
            element = Element(
                self._vector(operand, array, operand), supported_type(self.type_of(operand))
            )
            return cast(element, type)
        assert isinstance(operand, Mapped | Chosen)
        self._operations += 1
        if self._operations > MAX_OPERATIONS:
            raise NotCompiled(f"it has over {MAX_OPERATIONS} operations")
        result = self._apply(operand, supported_type(self.type_of(operand)), lazy)
        if isinstance(operand, Mapped) and operand.branches:
            vectors = [self.expression(o) for o in operand.operands if not isinstance(o, str)]
            result = Apply("present", (result, *vectors), result.type)
        return cast(result, type)

    def type_of(self, operand: Operand) -> str:
        """Of a number, or of each element of a vector."""
        if operand not in self._types:
            self._types[operand] = self._find_type(operand)
        return self._types[operand]

    def result_type(self, build: Any, operands: Sequence[Operand], suffix: str = "") -> str:
        """The type of the SQL that `build` makes from operands of these types and this suffix."""
        names = [o if isinstance(o, Literal) else f"p{n}" for n, o in enumerate(operands)]
        columns = [
            f"NULL::{self.type_of(operand)}{suffix} AS {name}"
            for name, operand in zip(names, operands, strict=True)
            if not isinstance(operand, Literal)
        ]
        return self._ask(f"DESCRIBE SELECT {build(names)} FROM (SELECT {', '.join(columns) or 1})")

    def _find_type(self, operand: Operand) -> str:
        if isinstance(operand, Stored):
            return self._session.sources[operand.source].type
        if isinstance(operand, Mapped | Chosen):
            return self.result_type(operand.build, operand.operands)
        if isinstance(operand, Listed):
            return self._ask(f"DESCRIBE SELECT ({operand.constant})[1]")
        if isinstance(operand, Literal):
            return self._ask(f"DESCRIBE SELECT {operand}")
        if not isinstance(operand, str):
            raise NotCompiled("it reads a vector that DuckDB computes")
        tables = ", ".join(relation.sql for relation in self._scope.relations) or "(SELECT 1)"
        described = self._session.binds(self._scope.enclose(f"SELECT ({operand}) FROM {tables}"))
        if not described or words(operand) & self._scope.aliases.keys():
            raise NotCompiled(f"{operand:.80} may name an alias or an outer query")
        return described[0].type

    def _apply(self, node: Mapped | Chosen, type: str, lazy: bool) -> Expression:
        operator, given = node.operator, node.operands

        def operands(type: str | None) -> tuple[Expression, ...]:
            skips = operator in ("and", "or", "coalesce")
            return tuple(
                self.expression(o, type, lazy or (skips and n > 0)) for n, o in enumerate(given)
            )

        if operator == "pow" and given[1:] == ("2",):
            return Apply("*", (self.expression(given[0], type, lazy),) * 2, type)
        if _UNIFORM.get(operator) == len(given) or operator in ("coalesce", "greatest", "least"):
            return Apply(operator, operands(type), type)
        if operator in ("cast", "sign", "is_null", "is_not_null") and len(given) == 1:
            (x,) = operands(None)
            if operator in ("cast", "sign"):
                return cast(x, type) if operator == "cast" else Apply(operator, (x,), type)
            is_null = Apply("is_null", (x,), type)
            return is_null if operator == "is_null" else Apply("not", (is_null,), type)
        if operator == "case":
            result = self.expression(given[-1] if len(given) % 2 else Literal("NULL"), type, True)
            for n in reversed(range(0, len(given) - 1, 2)):
                condition = self.expression(given[n], "BOOLEAN", lazy or n > 0)
                result = Apply(
                    "if", (condition, self.expression(given[n + 1], type, True), result), type
                )
            return result
        if operator not in (*COMPARISONS, "between", "nullif"):
            raise NotCompiled(f"{operator} is not compiled")
        x, y, *more = operands(
            self.result_type(lambda names: f"coalesce({', '.join(names)})", given)
        )
        if operator == "between":
            return Apply("and", (Apply(">=", (x, y), type), Apply("<=", (x, *more), type)), type)
        if operator == "nullif":
            branches = self._constant(None, type), self.expression(given[0], type, lazy)
            return Apply("if", (Apply("==", (x, y), "BOOLEAN"), *branches), type)
        return Apply(operator, (x, y), type)

    def _constant(self, value: float | None, type: str) -> Constant:
        if value is not None and not abs(value) <= LIMITS[type]:
            raise NotCompiled(f"it has the constant {value}")
        self._constants.append(math.nan if value is None else value)
        return Constant(len(self._constants) - 1, type)

    def _table(self, vector: Listed, type: str) -> Table:
        values = self._ask(f"SELECT ({vector.constant})::{type}[]::DOUBLE[]") or []
        if len(values) != vector.width or None in values or not np.isfinite(values).all():
            raise NotCompiled("a list does not hold one finite number for each unit")
        return Table(np.array([values], np.float32 if type == "FLOAT" else np.float64))

    def _column(self, sql: str) -> int:
        return self._columns.setdefault(sql, len(self._columns))

    def _vector(self, vector: Stored | Listed, array: Any, stored: Stored | None) -> int:
        key = stored or object()
        if key not in self._vectors:
            if len(self._vectors) == MAX_VECTORS:
                raise NotCompiled(f"it reads over {MAX_VECTORS} vectors")
            units = stored.units if stored else range(vector.width)
            row = self._column(f"({stored.row})::DOUBLE") if stored else None
            self._vectors[key] = VectorInput(array, units, row)
        return list(self._vectors).index(key)

    def _ask(self, query: str) -> Any:
        """The value of a SELECT without tables, or with DESCRIBE its type."""
        if query in _answers:
            return _answers[query]
        try:
            answer = self._session.execute(query).fetchall()[0][query.startswith("DESCRIBE")]
        except duckdb.Error:
            raise NotCompiled("DuckDB does not accept its types") from None
        if "$" not in query and len(query) + len(_answers) < 1000:
            _answers[query] = answer
        return answer


def supported_type(type: str) -> str:
    if type not in LIMITS:
        raise NotCompiled(f"it computes with the type {type:.40}")
    return type
