"""The sums of squares and products of a layer's units, from one pass."""

import functools
from typing import Any, NamedTuple

import numpy as np

from actstore.common.arrays import Array
from actstore.queries.analyses import dominance
from actstore.queries.data import Data, require_some, typical
from actstore.queries.engine.row_job import Arrays, RowJob, Units
from actstore.queries.selection.rows import Rows, SelectedRows

# Blocks are multiplied in float32, which is twice as fast and good to about 1e-7 of each variance.
# That will not do if some mixture of the standardised units has less variance than this.
LEAST_VARIANCE = 1e-4
ALWAYS_DOUBLE = 1 << 32  # multiplications


class Scatter(NamedTuple):
    """Sums around the means, over the rows that lack no value. A constant unit has exact zeros."""

    n: int
    mean: Array
    xx: Array  # [unit, unit], or just its diagonal
    xy: Array  # y is the selection's target
    mean_y: float
    yy: float
    lengths: Any = None  # how far the rows lie from the middle, for `dominance`

    @property
    def spread(self) -> Array:
        """Each unit's standard deviation, or 1 if it has none."""
        squares = self.xx if self.xx.ndim == 1 else self.xx.diagonal()
        return np.sqrt(np.where(squares > 0, squares / self.n, 1))


def scatter(data: Data, source: Units, rows: Rows, diagonal: bool = False) -> Scatter:
    width, head = len(source.units), data.head(rows)
    origin, origin_y = typical(source, head.rows), np.sort(head.targets)[head.size // 2]
    for dtype in (np.float32, np.float64):
        if dtype is np.float32 and (diagonal or rows.size * width**2 < ALWAYS_DOUBLE):
            continue
        step = functools.partial(_products, origin, origin_y, dtype, diagonal)
        job = RowJob([source], rows, step, state_bytes=8 * width ** (2 - diagonal))
        data.run(job)
        require_some([source], job.used, rows.size)
        xx, (sums, xy), (sum_y, squares_y), lengths = job.results
        squares = xx.copy() if diagonal else xx.diagonal().copy()
        shift = sums / job.used
        xx -= shift * sums if diagonal else np.outer(shift, sums)
        if dtype is np.float64 or _is_well_conditioned(xx, squares):
            break
    varies = (xx if diagonal else xx.diagonal()) > 1e-12 * squares
    xx *= varies if diagonal else np.outer(varies, varies)
    yy = squares_y - sum_y**2 / job.used
    of_y = origin_y + sum_y / job.used, yy if yy > 1e-12 * squares_y else 0.0
    return Scatter(job.used, origin + shift, xx, (xy - shift * sum_y) * varies, *of_y, lengths)


def _products(
    origin: Array, origin_y: float, dtype: Any, diagonal: bool, block: Array, selected: SelectedRows
) -> Arrays:
    x, y = block.astype(dtype, copy=False), selected.targets - origin_y
    factors = np.array([np.ones(len(x)), y], dtype)
    with np.errstate(over="ignore", invalid="ignore"):  # then it is done again in float64
        x -= origin
        squares = np.einsum("ru,ru->u", x, x) if diagonal else x.T @ x
        lengths = dominance.lengths(np.einsum("ru,ru->r", x, x))
        return squares, factors @ x, np.array([y.sum(), y @ y]), lengths


def _is_well_conditioned(xx: Array, squares: Array) -> bool:
    if not np.isfinite(xx).all():
        return False
    sizes = np.sqrt(np.where(squares > 0, squares, 1))
    try:
        np.linalg.cholesky(xx / np.outer(sizes, sizes) + np.diag((squares == 0) - LEAST_VARIANCE))
    except np.linalg.LinAlgError:
        return False
    return True
