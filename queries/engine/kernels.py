"""Compiled inner loops. Each reads some rows of one tile [row, unit], in which NaN is missing.

A state may be narrower than the tile; it then covers the tile's first columns.
"""

import platform
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba.extending import intrinsic

from actstore.common.arrays import Array

inline = numba.njit(inline="always", error_model="numpy")

_HAS_HALF = platform.machine() in ("arm64", "aarch64") or (
    numba.config.CPU_NAME is None and binding.get_host_cpu_features().get("f16c", False)
)

AHEAD = 32
CACHE_LINE = 64
NARROW = 8  # units, so few that preparing a row for vector instructions costs more than it saves

# The rows of a group's state in `add_moments`; x is the activation and y the target.
N, MEAN_X, MEAN_Y, XX, YY, XY = range(6)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, and keep the result on disk if numba finds a folder to write to."""
    # Of "fastmath" only fused multiply-add: the rest would assume that there are no NaNs.
    compiled = numba.njit(
        nogil=True, error_model="numpy", fastmath={"contract"}, no_cfunc_wrapper=True
    )(function)
    if not numba.config.DISABLE_JIT:
        with suppress(RuntimeError):
            compiled.enable_caching()
    return compiled


def readable(tile: Array) -> Array:
    """The tile as `load` wants it. numba has no float16, so those go in as their bits."""
    if tile.dtype == np.float16:
        tile = tile.view(np.uint16) if _HAS_HALF else tile.astype(np.float32)
    tile.flags.writeable = False  # numba would compile again for a writeable one
    return tile


@intrinsic
def load(context: Any, value: Any) -> Any:
    def widen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        is_half = value == numba.uint16
        number = builder.bitcast(args[0], ir.HalfType()) if is_half else args[0]
        return number if value == numba.float64 else builder.fpext(number, ir.DoubleType())

    return numba.float64(value), widen


@intrinsic
def prefetch(context: Any, address: Any) -> Any:
    def call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer, number = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, number, number, number])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        builder.call(function, [builder.inttoptr(args[0], pointer), *map(number, (0, 2, 1))])

    return numba.void(numba.uintp), call


@intrinsic
def add_four(context: Any, address: Any, numbers: Any) -> Any:
    """Add four doubles to those at an address, in one instruction."""

    def call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.VectorType(ir.DoubleType(), 4)
        pointer, vector = builder.inttoptr(args[0], kind.as_pointer()), ir.Constant(kind, None)
        for lane in range(4):
            number = builder.extract_value(args[1], lane)
            vector = builder.insert_element(vector, number, ir.IntType(32)(lane))
        builder.store(builder.fadd(builder.load(pointer, align=8), vector), pointer, align=8)

    return numba.void(numba.uintp, numba.types.UniTuple(numba.float64, 4)), call


@inline
def _expect(array: Array, rows: Array, i: int, ahead: int = AHEAD) -> None:
    """Start to fetch a later row. The second-level cache can wait for more lines than the first."""
    start = array.ctypes.data + rows[min(i + ahead, len(rows) - 1)] * array.strides[0]
    for offset in range(0, array.strides[0], CACHE_LINE):
        prefetch(start + offset)


@inline
def _has_gap(values: Array) -> bool:
    found = False
    for unit in range(len(values)):
        found |= np.isnan(load(values[unit]))
    return found


@kernel
def add_sums(
    tile: Array, rows: Array, groups: Array, sums: Array, counts: Array, missing: Array
) -> bool:
    """Add to sums [group, unit], counts [group] and missing [group, unit]; True if any was."""
    any_missing = False
    if sums.shape[1] <= NARROW < len(rows):
        for i in range(len(rows)):
            row, group = rows[i], groups[i]
            counts[group] += 1
            for unit in range(sums.shape[1]):
                x = load(tile[row, unit])
                if x == x:
                    sums[group, unit] += x
                else:
                    missing[group, unit] += 1
                    any_missing = True
        return any_missing
    for i in range(len(rows)):
        values, total = tile[rows[i]], sums[groups[i]]
        _expect(tile, rows, i)
        if len(sums) > 64:
            _expect(sums, groups, i, AHEAD // 2)
        counts[groups[i]] += 1
        if _has_gap(values):
            any_missing = True
            absent = missing[groups[i]]
            for unit in range(len(total)):
                x = load(values[unit])
                total[unit] += x if x == x else 0.0
                absent[unit] += x != x
        else:
            for unit in range(len(total)):
                total[unit] += load(values[unit])
    return any_missing


def add_moments(tile: Array, rows: Array, groups: Array, y: Array, state: Array) -> None:
    """Add each run of rows with one group to the centred moments in state [group, 6, unit].

    A run is summed around its first values. That keeps a mean of 1e4 from swamping a spread of
    1, and makes the variance of a constant exactly zero.
    """
    origin, run = np.empty((2, state.shape[-1])), np.empty(state.shape[1:])
    left = np.zeros(len(rows), bool)
    _add_whole_runs(tile, rows, groups, y, state, origin, run, left)
    if len(starts := np.flatnonzero(left)):
        _add_runs_with_gaps(tile, rows, groups, y, state, origin, run, starts)


@kernel
def _add_whole_runs(
    tile: Array,
    rows: Array,
    groups: Array,
    y: Array,
    state: Array,
    origin: Array,
    run: Array,
    left: Array,
) -> None:
    """Add the runs that have no missing value, and mark the first rows of the others in `left`."""
    start = 0
    while start < len(rows):
        end = _end_of_run(groups, start)
        if _sum_whole_run(tile, rows[start:end], y[start:end], origin, run):
            _add_run(state[groups[start]], origin, run)
        else:
            left[start] = True
        start = end


@kernel
def _add_runs_with_gaps(
    tile: Array,
    rows: Array,
    groups: Array,
    y: Array,
    state: Array,
    origin: Array,
    run: Array,
    starts: Array,
) -> None:
    """A kernel of its own, so that only data with missing values waits for it to be compiled."""
    for start in starts:
        end = _end_of_run(groups, start)
        _sum_run_with_gaps(tile, rows[start:end], y[start:end], origin, run)
        _add_run(state[groups[start]], origin, run)


@kernel
def add_paired_moments(x: Array, y: Array, rows: Array, groups: Array, state: Array) -> None:
    """As `add_moments`, with a value of y for each unit."""
    run = np.empty((XY + 1, state.shape[-1]))
    origin = np.empty((2, state.shape[-1]))
    x0, y0 = origin[0], origin[1]
    n, sx, sy, sxx, syy, sxy = run[N], run[MEAN_X], run[MEAN_Y], run[XX], run[YY], run[XY]
    start = 0
    while start < len(rows):
        end = _end_of_run(groups, start)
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
        _add_run(state[groups[start]], origin, run)
        start = end


@inline
def _end_of_run(groups: Array, start: int) -> int:
    end = start + 1
    while end < len(groups) and groups[end] == groups[start]:
        end += 1
    return end


@inline
def _add_run(moments: Array, origin: Array, run: Array) -> None:
    """Turn sums around `origin` into means and sums around those, and add them to `moments`."""
    for unit in range(run.shape[1]):
        n = max(run[N, unit], 1.0)
        dx, dy = run[MEAN_X, unit] / n, run[MEAN_Y, unit] / n
        run[MEAN_X, unit], run[MEAN_Y, unit] = origin[0, unit] + dx, origin[1, unit] + dy
        run[XX, unit] -= n * dx * dx
        run[YY, unit] -= n * dy * dy
        run[XY, unit] -= n * dx * dy
    _combine(moments, run)


@inline
def _sum_whole_run(tile: Array, rows: Array, y: Array, origin: Array, run: Array) -> bool:
    """Plain sums around `origin`. False, and of no use, if a value was missing."""
    x0, sx, sxx, sxy = origin[0], run[MEAN_X], run[XX], run[XY]
    for unit in range(len(x0)):
        x0[unit] = load(tile[rows[0], unit])
        sx[unit] = sxx[unit] = sxy[unit] = 0.0
    sy = syy = 0.0
    # A row from each quarter at a time: that stores less often, and memory serves four streams
    # faster than one. Row 0 adds nothing, so it stands in for those past the end.
    quarter = (len(rows) + 2) // 4
    for i in range(1, quarter + 1):
        j, k, m = i + quarter, i + 2 * quarter, i + 3 * quarter
        j, k, m = j * (j < len(rows)), k * (k < len(rows)), m * (m < len(rows))
        for place in (i, j, k, m):
            _expect(tile, rows, place, AHEAD // 4)
        a, b, c, d = tile[rows[i]], tile[rows[j]], tile[rows[k]], tile[rows[m]]
        ya, yb, yc, yd = y[i] - y[0], y[j] - y[0], y[k] - y[0], y[m] - y[0]
        sy += (ya + yb) + (yc + yd)
        syy += (ya * ya + yb * yb) + (yc * yc + yd * yd)
        for unit in range(len(x0)):
            xa, xb = load(a[unit]) - x0[unit], load(b[unit]) - x0[unit]
            xc, xd = load(c[unit]) - x0[unit], load(d[unit]) - x0[unit]
            sx[unit] += (xa + xb) + (xc + xd)
            sxx[unit] = sxx[unit] + xa * xa + xb * xb + xc * xc + xd * xd
            sxy[unit] = sxy[unit] + xa * ya + xb * yb + xc * yc + xd * yd
    gaps = 0
    for unit in range(len(x0)):
        run[N, unit], run[MEAN_Y, unit], run[YY, unit], origin[1, unit] = len(rows), sy, syy, y[0]
        gaps += np.isnan(sx[unit] + x0[unit])
    return gaps == 0


@inline
def _sum_run_with_gaps(tile: Array, rows: Array, y: Array, origin: Array, run: Array) -> None:
    """The same, with a count, an origin and sums of y for each unit."""
    for unit in range(run.shape[1]):
        origin[0, unit] = origin[1, unit] = 0.0
        for moment in range(len(run)):
            run[moment, unit] = 0.0
        for i in range(len(rows)):
            x = load(tile[rows[i], unit])
            if x == x:
                origin[0, unit], origin[1, unit] = x, y[i]
                break
    x0, y0 = origin[0], origin[1]
    n, sx, sy, sxx, syy, sxy = run[N], run[MEAN_X], run[MEAN_Y], run[XX], run[YY], run[XY]
    for i in range(len(rows)):
        _expect(tile, rows, i)
        values, target = tile[rows[i]], y[i]
        for unit in range(len(n)):
            x = load(values[unit])
            dx = x - x0[unit] if x == x else 0.0
            dy = target - y0[unit] if x == x else 0.0
            n[unit] += 1.0 if x == x else 0.0
            sx[unit] += dx
            sy[unit] += dy
            sxx[unit] += dx * dx
            syy[unit] += dy * dy
            sxy[unit] += dx * dy


@inline
def _combine(a: Array, b: Array) -> None:
    """Add the centred moments `b` to `a`, by the update of Chan, Golub and LeVeque."""
    for unit in range(a.shape[1]):
        fraction = b[N, unit] / max(a[N, unit] + b[N, unit], 1.0)
        weight = a[N, unit] * fraction
        dx, dy = b[MEAN_X, unit] - a[MEAN_X, unit], b[MEAN_Y, unit] - a[MEAN_Y, unit]
        a[N, unit] += b[N, unit]
        a[MEAN_X, unit] += dx * fraction
        a[MEAN_Y, unit] += dy * fraction
        a[XX, unit] += b[XX, unit] + weight * dx * dx
        a[YY, unit] += b[YY, unit] + weight * dy * dy
        a[XY, unit] += b[XY, unit] + weight * dx * dy


@kernel
def merge_moments(a: Array, b: Array) -> None:
    for group in range(len(a)):
        _combine(a[group], b[group])


@kernel
def keep_largest(
    tile: Array, rows: Array, groups: Array, ids: Array, sign: float, best: Array, who: Array
) -> None:
    """Insert sign * value into best [group, rank, unit], and its id into `who`. Ties go last."""
    lowest = best.shape[1] - 1
    for i in range(len(rows)):
        _expect(tile, rows, i)
        values, top, owner = tile[rows[i]], best[groups[i]], who[groups[i]]
        bar = top[lowest]
        beaten = 0
        for unit in range(len(bar)):
            beaten += sign * load(values[unit]) > bar[unit]
        if not beaten:
            continue
        for unit in range(len(bar)):
            x = sign * load(values[unit])
            if x > bar[unit]:
                rank = lowest
                while rank and x > top[rank - 1, unit]:
                    top[rank, unit], owner[rank, unit] = top[rank - 1, unit], owner[rank - 1, unit]
                    rank -= 1
                top[rank, unit], owner[rank, unit] = x, ids[i]


@kernel
def add_counts(tile: Array, rows: Array, groups: Array, edges: Array, counts: Array) -> None:
    """Add to counts [group, unit, bin]. Each unit has 2^k - 1 edges."""
    units = len(edges)
    x, bins = np.empty(units), np.empty(units, np.uint64)
    for i in range(len(rows)):
        _expect(tile, rows, i)
        values, histogram = tile[rows[i]], counts[groups[i]]
        for unit in range(units):
            x[unit], bins[unit] = load(values[unit]), 0
        # All units' binary searches go in step, so that none waits for its last comparison.
        step = np.uint64((edges.shape[1] + 1) // 2)
        while step:
            below = step - np.uint64(1)
            for unit in range(units):
                bins[unit] += step * np.uint64(x[unit] >= edges[unit, bins[unit] + below])
            step >>= np.uint64(1)
        for unit in range(units):
            histogram[unit, bins[unit]] += x[unit] == x[unit]


@kernel
def add_products(
    tile: Array,
    rows: Array,
    groups: Array,
    targets: Array,
    folds: Array,
    numeric: int,
    origin: Array,
    sums: Array,
    products: Array,
) -> None:
    x = np.empty(len(origin))
    for i in range(len(rows)):
        _expect(tile, rows, i)
        values, total, fold = tile[rows[i]], sums[groups[i]], products[folds[groups[i]]]
        squares = fold[-1]
        for unit in range(len(x)):
            x[unit] = load(values[unit]) - origin[unit]
            total[unit] += x[unit]
            squares[unit] += x[unit] * x[unit]
        for item in range(targets.shape[1]):
            target = targets[i, item]
            factor, product = (target, fold[item]) if item < numeric else (1.0, fold[int(target)])
            for unit in range(len(x)):
                product[unit] += factor * x[unit]
