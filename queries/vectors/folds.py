"""The LLVM instructions that reduce a row's elements to one number."""

import math
from typing import Any

from llvmlite import ir

from actstore.queries.vectors.expression import Expression
from actstore.queries.vectors.instructions import (
    DOUBLES,
    LANES,
    SINGLES,
    Instructions,
    broadcast,
    splat,
)

_INT = ir.IntType(32)


class Fold:
    """A reduction over the elements of one row, with a state for each SIMD lane."""

    def __init__(self, builder: Any, kind: str, output: Expression) -> None:
        self._builder, self._kind = builder, kind
        self._type = "DOUBLE" if kind == "sum" or output.type == "DOUBLE" else "FLOAT"
        self._best = builder.alloca(DOUBLES if self._type == "DOUBLE" else SINGLES)
        self._place, self._count = (builder.alloca(ir.VectorType(_INT, LANES)) for _ in range(2))

    def start(self) -> None:
        empty = {"sum": 0.0, "count": 0.0, "min": math.inf}.get(self._kind, -math.inf)
        for slot, value in (self._best, empty), (self._place, 0), (self._count, 0):
            self._builder.store(splat(slot.allocated_type, value), slot)

    def add(self, emit: Instructions, data: Any, present: Any, places: Any) -> None:
        b, best, data = (
            self._builder,
            self._builder.load(self._best),
            emit.convert(data, self._type),
        )
        b.store(b.add(b.load(self._count), b.zext(present, places.type)), self._count)
        if self._kind == "count":
            return
        if self._kind == "sum":
            b.store(b.select(present, b.fadd(best, data), best), self._best)
            return
        wins = b.and_(present, b.fcmp_ordered("<" if self._kind == "min" else ">", data, best))
        b.store(b.select(wins, data, best), self._best)
        b.store(b.select(wins, places, b.load(self._place)), self._place)

    def finish(self) -> list[Any]:
        """The result and the number of values, as doubles."""
        b, double = self._builder, ir.DoubleType()
        emit = Instructions(b, lambda node: node)
        best = emit.convert(b.load(self._best), "DOUBLE")
        if self._kind == "sum":
            result = emit.intrinsic("vector.reduce.fadd", double(0), best, returns=double)
        else:
            name = "vector.reduce.fmin" if self._kind == "min" else "vector.reduce.fmax"
            result = emit.intrinsic(name, best, returns=double)
        if self._kind == "argmax":  # the first of equals
            largest = broadcast(b, result)
            places = b.load(self._place)
            places = b.select(
                b.fcmp_ordered("==", best, largest), places, splat(places.type, 2**31 - 1)
            )
            result = b.sitofp(emit.intrinsic("vector.reduce.smin", places, returns=_INT), double)
        count = emit.intrinsic("vector.reduce.add", b.load(self._count), returns=_INT)
        return [result, b.sitofp(count, double)]
