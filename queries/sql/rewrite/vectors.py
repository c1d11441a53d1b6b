"""Vectors of activations in a query, and the plain SQL that each one becomes.

A vector crosses a subquery's edge as a struct whose one field name says what it is. DuckDB's
binder therefore tells the planner which columns are vectors, and a use that the planner missed
is a type error, not a subscript that is off by one.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import pyarrow as pa

from actstore.common.errors import ActstoreError
from actstore.queries.sql.session import Session

MARK = "__vector_"
_LABEL = b"actstore.vector_width"
_TYPE = re.compile(rf"STRUCT\(({MARK}(\d+)(?:_(\d+)_(\d+)_(\d+))?) (BIGINT|.+\[\])\)")
_DEFERRED = re.compile(rf"STRUCT\(({MARK}deferred(\d+)) STRUCT\((?:(?!{MARK}).)*\)\)")


class Vector(ABC):
    @property
    @abstractmethod
    def width(self) -> int: ...

    @abstractmethod
    def element(self, index: int, among_all: bool = False) -> str:
        """One element. `among_all` says that the others are wanted in the same projection."""

    @abstractmethod
    def as_list(self) -> str:
        """An ordinary DuckDB list."""

    def slice(self, indices: range) -> "Vector":
        ends = f"{indices.start + 1}:{indices[-1] + 1}:{indices.step}"
        return Computed(f"({self.as_list()})[{ends}]", len(indices))

    def pick(self, index: str) -> str:
        """The element at an index that is known only when the query runs."""
        return f"({self.as_list()})[{index} + 1]"

    def packed(self) -> str:
        return f"{{{MARK}{self.width}: {self.as_list()}}}"

    def by_value(self) -> "Vector":
        """The form whose structs can be compared."""
        return self


@dataclass(frozen=True)
class Stored(Vector):
    """Some units of one row of a source. Only the row number moves through the query."""

    session: Session
    source: int
    row: str
    units: range

    @property
    def width(self) -> int:
        return len(self.units)

    def element(self, index: int, among_all: bool = False) -> str:
        if among_all:
            return f"{self.as_list()}[{index + 1}]"
        unit = self.units[index]
        return f"{self.session.element_reader(self.source, [unit])}({self.row}, {unit})"

    def as_list(self) -> str:
        return f"{self.session.list_reader(self.source, self.units)}({self.row})"

    def slice(self, indices: range) -> "Stored":
        return replace(self, units=self.units[indices.start : indices.stop : indices.step])

    def pick(self, index: str) -> str:
        unit = f"{self.units.start} + {self.units.step} * {index}"
        return f"{self.session.element_reader(self.source, self.units)}({self.row}, {unit})"

    def by_value(self) -> Vector:
        return Computed(self.as_list(), self.width)

    def packed(self) -> str:
        units = self.units
        return f"{{{MARK}{self.source}_{units.start}_{units.stop}_{units.step}: {self.row}}}"


@dataclass(frozen=True)
class Computed(Vector):
    """Any expression that gives a list of a known length."""

    sql: str
    length: int

    @property
    def width(self) -> int:
        return self.length

    def element(self, index: int, among_all: bool = False) -> str:
        # DuckDB computes a repeated function call only once, but not a repeated CASE.
        whole = f"[{self.sql}][1]" if among_all else f"({self.sql})"
        return f"{whole}[{index + 1}]"

    def as_list(self) -> str:
        return self.sql


@dataclass(frozen=True)
class Listed(Computed):
    """A list of constants or a parameter, used as a vector."""

    constant: str


class Literal(str):
    """The SQL of a constant. It stays in its place, where DuckDB types it: FLOAT * 1.5 is FLOAT."""


Operand = Vector | str  # a string is the SQL of a number for each token


@dataclass(frozen=True)
class Chosen(Vector):
    """A CASE whose branches are vectors. `build` writes it, given SQL for each operand."""

    build: Callable[[Sequence[str]], str]
    operands: tuple[Operand, ...]
    operator = "case"

    @property
    def width(self) -> int:
        return next(operand.width for operand in self.operands if isinstance(operand, Vector))

    def element(self, index: int, among_all: bool = False) -> str:
        return Computed(self.as_list(), self.width).element(index, among_all)

    def as_list(self) -> str:
        return f"({self.build([o if isinstance(o, str) else o.as_list() for o in self.operands])})"


@dataclass(frozen=True)
class _Elementwise(Vector):
    """`build` writes the operation, given SQL for one element of each operand."""

    build: Callable[[Sequence[str]], str]
    operands: tuple[Operand, ...]

    @property
    def width(self) -> int:
        return next(operand.width for operand in self.operands if isinstance(operand, Vector))

    def element(self, index: int, among_all: bool = False) -> str:
        elements = [o if isinstance(o, str) else o.element(index, among_all) for o in self.operands]
        return f"({self.build(elements)})"

    def slice(self, indices: range) -> Vector:
        operands = tuple(o if isinstance(o, str) else o.slice(indices) for o in self.operands)
        return replace(self, operands=operands)


@dataclass(frozen=True)
class Mapped(_Elementwise):
    """An operator or a scalar function. If it `branches`, DuckDB shares nothing inside it."""

    branches: bool
    operator: str  # as `operators.operation` names it

    def element(self, index: int, among_all: bool = False) -> str:
        if among_all and self.branches:
            return Computed(self.as_list(), self.width).element(index, among_all)
        return super().element(index, among_all)

    def as_list(self) -> str:
        # The outer lambda binds each operand, so that it is evaluated once and not per element.
        values, elements = [], []
        for number, operand in enumerate(self.operands):
            if isinstance(operand, Vector):
                values.append(f"v{number}: {operand.as_list()}")
                elements.append(f"__in.v{number}[__at]")
            elif isinstance(operand, Literal):
                elements.append(operand)
            else:
                values.append(f"v{number}: {operand}")
                elements.append(f"__in.v{number}")
        # A constant list is never NULL, so it cannot say whether the result is.
        first = next(n for n, o in enumerate(self.operands) if isinstance(o, Vector) and varies(o))
        each = f"list_transform(__in.v{first}, lambda __x, __at: {self.build(elements)})"
        return f"list_transform([{{{', '.join(values)}}}], lambda __in: {each})[1]"


@dataclass(frozen=True)
class Aggregated(_Elementwise):
    """An aggregate that DuckDB computes: one per unit."""

    over_window: bool

    def element(self, index: int, among_all: bool = False) -> str:
        # Window functions share no subexpressions, so each would read the whole vector again.
        return super().element(index, among_all and not self.over_window)

    def as_list(self) -> str:
        elements = ", ".join(self.element(index, True) for index in range(self.width))
        return f"list_transform([[{elements}]], lambda __v: if(list_count(__v) > 0, __v, NULL))[1]"


@dataclass(frozen=True)
class Deferred(Computed):
    """An expression that leaves a subquery as its row numbers and scalars, to be computed later."""

    fields: str
    type: str

    def packed(self) -> str:
        return self.fields


def leaves(operand: Operand) -> list[Operand]:
    """What an expression is made of, in order."""
    if isinstance(operand, Mapped | Chosen):
        return [leaf for child in operand.operands for leaf in leaves(child)]
    return [operand]


def varies(leaf: Operand) -> bool:
    """Whether a leaf differs from token to token."""
    return not isinstance(leaf, Literal | Listed)


def _with_inputs(operand: Operand, inputs: Iterator[str]) -> Any:
    """The same expression, with the next of `inputs` for the row or value of each varying leaf."""
    if isinstance(operand, Mapped | Chosen):
        return replace(operand, operands=tuple(_with_inputs(o, inputs) for o in operand.operands))
    if isinstance(operand, Stored):
        return replace(operand, row=next(inputs))
    return next(inputs) if varies(operand) else operand


def unpack(session: Session, sql: str, type: str) -> Vector | None:
    """The vector in an expression of this DuckDB type, if there is one."""
    if MARK not in type:
        return None
    if match := _DEFERRED.fullmatch(type):
        fields = (f"struct_extract(struct_extract({sql}, '{match[1]}'), 'i{n}')" for n in count())
        return _with_inputs(session.deferred[int(match[2])], fields)
    match = _TYPE.fullmatch(type)
    if match is None or MARK in match[6]:
        raise ActstoreError(
            "A vector is used inside another value, or in one column with something that is not a "
            "vector of its width. Name the columns you need, or cast the vector to an ordinary "
            "list: c::FLOAT[]."
        )
    inner = f"struct_extract({sql}, '{match[1]}')"
    if match[3] is None:
        return Computed(inner, int(match[2]))
    return Stored(session, int(match[2]), inner, range(*map(int, match.group(3, 4, 5))))


def vector_field(name: str, type: pa.FixedSizeListType) -> pa.Field:
    """Labelled, so that it still counts from 0 if the result is passed to another query."""
    return pa.field(name, type, metadata={_LABEL: str(type.list_size)})


def labelled_width(field: pa.Field) -> int | None:
    width = (field.metadata or {}).get(_LABEL, b"")
    return int(width) if width.isdigit() else None


def stand_in_type(vector: Vector) -> str:
    """A type that unpacks as `vector.packed()` does."""
    if isinstance(vector, Deferred):
        return vector.type
    field = vector.packed()[1:].partition(":")[0]
    return f"STRUCT({field} {'BIGINT' if isinstance(vector, Stored) else 'DOUBLE[]'})"


def shown_type(vector: Vector, type: str) -> str:
    """The type that users see: FLOAT[768]."""
    if isinstance(vector, Stored):
        return f"{vector.session.sources[vector.source].type}[{vector.width}]"
    return f"{type.split(' ', 1)[1].removesuffix('[])')}[{vector.width}]"
