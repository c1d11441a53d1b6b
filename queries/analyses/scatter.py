"""The sums of squares and products of a layer's units, from one pass."""

import functools
from typing import Any, NamedTuple

import numpy as np

from actstore.common.arrays import Array
from actstore.queries.data import Data, require_some, typical
from actstore.queries.engine.row_job import Arrays, RowJob, Units
from actstore.queries.selection.rows import SelectedRows

# Blocks are multiplied in float32, which is twice as fast and good to about 1e-7 of each variance.
# That will not do if some mixture of the standardised units has less variance than this.
LEAST_VARIANCE = 1e-4
ALWAYS_DOUBLE = 1 << 32  # multiplications


class Scatter(NamedTuple):
    """Sums around the means, over the rows that lack no value. A constant unit has exact zeros."""

    whole: Array  # which rows those are
    mean: Array
    xx: Array  # [unit, unit], or just its diagonal
    xy: Array

    @property
    def n(self) -> int:
        return int(self.whole.sum())

    @property
    def spread(self) -> Array:
        """Each unit's standard deviation, or 1 if it has none."""
        squares = self.xx if self.xx.ndim == 1 else self.xx.diagonal()
        return np.sqrt(np.where(squares > 0, squares / self.n, 1))


def scatter(
    data: Data, source: Units, rows: Array, y: Array | None = None, diagonal: bool = False
) -> Scatter:
    width = len(source.units)
    origin = typical(source, rows)
    y = np.zeros(len(rows)) if y is None else y - y.mean()
    selected = SelectedRows.of(rows, targets=y)
    for dtype in (np.float32, np.float64):
        if dtype is np.float32 and (diagonal or len(rows) * width**2 < ALWAYS_DOUBLE):
            continue
        step = functools.partial(_products, origin, dtype, diagonal)
        job = RowJob([source], selected, step, state_bytes=8 * width ** (2 - diagonal))
        data.run(job)
        whole = require_some(job)
        xx, (sums, xy) = job.results
        squares = xx.copy() if diagonal else xx.diagonal().copy()
        shift = sums / whole.sum()
        xx -= shift * sums if diagonal else np.outer(shift, sums)
        if dtype is np.float64 or _is_well_conditioned(xx, squares):
            break
    varies = (xx if diagonal else xx.diagonal()) > 1e-12 * squares
    xx *= varies if diagonal else np.outer(varies, varies)
    return Scatter(whole, origin + shift, xx, (xy - shift * y[whole].sum()) * varies)


def _products(
    origin: Array, dtype: Any, diagonal: bool, block: Array, selected: SelectedRows
) -> Arrays:
    x = block.astype(dtype, copy=False)
    factors = np.array([np.ones(len(x)), selected.targets], dtype)
    with np.errstate(over="ignore", invalid="ignore"):  # then it is done again in float64
        x -= origin
        return np.einsum("ru,ru->u", x, x) if diagonal else x.T @ x, factors @ x


def _is_well_conditioned(xx: Array, squares: Array) -> bool:
    if not np.isfinite(xx).all():
        return False
    sizes = np.sqrt(np.where(squares > 0, squares, 1))
    try:
        np.linalg.cholesky(xx / np.outer(sizes, sizes) + np.diag((squares == 0) - LEAST_VARIANCE))
    except np.linalg.LinAlgError:
        return False
    return True
