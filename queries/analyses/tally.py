"""Summaries of more tokens than fit in memory, which are given a block at a time."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from actstore.common import settings
from actstore.common.arrays import Array
from actstore.common.resources import Resources
from actstore.common.spill import Kept, Scratch

SAMPLES_PER_PIECE = 256


class Tally:
    """Counts numbers, in sorted runs that may spill. Iterating merges the runs, and gives the
    distinct numbers and their counts in ascending pieces.

    Complex numbers are ordered by their real part first, and so can stand for pairs.
    """

    def __init__(self, blocks: Iterable[Array], resources: Resources) -> None:
        scratch, self.size = Scratch(resources.scratch_room // 4), 0
        self._runs: list[tuple[Kept, Kept]] = []
        samples, step = [], max(resources.range_rows // SAMPLES_PER_PIECE, 1)
        for block in filter(len, blocks):
            values, counts = np.unique(block, return_counts=True)
            self._runs.append((scratch.keep(values), scratch.keep(counts)))
            samples.append(values[::step].copy())
            self.size += len(block)
        every = resources.range_rows // step
        self._cuts: Any = (
            np.unique(np.sort(np.concatenate(samples))[every::every]) if samples else []
        )

    def __iter__(self) -> Iterator[tuple[Array, Array]]:
        edges = [[0, *np.searchsorted(values, self._cuts), None] for values, _ in self._runs]
        for ends in zip(*map(itertools.pairwise, edges), strict=True):
            pairs = zip(self._runs, itertools.starmap(slice, ends), strict=True)
            parts = [(values[cut], counts[cut]) for (values, counts), cut in pairs]
            values, counts = map(np.concatenate, zip(*parts, strict=True))
            if len(parts) > 1:
                order = np.argsort(values, kind="stable")
                values, counts = values[order], counts[order]
                starts = np.flatnonzero(np.append(True, values[1:] != values[:-1])[: len(values)])
                values, counts = values[starts], np.add.reduceat(counts, starts)
            if len(values):
                yield values, counts

    def at(self, ranks: Array, distinct: bool = False) -> Array:
        """The numbers at these places in sorted order, from 0. If `distinct`, each has one."""
        found, start = None, 0
        for values, counts in self:
            ends = start + (np.arange(len(values)) + 1 if distinct else counts.cumsum())
            found = np.zeros(ranks.shape, values.dtype) if found is None else found
            here = (start <= ranks) & (ranks < ends[-1])
            found[here], start = values[ends.searchsorted(ranks[here], "right")], ends[-1]
        assert found is not None
        return found

    def quantiles(self, levels: Sequence[float] | Array) -> Array:
        """As NumPy's, which lie between the two nearest numbers."""
        ranks = (self.size - 1) * np.asarray(levels)
        below, above = self.at(np.array([np.floor(ranks), np.ceil(ranks)]))
        return below + (above - below) * (ranks % 1)


def totals(tables: Iterable[pa.Table], keys: Sequence[str]) -> pa.Table:
    """The sums of the other columns for each value of `keys`, over one table or more."""

    def summed(parts: list[pa.Table]) -> pa.Table:
        others = [name for name in parts[0].column_names if name not in keys]
        groups = pa.concat_tables(parts).group_by(keys, use_threads=False)
        sums = groups.aggregate([(name, "sum") for name in others])
        return sums.rename_columns({f"{name}_sum": name for name in others}).select(
            parts[0].column_names
        )

    held: list[pa.Table] = []
    for table in tables:
        held.append(table)
        if sum(map(len, held)) > max(2 * len(held[0]), settings.sizes.range_rows):
            held = [summed(held)]
    return summed(held)
