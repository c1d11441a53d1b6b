"""The Hessian of a logistic model of many classes times a vector, from some pairs alone."""

import numpy as np

from actstore.common.arrays import Array
from actstore.queries.engine.kernels import kernel


@kernel
def pair_products(x: Array, starts: Array, classes: Array, shares: Array, vector: Array) -> Array:
    """`vector` and the answer are [class, unit]. The rest is as in `HardRows`."""
    product, logits = np.zeros(vector.shape, np.float32), np.empty(len(vector))
    for number in range(len(x)):
        row, first, stop = x[number], starts[number], starts[number + 1]
        mean = total = 0.0
        for pair in range(first, stop):
            logits[pair - first] = np.dot(row, vector[classes[pair]])
            mean += shares[pair] * logits[pair - first]
            total += shares[pair]
        for pair in range(first, stop):
            factor = np.float32(shares[pair] * (logits[pair - first] - mean / total))
            sums = product[classes[pair]]
            for unit in range(len(row)):
                sums[unit] += factor * row[unit]
    return product
