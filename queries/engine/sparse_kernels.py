"""Compiled inner loops over `Entries`, whose four arrays are the first arguments of each.

The last of those, `filled`, says of each row whether its other units hold the fill value or NULL.
"""

from typing import Any

import numpy as np

from actstore.common.arrays import Array
from actstore.queries.engine.kernels import add_four, inline, kernel, load, prefetch

AHEAD = 24  # entries, whose states are fetched before their turn
CANCELLED = 1e-7  # a sum that is a smaller part than this of what it was subtracted from is inexact

# The items of the arrays in `add_moments`: an origin, and sums around it
X0, X, XX, XY = range(4)
Y0, N, Y, YY = range(4)


@inline
def _entries(starts: Array, row: int) -> range:
    """The places of a row's entries. numba checks a signed index for being negative."""
    return range(np.uint64(starts[row]), np.uint64(starts[row + 1]))


@inline
def _expect(line: int, stride: int, columns: Array, entry: int) -> None:
    """Start to fetch the state of a later entry, from the states that begin at an address."""
    later = min(entry + np.uint64(AHEAD), np.uint64(len(columns) - 1))
    prefetch(line + np.uint64(columns[later] * stride))


@inline
def _address(states: Array, group: Any) -> Any:
    return states.ctypes.data + np.uint64(group) * np.uint64(states.strides[0])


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
    changed, is_large = False, sums.nbytes > 1 << 19
    for row in range(len(groups)):
        group, is_filled = np.uint64(groups[row]), filled[row]
        line = _address(sums, groups[min(row + 1, len(groups) - 1)])
        counts[group] += is_filled
        for entry in _entries(starts, row):
            if is_large:
                _expect(line, 8, columns, entry)
            x, unit = load(values[entry]), columns[entry]
            if is_filled and x == x:
                sums[group, unit] += x
            elif is_filled or x == x:
                sums[group, unit] += 0.0 if is_filled else x
                missing[group, unit] += 1 if is_filled else -1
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
    fill: float,
    xs: Array,
    ys: Array,
    totals: Array,
    gaps: Array,
) -> None:
    """Add the entries to sums around each unit's first value, as the dense kernel does.

    `totals` [group, 4] has the sums of y over the filled rows. Less `gaps` [group, unit, 4], they
    cover the rows where a unit has a value. Most units begin with the fill value, which adds
    nothing to `xs` [group, unit, 4]. Only the others need `ys`, the sums of y over their entries.
    """
    for row in range(len(groups)):
        group, is_filled = np.uint64(groups[row]), filled[row]
        line = _address(xs, groups[min(row + 1, len(groups) - 1)])
        if np.isnan(totals[group, Y0]) and (is_filled or starts[row] < starts[row + 1]):
            totals[group, Y0] = y[row]
            for other in range(xs.shape[1]):  # NaN stands for a first value yet to come
                xs[group, other, X0] = fill if is_filled else np.nan
            for entry in _entries(starts, row):
                xs[group, columns[entry], X0] = np.nan
        shifted = y[row] - totals[group, Y0]
        if is_filled:
            add_four(_address(totals, group), (0.0, 1.0, shifted, shifted * shifted))
        here = _address(xs, group)
        for entry in _entries(starts, row):
            _expect(line, 32, columns, entry)
            x, unit, dy = load(values[entry]), columns[entry], shifted
            x0, offset = xs[group, unit, X0], np.uint64(unit) * np.uint64(32)
            if not (x0 == fill and is_filled and x == x):
                if is_filled != (x == x):
                    sign = 1.0 if is_filled else -1.0
                    add_four(_address(gaps, group) + offset, (0.0, sign, sign * dy, sign * dy * dy))
                if x != x:
                    continue
                if x0 != x0:
                    xs[group, unit, X0], ys[group, unit, Y0], x0 = x, y[row], x
                if x0 != fill:
                    dy = y[row] - ys[group, unit, Y0]
                    add_four(_address(ys, group) + offset, (0.0, 1.0, dy, dy * dy))
            dx = x - x0
            add_four(here + offset, (0.0, dx, dx * dx, dx * dy))


@kernel
def centre_moments(
    fill: float,
    xs: Array,
    ys: Array,
    totals: Array,
    gaps: Array,
    moments: Array,
    is_inexact: Array,
) -> None:
    """Turn the sums of `add_moments` into centred moments [group, 6, unit] of all values.

    A unit is marked as inexact if its gaps hold nearly all of the target's variance.
    """
    for group in range(len(xs)):
        for unit in range(xs.shape[1]):
            n = totals[group, N] - gaps[group, unit, N]
            if not n:
                continue
            origin, shift = totals[group, Y0], (totals[group, Y] - gaps[group, unit, Y]) / n
            x0, sx = xs[group, unit, X0], xs[group, unit, X]
            x0, y0, count, dy = fill if np.isnan(x0) else x0, origin, n, shift
            if x0 != fill:  # then the sums cover only the entries
                y0, count = ys[group, unit, Y0], ys[group, unit, N]
                dy = ys[group, unit, Y] / count
            dx = sx / count
            mean_x, mean_y, yy = x0 + dx, y0 + dy, ys[group, unit, YY] - count * dy * dy
            xx, xy = xs[group, unit, XX] - sx * dx, xs[group, unit, XY] - sx * dy
            if n > count:
                step = (x0 - fill) + dx
                mean_x = fill + step * count / n
                xx += step * step * count * (n - count) / n
                xy += step * count * ((y0 - origin) + dy - shift)
            if n > count or x0 == fill:
                mean_y, yy = (
                    origin + shift,
                    totals[group, YY] - gaps[group, unit, YY] - n * shift**2,
                )
                is_inexact[unit] |= yy < CANCELLED * (
                    totals[group, YY] + abs(gaps[group, unit, YY])
                )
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
