"""Sorting the entries of a shard by unit, in bounded memory."""

import itertools
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from actstore.common import settings
from actstore.store.format.layout import SparseLayout
from actstore.store.layers.sparse.encoding import Block
from actstore.store.layers.sparse_tile import SparseTile


def sorted_by_unit(
    tiles: Callable[[], Iterable[SparseTile]], layout: SparseLayout
) -> Iterator[tuple[range, Block]]:
    """Ranges of units that cover all, each with its entries. Each range calls `tiles` again."""
    from scipy.sparse import csr_array

    width, most = layout.spec.units, settings.sizes.index_sort_entries
    ends = sum(np.bincount(tile.units, minlength=width) for tile in tiles())
    ends = np.cumsum(ends)
    cuts = np.unique([0, *ends.searchsorted(np.arange(most, ends[-1], most), "right"), width])
    for first, stop in itertools.pairwise(cuts.tolist()):
        rows = SparseTile.concatenate([tile.units_between(first, stop) for tile in tiles()])
        bits = rows.values.view(f"u{layout.dtype.itemsize}")  # SciPy has no float16
        arrays = bits, rows.units.astype(np.int32) - first, rows.starts.astype(np.int32)
        matrix = csr_array(arrays, (rows.rows, stop - first)).tocsc()
        del rows, bits, arrays
        positions = np.repeat(np.arange(first, stop) * layout.shard_rows, np.diff(matrix.indptr))
        positions += matrix.indices
        yield range(first, stop), Block(positions, matrix.data.view(layout.dtype))
