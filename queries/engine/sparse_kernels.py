"""Compiled inner loops over `Entries`, whose four arrays are the first arguments of each.

The last of those, `filled`, says of each row whether its other units hold the fill value or NULL.
"""

import numpy as np

from actstore.common.arrays import Array
from actstore.queries.engine.kernels import inline, kernel, load

# The items of a unit's state in `add_moments`: sums around its first x and y.
N, X0, Y0, X, Y, XX, YY, XY = range(8)


@inline
def _entries(starts: Array, row: int) -> range:
    """The places of a row's entries. numba checks a signed index for being negative."""
    return range(np.uint64(starts[row]), np.uint64(starts[row + 1]))


@kernel
def gather(
    starts: Array, units: Array, values: Array, rows: Array, columns: Array
) -> tuple[Array, Array, Array]:
    """The entries of these rows, with `columns[unit]` for each unit. Those of -1 are left out."""
    most = 1
    for row in rows:
        most += starts[row + 1] - starts[row]
    ends = np.zeros(len(rows) + 1, np.int64)
    places, kept, count = np.empty(most, units.dtype), np.empty(most, values.dtype), 0
    for i in range(len(rows)):
        for entry in _entries(starts, rows[i]):
            column = columns[units[entry]]
            places[count], kept[count] = column, values[entry]
            count += column >= 0
        ends[i + 1] = count
    return ends, places[:count], kept[:count]


@kernel
def add_sums(
    starts: Array,
    columns: Array,
    values: Array,
    filled: Array,
    groups: Array,
    sums: Array,
    counts: Array,
    missing: Array,
) -> bool:
    """Add the entries to sums [group, unit]. A unit has `counts - missing` values.

    True if `missing` changed.
    """
    changed = False
    for row in range(len(groups)):
        total, absent, is_filled = sums[groups[row]], missing[groups[row]], filled[row]
        counts[groups[row]] += is_filled
        for entry in _entries(starts, row):
            x = load(values[entry])
            if x == x:
                total[columns[entry]] += x
            if is_filled != (x == x):
                absent[columns[entry]] += 1 if is_filled else -1
                changed = True
    return changed


@kernel
def count_entries(
    starts: Array, columns: Array, filled: Array, groups: Array, counts: Array
) -> None:
    """Count the entries of filled rows in counts [group, unit]."""
    for row in range(len(groups)):
        if filled[row]:
            line = counts[groups[row]]
            for entry in _entries(starts, row):
                line[columns[entry]] += 1


@kernel
def add_moments(
    starts: Array,
    columns: Array,
    values: Array,
    filled: Array,
    groups: Array,
    y: Array,
    entries: Array,
    totals: Array,
    gaps: Array,
) -> None:
    """Add to the sums of each unit's entries [group, unit, 8], and to those of the target.

    `totals` [group, 4] has the count, the sum and the sum of squares of y over the filled rows,
    around its last item. Less `gaps` [group, unit, 3], they cover the rows where a unit is known.
    """
    for row in range(len(groups)):
        group, target, is_filled = groups[row], y[row], filled[row]
        if np.isnan(totals[group, 3]) and (is_filled or starts[row] < starts[row + 1]):
            totals[group, 3] = target
        shifted = target - totals[group, 3]
        if is_filled:
            totals[group, 0] += 1
            totals[group, 1] += shifted
            totals[group, 2] += shifted * shifted
        sums = entries[group]
        for entry in _entries(starts, row):
            x, unit = load(values[entry]), columns[entry]
            if x == x:
                if sums[unit, N] == 0:
                    sums[unit, X0], sums[unit, Y0] = x, target
                dx, dy = x - sums[unit, X0], target - sums[unit, Y0]
                sums[unit, N] += 1
                sums[unit, X] += dx
                sums[unit, Y] += dy
                sums[unit, XX] += dx * dx
                sums[unit, YY] += dy * dy
                sums[unit, XY] += dx * dy
            if is_filled != (x == x):
                sign = 1.0 if is_filled else -1.0
                gaps[group, unit, 0] += sign
                gaps[group, unit, 1] += sign * shifted
                gaps[group, unit, 2] += sign * shifted * shifted


@kernel
def centre_moments(
    entries: Array,
    totals: Array,
    gaps: Array,
    fill: float,
    cancelled: float,
    moments: Array,
    is_inexact: Array,
) -> None:
    """Turn the sums of `add_moments` into centred moments [group, 6, unit] of all values.

    A unit is marked as inexact if its gaps hold nearly all of the target's variance.
    """
    for group in range(len(entries)):
        rows, total_y, total_yy, origin = totals[group]
        for unit in range(entries.shape[1]):
            count, x0, y0, sx, sy, sxx, syy, sxy = entries[group, unit]
            dx, dy = sx / max(count, 1.0), sy / max(count, 1.0)
            n, mean_x, mean_y = rows - gaps[group, unit, 0], x0 + dx, y0 + dy
            xx, yy, xy = sxx - sx * dx, syy - sy * dy, sxy - sx * dy
            if n > count:  # the other values are all the fill value
                shift = (total_y - gaps[group, unit, 1]) / n
                step = (x0 - fill) + dx
                mean_x, mean_y = fill + step * count / n, origin + shift
                xx += step * step * count * (n - count) / n
                xy += step * count * ((y0 - origin) + dy - shift)
                yy = total_yy - gaps[group, unit, 2] - n * shift * shift
                is_inexact[unit] |= yy < cancelled * (total_yy + abs(gaps[group, unit, 2]))
            for item, value in enumerate((n, mean_x, mean_y, xx, yy, xy)):
                moments[group, item, unit] = value


@inline
def _insert(best: Array, who: Array, x: float, id: float) -> float:
    """Put x in its place in a descending list, after its equals, and return the new last."""
    rank = len(best) - 1
    while rank and x > best[rank - 1]:
        best[rank], who[rank] = best[rank - 1], who[rank - 1]
        rank -= 1
    best[rank], who[rank] = x, id
    return best[-1]


@kernel
def keep_largest(
    starts: Array,
    columns: Array,
    values: Array,
    filled: Array,
    groups: Array,
    ids: Array,
    sign: float,
    fill: float,
    best: Array,
    who: Array,
    bars: Array,
    waiting: Array,
    lengths: Array,
) -> None:
    """Insert sign * value into best [group, unit, rank], whose last ranks are copied in `bars`.

    The first `lengths[group]` of `waiting[group]` are the units in which the fill value may still
    win a place. Each leaves that list after k such wins at most.
    """
    latest_row = np.full(bars.shape[1], -1)
    for row in range(len(groups)):
        group = groups[row]
        bar, units, length = bars[group], waiting[group], lengths[group]
        for entry in _entries(starts, row):
            x, unit = sign * load(values[entry]), columns[entry]
            if length:
                latest_row[unit] = row
            if x > bar[unit]:
                bar[unit] = _insert(best[group, unit], who[group, unit], x, ids[row])
        if filled[row]:
            lengths[group], x = 0, sign * fill
            for other in units[:length]:
                if x > bar[other] and latest_row[other] != row:
                    bar[other] = _insert(best[group, other], who[group, other], x, ids[row])
                units[lengths[group]] = other
                lengths[group] += x > bar[other]


@kernel
def add_counts(
    starts: Array, columns: Array, values: Array, groups: Array, edges: Array, counts: Array
) -> None:
    """Add the entries to counts [group, unit, bin]. Each unit has 2^k - 1 edges."""
    for row in range(len(groups)):
        for entry in _entries(starts, row):
            x, unit = load(values[entry]), columns[entry]
            bin, step = 0, (edges.shape[1] + 1) // 2
            while step:
                bin += step * (x >= edges[unit, bin + step - 1])
                step >>= 1
            counts[groups[row], unit, bin] += x == x
