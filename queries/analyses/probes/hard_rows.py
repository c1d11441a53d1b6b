"""The rows that a model of many classes is unsure of, which make up nearly all its curvature.

Most tokens are plainly of one class, and the others lie between two or three. So a product with
the Hessian needs few pairs of a row and a class, and takes a small part of a pass.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from actstore.common.arrays import Array
from actstore.queries.engine.row_job import Arrays

PAIR_BYTES = 16
LEAST_PRODUCTS, MOST_PRODUCTS = 4, 50  # for one step
INEXACT = 0.1  # a step is ready when a product adds under this fraction of the mean gain


class HardRows(NamedTuple):
    x: Array  # float32 [row, unit + 1]: standardised units, then 1
    starts: Array  # where the pairs of each row start, and those of the last end
    classes: Array  # of each pair
    shares: Array  # its probability, over its chance of being drawn and the number of all rows

    def times(self, vector: Array) -> Array:
        """The Hessian of the mean loss, times [class, unit + 1]."""
        from actstore.queries.analyses.probes.pair_products import pair_products

        return pair_products(*self, vector.astype(np.float32))

    def step(
        self, slope: Array, ridge: Array, solve: Callable[[Array], Array]
    ) -> tuple[Array, int]:
        """Newton's step, by conjugate gradients, and how many products it took.

        `slope` includes the penalty's, and `solve` roughly inverts the Hessian plus `ridge`.
        """
        left, step, direction = -slope, np.zeros(slope.shape), np.zeros(slope.shape)
        size, gained = 1.0, 0.0
        for count in range(1, MOST_PRODUCTS + 1):
            solved = solve(left)
            earlier, size = size, float(np.vdot(left, solved))
            direction = solved + size / earlier * direction
            turned = self.times(direction) + ridge * direction
            if not (size > 0 and (bend := np.vdot(direction, turned)) > 0):
                break
            step += size / bend * direction
            left -= size / bend * turned
            gained += (gain := size**2 / bend)
            if count >= LEAST_PRODUCTS and gain < INEXACT * gained / count:
                break
        return step, count

    def blocks(self, classes: int, least: float) -> Array:
        """Each class's own part of the Hessian. Pairs that bend the loss by under `least` only
        count along the diagonal."""
        rows = np.repeat(np.arange(len(self.x)), np.diff(self.starts))
        bends = self.shares * (1 - self.shares / np.bincount(rows, self.shares)[rows])
        width = self.x.shape[1]
        blocks = np.empty((classes, width, width), np.float32)
        for code, block in enumerate(blocks):
            pairs = np.flatnonzero(self.classes == code)
            is_slight = bends[pairs] < least
            sample = self.x[rows[pairs[~is_slight]]]
            sample *= np.sqrt(bends[pairs[~is_slight], None], dtype=np.float32)
            np.matmul(sample.T, sample, out=block)
            block[np.diag_indices(width)] += bends[pairs[is_slight]].sum()
        return blocks


def draw(p: Array, sure: Array, draws: Array, row_bytes: int, room: float) -> Arrays:
    """Draw pairs from probabilities [class, row], with a uniform number for each row.

    A pair that reaches its class's `sure` is always drawn, and a row's likeliest class comes with
    any other. All chances are thinned until the bytes fit in `room`. The answer is the rows, the
    number of pairs of each, the pairs' classes and shares, and what chances were multiplied by.
    """
    top, every, thinned = p.argmax(axis=0), np.arange(p.shape[1]), 1.0
    chances = p / np.minimum(sure[:, None], sure[top])
    chances[top, every] = 0
    chances[top, every] = chances.max(axis=0)
    while True:
        counts = (draws / thinned < chances).sum(axis=0)
        if row_bytes * len(rows := np.flatnonzero(counts)) + PAIR_BYTES * counts.sum() <= room:
            break
        thinned *= 0.8
    places, classes = np.nonzero((draws[rows] / thinned < chances[:, rows]).T)
    pairs = classes, rows[places]
    shares = p[pairs] / np.minimum(thinned * chances[pairs], 1, dtype=np.float64)
    return rows, counts[rows], classes, shares, np.array([thinned])
