"""Jobs that reduce each unit on its own, and their partitioning by unit."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from actstore.common.arrays import Array
from actstore.common.resources import Resources
from actstore.common.spill import Kept, Scratch
from actstore.queries.engine.reductions import Reduction
from actstore.queries.selection.rows import Rows
from actstore.queries.vectors.program import Program
from actstore.store.layers.layer import Layer

# From statistics and their units to smaller arrays [row, unit]. It runs on the worker.
Summary = Callable[[dict[str, Array], Array], dict[str, Array]]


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

    def accept(self, statistics: dict[str, Array]) -> None:
        for name, piece in statistics.items():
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


def partition(jobs: Sequence[UnitJob], resources: Resources) -> Iterator[Partition]:
    """Whole strips where their state fits in memory, else narrower ranges of units."""
    by_layer: dict[Layer, dict[int, list[Member]]] = {}
    touched: dict[tuple[int, int], Array] = {}
    for job in jobs:
        spec = job.layer.spec
        if (key := (id(job.selection), spec.tile_rows)) not in touched:
            touched[key] = job.selection.bands(spec.tile_rows)
        strips, columns = np.divmod(job.units, spec.tile_units)
        found, starts = np.unique(strips, return_index=True)
        for strip, wanted in zip(found.tolist(), np.split(columns, starts[1:]), strict=False):
            by_layer.setdefault(job.layer, {}).setdefault(strip, []).append((job, wanted))
    for layer, by_strip in by_layer.items():
        for strip, members in sorted(by_strip.items()):
            per_unit = sum(
                j.reduction.bytes_per_unit(j.groups, j.selection.size) for j, _ in members
            )
            for some, width in _split(members, resources.units_per_task(per_unit)):
                bands = _union([touched[id(j.selection), layer.spec.tile_rows] for j, _ in some])
                yield Partition(layer, strip, bands, some, per_unit * width)


def _split(members: list[Member], width: int) -> Iterator[tuple[list[Member], int]]:
    """The members' parts in each run of `width` wanted columns, and that run's real width."""
    wanted = _union([columns for _, columns in members])
    for start in range(0, len(wanted), width):
        chosen = wanted[start : start + width]
        parts = [(job, c[(chosen[0] <= c) & (c <= chosen[-1])]) for job, c in members]
        yield [(job, columns) for job, columns in parts if len(columns)], len(chosen)


def _union(sets: list[Array]) -> Array:
    return sets[0] if len(sets) == 1 else np.unique(np.concatenate(sets))
