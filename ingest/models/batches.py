"""Grouping sequences of like length."""

import math
from collections.abc import Iterator

import numpy as np

from actstore.common.arrays import Array


def batch_by_length(
    lengths: Array, budget: int, padding: float = math.inf, alone_from: float = math.inf
) -> Iterator[list[int]]:
    """Yield batches of indices, each with at most `budget` tokens and `padding` of padding.

    A sequence of `alone_from` tokens or more has a batch to itself.
    """
    batch: list[int] = []
    real = 0
    for index in np.argsort(lengths, kind="stable").tolist():
        length = int(lengths[index])
        is_full = (len(batch) + 1) * length > budget or len(batch) * length - real > padding
        if batch and (is_full or length >= alone_from):
            yield batch
            batch, real = [], 0
        batch.append(index)
        real += length
    if batch:
        yield batch
