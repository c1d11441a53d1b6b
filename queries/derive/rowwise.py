"""Checking that a user's function treats each row alone, and so may be run block by block."""

from collections.abc import Callable

import numpy as np

from actstore.common.arrays import Array

SAMPLE_ROWS = 128


def draw_sample(rows: int) -> Array:
    """The rows of a block to try the function on, in random order. At most half of them."""
    size = min(SAMPLE_ROWS, (rows + 1) // 2)
    return np.random.default_rng(rows).choice(rows, size, replace=False)


def is_rowwise(function: Callable[[Array], Array], sample: Array, expected: Array) -> bool:
    """Whether `function` gives `sample` the values `expected` that it got in its whole block.

    Two trials. Away from their block, the rows must get about the same values: only about,
    because a batch of another size is rounded differently. Then half of the rows are replaced,
    which leaves the rounding of the others as it was, so that even a faint dependence shows.
    """
    alone = function(sample.copy())
    if alone.shape != expected.shape or _distance(alone, expected) > _rounding(expected):
        return False
    kept, replaced = np.array_split(np.random.default_rng(0).permutation(len(sample)), 2)
    mixed = sample.copy()
    mixed[replaced] = sample[kept[: len(replaced)]]
    change = _distance(function(mixed)[kept], alone[kept])
    # A function that draws random numbers differs even from itself.
    return change <= 1e-5 or change <= 3 * _distance(function(sample.copy()), alone)


def _rounding(values: Array) -> float:
    """The distance that rounding may cause, in types as narrow as bfloat16."""
    return 0.02 if values.dtype.kind == "f" else 0.05


def _distance(found: Array, expected: Array) -> float:
    """The relative error of numbers, or the fraction of other values that differ."""
    if expected.dtype.kind != "f":
        return float(np.mean(found != expected))
    if np.mean(np.isfinite(found) != np.isfinite(expected)) > 0.05:
        return np.inf
    found, expected = (
        np.nan_to_num(x.astype(float), posinf=0, neginf=0) for x in (found, expected)
    )
    return float(np.abs(found - expected).sum() / (np.abs(expected).sum() or 1))
