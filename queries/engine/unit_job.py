"""Jobs that reduce each unit on its own, and their partitioning by unit."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError
from actstore.common.resources import Resources
from actstore.common.spill import Kept, Scratch
from actstore.queries.engine.reductions import Reduction, Sums, Top
from actstore.queries.engine.sparse_reductions import SparseReduction, sparse_form
from actstore.queries.selection.rows import Rows, SelectedRows, SpilledRows, ranges_of
from actstore.queries.vectors.expression import needs
from actstore.queries.vectors.program import Program
from actstore.store.layers.layer import Layer
from actstore.store.layers.partial import PartialLayer
from actstore.store.layers.sparse.layer import SparseLayer

LARGE_RESULT = 1 << 30  # bytes, from which a sparse layer's dense results must fit in memory

# From statistics and their units to smaller arrays [row, unit]. It runs on the worker.
Summary = Callable[[dict[str, Array], Array], dict[str, Array]]
SUMMARY_VALUES = 1 << 20


@dataclass(frozen=True)
class Piecewise:
    """A summary that is taken of a few units at a time, so that its working arrays stay small."""

    summary: Summary

    def __call__(self, statistics: dict[str, Array], units: Array) -> dict[str, Array]:
        size = max(SUMMARY_VALUES // max(found[:, 0].size for found in statistics.values()), 1)
        cuts = (slice(start, start + size) for start in range(0, len(units), size))
        parts = [
            self.summary({name: found[:, cut] for name, found in statistics.items()}, units[cut])
            for cut in cuts
        ]
        return {name: np.hstack([part[name] for part in parts]) for name in parts[0]}


@dataclass
class UnitJob:
    """One reduction over some units (ascending) of one layer."""

    layer: Layer
    units: Array
    selection: Rows
    groups: int
    reduction: Reduction
    # It is applied to the values first. If it has columns, they follow the target in `targets`.
    program: Program | None = None
    statistics: set[str] = field(default_factory=set)
    summary: Summary | None = None
    scratch: Scratch | None = None  # for results that may not fit in memory
    # Filled in by the executor: each statistic or summary, in pieces that cover `units` in order.
    results: dict[str, list[Kept]] = field(default_factory=dict)
    means: Array | None = None  # if so, tasks write their parts of the statistic "mean" here

    @functools.cached_property
    def method(self) -> Reduction | SparseReduction:
        """The reduction, in the form for entries if the layer is sparse and it has one."""
        sparse = sparse_form(self.reduction, self.program) if self.layer.is_sparse else None
        return sparse or self.reduction

    @property
    def skips_missing(self) -> bool:
        """Whether a token without values adds nothing. With coalesce, for one, it would."""
        if self.program is None:
            return True
        tiles = {n for n, vector in enumerate(self.program.vectors) if vector.array is None}
        return any(needs(output, tiles) for output in self.program.outputs)

    def bytes_per_unit(self, columns: Array) -> Array | int:
        """The memory that the state takes for each of these columns of a tile."""
        layer, rows, method = self.layer, self.selection.size, self.method
        if (
            isinstance(layer, SparseLayer)
            and isinstance(method, SparseReduction)
            and method.keeps_entries
        ):
            repeats = rows // max(layer.spec.rows, 1) + (rows > layer.spec.rows)  # after a join
            entries = np.minimum(layer.unit_counts()[columns] * max(repeats, 1), rows)
            return method.bytes_per_unit(self.groups, entries)
        return method.bytes_per_unit(self.groups, rows)

    def check_size(self, resources: Resources) -> None:
        """Refuse to spell out a sparse layer's zeros for very many groups or ranks."""
        if not self.layer.is_sparse or self.summary:
            return
        size, name = 8 * self.groups * len(self.units), self.layer.name
        room = max(resources.memory, LARGE_RESULT)
        k = self.reduction.k if isinstance(self.reduction, Top) and self.scratch is None else 0
        if 2 * k * size > room:
            raise ActstoreError(
                f"{k:,} tokens for each of {len(self.units):,} units of the sparse layer {name} "
                f"would take {2 * k * size:,} bytes, over the memory limit of "
                f"{resources.memory:,}. Lower k, choose fewer units, or ask only for what is not "
                "zero, as in: SELECT unit, token_id, value FROM activations "
                f"WHERE layer = '{name}' AND value <> 0"
            )
        if size > room:
            raise ActstoreError(
                f"A value for each of {self.groups:,} groups and {len(self.units):,} units of the "
                f"sparse layer {name} would take {size:,} bytes, over the memory limit of "
                f"{resources.memory:,}. Ask only for what is not zero, as in: SELECT word, unit, "
                f"sum(value) FROM activations WHERE layer = '{name}' AND value <> 0 GROUP BY ALL "
                "(for a mean, divide by the group's tokens). Or choose fewer groups or units, or "
                "raise --memory-limit (memory_limit= in actstore.open)."
            )

    def share_means(self) -> None:
        """Give the means one array if there is room, so that an answer need not join pieces."""
        if self.layer.is_sparse or self.summary or not isinstance(self.reduction, Sums):
            return
        size = 8 * self.groups * len(self.units)
        if "mean" in self.statistics and self.scratch and self.scratch.reserve(size):
            self.means = np.empty((self.groups, len(self.units)))
            self.results["mean"] = [self.means]

    def means_of(self, units: Array) -> Array | None:
        """The part of `means` for a run of its units."""
        first = self.units.searchsorted(units[0])
        return None if self.means is None else self.means[:, first : first + len(units)]

    def accept(self, units: Array, statistics: dict[str, Array]) -> None:
        for name, piece in statistics.items():
            if name == "mean" and (place := self.means_of(units)) is not None:
                place[:] = piece  # NumPy copies nothing if the task has put it there
                continue
            kept = piece if self.scratch is None else self.scratch.keep(piece)
            self.results.setdefault(name, []).append(kept)

    def result(self, name: str) -> Array:
        return np.concatenate(self.results[name], axis=1)


Member = tuple[UnitJob, Array]  # a job, and the columns of the tile that it wants


class Partition(NamedTuple):
    """A range of units inside one strip of tiles, whose reduction states fit in memory."""

    layer: Layer
    strip: int
    bands: Array  # those that hold a selected token
    members: list[Member]
    state_bytes: int

    def units(self) -> list[tuple[UnitJob, Array]]:
        """Each member, with its units of the layer in place of its columns."""
        first = self.strip * self.layer.spec.tile_units
        return [(job, first + columns) for job, columns in self.members]


def in_stored_rows(jobs: Sequence[UnitJob], resources: Resources) -> Iterator[UnitJob]:
    """The jobs, with those of partial layers on their stored rows. They fill the same results."""
    narrowed: dict[object, Rows] = {}
    scratch = Scratch(resources.scratch_room)
    for job in jobs:
        if not isinstance(layer := job.layer, PartialLayer):
            yield job
        elif not job.skips_missing:
            yield dataclasses.replace(job, layer=layer.with_full_bands())
        else:
            if (key := (id(job.selection), layer.spec.held)) not in narrowed:
                parts = _stored_parts(layer, job.selection, resources.range_rows)
                narrowed[key] = SpilledRows.of(parts, scratch)
            yield dataclasses.replace(job, layer=layer.stored, selection=narrowed[key])


def _stored_parts(layer: Layer, selection: Rows, step: int) -> Iterator[SelectedRows]:
    """The selected tokens that a layer holds, under the numbers of their stored rows."""
    for rows in ranges_of(selection.bands(step), step):
        if len(held := layer.held(rows.start, rows.stop)):
            selected = selection.between(int(held[0]), int(held[-1]) + 1)
            is_held, places = layer.locate(selected.rows)
            yield selected.part(is_held)._replace(rows=places)


def partition(jobs: Sequence[UnitJob], resources: Resources) -> Iterator[Partition]:
    """Whole strips where their state fits in memory, else narrower ranges of units."""
    by_layer: dict[Layer, dict[int, list[Member]]] = {}
    touched: dict[tuple[int, int], Array] = {}
    for job in in_stored_rows(jobs, resources):
        spec = job.layer.spec
        if (key := (id(job.selection), spec.tile_rows)) not in touched:
            touched[key] = job.selection.bands(spec.tile_rows)
        strips, columns = np.divmod(job.units, spec.tile_units)
        found, starts = np.unique(strips, return_index=True)
        for strip, wanted in zip(found.tolist(), np.split(columns, starts[1:]), strict=False):
            by_layer.setdefault(job.layer, {}).setdefault(strip, []).append((job, wanted))
    for layer, by_strip in by_layer.items():
        for strip, members in sorted(by_strip.items()):
            for some, size in _split(members, resources):
                bands = _union([touched[id(j.selection), layer.spec.tile_rows] for j, _ in some])
                yield Partition(layer, strip, bands, some, size)


def _split(members: list[Member], resources: Resources) -> Iterator[tuple[list[Member], int]]:
    """The members' parts in each run of columns that a task can hold, and their states' bytes."""
    sizes = np.zeros(max(columns[-1] for _, columns in members) + 1, np.int64)
    for job, columns in members:
        sizes[columns] += job.bytes_per_unit(columns)
    largest, ends = int(sizes.max()), np.append(0, sizes.cumsum())
    room, first = largest * resources.units_per_task(largest), 0
    while first < len(sizes):
        stop = int(ends.searchsorted(ends[first] + room, side="right")) - 1
        parts = [(job, c[slice(*c.searchsorted([first, stop]))]) for job, c in members]
        yield [(job, c) for job, c in parts if len(c)], int(ends[stop] - ends[first])
        first = stop


def _union(sets: list[Array]) -> Array:
    return sets[0] if len(sets) == 1 else np.unique(np.concatenate(sets))
