"""The highest and the lowest values of each column, among rows that come in order.

A value that beats the bar of its list is kept as a key, in which the better is the smaller. When
a list has too many, only the best stay and its bar rises. Earlier rows win ties.
"""

import functools
from collections.abc import Callable

import numpy as np

from actstore.common.arrays import Array
from actstore.common.machine_code import compile_function
from actstore.store.layers.dense.extremes import ENTRY
from actstore.store.layers.layer import Extremes

LANES = 16  # values that the kernel compares at once

_EMPTY = np.iinfo(np.uint64).max
_SIGN = np.uint32(1 << 31)
_SIGNS = np.array([[1], [-1]], np.float32)  # for each end, what makes the better value the larger

# Goes through values[start:stop], and adds the key of each that beats a bar to its list. Returns
# where it stopped, which is early if a list is nearly full. NumPy takes several times as long.
_KERNEL = """
declare i32 @llvm.cttz.i32(i32, i1)

define i64 @kernel(i64 %values, i64 %start, i64 %stop, i64 %top, i64 %width,
                   i64 %high_bars, i64 %low_bars, i64 %keys, i64 %counts, i64 %room) {
entry:
  %first_column = urem i64 %start, %width
  %stride = urem i64 16, %width
  %nearly_full = sub i64 %room, 16
  br label %compare

compare:
  %at = phi i64 [%start, %entry], [%next_at, %advance]
  %at_column = phi i64 [%first_column, %entry], [%next_column, %advance]
  %some = call <16 x float> @lanes(i64 %values, i64 %at)
  %highs = call <16 x float> @lanes(i64 %high_bars, i64 %at_column)
  %lows = call <16 x float> @lanes(i64 %low_bars, i64 %at_column)
  %above = fcmp ogt <16 x float> %some, %highs
  %below = fcmp olt <16 x float> %some, %lows
  %above_bits = bitcast <16 x i1> %above to i16
  %below_bits = bitcast <16 x i1> %below to i16
  %lower_half = zext i16 %above_bits to i32
  %below_word = zext i16 %below_bits to i32
  %upper_half = shl i32 %below_word, 16
  %found = or i32 %lower_half, %upper_half
  %any = icmp ne i32 %found, 0
  br i1 %any, label %keep, label %advance

keep:
  %left = phi i32 [%found, %compare], [%others, %keep]
  %limit_so_far = phi i64 [%stop, %compare], [%limit, %keep]
  %bit_word = call i32 @llvm.cttz.i32(i32 %left, i1 true)
  %bit = zext i32 %bit_word to i64
  %end = lshr i64 %bit, 4
  %lane = and i64 %bit, 15
  %place = add i64 %at, %lane
  %row_here = udiv i64 %place, %width
  %row = add i64 %top, %row_here
  %column = urem i64 %place, %width
  %key = call i64 @key(i64 %values, i64 %place, i64 %row, i64 %end)
  %first_list = mul i64 %end, %width
  %list = add i64 %first_list, %column
  %count_item = call i64* @item(i64 %counts, i64 %list)
  %count = load i64, i64* %count_item
  %first_key = mul i64 %list, %room
  %slot = add i64 %first_key, %count
  %key_item = call i64* @item(i64 %keys, i64 %slot)
  store i64 %key, i64* %key_item
  %new_count = add i64 %count, 1
  store i64 %new_count, i64* %count_item
  %is_full = icmp sgt i64 %new_count, %nearly_full
  %limit = select i1 %is_full, i64 0, i64 %limit_so_far
  %less = sub i32 %left, 1
  %others = and i32 %left, %less
  %has_others = icmp ne i32 %others, 0
  br i1 %has_others, label %keep, label %advance

advance:
  %until = phi i64 [%stop, %compare], [%limit, %keep]
  %next_at = add i64 %at, 16
  %moved = add i64 %at_column, %stride
  %wrapped = sub i64 %moved, %width
  %is_inside = icmp slt i64 %moved, %width
  %next_column = select i1 %is_inside, i64 %moved, i64 %wrapped
  %goes_on = icmp slt i64 %next_at, %until
  br i1 %goes_on, label %compare, label %done

done:
  ret i64 %next_at
}

; The same as _packed.
define private i64 @key(i64 %values, i64 %place, i64 %row, i64 %end) alwaysinline {
  %array = inttoptr i64 %values to i32*
  %item = getelementptr i32, i32* %array, i64 %place
  %word = load i32, i32* %item, align 1
  %bits = zext i32 %word to i64
  %sign = lshr i64 %bits, 31
  %size = and i64 %bits, 2147483647
  %is_worse = icmp ne i64 %sign, %end
  %is_nonzero = icmp ne i64 %size, 0
  %is_negative = and i1 %is_worse, %is_nonzero
  %flips = select i1 %is_negative, i64 2147483648, i64 2147483647
  %rank = xor i64 %size, %flips
  %upper = shl i64 %rank, 32
  %middle = shl i64 %row, 1
  %lower = or i64 %middle, %sign
  %key = or i64 %upper, %lower
  ret i64 %key
}

define private <16 x float> @lanes(i64 %address, i64 %place) alwaysinline {
  %array = inttoptr i64 %address to float*
  %item = getelementptr float, float* %array, i64 %place
  %items = bitcast float* %item to <16 x float>*
  %lanes = load <16 x float>, <16 x float>* %items, align 1
  ret <16 x float> %lanes
}

define private i64* @item(i64 %address, i64 %place) alwaysinline {
  %array = inttoptr i64 %address to i64*
  %item = getelementptr i64, i64* %array, i64 %place
  ret i64* %item
}
"""


@functools.cache
def _kernel() -> Callable[..., int]:
    return compile_function(_KERNEL, 10, returns=True)


class Leaders:
    """Two lists of `length` for each column. Its arrays are [(highest, lowest), column, ...]."""

    def __init__(self, width: int, length: int) -> None:
        self._width, self._length = width, length
        self._keys = np.full((2, width, 2 * length + LANES), _EMPTY, np.uint64)
        self._counts = np.zeros((2, width), np.int64)
        self._bars = np.full((2, width), -np.inf, np.float32) * _SIGNS
        self._is_guessed = np.zeros((2, width), bool)
        self._columns = np.arange(width + LANES) % width  # the lanes run on into the next row

    def start_from(self, column: int, extremes: Extremes) -> None:
        """Take the lists of earlier rows. Nothing is known past their ends, so those are bars."""
        for end, ranked in enumerate(extremes):
            rows, values = (each[: self._length] for each in ranked)
            if len(rows):
                self._keys[end, column, : len(rows)] = _packed(rows, values, end)
                self._counts[end, column], self._bars[end, column] = len(rows), values[-1]

    def guess(self, sample: Array, rank: int) -> None:
        """Keep only what is as good as the `rank`th best of a sample [end, row, column]."""
        scores = np.fmax(sample.transpose(0, 2, 1) * _SIGNS[..., None], -np.inf, order="C")
        scores.partition(-rank)
        self._is_guessed = scores[..., -rank] > -np.inf
        with np.errstate(over="ignore"):  # past the last float, with which models mask, is no bar
            self._bars = np.nextafter(scores[..., -rank], np.float32(-np.inf)) * _SIGNS

    def guessed_wrong(self) -> bool:
        """Whether the lists may lack a value that a guess kept out."""
        return bool((self._counts[self._is_guessed] < self._length).any())

    def add(self, top: int, block: Array) -> None:
        """Take the next rows, of which the first is `top`."""
        assert block.shape[1] == self._width
        values, at = np.ascontiguousarray(block, np.float32).ravel(), 0
        if len(values) % LANES:
            values = np.append(values, np.full(-len(values) % LANES, np.nan, np.float32))
        while at < len(values):
            highs, lows = self._bars.take(self._columns, axis=1)
            arrays = (array.ctypes.data for array in (highs, lows, self._keys, self._counts))
            room = self._keys.shape[-1]
            at = _kernel()(values.ctypes.data, at, len(values), top, self._width, *arrays, room)
            if self._counts.max() > room - LANES:
                self._thin()

    def entries(self) -> Array:
        """ENTRY [column, end, rank], with NaN where a column has too few values."""
        keys = self._keys[..., : max(self._counts.max(), self._length)]
        keys.partition(self._length - 1)
        keys = keys[..., : self._length]
        keys.sort()
        entries = np.empty((self._width, 2, self._length), ENTRY)
        for column, lists in enumerate(entries):  # each stays in the processor's cache
            own = keys[:, column]
            lists["row"], lists["value"] = own.astype(np.uint32) >> 1, _values(own)
            if self._counts[:, column].min() < self._length:
                lists[own == _EMPTY] = 0, np.nan
        return entries

    def _thin(self) -> None:
        """Keep the best of each long list. Those that would soon be full are taken along."""
        length = self._length
        long = self._counts > length + length // 2
        best = self._keys[long]
        best.partition(length - 1)
        best[:, length:] = _EMPTY
        self._keys[long], self._counts[long] = best, length
        self._bars[long] = _values(best[:, length - 1])


def _packed(rows: Array, values: Array, end: int) -> Array:
    """From the highest bits down: the rank of the value, the row, and the value's sign."""
    bits = (values * _SIGNS[end] + np.float32(0)).view(np.uint32)
    low = (rows.astype(np.uint32) << 1) | np.signbit(values)
    return (_descending(bits).astype(np.uint64) << np.uint64(32)) | low


def _values(keys: Array) -> Array:
    magnitude = _descending((keys >> np.uint64(32)).astype(np.uint32)) & ~_SIGN
    return (magnitude | (keys.astype(np.uint32) << 31)).view(np.float32)


def _descending(bits: Array) -> Array:
    """Turn the bits of floats into integers that have the opposite order, or back again."""
    return bits ^ (((bits >> 31) - np.uint32(1)) >> 1)
