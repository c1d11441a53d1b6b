"""The reductions on the entries of a sparse layer.

Each adds up the entries, and accounts for all other values at once: they are NULL, or one *fill
value*, which is 0 or what a program makes of 0.
"""

import functools
import importlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any, ClassVar, NamedTuple

import numpy as np

from actstore.common.arrays import Array
from actstore.queries.engine.reductions import (
    Histogram,
    Moments,
    Quantiles,
    Reduction,
    Sums,
    Top,
    Totals,
)
from actstore.queries.vectors.entries import fill_value
from actstore.queries.vectors.program import Program

Rescan = Callable[[Array], Any]  # the dense reduction's state for some columns, from the same rows


@functools.cache
def _kernels() -> ModuleType:
    return importlib.import_module("actstore.queries.engine.sparse_kernels")


class Entries(NamedTuple):
    """The values of some selected rows that do not follow from the fill value, in CSR form."""

    starts: Array
    columns: Array  # each entry's place among the units of the state
    values: Array  # in the form that kernels take; NaN is NULL
    filled: Array  # for each row, whether its other values are the fill value, rather than NULL


@dataclass(frozen=True, eq=False)
class SparseReduction(ABC):
    """It gives the statistics of `dense`. Its methods are those of `Reduction`, and `settle`."""

    dense: Any
    fill: float
    keeps_entries: ClassVar[bool] = False  # whether its state grows with them

    @abstractmethod
    def bytes_per_unit(self, groups: int, entries: Array | int) -> Array | int:
        """The most memory that the state takes, for units with so many entries."""

    @abstractmethod
    def start(self, groups: int, units: Array) -> Any: ...

    @abstractmethod
    def step(self, state: Any, entries: Entries, groups: Array, targets: Array) -> None: ...

    def settle(self, state: Any, rescan: Rescan) -> Any:
        """After a task's last step, the state as `merge` and `finish` take it."""
        return state

    def merge(self, earlier: Any, later: Any) -> Any:
        return self.dense.merge(earlier, later)

    def finish(self, state: Any, statistic: str) -> Array:
        return self.dense.finish(state, statistic)


class _FillCounts:
    """Counts how often each unit of each group has the fill value."""

    def __init__(self, groups: int, units: int) -> None:
        self._rows, self._entries = np.zeros(groups, np.int64), np.zeros((groups, units), np.int64)

    def add(self, entries: Entries, groups: Array) -> None:
        np.add.at(self._rows, groups[entries.filled], 1)
        _kernels().count_entries(*entries[:2], entries.filled, groups, self._entries)

    def counts(self) -> Array:
        return self._rows[:, None] - self._entries


class SparseSums(SparseReduction):
    def bytes_per_unit(self, groups: int, entries: Array | int) -> int:
        return (32 if self._adds_fill else 16) * groups

    @property
    def _adds_fill(self) -> bool:
        return abs(self.fill) > 0

    def start(self, groups: int, units: Array) -> tuple[Totals, _FillCounts]:
        return self.dense.start(groups, units), _FillCounts(groups, len(units) * self._adds_fill)

    def step(self, state: Any, entries: Entries, groups: Array, targets: Array) -> None:
        totals, fills = state
        arrays = totals.sums, totals.counts, totals.missing
        totals.any_missing |= _kernels().add_sums(*entries, groups, *arrays)
        if self._adds_fill:
            fills.add(entries, groups)

    def settle(self, state: tuple[Totals, _FillCounts], rescan: Rescan) -> Totals:
        totals, fills = state
        if self._adds_fill:
            totals.sums += self.fill * fills.counts()
        return totals


class SparseMoments(SparseReduction):
    def bytes_per_unit(self, groups: int, entries: Array | int) -> int:
        return 144 * groups

    def start(self, groups: int, units: Array) -> tuple[Array, ...]:
        xs, ys, gaps = (_aligned_zeros((groups, len(units), 4)) for _ in range(3))
        return xs, ys, np.tile([np.nan, 0, 0, 0], (groups, 1)), gaps

    def step(self, state: Any, entries: Entries, groups: Array, targets: Array) -> None:
        _kernels().add_moments(*entries, groups, targets, self.fill, *state)

    def settle(self, state: tuple[Array, ...], rescan: Rescan) -> Array:
        groups, units, _ = state[0].shape
        moments, is_inexact = self.dense.start(groups, np.arange(units)), np.zeros(units, bool)
        _kernels().centre_moments(self.fill, *state, moments, is_inexact)
        if is_inexact.any():
            moments[:, :, is_inexact] = rescan(np.flatnonzero(is_inexact))
        return moments


def _aligned_zeros(shape: tuple[int, ...]) -> Array:
    """An array that starts at a cache line, so that no unit's sums lie in two."""
    zeros = np.zeros(math.prod(shape) + 8)
    return zeros[-zeros.ctypes.data % 64 // 8 :][: math.prod(shape)].reshape(shape)


class SparseTop(SparseReduction):
    def bytes_per_unit(self, groups: int, entries: Array | int) -> int:
        return 16 * (self.dense.k + 1) * groups

    def start(self, groups: int, units: Array) -> tuple[Array, ...]:
        shape = groups, len(units)
        best, who = (np.full((*shape, self.dense.k), empty) for empty in (-np.inf, np.nan))
        waiting = np.tile(np.arange(len(units), dtype=np.uint32), (groups, 1))
        return best, who, np.full(shape, -np.inf), waiting, np.full(groups, len(units))

    def step(self, state: Any, entries: Entries, groups: Array, targets: Array) -> None:
        sign = 1.0 if self.dense.largest else -1.0
        _kernels().keep_largest(*entries, groups, targets, sign, self.fill, *state)

    def settle(self, state: tuple[Array, ...], rescan: Rescan) -> tuple[Array, Array]:
        return state[0].transpose(0, 2, 1), state[1].transpose(0, 2, 1)


class SparseHistogram(SparseReduction):
    def bytes_per_unit(self, groups: int, entries: Array | int) -> int:
        return self.dense.bytes_per_unit(groups, 0) + 16 * groups

    def start(self, groups: int, units: Array) -> tuple[Any, _FillCounts]:
        return self.dense.start(groups, units), _FillCounts(groups, len(units))

    def step(self, state: Any, entries: Entries, groups: Array, targets: Array) -> None:
        _kernels().add_counts(*entries[:3], groups, *state[0])
        state[1].add(entries, groups)

    def settle(self, state: tuple[Any, _FillCounts], rescan: Rescan) -> tuple[Array, Array]:
        (edges, counts), fills = state
        bins = (self.fill >= edges).sum(axis=1)
        counts[:, np.arange(len(edges)), bins] += fills.counts().astype(counts.dtype)
        return edges, counts


class _Gathered(NamedTuple):
    fills: Any  # a _FillCounts, and once it is settled its counts
    pieces: list[tuple[Array, Array]]  # for each entry, group * units + column, and its value


class SparseQuantiles(SparseReduction):
    keeps_entries = True

    def bytes_per_unit(self, groups: int, entries: Array | int) -> Array | int:
        size = 20 + 3 * np.dtype(self.dense.dtype).itemsize
        return size * entries + (48 + 64 * len(self.dense.levels)) * groups

    def start(self, groups: int, units: Array) -> tuple[_Gathered, int, np.dtype]:
        type = np.min_scalar_type(groups * len(units))
        nothing = np.empty(0, type), np.empty(0, self.dense.dtype)
        return _Gathered(_FillCounts(groups, len(units)), [nothing]), len(units), type

    def step(self, state: Any, entries: Entries, groups: Array, targets: Array) -> None:
        (fills, pieces), width, type = state
        fills.add(entries, groups)
        values = entries.values.view(np.float16) if entries.values.itemsize == 2 else entries.values
        keys = np.repeat((groups * width).astype(type), np.diff(entries.starts))
        keys += entries.columns.astype(type)
        known = ~np.isnan(values)
        pieces.append((keys[known], values[known]))

    def settle(self, state: Any, rescan: Rescan) -> _Gathered:
        return _Gathered(state[0].fills.counts(), state[0].pieces)

    def merge(self, earlier: _Gathered, later: _Gathered) -> _Gathered:
        return _Gathered(earlier.fills + later.fills, earlier.pieces + later.pieces)

    def finish(self, state: _Gathered, statistic: str) -> Array:
        fills = state.fills.reshape(-1, 1)
        keys, values = map(np.concatenate, zip(*state.pieces, strict=True))
        sizes = np.bincount(keys, minlength=len(fills))
        below = np.bincount(keys[values < self.fill], minlength=len(fills))[:, None]
        values = np.append(values[np.argsort(keys, kind="stable")], values.dtype.type(np.nan))
        starts = np.cumsum(sizes) - sizes
        several = sizes > 1
        for start, size in zip(starts[several].tolist(), sizes[several].tolist(), strict=True):
            values[start : start + size].sort()

        def at(ranks: Array) -> Array:
            places = starts[:, None] + np.where(ranks < below, ranks, ranks - fills)
            is_fill = (below <= ranks) & (ranks < below + fills)
            return np.where(is_fill, np.float64(self.fill), values.take(places, mode="clip"))

        n = sizes + fills[:, 0]
        found = self.dense.pick(np.maximum(n, 1), at, statistic == "continuous")
        return np.where(n[:, None] > 0, found, np.nan).reshape(*state.fills.shape, -1)


_FORMS: dict[type, Callable[[Any, float], SparseReduction]] = {
    Sums: SparseSums,
    Moments: SparseMoments,
    Top: SparseTop,
    Histogram: SparseHistogram,
    Quantiles: SparseQuantiles,
}


def sparse_form(reduction: Reduction, program: Program | None) -> SparseReduction | None:
    """None if the reduction, or the program before it, has to see each zero."""
    form = _FORMS.get(type(reduction))
    fill = fill_value(program) if form else None
    return None if form is None or fill is None else form(reduction, fill)
