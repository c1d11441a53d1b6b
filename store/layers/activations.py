"""Checking the activations that a caller hands over, a few megabytes at a time."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError
from actstore.store.format.manifest import MAX_UNITS
from actstore.store.layers.sparse_tile import SparseTile

CHUNK_VALUES = 1 << 18

# The least magnitudes that round to infinity.
OVERFLOW = {"float16": 65520.0, "float32": 2.0**128 - 2.0**103}
OVERFLOW |= {"bfloat16": OVERFLOW["float32"] - 2.0**119, "int8": OVERFLOW["float32"]}


def is_sparse(values: Any) -> bool:
    """Whether this is a sparse array of SciPy's, or a sparse tensor."""
    if hasattr(values, "detach"):
        return "sparse" in str(getattr(values, "layout", ""))
    return hasattr(values, "tocsr")


def as_activations(name: str, values: Any) -> "Activations":
    """Take an array, a tensor or nested lists [rows, units], dense or sparse."""
    if isinstance(values, Activations):
        return values
    if is_sparse(values):
        return SparseActivations.of(name, values)
    return DenseActivations(name, values)


class Activations(ABC):
    """One batch of one layer. Every kind of layer can be written from every kind of batch."""

    is_sparse = False

    def __init__(self, name: str, shape: tuple[int, ...]) -> None:
        self.name, self.shape = name, shape
        self.rows, self.units = shape

    @abstractmethod
    def __getitem__(self, rows: slice) -> "Activations": ...

    @abstractmethod
    def chunks(self) -> Iterator["Activations"]:
        """The batch in pieces of a few megabytes."""

    @abstractmethod
    def arrays(self) -> Iterator[Array]:
        """The batch as arrays [rows, units] of a few megabytes."""

    @abstractmethod
    def sparse_tiles(self) -> Iterator[SparseTile]:
        """The batch as sparse rows, a few megabytes at a time. Some entries may be zero."""

    @abstractmethod
    def overflow(self, dtype: str) -> tuple[int, int, Any] | None:
        """The row, unit and value of the first that would be infinite in this type, if any."""

    def check_range(self, dtype: str, tokens: int | Array) -> None:
        """Refuse values that would be infinite on disk. NaN is fine: it means missing.

        `tokens` is the id of the first row, or of each.
        """
        if (found := self.overflow(dtype)) is None:
            return
        row, unit, value = found
        if np.isinf(value):
            cause = "Infinite values cannot be stored. Use NaN to mark a missing activation."
        elif dtype == "float16":
            cause = "That overflows float16, which ends at 65504. Store it as float32."
        else:
            cause = f"That overflows {dtype}. Scale the values down."
        token = tokens[row] if isinstance(tokens, np.ndarray) else tokens + row
        raise ActstoreError(
            f"Layer {self.name!r} has {value} at token {token}, unit {unit}. {cause}"
        )

    def _dense_slices(self) -> Iterator[slice]:
        step = max(CHUNK_VALUES // self.units, 1)
        return (slice(start, start + step) for start in range(0, self.rows, step))


class DenseActivations(Activations):
    def __init__(self, name: str, values: Any) -> None:
        try:
            self._values = values.detach().cpu() if hasattr(values, "detach") else _as_array(values)
            dtype = _to_numpy(self._values[:0]).dtype if self._values.ndim else np.dtype(object)
        except (TypeError, ValueError, RuntimeError) as error:
            raise ActstoreError(
                f"Layer {name!r} is not a dense array of numbers ({error}). Pass a NumPy array or "
                "a torch tensor of shape [rows, units]."
            ) from None
        _check_shape(name, tuple(self._values.shape))
        _check_dtype(name, dtype)
        super().__init__(name, tuple(self._values.shape))

    def __getitem__(self, rows: slice) -> Activations:
        return DenseActivations(self.name, self._values[rows])

    def chunks(self) -> Iterator[Activations]:
        return (DenseActivations(self.name, array) for array in self.arrays())

    def arrays(self) -> Iterator[Array]:
        return (_to_numpy(self._values[rows]) for rows in self._dense_slices())

    def sparse_tiles(self) -> Iterator[SparseTile]:
        return map(SparseTile.of_array, self.arrays())

    def overflow(self, dtype: str) -> tuple[int, int, Any] | None:
        for rows, array in zip(self._dense_slices(), self.arrays(), strict=True):
            if (place := _first_overflow(array, dtype)) is not None:
                row, unit = divmod(place, self.units)
                return rows.start + row, unit, array[row, unit]
        return None


class SparseActivations(Activations):
    is_sparse = True

    def __init__(self, name: str, tile: SparseTile, units: int) -> None:
        super().__init__(name, (tile.rows, units))
        self.tile, self.dtype = tile, tile.values.dtype

    @classmethod
    def of(cls, name: str, values: Any, missing: Array | None = None) -> "SparseActivations":
        """From a sparse array or tensor in any format. Repeated entries are added up.

        The rows that `missing` marks are NULL as a whole, whatever they hold.
        """
        _check_shape(name, tuple(values.shape))
        if values.shape[1] > MAX_UNITS:
            raise ActstoreError(
                f"Layer {name!r} has {values.shape[1]:,} units, and the most is {MAX_UNITS:,}. "
                "Split it into several layers."
            )
        try:
            matrix = _to_csr(values)
        except (TypeError, ValueError, RuntimeError, IndexError) as error:
            raise ActstoreError(
                f"Layer {name!r} is not a valid sparse array ({error}). Pass a SciPy sparse array "
                "or a sparse torch tensor of shape [rows, units]."
            ) from None
        _check_dtype(name, matrix.dtype)
        missing = np.zeros(matrix.shape[0], bool) if missing is None else missing
        tile = SparseTile(matrix.indptr, matrix.indices, matrix.data, missing)
        if missing.any():
            tile = tile.keep(~missing[tile.entry_rows()])
        return cls(name, tile, matrix.shape[1])

    def __getitem__(self, rows: slice) -> "SparseActivations":
        first, stop, _ = rows.indices(self.rows)
        return SparseActivations(self.name, self.tile.between(first, stop), self.units)

    def chunks(self) -> Iterator["SparseActivations"]:
        starts = self.tile.starts
        marks = np.arange(CHUNK_VALUES, int(starts[-1]), CHUNK_VALUES).astype(starts.dtype)
        cuts = np.unique([0, *starts.searchsorted(marks), self.rows])
        return (self[first:stop] for first, stop in itertools.pairwise(cuts))

    def arrays(self) -> Iterator[Array]:
        dtype = np.promote_types(self.tile.values.dtype, np.float32)
        for rows in self._dense_slices():
            tile = self[rows].tile
            yield tile.fill(np.zeros((tile.rows, self.units), dtype))

    def sparse_tiles(self) -> Iterator[SparseTile]:
        return (chunk.tile for chunk in self.chunks())

    def overflow(self, dtype: str) -> tuple[int, int, Any] | None:
        starts, units, values, _ = self.tile
        for first in range(0, len(values), CHUNK_VALUES):
            if (place := _first_overflow(values[first : first + CHUNK_VALUES], dtype)) is not None:
                entry = first + place
                return int(starts.searchsorted(entry, "right")) - 1, units[entry], values[entry]
        return None


def _check_shape(name: str, shape: tuple[int, ...]) -> None:
    if len(shape) != 2 or shape[1] == 0:
        raise ActstoreError(
            f"Layer {name!r} has shape {shape}, but must be [rows, units]. Give it one row per "
            "token: flatten any batch dimension and drop the padding."
        )


def _check_dtype(name: str, dtype: np.dtype) -> None:
    if dtype.kind not in "fiub":
        raise ActstoreError(f"Layer {name!r} holds {dtype} values. Convert them to floats.")


def _first_overflow(values: Array, dtype: str) -> int | None:
    limit = OVERFLOW[dtype]
    if -limit < float(values.min()) <= float(values.max()) < limit:  # false with a NaN, too
        return None
    too_large = np.flatnonzero(np.abs(values.astype(np.float64)) >= limit)
    return int(too_large[0]) if len(too_large) else None


def _as_array(values: Any) -> Any:
    """Convert to an array. One that lives on disk stays there until it is sliced."""
    lazy = isinstance(getattr(values, "dtype", None), np.dtype) and hasattr(values, "ndim")
    return values if lazy else np.asarray(values)


def _to_numpy(values: Any) -> Array:
    if not hasattr(values, "detach"):
        masked = np.ma.isMaskedArray(values) and values.dtype.kind in "fiub"
        return values.astype(np.float64).filled(np.nan) if masked else np.asarray(values)
    narrow = values.is_floating_point() and values.element_size() < 4  # NumPy has no bfloat16
    return (values.float() if narrow else values).numpy()


def _to_csr(values: Any) -> Any:
    """A checked csr_array with sorted, distinct entries. `values` is left as it is."""
    from scipy import sparse

    if hasattr(values, "detach"):
        values = _from_torch(values.detach().cpu())
    elif not sparse.issparse(values):
        values = values.tocsr()
    if values.dtype == np.float16:  # which SciPy can hold, but not convert
        values = values.copy()
        values.data = values.data.astype(np.float32)
    if hasattr(values, "check_format"):  # SciPy's conversions trust the indices
        values = type(values)(values)
        values.check_format()
    matrix = sparse.csr_array(values)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def _from_torch(tensor: Any) -> Any:
    from scipy import sparse

    if tensor.dense_dim():
        raise ValueError("only one of its dimensions is sparse")
    if str(tensor.layout) == "torch.sparse_csr":
        arrays = tensor.values(), tensor.col_indices(), tensor.crow_indices()
        return sparse.csr_array(tuple(map(_to_numpy, arrays)), tuple(tensor.shape))
    tensor = tensor.to_sparse_coo()  # these two methods do not need it to be coalesced
    entries = _to_numpy(tensor._values()), tuple(tensor._indices().numpy())
    return sparse.coo_array(entries, tuple(tensor.shape))
