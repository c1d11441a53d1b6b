"""A unit's best tokens, from the index that its kind of layer has."""

from collections.abc import Callable
from functools import partial

import numpy as np

from actstore.common.arrays import Array
from actstore.queries.vectors.sparse_source import are_few, best_of_units
from actstore.store.layers.layer import Layer
from actstore.store.layers.sparse.layer import SparseLayer

# Gives the `values` and `ids` [unit, rank] that the reduction Top would give for all rows.
Best = Callable[[], tuple[Array, Array]]


def indexed_best(layer: Layer, units: Array, k: int, largest: bool) -> Best | None:
    """None if it takes a scan. A dense layer's lists are read at once, to see if they will do."""
    if isinstance(layer, SparseLayer):
        is_quick = len(units) == 1 or are_few(layer, units)
        return partial(best_of_units, layer, units, k, largest) if is_quick else None
    values, ids = [], []
    for extremes in layer.extremes(units):
        ranked = extremes.highest if largest else extremes.lowest
        if len(ranked.rows) < k:
            return None
        values.append(ranked.values[:k].astype(np.float64))
        ids.append(ranked.rows[:k].astype(np.float64))
    return (lambda: (np.array(values), np.array(ids))) if 0 < len(ids) == len(units) else None
