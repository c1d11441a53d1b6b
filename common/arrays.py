"""The type of NumPy arrays, and arithmetic on their sizes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def as_array(numbers: range) -> Array:
    """np.array would take the numbers one by one."""
    return np.arange(numbers.start, numbers.stop, numbers.step)
