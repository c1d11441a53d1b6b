"""The reductions. Each declares an empty state, a step per tile, a merge and its statistics.

A statistic is an array [group, unit] or [group, unit, item], with NaN where it is undefined.
"""

import functools
import importlib
import math
import mmap
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from actstore.common.arrays import Array
from actstore.queries.selection.rows import SelectedRows

if TYPE_CHECKING:  # it loads LLVM
    from actstore.queries.vectors.evaluator import Evaluator

PROGRAM_ROWS = 4096  # whose outputs are held at once; fewer cost more in Python than a cache saves
MAPPED_BYTES = 1 << 20
FEW_GROUPS = 16  # for each row, up to which it is quicker to sort rows by counting


@functools.cache
def _kernels(name: str = "kernels") -> ModuleType:
    """Imported late: numba takes a second to load, and most SQL does not need it."""
    return importlib.import_module(f"actstore.queries.engine.{name}")


class Reduction(Protocol):
    """Reduces the values of each group and unit. It must be hashable, as a frozen dataclass is."""

    def bytes_per_unit(self, groups: int, rows: int) -> int:
        """The most memory that the state takes, with so many selected rows."""

    def start(self, groups: int, units: Array) -> Any:
        """An empty state for these units of the layer."""

    def step(self, state: Any, tile: Array, selected: SelectedRows) -> None:
        """Add the selected rows of a tile [row, column] to `state`, in place.

        Row `selected.rows[i]` belongs to the group `selected.groups[i]`.
        The tile is in the form that kernels take. For NumPy, use `values_of`.
        """

    def step_program(
        self, state: Any, program: "Evaluator", tile: Array, selected: SelectedRows
    ) -> None:
        """As `step`, on what a program makes of the values. Its columns follow the target."""
        for start in range(0, selected.size, PROGRAM_ROWS):
            rows, groups, targets = selected.part(slice(start, start + PROGRAM_ROWS))
            columns = target_columns(targets)
            outputs = program.elements(columns[1:], tile, rows)
            values = _kernels().readable(outputs[0] if len(outputs) == 1 else outputs)
            self.step(state, values, SelectedRows(np.arange(len(rows)), groups, columns[0]))

    def merge(self, earlier: Any, later: Any) -> Any:
        """The state of two runs of rows together. Neither argument may be changed."""

    def finish(self, state: Any, statistic: str) -> Array:
        """One statistic, with NaN for NULL. DuckDB casts it to the type of its aggregate."""


class AddressedReduction(Reduction):
    """One whose kernel reads each row at its address, so that a step may span many tiles."""

    @abstractmethod
    def add(self, state: Any, like: Array, selected: SelectedRows) -> None:
        """As `step`, with addresses for rows. The values there have the type of `like`."""

    @abstractmethod
    def gains_by_order(self, state: Any, rows: int) -> bool:
        """Whether it is worth sorting so many rows by group."""

    def in_order(self, selected: SelectedRows) -> SelectedRows:
        """The rows by group, and within a group in the order in which they came."""
        rows, groups, targets = selected
        if not (groups[1:] < groups[:-1]).any():
            return selected
        if groups.max() > FEW_GROUPS * len(rows) or targets.ndim > 1:
            return selected.part(np.argsort(groups, kind="stable"))
        counts = np.bincount(groups)

        def dealt(given: Array, dtype: type) -> Array:
            column: Array = np.asarray(given, dtype)
            out, places = np.empty_like(column), counts.cumsum() - counts
            _kernels().deal(*_fixed(column.view(np.int64), groups), places, out.view(np.int64))
            return out

        targets = dealt(targets, np.float64) if targets.any() else targets
        return SelectedRows(dealt(rows, np.int64), np.arange(len(counts)).repeat(counts), targets)

    def step(self, state: Any, tile: Array, selected: SelectedRows) -> None:
        tile = tile if tile.strides[1] == tile.itemsize else np.ascontiguousarray(tile)
        selected = selected._replace(rows=_kernels().addresses_of(tile, selected.rows))
        if self.gains_by_order(state, selected.size):
            selected = self.in_order(selected)
        self.add(state, np.empty(0, tile.dtype), selected)


def _fixed(*columns: Array) -> list[Array]:
    """Read-only and contiguous, since numba compiles anew for each kind of array."""
    return [_kernels().readable(np.ascontiguousarray(column).view()) for column in columns]


def target_columns(targets: Array) -> Array:
    """[column, row]: the target, and then the columns of a program."""
    return np.ascontiguousarray(targets.reshape(len(targets), -1).T)


def values_of(tile: Array, selected: SelectedRows, units: int) -> Array:
    """Floats [selected row, unit], with NaN for a missing value."""
    values = tile[selected.rows, :units]  # a tile may have more columns than the state
    return values.view(np.float16) if values.dtype == np.uint16 else values


def _untouched(shape: tuple[int, int]) -> Array:
    """Zeros of int64 that take no memory until they change. np.zeros may clear memory to reuse."""
    if (size := 8 * math.prod(shape)) < MAPPED_BYTES:
        return np.zeros(shape, np.int64)
    return np.ndarray(shape, np.int64, mmap.mmap(-1, size, access=mmap.ACCESS_COPY))


@dataclass
class Totals:
    sums: Array
    counts: Array  # of rows, by group
    missing: Array  # never touched, and so never allocated, until a value is missing
    any_missing: bool = False


@dataclass(frozen=True)
class Sums(AddressedReduction):
    """count, sum, total (a sum that is 0 over nothing) and mean."""

    def bytes_per_unit(self, groups: int, rows: int) -> int:
        return 16 * groups

    def start(self, groups: int, units: Array) -> Totals:
        shape = groups, len(units)
        return Totals(np.zeros(shape), np.zeros(groups, np.int64), _untouched(shape))

    def gains_by_order(self, state: Totals, rows: int) -> bool:
        groups, units = state.sums.shape
        return bool(1 < groups <= rows and units >= _kernels("sum_kernels").UNITS)

    def add(self, state: Totals, like: Array, selected: SelectedRows) -> None:
        state.any_missing |= _kernels("sum_kernels").add_sums(
            like, *_fixed(*selected[:2]), state.sums, state.counts, state.missing
        )

    def step_program(
        self, state: Totals, program: "Evaluator", tile: Array, selected: SelectedRows
    ) -> None:
        """Sums are the commonest, so the program does the adding too."""
        rows, groups, targets = selected
        program.add(target_columns(targets)[1:], tile, rows, groups, state.sums, state.missing)
        np.add.at(state.counts, groups, 1)
        state.any_missing = True

    def merge(self, earlier: Totals, later: Totals) -> Totals:
        return Totals(
            earlier.sums + later.sums,
            earlier.counts + later.counts,
            earlier.missing + later.missing if later.any_missing else earlier.missing,
            earlier.any_missing or later.any_missing,
        )

    def finish(self, state: Totals, statistic: str) -> Array:
        if statistic == "total":
            return state.sums
        if statistic == "mean":
            return self.mean(state)
        n = state.counts[:, None] - (state.missing if state.any_missing else 0)
        if statistic == "count":
            return np.broadcast_to(n, state.sums.shape)
        return np.where(n > 0, state.sums, np.nan)

    def mean(self, state: Totals, out: Array | None = None) -> Array:
        n = state.counts[:, None].astype(np.float64)
        return np.divide(state.sums, n - state.missing if state.any_missing else n, out=out)


class _Centred(NamedTuple):
    """Sums of squares and products around the means, named as in SQL's regr_*(y, x)."""

    n: Array
    mean_x: Array
    mean_y: Array
    xx: Array
    yy: Array
    xy: Array


def _ratio(a: Array, b: Array) -> Array:
    return np.where(b > 0, a / b, np.nan)


def _correlation(m: _Centred) -> Array:
    return np.clip(_ratio(m.xy, np.sqrt(m.xx) * np.sqrt(m.yy)), -1, 1)


MOMENTS: dict[str, Callable[[_Centred], Array]] = {
    "var_pop": lambda m: _ratio(m.xx, m.n),
    "var_samp": lambda m: _ratio(m.xx, m.n - 1),
    "stddev_pop": lambda m: np.sqrt(_ratio(m.xx, m.n)),
    "stddev_samp": lambda m: np.sqrt(_ratio(m.xx, m.n - 1)),
    "corr": _correlation,
    "covar_pop": lambda m: _ratio(m.xy, m.n),
    "covar_samp": lambda m: _ratio(m.xy, m.n - 1),
    "regr_count": lambda m: m.n,
    "regr_avgx": lambda m: m.mean_x,
    "regr_avgy": lambda m: m.mean_y,
    "regr_sxx": lambda m: m.xx,
    "regr_syy": lambda m: m.yy,
    "regr_sxy": lambda m: m.xy,
    "regr_slope": lambda m: _ratio(m.xy, m.xx),
    "regr_intercept": lambda m: m.mean_y - _ratio(m.xy, m.xx) * m.mean_x,
    "regr_r2": lambda m: np.where((m.xx > 0) & (m.yy == 0), 1, _correlation(m) ** 2),
}
SWAPPED = " swapped"


@dataclass(frozen=True)
class Moments(AddressedReduction):
    """The statistics in MOMENTS. The activation is x, or y if the name ends with SWAPPED."""

    def bytes_per_unit(self, groups: int, rows: int) -> int:
        return 48 * groups

    def start(self, groups: int, units: Array) -> Array:
        return np.zeros((groups, len(_Centred._fields), len(units)))

    def gains_by_order(self, state: Array, rows: int) -> bool:
        return len(state) > 1

    def add(self, state: Array, like: Array, selected: SelectedRows) -> None:
        _kernels("moment_kernels").add_moments(like, *_fixed(*selected), state)

    def merge(self, earlier: Array, later: Array) -> Array:
        return _kernels("moment_kernels").merge_moments(earlier, later)

    def finish(self, state: Array, statistic: str) -> Array:
        m = _Centred(*state.transpose(1, 0, 2))
        if statistic.endswith(SWAPPED):
            m = _Centred(m.n, m.mean_y, m.mean_x, m.yy, m.xx, m.xy)
        name = statistic.removesuffix(SWAPPED)
        return np.where((m.n > 0) | (name == "regr_count"), MOMENTS[name](m), np.nan)


@dataclass(frozen=True)
class PairedMoments(Moments):
    """The same between two vectors, unit by unit. Its tiles are [(x, y), row, unit].

    A program always makes those tiles, so `add`, which reads a layer in place, is never called.
    """

    def step(self, state: Array, tile: Array, selected: SelectedRows) -> None:
        rows, groups, _ = self.in_order(selected)
        _kernels("moment_kernels").add_paired_moments(*tile, rows, groups, state)


@dataclass(frozen=True)
class Top(Reduction):
    """The `values` and `ids` (targets) of the k largest or smallest. Earlier tokens win ties."""

    k: int
    largest: bool

    def bytes_per_unit(self, groups: int, rows: int) -> int:
        return 16 * self.k * groups

    def start(self, groups: int, units: Array) -> tuple[Array, Array]:
        shape = groups, self.k, len(units)
        return np.full(shape, -np.inf), np.full(shape, np.nan)

    def step(self, state: tuple[Array, Array], tile: Array, selected: SelectedRows) -> None:
        _kernels().keep_largest(tile, *selected, 1.0 if self.largest else -1.0, *state)

    def merge(self, earlier: tuple[Array, ...], later: tuple[Array, ...]) -> tuple[Array, Array]:
        best, who = (np.concatenate(pair, axis=1) for pair in zip(earlier, later, strict=True))
        order = np.argsort(-best, axis=1, kind="stable")[:, : self.k]
        return np.take_along_axis(best, order, 1), np.take_along_axis(who, order, 1)

    def finish(self, state: tuple[Array, Array], statistic: str) -> Array:
        best, who = state
        values = np.where(np.isinf(best), np.nan, best if self.largest else -best)
        return (values if statistic == "values" else who).transpose(0, 2, 1)


@dataclass
class _Gathered:
    groups: int
    units: int
    pieces: list[tuple[Array, Array]]  # groups [row] and values [unit, row]


@dataclass(frozen=True)
class Quantiles(Reduction):
    """Exact `continuous` or `discrete` quantiles. The state is the values themselves."""

    levels: tuple[float | Decimal, ...]
    dtype: type = np.float32

    def bytes_per_unit(self, groups: int, rows: int) -> int:
        return (4 + 2 * np.dtype(self.dtype).itemsize) * rows + 8 * groups * len(self.levels)

    def start(self, groups: int, units: Array) -> _Gathered:
        nothing = np.empty(0, np.int64), np.empty((len(units), 0), np.float32)
        return _Gathered(groups, len(units), [nothing])

    def step(self, state: _Gathered, tile: Array, selected: SelectedRows) -> None:
        state.pieces.append((selected.groups, values_of(tile, selected, state.units).T))

    def merge(self, earlier: _Gathered, later: _Gathered) -> _Gathered:
        return _Gathered(earlier.groups, earlier.units, earlier.pieces + later.pieces)

    def finish(self, state: _Gathered, statistic: str) -> Array:
        groups = np.concatenate([piece for piece, _ in state.pieces])
        values: Array = np.empty((state.units, len(groups)), self.dtype)  # each unit's lie together
        np.concatenate([piece for _, piece in state.pieces], axis=1, out=values)
        order = np.argsort(groups, kind="stable")
        ends = np.searchsorted(groups[order], np.arange(state.groups + 1))
        out = np.full((state.groups, state.units, len(self.levels)), np.nan)
        for group in np.flatnonzero(np.diff(ends)):
            rows = order[ends[group] : ends[group + 1]]
            members = values if len(rows) == len(groups) else values.take(rows, axis=1)
            members.sort()  # NaN goes last
            n = np.maximum(len(rows) - np.isnan(members).sum(axis=1), 1)
            at = functools.partial(np.take_along_axis, members, axis=1)
            out[group] = self.pick(n, at, statistic == "continuous")
        return out

    def pick(self, n: Array, at: Callable[[Array], Array], continuous: bool) -> Array:
        """[unit, level] for units with n values each. `at` gives those of ranks [unit, level]."""
        if not continuous:  # as DuckDB counts, with decimal levels in exact arithmetic
            ranks = {
                m: [max(m - math.floor(m - q * m), 1) for q in self.levels] for m in {*n.tolist()}
            }
            return at(np.array([ranks[m] for m in n.tolist()]) - 1)
        rank = (n[:, None] - 1) * np.array(self.levels, np.float64)
        below = at(np.floor(rank).astype(int)).astype(np.float64)
        return below + (at(np.ceil(rank).astype(int)) - below) * (rank % 1)


@dataclass(frozen=True, eq=False)
class Histogram(Reduction):
    """`counts` [group, unit, bin]. Bin b holds the values that reach b of the unit's edges."""

    edges: Array  # float64 [unit, edge], ascending. A single row is for every unit.
    units: Array | None = None  # which those rows are for, if not for all of the layer

    def bytes_per_unit(self, groups: int, rows: int) -> int:
        return 8 * (groups + 2) * (self.edges.shape[1] + 1)

    def start(self, groups: int, units: Array) -> tuple[Array, Array]:
        count = self.edges.shape[1]
        padded = np.full((len(units), 2 ** count.bit_length() - 1), np.inf)
        rows = units if self.units is None else self.units.searchsorted(units)
        padded[:, :count] = self.edges[rows] if len(self.edges) > 1 else self.edges
        return padded, np.zeros((groups, len(units), count + 1), np.uint32)

    def step(self, state: tuple[Array, Array], tile: Array, selected: SelectedRows) -> None:
        _kernels().add_counts(tile, selected.rows, selected.groups, *state)

    def merge(self, earlier: tuple[Array, ...], later: tuple[Array, ...]) -> tuple[Array, Array]:
        return earlier[0], earlier[1] + later[1]

    def finish(self, state: tuple[Array, Array], statistic: str) -> Array:
        return state[1]


@dataclass(frozen=True, eq=False)
class Products(Reduction):
    """For rows without gaps, whose groups each lie in one fold, and which have several targets.

    With x a value less its unit's `origin`: the `sums` of x [group, unit], and the `products`
    [fold, item, unit] of x with each item and lastly with itself.
    """

    origin: Array  # [unit of the layer]
    fold_of: Array  # [group]
    folds: int
    numeric: int  # the targets after these are the numbers of the items that are 1
    items: int

    def bytes_per_unit(self, groups: int, rows: int) -> int:
        return 24 * groups + 8 * self.folds * (self.items + 1)

    def start(self, groups: int, units: Array) -> tuple[Array, ...]:
        products = np.zeros((self.folds, self.items + 1, len(units)))
        return self.origin[units].astype(np.float64), np.zeros((groups, len(units))), products

    def step(self, state: tuple[Array, ...], tile: Array, selected: SelectedRows) -> None:
        _kernels().add_products(tile, *selected, self.fold_of, self.numeric, *state)

    def merge(self, earlier: tuple[Array, ...], later: tuple[Array, ...]) -> tuple[Array, ...]:
        return earlier[0], earlier[1] + later[1], earlier[2] + later[2]

    def finish(self, state: tuple[Array, ...], statistic: str) -> Array:
        return state[1 if statistic == "sums" else 2]
