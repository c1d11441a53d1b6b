"""Compiled inner loops over a tile of attention. Import them late, since they load numba."""

import numpy as np

from actstore.common.arrays import Array
from actstore.queries.engine.kernels import kernel
from actstore.store.format.layout import SPECIAL


@kernel
def keys_of(keys: Array, firsts: Array, lengths: Array) -> Array:
    found, done = np.empty(lengths.sum(), np.int32), 0
    for number, first in enumerate(firsts):
        for pair in range(first, first + lengths[number]):
            found[done] = keys[pair]
            done += 1
    return found


@kernel
def choose(
    keys: Array, values: Array, firsts: Array, lengths: Array, mask: Array, heads: Array, rows: int
) -> tuple[Array, Array, Array, Array]:
    """How many weights each slice gives, and their heads, keys and values.

    `values` are the weights' bits, and negative where they were dropped. `rows` is one of `Rows`.
    """
    most = (2 * len(firsts) if rows else mask.sum()) * len(heads)
    counts, units = np.zeros(len(firsts), np.int64), np.empty(most, np.int64)
    found, weights = np.empty(most, np.int32), np.empty(most, values.dtype)
    best, where = np.empty(values.shape[1], np.int32), np.empty(values.shape[1], np.int32)
    done = seen = 0
    for number in range(len(firsts)):
        before, special = done, -1
        best[:] = -1
        for pair in range(firsts[number], firsts[number] + lengths[number]):
            seen += 1
            if not mask[seen - 1]:
                continue
            key, line = keys[pair], values[pair]
            if not rows:
                for head in heads:
                    if line[head] >= 0:
                        units[done], found[done], weights[done] = head, key, line[head]
                        done += 1
            elif key == SPECIAL:
                special = pair
            else:
                for head in range(len(best)):
                    is_better = line[head] > best[head]
                    where[head] = key if is_better else where[head]
                    best[head] = line[head] if is_better else best[head]
        if rows:
            for head in heads:
                if special >= 0 and values[special, head] >= 0 and (rows == 2 or best[head] < 0):
                    units[done], found[done], weights[done] = head, SPECIAL, values[special, head]
                    done += 1
                if best[head] >= 0:
                    units[done], found[done], weights[done] = head, where[head], best[head]
                    done += 1
        counts[number] = done - before
    return counts, units[:done], found[:done], weights[:done]
