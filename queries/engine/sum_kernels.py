"""The inner loops of sums by group. They read each row at its address, and NaN is missing."""

import numpy as np

from actstore.common.arrays import Array
from actstore.queries.engine import lanes
from actstore.queries.engine.kernels import end_of_run, kernel, load_at, prefetch

ROWS = 16  # of one group, which are added up in registers, while as many more are fetched
UNITS = 16


@kernel
def add_sums(
    like: Array, addresses: Array, groups: Array, sums: Array, counts: Array, missing: Array
) -> bool:
    """Add to sums [group, unit], counts [group] and missing [group, unit]; True if any was."""
    width, size = sums.shape[1], like.itemsize
    whole, any_missing = width - width % UNITS, False
    start = 0
    while start < len(groups):
        end = end_of_run(groups, start, ROWS) if whole else len(groups)
        group = groups[start]
        # `ahead`, `coming`, `line` and `is_close` only say what to prefetch, and change no sum.
        ahead = ROWS if end + ROWS < len(groups) else 0
        coming = np.int64(sums.ctypes.data) + groups[end - 1 + ahead] * sums.strides[0]
        # Memory serves neighbouring rows fastest in order, and scattered ones side by side.
        line = addresses[start + ahead]
        is_close = addresses[end - 1 + ahead] - line == (end - 1 - start) * size * whole
        for unit in range(0, whole, UNITS):
            prefetch(coming + 8 * unit)
            prefetch(coming + 8 * unit + 64)
            total = lanes.repeat(0.0, UNITS)
            for i in range(np.uint64(start), np.uint64(end)):
                prefetch(line if is_close else addresses[i + np.uint64(ahead)] + size * unit)
                line += size * UNITS
                total = lanes.add(total, lanes.read(like, addresses[i] + size * unit, UNITS))
            if lanes.has_nan(total):
                total, any_missing = lanes.repeat(0.0, UNITS), True
                for j in range(start, end):
                    x = lanes.read(like, addresses[j] + size * unit, UNITS)
                    total = lanes.add(total, lanes.count_nans(missing, group, unit, x))
            lanes.add_to(sums, group, unit, total)
        for i in range(np.uint64(start), np.uint64(end)):
            row = np.uint64(groups[i])
            counts[row] += 1
            later = np.int64(i) + ROWS
            if later < len(groups):
                prefetch(addresses[later] + size * width - 1)
                prefetch(np.int64(counts.ctypes.data) + 8 * groups[later])
            for last in range(np.uint64(whole), np.uint64(width)):
                value = load_at(like, addresses[i], last)
                if value == value:
                    sums[row, last] += value
                else:
                    missing[row, last] += 1
                    any_missing = True
        start = end
    return any_missing
