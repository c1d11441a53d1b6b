"""Typed expressions over the elements of vectors, as the compiler takes them.

An expression holds only operators, types and the numbers of its inputs. Names and values from a
query stay outside it, so they never become code, and queries of one shape share their machine code.
Types and operators mean what they do in DuckDB.
"""

from collections.abc import Iterator
from dataclasses import dataclass

# The largest magnitude that each type is computed with. Integers are held as float32.
LIMITS = {
    "BOOLEAN": 1.0,
    "TINYINT": 127.0,
    "SMALLINT": 32767.0,
    **dict.fromkeys(("INTEGER", "BIGINT", "HUGEINT"), 2.0**24 - 1),
    "FLOAT": 3.4028234663852886e38,
    "DOUBLE": 1e140,  # so that sums of squares stay finite
}
INTEGERS = LIMITS.keys() - {"BOOLEAN", "FLOAT", "DOUBLE"}
COMPARISONS = frozenset({"<", "<=", ">", ">=", "==", "!="})
# Functions of doubles, by their names in the C library.
MATH = frozenset(
    {"acos", "asin", "atan", "atan2", "cbrt", "cos", "cosh", "exp", "log", "log10", "log2", "pow"}
    | {"sin", "sinh", "tan", "tanh"}
)
INTRINSICS = frozenset({"ceil", "fabs", "floor", "round", "sqrt", "trunc"})  # by LLVM's names
ARITHMETIC = {"+": "fadd", "-": "fsub", "*": "fmul", "/": "fdiv", "%": "frem"}
# These are NULL if any operand is. `present` is its first operand, where the others have a value.
STRICT = {*COMPARISONS, *MATH, *INTRINSICS, *ARITHMETIC, "cast", "neg", "not", "present", "sign"}
# Of floats, these give a finite number only if every operand is one.
NEVER_HIDE = {*INTRINSICS, "+", "-", "*", "cast", "neg"}


@dataclass(frozen=True)
class Element:
    """The current element of an input vector."""

    vector: int
    type: str


@dataclass(frozen=True)
class Column:
    """A number for each token, which DuckDB computed."""

    column: int
    type: str


@dataclass(frozen=True)
class Constant:
    constant: int
    type: str


@dataclass(frozen=True)
class Apply:
    """An operator of STRICT, or one of and, or, if, coalesce, greatest, least and is_null.

    The operands have been cast to the types that it computes in.
    """

    operator: str
    operands: tuple["Expression", ...]
    type: str


Expression = Element | Column | Constant | Apply


def cast(expression: Expression, type: str) -> Expression:
    return expression if expression.type == type else Apply("cast", (expression,), type)


def needs(expression: Expression, vectors: set[int]) -> bool:
    """Whether the expression is certain to be NULL where all these vectors are."""
    if not isinstance(expression, Apply):
        return isinstance(expression, Element) and expression.vector in vectors
    found = [needs(operand, vectors) for operand in expression.operands]
    if expression.operator == "if":
        return all(found[1:])
    return (
        any(found)
        if expression.operator in STRICT
        else all(found) and expression.operator != "is_null"
    )


def parts(expression: Expression) -> Iterator[Expression]:
    """The expression, and all that it is made of."""
    yield expression
    for operand in expression.operands if isinstance(expression, Apply) else ():
        yield from parts(operand)


def columns_read(expression: Expression) -> set[int]:
    """The columns whose numbers it uses."""
    return {part.column for part in parts(expression) if isinstance(part, Column)}


def shows_faults(expression: Expression) -> bool:
    """Whether a NULL, an infinity or a NaN in any part is certain to make the whole not finite."""
    return all(
        part.type in ("FLOAT", "DOUBLE")
        and (not isinstance(part, Apply) or part.operator in NEVER_HIDE)
        for part in parts(expression)
    )
