"""Checking the activations that a caller hands over, a few megabytes at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError

CHUNK_VALUES = 1 << 18

# The least magnitudes that round to infinity.
OVERFLOW = {"float16": 65520.0, "float32": 2.0**128 - 2.0**103}


class Activations:
    """One batch of one layer: a NumPy array, a torch tensor or nested lists, [rows, units]."""

    def __init__(self, name: str, values: Any) -> None:
        self._name = name
        self._is_tensor = hasattr(values, "detach")
        try:
            self._values = values.detach().cpu() if self._is_tensor else _as_array(values)
            kind = self._convert(self._values[:0]).dtype if self._values.ndim else np.dtype(object)
        except (TypeError, ValueError, RuntimeError) as error:
            raise ActstoreError(
                f"Layer {name!r} is not a dense array of numbers ({error}). Pass a NumPy array or "
                "a torch tensor of shape [rows, units]."
            ) from None
        shape = tuple(self._values.shape)
        if len(shape) != 2 or shape[1] == 0:
            raise ActstoreError(
                f"Layer {name!r} has shape {shape}, but must be [rows, units]. Give it one row per "
                "token: flatten any batch dimension and drop the padding."
            )
        if kind.kind not in "fiub":
            raise ActstoreError(f"Layer {name!r} holds {kind} values. Convert them to floats.")
        self.rows: int = shape[0]
        self.units: int = shape[1]

    def chunks(self) -> Iterator[Array]:
        step = max(CHUNK_VALUES // self.units, 1)
        for start in range(0, self.rows, step):
            yield self._convert(self._values[start : start + step])

    def check_range(self, dtype: str, first_row: int) -> None:
        """Refuse values that would be infinite on disk. NaN is fine: it means missing."""
        limit = OVERFLOW[dtype]
        for chunk in self.chunks():
            if not -limit < float(chunk.min()) <= float(chunk.max()) < limit:  # or there is a NaN
                too_large = np.argwhere(np.abs(chunk.astype(np.float64)) >= limit)
                if len(too_large):
                    row, unit = too_large[0]
                    raise self._out_of_range(chunk[row, unit], dtype, first_row + row, unit)
            first_row += len(chunk)

    def _out_of_range(self, value: float, dtype: str, token: int, unit: int) -> ActstoreError:
        if np.isinf(value):
            cause = "Infinite values cannot be stored. Use NaN to mark a missing activation."
        elif dtype == "float16":
            cause = "That overflows float16, which ends at 65504. Store it as float32."
        else:
            cause = "That overflows float32. Scale the values down."
        return ActstoreError(
            f"Layer {self._name!r} has {value} at token {token}, unit {unit}. {cause}"
        )

    def _convert(self, chunk: Any) -> Array:
        if not self._is_tensor:
            masked = np.ma.isMaskedArray(chunk) and chunk.dtype.kind in "fiub"
            return chunk.astype(np.float64).filled(np.nan) if masked else np.asarray(chunk)
        narrow = chunk.is_floating_point() and chunk.element_size() < 4  # NumPy has no bfloat16
        return (chunk.float() if narrow else chunk).numpy()


def _as_array(values: Any) -> Any:
    """Convert to an array. One that lives on disk stays there until it is sliced."""
    lazy = isinstance(getattr(values, "dtype", None), np.dtype) and hasattr(values, "ndim")
    return values if lazy else np.asarray(values)
