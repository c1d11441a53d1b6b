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
    tolerance: float,
) -> None:
    """Move `weights` [output, unit] to lower slope.d + d.B.d / 2 + costs.|weights + d|.

    B is `blocks` [output or 1, unit, unit] along the diagonal, plus the outer product of each of
    `factors` [output, unit, factor] with itself, times its sign. This ends when a sweep over all
    weights gains under the fraction `tolerance` of what has been gained.
    """
    outputs, units = weights.shape
    slope, along = slope.copy(), np.zeros(len(signs))
    curvature = np.empty((outputs, units))
    for k in range(outputs):
        for j in range(units):
            curvature[k, j] = blocks[k % len(blocks), j, j] + (signs * factors[k, j] ** 2).sum()
    total, with_zeros = 0.0, True
    for sweep in range(sweeps):
        gain = 0.0
        for k in range(outputs):
            block, gradients = blocks[k % len(blocks)], slope[k]
            for j in range(units):
                old, second = weights[k, j], curvature[k, j]
                if second <= 0 or not (with_zeros or old != 0):
                    continue
                gradient, factor = gradients[j], factors[k, j]
                for r in range(len(signs)):
                    gradient += factor[r] * along[r]
                free = old - gradient / second
                weights[k, j] = np.sign(free) * max(abs(free) - costs[j] / second, 0.0)
                change = weights[k, j] - old
                if change != 0:
                    gain += second * change * change
                    row = block[j]
                    for i in range(units):
                        gradients[i] += change * row[i]
                    for r in range(len(signs)):
                        along[r] += change * signs[r] * factor[r]
        total += gain
        settled = gain <= tolerance * total
        if settled and with_zeros:
            break
        with_zeros = settled or sweep % 10 == 9
