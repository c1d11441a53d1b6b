"""The inner loops of variances and correlations, in which NaN is missing."""

from typing import Any

import numpy as np

from actstore.common.arrays import Array
from actstore.queries.engine import lanes
from actstore.queries.engine.kernels import (
    CACHE_LINE,
    end_of_run,
    inline,
    kernel,
    load,
    load_at,
    prefetch,
)

RUN = 4096  # rows that are summed around one origin, at most
ROWS = 16  # that are added up in registers, while as many more are fetched
UNITS = 8
MERGED_GROUPS = 256

# The rows of a group's state; x is the activation and y the target.
N, MEAN_X, MEAN_Y, XX, YY, XY = range(6)


def add_moments(like: Array, addresses: Array, groups: Array, y: Array, state: Array) -> None:
    """Add each run of rows with one group to the centred moments in state [group, 6, unit].

    A run is summed around its first values. That keeps a mean of 1e4 from swamping a spread of
    1, and makes the variance of a constant exactly zero.
    """
    origin, run = np.empty((2, state.shape[-1])), np.empty(state.shape[1:])
    left = np.zeros(len(groups), bool)
    _add_whole_runs(like, addresses, groups, y, state, origin, run, np.empty(ROWS), left)
    if len(starts := np.flatnonzero(left)):
        _add_runs_with_gaps(like, addresses, groups, y, state, origin, run, starts)


@kernel
def _add_whole_runs(
    like: Array,
    addresses: Array,
    groups: Array,
    y: Array,
    state: Array,
    origin: Array,
    run: Array,
    dy: Array,
    left: Array,
) -> None:
    """Add the runs that have no missing value, and mark the first rows of the others in `left`."""
    width, size = run.shape[1], like.itemsize
    whole, start = width - width % UNITS, 0
    while start < len(groups):
        end = end_of_run(groups, start, RUN)
        for unit in range(width):
            origin[0, unit] = load_at(like, addresses[start], unit)
            run[MEAN_X, unit] = run[XX, unit] = run[XY, unit] = 0.0
        sy = syy = 0.0
        for first in range(start, end, ROWS):
            top, count = np.uint64(first), np.uint64(ROWS if first + ROWS < end else end - first)
            later = np.uint64(first + ROWS if first + 2 * ROWS < len(groups) else first)
            for i in range(count):
                dy[i] = y[top + i] - y[start]
                sy += dy[i]
                syy += dy[i] * dy[i]
                prefetch(addresses[later + i] + size * width - 1)
            for unit in range(0, whole, UNITS):
                x0 = lanes.get(origin, 0, unit, UNITS)
                sx = sxx = sxy = lanes.repeat(0.0, UNITS)
                for i in range(count):
                    prefetch(addresses[later + i] + size * unit)
                    x = lanes.read(like, addresses[top + i] + size * unit, UNITS)
                    x = lanes.subtract(x, x0)
                    sx = lanes.add(sx, x)
                    sxx = lanes.add_product(sxx, x, x)
                    sxy = lanes.add_product(sxy, x, lanes.repeat(dy[i], UNITS))
                lanes.add_to(run, MEAN_X, unit, sx)
                lanes.add_to(run, XX, unit, sxx)
                lanes.add_to(run, XY, unit, sxy)
            for unit in range(whole, width):
                plain = squares = products = 0.0
                for i in range(count):
                    dx = load_at(like, addresses[top + i], unit) - origin[0, unit]
                    plain += dx
                    squares += dx * dx
                    products += dx * dy[i]
                run[MEAN_X, unit] += plain
                run[XX, unit] += squares
                run[XY, unit] += products
        for unit in range(width):
            run[N, unit], run[MEAN_Y, unit], run[YY, unit] = end - start, sy, syy
            origin[1, unit] = y[start]
            left[start] |= run[MEAN_X, unit] != run[MEAN_X, unit]
        if not left[start]:
            _add_run(state, groups[start], origin, run)
        start = end


@kernel
def _add_runs_with_gaps(
    like: Array,
    addresses: Array,
    groups: Array,
    y: Array,
    state: Array,
    origin: Array,
    run: Array,
    starts: Array,
) -> None:
    """The same, with a count, an origin and sums of y for each unit.

    It is a kernel of its own, so that only data with missing values waits for it to be compiled.
    """
    x0, y0 = origin[0], origin[1]
    n, sx, sy, sxx, syy, sxy = run[N], run[MEAN_X], run[MEAN_Y], run[XX], run[YY], run[XY]
    for start in starts:
        end = end_of_run(groups, start, RUN)
        for unit in range(len(n)):
            x0[unit] = y0[unit] = 0.0
            for moment in range(len(run)):
                run[moment, unit] = 0.0
            for i in range(start, end):
                x = load_at(like, addresses[i], unit)
                if x == x:
                    x0[unit], y0[unit] = x, y[i]
                    break
        for i in range(start, end):
            address, target = addresses[i], y[i]
            for offset in range(0, like.itemsize * len(n), CACHE_LINE):
                prefetch(addresses[min(i + ROWS, end - 1)] + offset)
            for unit in range(len(n)):
                x = load_at(like, address, unit)
                dx = x - x0[unit] if x == x else 0.0
                dy = target - y0[unit] if x == x else 0.0
                n[unit] += 1.0 if x == x else 0.0
                sx[unit] += dx
                sy[unit] += dy
                sxx[unit] += dx * dx
                syy[unit] += dy * dy
                sxy[unit] += dx * dy
        _add_run(state, groups[start], origin, run)


@kernel
def add_paired_moments(x: Array, y: Array, rows: Array, groups: Array, state: Array) -> None:
    """As `add_moments`, on two tiles [row, unit], with a value of y for each unit."""
    run = np.empty((XY + 1, state.shape[-1]))
    origin = np.empty((2, state.shape[-1]))
    x0, y0 = origin[0], origin[1]
    n, sx, sy, sxx, syy, sxy = run[N], run[MEAN_X], run[MEAN_Y], run[XX], run[YY], run[XY]
    start = 0
    while start < len(rows):
        end = end_of_run(groups, start, len(groups))
        run[:], origin[:] = 0.0, 0.0
        for unit in range(len(n)):
            for i in range(start, end):
                a, b = load(x[rows[i], unit]), load(y[rows[i], unit])
                if a == a and b == b:
                    x0[unit], y0[unit] = a, b
                    break
        for i in range(start, end):
            xs, ys = x[rows[i]], y[rows[i]]
            for unit in range(len(n)):
                dx, dy = load(xs[unit]) - x0[unit], load(ys[unit]) - y0[unit]
                both = (dx == dx) & (dy == dy)
                dx, dy = dx if both else 0.0, dy if both else 0.0
                n[unit] += 1.0 if both else 0.0
                sx[unit] += dx
                sy[unit] += dy
                sxx[unit] += dx * dx
                syy[unit] += dy * dy
                sxy[unit] += dx * dy
        _add_run(state, groups[start], origin, run)
        start = end


def merge_moments(a: Array, b: Array) -> Array:
    """By NumPy, since one more kernel would make the first query after installing wait for it."""
    merged = np.empty_like(a)
    for start in range(0, len(a), MERGED_GROUPS):
        some = slice(start, start + MERGED_GROUPS)
        both = _combined.py_func(*a[some].swapaxes(0, 1), *b[some].swapaxes(0, 1))
        np.stack(both, axis=1, out=merged[some])
    return merged


@inline
def _add_run(state: Array, group: int, origin: Array, run: Array) -> None:
    """Turn sums around `origin` into means and sums around those, and add them to a group's."""
    a = state[group]
    for u in range(run.shape[1]):
        n = run[N, u]
        dx, dy = run[MEAN_X, u] / (n + (n == 0)), run[MEAN_Y, u] / (n + (n == 0))
        a[N, u], a[MEAN_X, u], a[MEAN_Y, u], a[XX, u], a[YY, u], a[XY, u] = _combined(
            a[N, u], a[MEAN_X, u], a[MEAN_Y, u], a[XX, u], a[YY, u], a[XY, u],
            n, origin[0, u] + dx, origin[1, u] + dy,
            run[XX, u] - n * dx * dx, run[YY, u] - n * dy * dy, run[XY, u] - n * dx * dy,
        )  # fmt: skip


@inline
def _combined(
    n: Any, x: Any, y: Any, xx: Any, yy: Any, xy: Any,
    n2: Any, x2: Any, y2: Any, xx2: Any, yy2: Any, xy2: Any,
) -> tuple[Any, ...]:  # fmt: skip
    """Two sets of centred moments as one, by the update of Chan, Golub and LeVeque."""
    total, dx, dy = n + n2, x2 - x, y2 - y
    fraction = n2 / (total + (total == 0))
    weight = n * fraction
    return (
        total,
        x + dx * fraction,
        y + dy * fraction,
        xx + (xx2 + weight * dx * dx),
        yy + (yy2 + weight * dy * dy),
        xy + (xy2 + weight * dx * dy),
    )
