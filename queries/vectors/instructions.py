"""The LLVM instructions for an expression, on LANES elements at a time."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from llvmlite import ir

from actstore.queries.vectors.expression import (
    ARITHMETIC,
    COMPARISONS,
    INTEGERS,
    INTRINSICS,
    LIMITS,
    MATH,
    STRICT,
    Apply,
    Expression,
)

LANES = 16
FLAGS = ir.VectorType(ir.IntType(1), LANES)
SINGLES, DOUBLES = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.DoubleType(), LANES)

_LOG_2 = (
    0.693359375,
    -2.1219444005469057e-4,
)  # the first has so few bits that its multiples are exact
_MAY_OVERFLOW = {*ARITHMETIC, *MATH, "sqrt"}


class Value(NamedTuple):
    data: Any
    null: Any
    irregular: Any  # where DuckDB has an infinity, a NaN, a large integer or an error


def vector_type(type: str) -> Any:
    return {"BOOLEAN": FLAGS, "DOUBLE": DOUBLES}.get(type, SINGLES)


def splat(type: Any, value: float) -> Any:
    return ir.Constant(type, [value] * LANES)


def broadcast(builder: Any, scalar: Any) -> Any:
    """A vector with a value that is known only at run time in every lane."""
    type, index = ir.VectorType(scalar.type, LANES), ir.IntType(32)
    one = builder.insert_element(ir.Constant(type, None), scalar, index(0))
    return builder.shuffle_vector(one, one, ir.Constant(ir.VectorType(index, LANES), None))


NEVER = splat(FLAGS, 0)


class Instructions:
    """Appends to `builder`. `leaf` gives the value of whatever is not an `Apply`."""

    def __init__(self, builder: Any, leaf: Callable[[Any], Value]) -> None:
        self._builder, self._leaf = builder, leaf
        self.value = functools.cache(self._value)

    def _value(self, expression: Expression) -> Value:
        if not isinstance(expression, Apply):
            return self._leaf(expression)
        operator, operands = expression.operator, [*map(self.value, expression.operands)]
        irregular = self._any(operand.irregular for operand in operands)
        if operator not in STRICT:
            return self._lenient(operator, operands, irregular)
        null = self._any(operand.null for operand in operands)
        value = Value(self._strict(expression, *(o.data for o in operands)), null, irregular)
        narrows = LIMITS[expression.type] < LIMITS[expression.operands[0].type]
        if expression.type != "BOOLEAN" and (operator in _MAY_OVERFLOW or narrows):
            return self.checked(value, expression.type)
        return value

    def checked(self, value: Value, type: str) -> Value:
        """Mark the lanes that are not NULL, and hold no number that `type` is computed with."""
        b = self._builder
        size = self.intrinsic("fabs", value.data)
        beyond = b.fcmp_unordered(">", size, splat(size.type, LIMITS[type]))
        return value._replace(irregular=b.or_(value.irregular, b.and_(beyond, b.not_(value.null))))

    def convert(self, data: Any, type: str) -> Any:
        """To the vectors that hold `type`. Nothing is rounded to a whole number."""
        b, wanted = self._builder, vector_type(type)
        if data.type == wanted:
            return data
        if wanted == FLAGS:
            return b.fcmp_ordered("!=", data, splat(data.type, 0))
        if data.type == FLAGS:
            return b.select(data, splat(wanted, 1), splat(wanted, 0))
        return b.fptrunc(data, wanted) if data.type == DOUBLES else b.fpext(data, wanted)

    def intrinsic(self, name: str, *arguments: Any, returns: Any = None) -> Any:
        """Call llvm.NAME, in its version for the type of the last argument."""
        type = arguments[-1].type
        name = f"llvm.{name}.v{LANES}{type.element.intrinsic_name}"
        flags = ("reassoc",) if "fadd" in name else ()
        return self._call(name, returns or type, arguments, flags)

    def _strict(self, expression: Apply, x: Any, *others: Any) -> Any:
        b, operator = self._builder, expression.operator
        if operator in ARITHMETIC:
            return getattr(b, ARITHMETIC[operator])(x, *others)
        if operator in COMPARISONS:
            return self._compare(operator, x, *others)
        if operator in INTRINSICS:
            return self.intrinsic(operator, x)
        if operator == "exp":
            fraction, powers = self._exponential(x)
            return functools.reduce(b.fmul, powers, b.fadd(fraction, splat(DOUBLES, 1)))
        if operator == "tanh":
            return self._tanh(x)
        if operator in MATH:
            return self._math(operator, x, *others)
        if operator == "cast":
            if expression.operands[0].type in INTEGERS:  # which have no negative zero
                x = b.fadd(x, splat(x.type, 0))
            is_rounded = expression.type in INTEGERS and x.type != FLAGS
            return self.convert(self.intrinsic("rint", x) if is_rounded else x, expression.type)
        if operator == "sign":
            signs = (b.fcmp_ordered(test, x, splat(x.type, 0)) for test in (">", "<"))
            return b.fsub(*(self.convert(sign, "FLOAT") for sign in signs))
        return b.not_(x) if operator == "not" else b.fneg(x) if operator == "neg" else x

    def _lenient(self, operator: str, operands: list[Value], irregular: Any) -> Value:
        b, first = self._builder, operands[0]
        if operator == "is_null":
            return Value(first.null, NEVER, irregular)
        if operator == "if":  # what a branch does where it is not taken does not matter
            taken = b.and_(first.data, b.not_(first.null))
            data, null, odd = (b.select(taken, *pair) for pair in zip(*operands[1:], strict=True))
            return Value(data, null, b.or_(odd, first.irregular))
        data, null, _ = first
        for other, absent, _ in operands[1:]:
            if operator in ("and", "or"):
                flip = b.not_ if operator == "and" else lambda x: x
                decided = b.or_(
                    b.and_(flip(data), b.not_(null)), b.and_(flip(other), b.not_(absent))
                )
                data, null = flip(decided), b.and_(b.or_(null, absent), b.not_(decided))
                continue
            wins = null
            if operator != "coalesce":
                better = self._compare(">" if operator == "greatest" else "<", other, data)
                wins = b.or_(null, b.and_(better, b.not_(absent)))
            data, null = b.select(wins, other, data), b.and_(null, absent)
        return Value(data, null, irregular)

    def _compare(self, operator: str, x: Any, y: Any) -> Any:
        b = self._builder
        return (b.icmp_unsigned if x.type == FLAGS else b.fcmp_ordered)(operator, x, y)

    def _exponential(self, x: Any) -> tuple[Any, list[Any]]:
        """f and two powers of 2, whose product with 1 + f is exp(x) to about a unit of rounding.

        The C library takes one number at a time, and ten times as long.
        """
        b, longs = self._builder, ir.VectorType(ir.IntType(64), LANES)
        x = self._clip(x, -800, 800)  # beyond which the result is 0 or infinite anyway
        k = self.intrinsic("rint", b.fmul(x, splat(DOUBLES, 1 / math.log(2))))
        for part in _LOG_2:
            x = self.intrinsic("fmuladd", k, splat(DOUBLES, -part), x)
        series = splat(DOUBLES, 0)
        for n in range(13, 0, -1):  # Taylor's, for |x| up to log(2) / 2
            series = self.intrinsic("fmuladd", series, x, splat(DOUBLES, 1 / math.factorial(n)))
        whole = b.sext(b.fptosi(k, ir.VectorType(ir.IntType(32), LANES)), longs)
        half = b.ashr(whole, splat(longs, 1))
        exponents = (b.add(part, splat(longs, 1023)) for part in (half, b.sub(whole, half)))
        return b.fmul(series, x), [
            b.bitcast(b.shl(e, splat(longs, 52)), DOUBLES) for e in exponents
        ]

    def _tanh(self, x: Any) -> Any:
        """g / (g + 2) with g = exp(2x) - 1, which keeps its precision near 0."""
        b, x = self._builder, self._clip(x, -20, 20)
        fraction, powers = self._exponential(b.fadd(x, x))
        power = b.fmul(*powers)
        grown = self.intrinsic("fmuladd", power, fraction, b.fsub(power, splat(DOUBLES, 1)))
        return b.fdiv(grown, b.fadd(grown, splat(DOUBLES, 2)))

    def _clip(self, x: Any, low: float, high: float) -> Any:
        """A NaN becomes `low`."""
        for test, bound in (">", splat(x.type, low)), ("<", splat(x.type, high)):
            x = self._builder.select(self._compare(test, x, bound), x, bound)
        return x

    def _math(self, name: str, *operands: Any) -> Any:
        """Lane by lane, with the library that DuckDB calls too."""
        b, result = self._builder, splat(DOUBLES, 0)
        for lane in map(ir.IntType(32), range(LANES)):
            arguments = [b.extract_element(operand, lane) for operand in operands]
            result = b.insert_element(result, self._call(name, ir.DoubleType(), arguments), lane)
        return result

    def _call(self, name: str, returns: Any, arguments: Any, flags: tuple[str, ...] = ()) -> Any:
        module, type = self._builder.module, ir.FunctionType(returns, [a.type for a in arguments])
        function = module.globals.get(name) or ir.Function(module, type, name)
        return self._builder.call(function, arguments, fastmath=flags)

    def _any(self, masks: Iterable[Any]) -> Any:
        return functools.reduce(self._builder.or_, masks)
