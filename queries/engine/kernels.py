"""Compiled inner loops. Each reads some rows of one tile [row, unit], in which NaN is missing.

A state may be narrower than the tile; it then covers the tile's first columns. This also has what
the other files of kernels share.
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


def reads_in_place(dtype: np.dtype) -> bool:
    """Some processors have no instruction that widens a float16."""
    return _HAS_HALF or dtype != np.float16


def readable(tile: Array) -> Array:
    """The tile as `load` wants it. numba has no float16, so those go in as their bits."""
    if tile.dtype == np.float16:
        tile = tile.view(np.uint16) if _HAS_HALF else tile.astype(np.float32)
    tile.flags.writeable = False  # numba would compile again for a writeable one
    return tile


def addresses_of(tile: Array, rows: Array) -> Array:
    return tile.ctypes.data + rows.astype(np.int64, copy=False) * tile.strides[0]


def widened(builder: Any, cells: Any, dtype: Any) -> Any:
    """Code for the doubles in a cell, or in a vector of them. int16 stands for bfloat16."""

    def of(element: Any) -> Any:
        is_vector = isinstance(cells.type, ir.VectorType)
        return ir.VectorType(element, cells.type.count) if is_vector else element

    if dtype == numba.float64:
        return cells
    floats = cells
    if dtype == numba.uint16:
        floats = builder.bitcast(cells, of(ir.HalfType()))
    elif dtype == numba.int16:
        words = of(ir.IntType(32))
        floats = builder.shl(builder.zext(cells, words), words(16))
        floats = builder.bitcast(floats, of(ir.FloatType()))
    return builder.fpext(floats, of(ir.DoubleType()))


@intrinsic
def load(context: Any, value: Any) -> Any:
    def call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return widened(builder, args[0], value)

    return numba.float64(value), call


@intrinsic
def load_at(context: Any, like: Any, address: Any, unit: Any) -> Any:
    """A value of the row at an address, whose type is that of the array `like`."""

    def call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        row = builder.inttoptr(args[1], context.get_data_type(like.dtype).as_pointer())
        return widened(builder, builder.load(builder.gep(row, [args[2]])), like.dtype)

    return numba.float64(like, numba.intp, numba.intp), call


@intrinsic
def cell_at(context: Any, dtype: Any, address: Any, place: Any) -> Any:
    """One of the numbers at an address, as it is."""

    def call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        row = builder.inttoptr(args[1], context.get_data_type(dtype.dtype).as_pointer())
        return builder.load(builder.gep(row, [args[2]]), align=1)

    return dtype.dtype(dtype, numba.intp, numba.intp), call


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
def end_of_run(groups: Array, start: int, most: int) -> int:
    """Where the rows with the group of the row `start` end, if before `most` more."""
    end = start + 1
    while end - start < most and end < len(groups) and groups[end] == groups[start]:
        end += 1
    return end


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


@kernel
def deal(values: Array, groups: Array, places: Array, out: Array) -> None:
    """Put each value at the next place of its group, which is the last step of a counting sort."""
    for i in range(len(groups)):
        group = np.uint64(groups[i])
        out[np.uint64(places[group])] = values[i]
        places[group] += 1
