"""Folding the rows of sparse vectors over their entries, and over all their zeros at once."""

import functools
from contextlib import suppress
from dataclasses import replace

import numpy as np

from actstore.common.arrays import Array, as_array
from actstore.queries.vectors.entries import EntryEvaluator
from actstore.queries.vectors.evaluator import Evaluator
from actstore.queries.vectors.program import Irregular, Program, Table, VectorInput
from actstore.store.layers.sparse_tile import SparseTile

BLOCK_VALUES = 1 << 22
CANCELLED = 1e-6  # a sum that is a smaller part than this of what was taken from it is inexact


class SparseFolds:
    """As `Evaluator.folds`, for a program that reads a sparse layer."""

    def __init__(self, program: Program, folds: tuple[str, ...], columns: int) -> None:
        self._program, self._folds, self._width = program, folds, program.width
        self._sparse = {n: v for n, v in enumerate(program.vectors) if v.is_sparse}
        self._dense = {n: v for n, v in enumerate(program.vectors) if not v.is_sparse}
        self._evaluate = EntryEvaluator(program)
        self._block_rows = max(BLOCK_VALUES // self._width, 1)
        # The same program with a vector of zeros, or NULL, as one more column says.
        zeros, vectors = Table(np.zeros((1, self._width), np.float32)), list(program.vectors)
        for column, number in enumerate(self._sparse, columns):
            vectors[number] = VectorInput(zeros, range(self._width), column)
        evaluator = functools.partial(Evaluator, places=np.arange(self._width), folds=folds)
        self._of_zeros = evaluator(replace(program, vectors=tuple(vectors)))
        self._of_blocks = evaluator(program)

    def folds(self, columns: Array) -> tuple[Array, Array]:
        if self._program.folds_entries(self._folds):
            with suppress(Irregular), np.errstate(invalid="ignore"):
                return self._by_entries(columns)
        return self._in_blocks(self._of_blocks, columns)

    def _in_blocks(self, evaluator: Evaluator, columns: Array) -> tuple[Array, Array]:
        cuts = range(self._block_rows, columns.shape[1], self._block_rows)
        outs, flags = zip(*map(evaluator.folds, np.split(columns, cuts, axis=1)), strict=True)
        return np.concatenate(outs, axis=-1), np.concatenate(flags)

    def _by_entries(self, columns: Array) -> tuple[Array, Array]:
        sizes, places, zeros, inputs = self._entries(columns)
        numbers = [columns[column] for column in self._evaluate.columns]
        repeated = [np.repeat(number, sizes) for number in numbers]
        for number, vector in self._dense.items():
            inputs[number] = self._dense_elements(vector, columns, sizes, places)
        values = self._evaluate([inputs[n] for n in sorted(inputs)], repeated)
        if not self._dense:
            rest = self._evaluate(list(zeros.values()), numbers)
            parts = zip(self._folds, values, rest, strict=True)
            out = np.array([_fold(*part, sizes, places, self._width) for part in parts])
            return out, np.zeros(len(sizes), bool)
        # Each sum is that of a row of zeros, and the difference that each entry makes.
        inputs |= {number: np.repeat(zero, sizes) for number, zero in zeros.items()}
        replaced = self._evaluate([inputs[n] for n in sorted(inputs)], repeated)
        out, irregular = self._folds_of_zeros(columns, np.array(list(zeros.values())))
        for (total, count), kind, new, old in zip(out, self._folds, values, replaced, strict=True):
            (new, gained), (old, lost) = _known(new, sizes), _known(old, sizes)
            count += gained - lost
            if kind == "sum":
                total += _by_row(np.add, np.subtract(new, old, dtype=float), sizes, 0)
                irregular |= np.abs(total) < CANCELLED * _by_row(np.add, np.abs(old), sizes, 0)
        return out, irregular

    def _entries(self, columns: Array) -> tuple[Array, Array, dict[int, Array], dict[int, Array]]:
        """Where any sparse vector has an entry: how often in each row, and at which elements.

        Then, for each of those vectors, its other values in each row, and its values there.
        """
        found = {n: _read(v, columns[v.row]) for n, v in self._sparse.items()}
        zeros = {n: np.where(f.missing, np.nan, 0).astype(np.float32) for n, f in found.items()}
        if len(found) == 1:
            ((number, (starts, places, values, _)),) = found.items()
            return np.diff(starts), places, zeros, {number: values}
        firsts = np.arange(columns.shape[1]) * self._width
        keys = {n: np.repeat(firsts, np.diff(f.starts)) + f.units for n, f in found.items()}
        union = np.sort(np.concatenate(list(keys.values())), kind="stable")
        union = union[np.diff(union, prepend=-1) > 0]
        rows, places = np.divmod(union, self._width)
        inputs = {number: zero[rows] for number, zero in zeros.items()}
        for number, values in inputs.items():
            values[union.searchsorted(keys[number])] = found[number].values
        return np.bincount(rows, minlength=len(firsts)), places, zeros, inputs

    def _dense_elements(
        self, vector: VectorInput, columns: Array, sizes: Array, places: Array
    ) -> Array:
        units = as_array(vector.units)
        if vector.row is None:
            return vector.array.values[0].take(units.take(places))
        rows, which = np.unique(columns[vector.row], return_inverse=True)  # NaN goes last
        which, out = np.repeat(which, sizes), np.full(len(places), np.nan)
        rows = rows[~np.isnan(rows)].astype(np.int64)
        for start in range(0, len(rows), self._block_rows):
            block = vector.array.read(rows[start : start + self._block_rows], units)
            here = (start <= which) & (which < start + len(block))
            out[here] = block[which[here] - start, places[here]]
        return out

    def _folds_of_zeros(self, columns: Array, zeros: Array) -> tuple[Array, Array]:
        """The folds if no vector had an entry. They are computed once for rows that are alike."""
        rows = [vector.row for vector in self._dense.values() if vector.row is not None]
        keys = np.column_stack([*columns[[*self._evaluate.columns, *rows]], *zeros])
        whole = keys.view(f"V{keys.strides[0]}")[:, 0]
        _, first, which = np.unique(whole, return_index=True, return_inverse=True)
        out, irregular = self._in_blocks(self._of_zeros, np.vstack([columns, zeros])[:, first])
        return out[..., which], irregular[which]


def _read(vector: VectorInput, rows: Array) -> SparseTile:
    """The entries of these rows, where NaN stands for a missing one. Units become elements."""
    known, units = ~np.isnan(rows), vector.units
    tile = vector.array.read_sparse(rows[known].astype(np.int64), as_array(units))
    missing = ~known
    missing[known] = tile.missing
    return tile._replace(
        starts=tile.starts[np.append(0, known.cumsum())].astype(np.int64), missing=missing
    )


def _fold(
    kind: str, values: Array, rest: Array, sizes: Array, places: Array, width: int
) -> tuple[Array, Array]:
    """The result and the count for rows with these entries, whose other elements are `rest`."""
    others = np.where(np.isnan(rest), 0, width - sizes)
    known, count = _known(values, sizes)
    if kind in ("sum", "count"):
        return _by_row(np.add, known, sizes, 0) + others * np.nan_to_num(rest), count + others
    better = np.fmin if kind == "min" else np.fmax
    rest = np.where(others > 0, rest, np.nan)
    best = better(_by_row(better, values, sizes, np.nan), rest)
    if kind == "argmax":  # the first of equals, which may be the first element without an entry
        places = places.astype(np.int64)
        winners = np.where(values == np.repeat(best, sizes), places, width)
        ranks = np.arange(len(places)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        gap = np.where(rest == best, _by_row(np.add, places == ranks, sizes, 0), width)
        best = np.minimum(_by_row(np.minimum, winners, sizes, width), gap)
    return best, count + others


def _known(values: Array, sizes: Array) -> tuple[Array, Array]:
    """The values with 0 for NULL, and how many of each row are not NULL."""
    missing = np.isnan(values)
    if not missing.any():
        return values, sizes
    return np.where(missing, 0, values), sizes - _by_row(np.add, missing, sizes, 0)


def _by_row(operation: np.ufunc, values: Array, sizes: Array, empty: float) -> Array:
    """Reduce the entries of each row, in float64."""
    out = np.full(len(sizes), empty, np.float64)
    out[sizes > 0] = operation.reduceat(values, (np.cumsum(sizes) - sizes)[sizes > 0], dtype=float)
    return out
