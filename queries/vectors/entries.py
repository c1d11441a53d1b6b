"""Running a program on the entries of sparse vectors, and what it makes of the zeros between."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from actstore.common.arrays import Array
from actstore.queries.vectors.expression import (
    STRICT,
    Apply,
    Column,
    Element,
    Expression,
    columns_read,
)
from actstore.queries.vectors.program import Irregular, Program

# These give 0 or NULL if their first operand is 0. A division by 0 is irregular.
_KEEP_ZERO = frozenset({"/", "cast", "fabs", "neg", "present", "sign", "sqrt"})


class EntryEvaluator:
    """Runs a program on flat arrays, which have an item of each input for each entry."""

    def __init__(self, program: Program) -> None:
        self._program, self._dtype = program, program.dtype
        self.columns = sorted(set().union(*map(columns_read, program.outputs)))
        self._outputs = tuple(map(self._flatten, program.outputs))
        self._constants = np.array(program.constants, np.float64)
        self._kernels: dict[tuple[int, ...], Callable[..., None]] = {}

    def _flatten(self, node: Expression) -> Expression:
        """The expression with each column as one more vector."""
        if isinstance(node, Column):
            return Element(len(self._program.vectors) + self.columns.index(node.column), node.type)
        if isinstance(node, Apply):
            return replace(node, operands=tuple(map(self._flatten, node.operands)))
        return node

    def __call__(self, elements: list[Array], numbers: list[Array]) -> Array:
        """[output, entry] from each vector's elements and each of `columns`. Raises Irregular."""
        from actstore.queries.vectors.compiler import Signature, compile_kernel, reads_half

        inputs = [
            np.ascontiguousarray(given, None if given.itemsize > 2 or reads_half() else np.float32)
            for given in (*elements, *numbers)
        ]
        count, irregular = len(inputs[0]), np.zeros(1, bool)
        out = np.empty((len(self._outputs), count), self._dtype)
        if (sizes := tuple(given.itemsize for given in inputs)) not in self._kernels:
            signature = Signature(self._outputs, sizes, "store", (), out.itemsize)
            self._kernels[sizes] = compile_kernel(signature)
        # To the kernel, the entries are one row with one segment.
        table = np.array([0, count, *[0] * len(inputs)], np.int64)
        addresses = np.array([given.ctypes.data for given in inputs], np.int64)
        arrays = table, addresses, self._constants, irregular, out
        segments, rows, constants, flags, result = (array.ctypes.data for array in arrays)
        self._kernels[sizes](1, 1, count, segments, rows, 0, constants, 0, flags, result, 0, 0)
        if irregular[0]:
            raise Irregular
        return out


def fill_value(program: Program | None) -> float | None:
    """The one number that a program can make of a zero or of a missing row, if not NULL.

    It is NaN if the program makes NULL of them all, and None if there may be several numbers.
    """
    if program is None:
        return 0.0
    if len(program.outputs) > 1 or len(program.vectors) > 1:
        return None
    zero, null = (_possible(program, program.outputs[0], x) for x in (0.0, math.nan))
    found = _either(zero, null)
    return None if found is None or len(found) > 1 else next(iter(found), math.nan)


def _possible(program: Program, node: Expression, x: float) -> set[float] | None:
    """The values other than NULL that `node` may have where the vector is x. None means any."""
    if not columns_read(node):
        try:
            evaluate = EntryEvaluator(replace(program, outputs=(node,)))
            value = evaluate([np.array([x], np.float32)], []).item()
        except Irregular:
            return None
        return set() if math.isnan(value) else {value}
    if not isinstance(node, Apply):
        return None
    operator, first = node.operator, _possible(program, node.operands[0], x)
    if operator == "if":
        branches = node.operands[2:] if _is_zero(first) else node.operands[1:]
        return _either(*(_possible(program, branch, x) for branch in branches))
    operands = [first, *(_possible(program, operand, x) for operand in node.operands[1:])]
    if operator in STRICT and set() in operands:
        return set()
    if operator in ("*", "and"):
        return {0.0} if any(map(_is_zero, operands)) else None
    return {0.0} if operator in _KEEP_ZERO and _is_zero(first) else None


def _is_zero(values: set[float] | None) -> bool:
    return values is not None and values <= {0.0}


def _either(*options: set[float] | None) -> set[float] | None:
    return None if None in options else set().union(*filter(None, options))
