"""The type of NumPy arrays, and arithmetic on their sizes."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)
