"""The entries of a sparse layer as Arrow lists, and as the arrays of SciPy's .npz files."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa

from actstore.common.arrays import Array
from actstore.store.layers.sparse_tile import SparseTile

CSR_NAMES = "format", "shape", "_is_array", "indptr", "indices", "data", "missing"


class Member(NamedTuple):
    """An array for an .npz file, whose bytes can be read from `content`."""

    name: str
    dtype: np.dtype[Any]
    length: int
    content: IO[bytes]


def entry_lists(tile: SparseTile, units: Array) -> pa.Array:
    """For each row a list of {unit, value}, or NULL. The tile's unit n is called `units[n]`."""
    values = pa.array(tile.values.astype(np.float32), from_pandas=True)
    numbers = pa.array(units[tile.units].astype(np.int32))
    entries = pa.StructArray.from_arrays([numbers, values], ["unit", "value"])
    starts = tile.starts.astype(np.int64)
    return pa.LargeListArray.from_arrays(starts, entries, mask=pa.array(tile.missing))


def csr_header(rows: int, units: int) -> dict[str, Array]:
    """The small arrays by which `scipy.sparse.load_npz` knows a csr_array."""
    return {
        "format": np.array(b"csr"),
        "shape": np.array([rows, units]),
        "_is_array": np.array(True),
    }


def csr_members(tiles: Iterable[SparseTile], folder: Path) -> Iterator[Member]:
    """The long arrays of these rows. They wait in `folder`, as each needs its length first."""
    dtypes = {"indptr": "<i8", "indices": "<i4", "data": "<f4", "missing": "?"}
    with ExitStack() as stack:
        files = {name: stack.enter_context(tempfile.TemporaryFile(dir=folder)) for name in dtypes}
        files["indptr"].write(bytes(8))
        entries = 0
        for starts, units, values, missing in tiles:
            arrays = starts[1:].astype(np.int64) + entries, units, values, missing
            for name, array in zip(dtypes, arrays, strict=True):
                files[name].write(array.astype(dtypes[name]).tobytes())
            entries += len(values)
        for name, file in files.items():
            dtype, size = np.dtype(dtypes[name]), file.tell()
            file.seek(0)
            yield Member(name, dtype, size // dtype.itemsize, file)
