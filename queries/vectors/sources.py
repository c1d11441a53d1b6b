"""The arrays that vectors in SQL point into: layers on disk, and the results of reductions."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError
from actstore.common.spill import Kept
from actstore.queries.vectors.program import Table
from actstore.store.layers.layer import Layer

VIEWED_VALUES = 1 << 20


class Source(ABC):
    """An array [row, unit] whose elements have the DuckDB type `type`."""

    width: int
    type: str

    @abstractmethod
    def block(self, rows: Array, units: Array) -> pa.Array:
        """The given units of the given rows, flattened."""

    @abstractmethod
    def elements(self, rows: Array, units: Array) -> pa.Array:
        """The value at each pair of a row and a unit."""

    @abstractmethod
    def array(self) -> Any:
        """What a program reads it through. None if its elements are not plain numbers."""

    def vectors(self, rows: pa.Array, units: Array) -> pa.FixedSizeListArray:
        return scatter(*self._present(rows, units))

    def lists(self, rows: pa.Array, units: Array) -> pa.LargeListArray:
        """Some of DuckDB's functions reject a NULL element even in a list that is itself NULL."""
        vectors, rows = self._present(rows, units)
        is_valid = ~_nulls(rows)
        is_valid[is_valid.copy()] = ~_nulls(vectors)
        offsets = np.concatenate([[0], np.cumsum(is_valid * len(units))])
        return pa.LargeListArray.from_arrays(offsets, vectors.flatten(), mask=pa.array(~is_valid))

    def values(self, rows: pa.Array, units: pa.Array) -> pa.Array:
        if not rows.null_count and not units.null_count:
            return self.elements(np.asarray(rows), np.asarray(units))
        rows = pc.if_else(units.is_valid(), rows, None)
        found = self.elements(
            np.asarray(rows.drop_null()), np.asarray(units.filter(rows.is_valid()))
        )
        return scatter(found, rows)

    def _present(self, rows: pa.Array, units: Array) -> tuple[pa.FixedSizeListArray, pa.Array]:
        """The vectors that it holds of these rows, and the rows with NULL for all others."""
        return as_vectors(self.block(np.asarray(rows.drop_null()), units), len(units)), rows


class LayerSource(Source):
    def __init__(self, layer: Layer, cache_bytes: int) -> None:
        self.layer = layer
        self.width = layer.spec.units
        self.type = "FLOAT"
        self._cache_bytes = cache_bytes
        self._columns: dict[int, tuple[Array, Array]] = {}
        self.listed: dict[int, tuple[Array, Array]] = {}  # by unit: ascending rows, and values

    def array(self) -> Layer:
        return self.layer

    def remember(self, unit: int, rows: Array, values: Array) -> None:
        """Keep some values that the layer's index gave, so that their tiles need not be read."""
        both = zip((rows, values), self.listed.get(unit, (rows, values)), strict=True)
        rows, values = map(np.concatenate, both)
        rows, places = np.unique(rows, return_index=True)
        self.listed[unit] = rows, values[places].astype(np.float32)

    def _present(self, rows: pa.Array, units: Array) -> tuple[pa.FixedSizeListArray, pa.Array]:
        if self.layer.is_partial:
            ids = np.asarray(rows.fill_null(-1))
            rows = pa.array(ids, mask=~self.layer.locate(ids)[0])
        return super()._present(rows, units)

    def block(self, rows: Array, units: Array) -> pa.Array:
        found = self._recalled(rows, units) if len(units) == 1 else None
        return nan_as_null(self.layer.read(rows, units) if found is None else found)

    def elements(self, rows: Array, units: Array) -> pa.Array:
        if (found := self._recalled(rows, units)) is not None:
            return nan_as_null(found)
        if len(rows) and units.min() == units.max() and self._can_cache(int(units[0])):
            return nan_as_null(self._cached(rows, int(units[0])))
        return nan_as_null(self.layer.elements(rows, units))

    def _recalled(self, rows: Array, units: Array) -> Array | None:
        """The values of one unit at these rows, if all were remembered."""
        if not len(rows) or int(units[0]) not in self.listed or (units != units[0]).any():
            return None
        known, values = self.listed[int(units[0])]
        places = known.searchsorted(rows)
        is_known = places.max() < len(known) and np.array_equal(known[places], rows)
        return values[places] if is_known else None

    def _can_cache(self, unit: int) -> bool:
        room = self._cache_bytes // (4 * self.layer.spec.rows)
        return not self.layer.is_partial and (unit in self._columns or len(self._columns) < room)

    def _cached(self, rows: Array, unit: int) -> Array:
        """After a sort or a join, rows come in any order, and would touch each tile many times."""
        spec = self.layer.spec
        empty = np.empty(spec.rows, np.float32), np.zeros(spec.rows // spec.tile_rows + 1, bool)
        column, loaded = self._columns.setdefault(unit, empty)
        bands = rows // spec.tile_rows
        if len(bands := np.unique(bands[~loaded[bands]])):
            loaded[self._load(column, bands, unit)] = True
        return column[rows]

    def _load(self, column: Array, bands: Array, unit: int) -> Array:
        """Copy at least these bands of a unit into `column`, and return those that were."""
        spec = self.layer.spec
        for band, values in zip(bands.tolist(), self.layer.columns(bands, unit), strict=True):
            piece = column[band * spec.tile_rows : (band + 1) * spec.tile_rows]
            piece[:] = values[: len(piece)]
        return bands


class Labels(NamedTuple):
    """What some numbers stand for."""

    numbers: Array  # ascending
    values: pa.Array


class ResultSource(Source):
    """A statistic, as pieces [group, unit] or [group, unit, item] that lie side by side.

    Planning makes it, and its pass fills it. `as_list` keeps the items as a list.
    """

    def __init__(self, width: int, type: str, as_list: bool, has_labels: bool) -> None:
        self.width, self.type, self._as_list = width, type, as_list
        self._is_plain = not (as_list or has_labels)

    def fill(self, pieces: Sequence[Kept], labels: Labels | None) -> None:
        """With `labels`, the numbers in `pieces` stand for those."""
        self._pieces, self._labels = pieces, labels

    @functools.cached_property
    def _pieces(self) -> Sequence[Kept]:
        """Until `fill` replaces this, only EXPLAIN can ask for them."""
        raise ActstoreError(
            "EXPLAIN reads no activations, and the columns of this PIVOT depend on them. List "
            "them, as in: ON pos IN ('NN', 'VB')."
        )

    @functools.cached_property
    def _starts(self) -> Array:
        return np.cumsum([0, *(piece.shape[1] for piece in self._pieces)])

    def array(self) -> Self | None:
        return self if self._is_plain else None

    def read(self, rows: Array, units: Array) -> Array:
        """float64 [row, unit], for ascending units."""
        cuts = np.split(units, units.searchsorted(self._starts[1:-1]))
        parts = zip(self._pieces, cuts, self._starts, strict=False)
        return np.hstack(
            [piece[rows[:, None], cut - start] for piece, cut, start in parts if len(cut)],
            dtype=float,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker gets the values, which may lie in a file here."""
        return Table, (np.hstack(self._pieces, dtype=float),)

    def block(self, rows: Array, units: Array) -> pa.Array:
        in_order = len(rows) > 0 and bool((np.diff(rows) == 1).all())
        chosen = slice(rows[0], rows[-1] + 1) if in_order else rows
        parts = [piece[chosen] for piece in self._pieces]  # those on disk are mapped one at a time
        # A small answer gets a copy, so that it does not keep a large result in memory.
        is_view = len(parts) == 1 and parts[0].flags.writeable and parts[0].size >= VIEWED_VALUES
        values = parts[0] if is_view else np.concatenate(parts, axis=1)
        values = values if len(units) == values.shape[1] else values[:, units]
        return self._to_arrow(values.reshape(-1, *values.shape[2:]))

    def elements(self, rows: Array, units: Array) -> pa.Array:
        values = np.empty((len(rows), *self._pieces[0].shape[2:]))
        numbers = np.searchsorted(self._starts, units, side="right") - 1
        for number in np.unique(numbers):
            here = numbers == number
            values[here] = self._pieces[number][rows[here], units[here] - self._starts[number]]
        return self._to_arrow(values)

    def _to_arrow(self, values: Array) -> pa.Array:
        if self._labels is None:
            items = nan_as_null(values)
        else:
            places = self._labels.numbers.searchsorted(values.reshape(-1))
            items = self._labels.values.take(pa.array(places, mask=np.isnan(values.reshape(-1))))
        if not self._as_list:
            return items
        counts = (~np.isnan(values)).sum(axis=1)
        offsets = pa.array(np.concatenate([[0], np.cumsum(counts)]), pa.int32())
        return pa.ListArray.from_arrays(offsets, items.drop_null(), mask=pa.array(counts == 0))


def as_vectors(flat: pa.Array, width: int) -> pa.FixedSizeListArray:
    """Cut into vectors. One without any value is NULL."""
    empty = pa.array(_nulls(flat).reshape(-1, width).all(axis=1)) if flat.null_count else None
    return pa.FixedSizeListArray.from_arrays(flat, width, mask=empty)


def scatter(values: pa.Array, places: pa.Array) -> pa.Array:
    """Put one of `values` wherever `places` is not NULL."""
    if not places.null_count:
        return values
    return values.take(pa.array(np.cumsum(~_nulls(places)) - 1, mask=_nulls(places)))


def nan_as_null(values: Array) -> pa.Array:
    flat = values.reshape(-1)
    return pa.array(flat, mask=np.isnan(flat) if len(flat) and np.isnan(flat.max()) else None)


def _nulls(array: pa.Array) -> Array:
    return np.asarray(array.is_null())
