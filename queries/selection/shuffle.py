"""A seeded order of more items than fit in memory."""

from collections.abc import Sequence

import numpy as np

from actstore.common.arrays import Array

MOST_HELD = 1 << 23
ROUNDS = 6


def mix(x: Array) -> Array:
    """One step of the SplitMix64 generator."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> 27)) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> 31)


class Shuffle:
    """The numbers below `size` in random order. Up to MOST_HELD, that is NumPy's permutation.

    Beyond, each is computed: a Feistel network permutes the next power of four, and is applied
    again to any number that it leaves out of range.
    """

    def __init__(self, size: int, seed: int | Sequence[int]) -> None:
        self._size, random = size, np.random.default_rng(seed)
        self._held = (
            random.permutation(np.arange(size, dtype=np.int32)) if size <= MOST_HELD else None
        )
        self._keys = random.integers(0, 2**64, ROUNDS, np.uint64)
        self._bits = ((size - 1).bit_length() + 1) // 2

    def __getitem__(self, places: slice) -> Array:
        if self._held is not None:
            return self._held[places].astype(np.int64)
        numbers = self._permuted(np.arange(*places.indices(self._size), dtype=np.uint64))
        while (outside := numbers >= self._size).any():
            numbers[outside] = self._permuted(numbers[outside])
        return numbers.astype(np.int64)

    def _permuted(self, numbers: Array) -> Array:
        mask = (1 << self._bits) - 1
        left, right = numbers >> self._bits, numbers & mask
        for key in self._keys:
            left, right = right, left ^ (mix(right ^ key) & mask)
        return left << self._bits | right
