"""The loss of a logistic model of two classes, from one reading of each row."""

import math

import numpy as np

from actstore.common.arrays import Array
from actstore.queries.engine.kernels import kernel


@kernel
def binary_loss(x: Array, is_later: Array, weights: Array, intercept: float) -> tuple[Array, Array]:
    """The sums of the loss, the hits, p (1 - p) and the errors; and the slope for each unit.

    Two matrix products would each fetch all of `x` from memory, which is what takes the time.
    """
    totals, slope = np.zeros(4), np.zeros(x.shape[1], np.float32)
    for number in range(len(x)):
        row, sign = x[number], 1.0 if is_later[number] else -1.0
        logit = np.dot(row, weights) + intercept
        odds = math.exp(-min(abs(logit), 50.0))  # tinier numbers make float32 very slow
        error = -sign * (odds if sign * logit > 0 else 1.0) / (1 + odds)
        totals[0] += math.log1p(odds) + max(-sign * logit, 0.0)
        totals[1] += (logit > 0) == is_later[number]
        totals[2] += odds / (1 + odds) ** 2
        totals[3] += error
        factor = np.float32(error)
        for unit in range(len(row)):
            slope[unit] += factor * row[unit]
    return totals, slope
