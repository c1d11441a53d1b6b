"""Coordinate descent on a quadratic with an L1 penalty."""

import numpy as np

from actstore.common.arrays import Array
from actstore.queries.engine.kernels import kernel


@kernel
def descend(
    weights: Array,
    slope: Array,
    blocks: Array,
    factors: Array,
    signs: Array,
    costs: Array,
    sweeps: int,
) -> None:
    """Move `weights` [output, unit] to lower slope.d + d.B.d / 2 + costs.|weights + d|.

    B is as in `Quadratic`. `slope` is changed to that at the new weights.
    """
    outputs, units = weights.shape
    along = np.zeros(len(signs))
    curvature = np.empty((outputs, units))
    for k in range(outputs):
        for j in range(units):
            curvature[k, j] = blocks[k % len(blocks), j, j]
            for r in range(len(signs)):
                curvature[k, j] += signs[r] * factors[k, j, r] ** 2
    for _ in range(sweeps):
        for k in range(outputs):
            block, gradients = blocks[k % len(blocks)], slope[k]
            for j in range(units):
                old, second = weights[k, j], curvature[k, j]
                if second <= 0:
                    continue
                gradient, factor = gradients[j], factors[k, j]
                for r in range(len(signs)):
                    gradient += factor[r] * along[r]
                free = old - gradient / second
                weights[k, j] = np.sign(free) * max(abs(free) - costs[j] / second, 0.0)
                change = weights[k, j] - old
                if change != 0:
                    row = block[j]
                    for i in range(units):
                        gradients[i] += change * row[i]
                    for r in range(len(signs)):
                        along[r] += change * signs[r] * factor[r]
    for k in range(outputs):
        for j in range(units):
            for r in range(len(signs)):
                slope[k, j] += factors[k, j, r] * along[r]
