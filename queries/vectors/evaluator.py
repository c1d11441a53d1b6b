"""Running a program: finding its vectors in memory, and calling its machine code."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from actstore.common.arrays import Array
from actstore.queries.vectors.compiler import Signature, compile_kernel, reads_half
from actstore.queries.vectors.int8_rows import segment_offsets
from actstore.queries.vectors.program import Irregular, Program, VectorInput
from actstore.store.format.manifest import LayerSpec
from actstore.store.layers.dense.layer import DenseLayer
from actstore.store.layers.partial import PartialLayer

Layout = tuple[int, bool]  # the size of an element, and whether a row lies in a layer's tiles


class _Call(NamedTuple):
    """A kernel, with its table of segments."""

    kernel: Callable[..., None]
    table: Array


class Evaluator:
    """Runs one program on some of its elements, for one thread.

    All that depends on no row is worked out once, since threads take turns in Python.
    """

    def __init__(self, program: Program, places: Array, folds: tuple[str, ...] = ()) -> None:
        self._program, self._folds, self._width = program, folds, len(places)
        self._readers = [_Reader(vector, places) for vector in program.vectors]
        self._constants = np.array(program.constants, np.float64)
        self._missing = np.full(len(places), -1, np.int64)  # all bits set is NaN in any float type
        self._calls: dict[object, _Call] = {}
        self._checks_later = bool(folds) and program.sums_show_faults(folds)

    def elements(self, columns: Array, tile: Array, rows: Array) -> Array:
        """[output, row, element] for these rows of a tile. Raises Irregular."""
        program = self._program
        out = np.empty((len(program.outputs), len(rows), self._width), program.dtype)
        if self._run("store", columns, tile, rows, out).any():
            raise Irregular
        return out

    def add(
        self, columns: Array, tile: Array, rows: Array, groups: Array, sums: Array, missing: Array
    ) -> None:
        """Add the output to `sums` [group, element], and count its NULLs. Raises Irregular."""
        if self._run(
            "add", columns, tile, rows, sums, np.ascontiguousarray(groups, np.int64), missing
        ).any():
            raise Irregular

    def folds(self, columns: Array) -> tuple[Array, Array]:
        """Each output reduced over units: [output, (value, count), row], and the irregular rows."""
        out, irregular = self._fold(columns, checks=not self._checks_later)
        # Checking each element takes longer than the arithmetic, and few rows need it.
        if self._checks_later and (again := ~np.isfinite(out).all(axis=(0, 1))).any():
            out[..., again], irregular[again] = self._fold(columns[:, again], checks=True)
        return out, irregular

    def _fold(self, columns: Array, checks: bool) -> tuple[Array, Array]:
        out = np.empty((len(self._folds), 2, columns.shape[1]))
        return out, self._run("fold", columns, columns, columns, out, checks=checks)

    def _run(
        self,
        mode: str,
        columns: Array,
        tile: Array,
        rows: Array,
        out: Array,
        *grouped: Array,
        checks: bool = True,
    ) -> Array:
        count = columns.shape[1]
        addresses, irregular = (
            np.zeros((len(self._readers), count), np.int64),
            np.empty(count, bool),
        )
        layouts = tuple(
            reader.locate(line, columns, tile, rows)
            for reader, line in zip(self._readers, addresses, strict=True)
        )
        if (call := self._calls.get(key := (mode, layouts, checks))) is None:
            call = self._calls[key] = self._prepare(*key, out.itemsize)
        columns = np.ascontiguousarray(columns, np.float64)
        arrays = call.table, addresses, columns, self._constants, self._missing, irregular, out
        pointers = [array.ctypes.data for array in (*arrays, *(grouped or (out, out)))]
        call.kernel(count, len(call.table), self._width, *pointers)
        return irregular

    def _prepare(
        self, mode: str, layouts: tuple[Layout, ...], checks: bool, out_size: int
    ) -> _Call:
        sizes = tuple(size for size, _ in layouts)
        offsets = np.array(
            [reader.offsets(*layout) for reader, layout in zip(self._readers, layouts, strict=True)]
        )
        jumps = (np.diff(offsets) != np.array(sizes)[:, None]).any(axis=0)
        edges = np.concatenate([[0], np.flatnonzero(jumps) + 1, [self._width]])
        table = np.column_stack([edges[:-1], np.diff(edges), *offsets[:, edges[:-1]]])
        readers = zip(self._readers, layouts, strict=True)
        tiled = {n: reader.spec for n, (reader, (_, in_place)) in enumerate(readers) if in_place}
        bfloat16 = tuple(n for n, spec in tiled.items() if spec.dtype == "bfloat16")
        int8 = tuple((n, spec.tile_units) for n, spec in tiled.items() if spec.dtype == "int8")
        outputs = self._program.outputs
        signature = Signature(outputs, sizes, mode, self._folds, out_size, bfloat16, int8, checks)
        return _Call(compile_kernel(signature), np.ascontiguousarray(table, np.int64))


class _Reader:
    """Finds the rows of one input vector, and keeps their memory alive until the next call."""

    def __init__(self, vector: VectorInput, places: Array) -> None:
        self._array, self._column = vector.array, vector.row
        self._units = vector.units.start + places * vector.units.step
        self._shards: dict[int, Any] = {}
        self._copy: Array | None = None
        self._strips = None
        self._partial = None
        if isinstance(vector.array, PartialLayer) and vector.row is not None:
            self._partial, self._array = vector.array, vector.array.stored
        array = self._array
        if (
            isinstance(array, DenseLayer)
            and vector.units.step == 1
            and _is_readable(array.layout.dtype)
        ):
            self._strips = np.unique(self._units // array.spec.tile_units)

    @property
    def spec(self) -> LayerSpec:
        """That of the layer, if the rows are read in place."""
        return self._array.spec

    def offsets(self, itemsize: int, is_in_place: bool) -> Array:
        if not is_in_place:
            return np.arange(len(self._units)) * itemsize
        offsets = self._array.offsets(self._units)
        if self.spec.dtype == "int8":
            return segment_offsets(offsets, self._units % self.spec.tile_units)
        return offsets

    def locate(self, out: Array, columns: Array, tile: Array, rows: Array) -> Layout:
        """Put the address of each row in `out`, which keeps its 0 for a NULL one."""
        known: Any = slice(None)
        if self._array is None:
            values = tile
        elif self._column is None:
            values = (
                self._array.read(np.zeros(1, int), self._units)
                if self._copy is None
                else self._copy
            )
            rows = np.zeros(1, int)
        else:
            rows = columns[self._column]
            if np.isnan(rows.max(initial=0)):
                known = ~np.isnan(rows)
            rows = rows[known].astype(np.int64)
            if self._partial is not None:
                is_held, rows = self._partial.locate(rows)
                known = np.arange(len(out))[known][is_held]
            if self._strips is not None and len(rows):
                found = self._array.addresses(rows, self._strips, self._shards)
                if found is not None:
                    out[known] = found
                    size = self._array.layout.encoding.cell.itemsize
                    return 4 if self.spec.dtype == "int8" else size, True  # as it is decoded
            distinct, rows = np.unique(rows, return_inverse=True)
            values = self._array.read(distinct, self._units)
        self._copy = np.ascontiguousarray(
            values, None if _is_readable(values.dtype) else np.float32
        )
        out[known] = self._copy.ctypes.data + rows * self._copy.strides[0]
        return self._copy.itemsize, False


def _is_readable(dtype: np.dtype) -> bool:
    return dtype.isnative and (dtype.itemsize > 2 or reads_half())
