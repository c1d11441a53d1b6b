"""The functions that reduce a token's vectors to one number, such as list_sum or a cosine.

Each declares its folds over the elements, and how the number follows from them.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from actstore.common.arrays import Array
from actstore.queries.selection.targets import as_columns
from actstore.queries.vectors.expression import Apply, Expression, cast
from actstore.queries.vectors.program import Program

Fold = tuple[str, Expression]


class RowFunction(NamedTuple):
    folds: Callable[..., Sequence[Fold]]  # from the expression of each argument
    # From their values and counts [fold, row], and the width. NaN is NULL, and an infinity leaves
    # the row to DuckDB.
    finish: Callable[[Array, Array, int], Array]
    arguments: int = 1


def _product(x: Expression, y: Expression) -> Fold:
    return "sum", Apply("*", (cast(x, "DOUBLE"), cast(y, "DOUBLE")), "DOUBLE")


def _of_values(kind: str, finish: Callable[[Array, Array], Array] = lambda x, n: x) -> RowFunction:
    """It skips missing elements, and is NULL if all are."""
    return RowFunction(
        lambda x: [(kind, x)], lambda x, n, _: np.where(n[0] > 0, finish(x[0], n[0]), np.nan)
    )


def _spread(less: int, power: float) -> RowFunction:
    def finish(sums: Array, counts: Array, width: int) -> Array:
        (total, squares), n = sums, counts[0]
        centred = squares - total * total / n
        spread = np.where(centred > 1e-5 * squares, (centred / (n - less)) ** power, np.inf)
        return np.where(n > less, spread, np.nan)

    return RowFunction(lambda x: [("sum", x), _product(x, x)], finish)


def _of_pairs(
    folds: Callable[[Expression, Expression], list[Fold]], finish: Callable[..., Array]
) -> RowFunction:
    """As in DuckDB, a vector must have all its elements or none."""

    def checked(values: Array, counts: Array, width: int) -> Array:
        is_whole, is_null = (counts[-2:] == width), (counts[-2:] == 0)
        result = np.where(is_whole.all(axis=0), finish(*values[:-2]), np.nan)
        return np.where((is_whole | is_null).all(axis=0), result, np.inf)

    return RowFunction(lambda x, y: [*folds(x, y), ("count", x), ("count", y)], checked, 2)


def _cosine(finish: Callable[[Array], Array]) -> RowFunction:
    def cosine(xy: Array, xx: Array, yy: Array) -> Array:
        # Beyond these bounds, DuckDB's products of two floats overflow or vanish.
        is_plain = (xx * yy > 1e-30) & (xx * yy < 1e30) & (xx > 1e-30) & (yy > 1e-30)
        value = np.where(is_plain, finish(np.clip(xy / np.sqrt(xx * yy), -1, 1)), np.inf)
        return np.where((xx == 0) | (yy == 0), np.nan, value)

    return _of_pairs(lambda x, y: [_product(x, y), _product(x, x), _product(y, y)], cosine)


def _squared_difference(x: Expression, y: Expression) -> list[Fold]:
    difference = Apply("-", (x, y), x.type)
    return [_product(difference, difference)]


_DOT = _of_pairs(lambda x, y: [_product(x, y)], lambda xy: xy)
_NEGATIVE_DOT = _of_pairs(lambda x, y: [_product(x, y)], np.negative)

ROW_FUNCTIONS = {
    "top_unit": _of_values("argmax"),
    "list_sum": _of_values("sum"),
    "list_avg": _of_values("sum", np.divide),
    "list_max": _of_values("max"),
    "list_min": _of_values("min"),
    "list_bool_or": _of_values("max"),
    "list_bool_and": _of_values("min"),
    # Without elements, the count is 0 or NULL by whether the list itself is NULL.
    "list_count": RowFunction(
        lambda x: [("count", x)], lambda _, n, w: np.where(n[0], n[0], np.inf)
    ),
    "list_var_pop": _spread(0, 1),
    "list_var_samp": _spread(1, 1),
    "list_stddev_pop": _spread(0, 0.5),
    "list_stddev_samp": _spread(1, 0.5),
    "list_dot_product": _DOT,
    "list_inner_product": _DOT,
    "list_negative_dot_product": _NEGATIVE_DOT,
    "list_negative_inner_product": _NEGATIVE_DOT,
    "list_cosine_similarity": _cosine(lambda cosine: cosine),
    "list_cosine_distance": _cosine(lambda cosine: 1 - cosine),
    "list_distance": _of_pairs(_squared_difference, np.sqrt),
}


class RowNumbers:
    """Functions for DuckDB, which take a struct of the program's columns."""

    def __init__(
        self, function: RowFunction, program: Program, folds: tuple[str, ...], limit: float
    ) -> None:
        self._function, self._program, self._folds, self._limit = function, program, folds, limit
        self._evaluators: dict[int, Any] = {}  # by thread

    def values(self, inputs: pa.Array) -> pa.Array:
        """NULL also for the irregular rows."""
        numbers, irregular = self._compute(inputs)
        return pa.array(numbers, mask=irregular | np.isnan(numbers))

    def is_irregular(self, inputs: pa.Array) -> pa.Array:
        return pa.array(self._compute(inputs)[1])

    def _compute(self, inputs: pa.Array) -> tuple[Array, Array]:
        columns = as_columns(inputs.flatten())
        is_alike = self._program.alike_rows(columns)
        if not is_alike.any():
            return self._fold(columns)
        numbers, irregular = self._fold(columns[:, np.r_[is_alike.argmax(), *np.where(~is_alike)]])
        places = np.where(is_alike, 0, np.cumsum(~is_alike))
        return numbers[places], irregular[places]

    def _fold(self, columns: Array) -> tuple[Array, Array]:
        if (thread := threading.get_ident()) not in self._evaluators:
            self._evaluators[thread] = self._evaluator(len(columns))
        out, irregular = self._evaluators[thread].folds(columns)
        values, counts = out[:, 0], out[:, 1]
        with np.errstate(all="ignore"):
            numbers = self._function.finish(values, counts, self._program.width)
        overflows = (~np.isfinite(values) & (counts > 0)).any(axis=0)
        return numbers, irregular | overflows | (np.abs(numbers) > self._limit)

    def _evaluator(self, columns: int) -> Any:
        from actstore.queries.vectors.evaluator import Evaluator  # which loads LLVM
        from actstore.queries.vectors.sparse_folds import SparseFolds

        if any(vector.is_sparse for vector in self._program.vectors):
            return SparseFolds(self._program, self._folds, columns)
        return Evaluator(self._program, np.arange(self._program.width), self._folds)
