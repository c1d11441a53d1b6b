"""Solving with the Hessian of each output, or with one that all outputs share."""

import numpy as np
import scipy.linalg

from actstore.common.arrays import Array

DAMPING = 1e-5


class Hessians:
    """`blocks` [output or 1, unit, unit] are for a loss whose outputs have `bend` in all."""

    def __init__(self, blocks: Array, bend: float) -> None:
        self.blocks, self.bend = blocks, bend
        self._ridge, self._factors = np.empty(0), list[Array]()
        for block in blocks:
            block[np.diag_indices_from(block)] += DAMPING * block.diagonal().max() + 1e-15

    def scale_to(self, bend: float) -> None:
        self.blocks *= bend / self.bend
        self.bend, self._factors = bend, []

    def solve(self, vectors: Array, ridge: Array) -> Array:
        """Solve for [output, unit], after adding `ridge` to the diagonals."""
        if not self._factors or not np.array_equal(ridge, self._ridge):
            self._ridge, self._factors = ridge, []  # to free their memory first
            self._factors = [_factored(block, ridge) for block in self.blocks]
        parts = np.split(vectors, len(self._factors))
        return np.vstack(list(map(_solved, self._factors, parts)), dtype=np.float64)


def _factored(block: Array, ridge: Array) -> Array:
    matrix = block.copy().T  # it is symmetric, and LAPACK then needs no further copy
    matrix[np.diag_indices_from(matrix)] += ridge
    try:
        return scipy.linalg.cho_factor(matrix, True, overwrite_a=True, check_finite=False)[0]
    except np.linalg.LinAlgError:  # from rounding, if many units are nearly the same
        return _factored(block, 10 * ridge + 10 * DAMPING * block.diagonal())


def _solved(factor: Array, vectors: Array) -> Array:
    if len(vectors) == 1:  # for which LAPACK takes several times as long
        solve = scipy.linalg.get_blas_funcs("trsv", [factor])
        return solve(factor, solve(factor, vectors[0], lower=1), lower=1, trans=1)[None]
    return scipy.linalg.cho_solve((factor, True), vectors.T, check_finite=False).T
