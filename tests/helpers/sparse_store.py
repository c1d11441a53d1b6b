"""A small sparse layer with known values: common and rare units, empty and missing rows, NaNs."""

import re
from pathlib import Path

import numpy as np
from scipy import sparse

import actstore

_random = np.random.default_rng(0)
_fires = _random.random((70, 40)) < 1 / np.arange(1, 41)
VALUES = (_fires * _random.choice([-2, 0.5, 1, 3.25, 7], _fires.shape)).astype(np.float32)
VALUES[:, 39] = VALUES[8:16] = 0
VALUES[[4, 23, 24, 69]] = VALUES[30, 2] = np.nan


def write(path, values=VALUES, **options):
    """Store the values as the sparse layer `f` and the dense layer `x`."""
    with actstore.create(path, **options) as writer:
        for batch in np.array_split(values, 3):
            tokens = {"n": writer.rows + np.arange(len(batch))}
            writer.append(tokens, {"f": sparse.csr_array(batch), "x": batch})
    return path


def dense(tile, units=VALUES.shape[1]):
    """A SparseTile as an array, by way of SciPy."""
    arrays = tile.values.astype(np.float32), tile.units, tile.starts
    values = sparse.csr_array(arrays, (len(tile.missing), units)).toarray()
    values[tile.missing] = np.nan
    return values


def by_the_recipe(store, name="f"):
    """A sparse layer as an array, read by the code in docs/format.md."""
    page = (Path(__file__).parents[2] / "docs" / "format.md").read_text()
    (code,) = (b for b in re.findall(r"(?s)```python\n(.*?)```", page) if "def read_sparse" in b)
    exec(code, names := {})
    matrix, missing = names["read_sparse"](store, name)
    return np.where(missing[:, None], np.float32(np.nan), matrix.toarray())
