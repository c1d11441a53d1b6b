"""Reductions that take each unit alone, and how their work is cut up."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from actstore.common.arrays import Array
from actstore.common.resources import Resources
from actstore.common.spill import Kept, Scratch
from actstore.queries.engine.reductions import Reduction, Transform
from actstore.queries.selection.rows import Selection, Spool
from actstore.store.layers.layer import Layer

# From statistics and their units to smaller arrays [row, unit], where the state lies.
Summary = Callable[[dict[str, Array], Array], dict[str, Array]]


@dataclass
class Job:
    """One reduction over some units (ascending) of one layer."""

    layer: Layer
    units: Array
    selection: Selection | Spool
    groups: int
    reduction: Reduction
    transform: Transform = field(default_factory=Transform)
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


class Lane(NamedTuple):
    """A range of units inside one strip of tiles, and the jobs that want some of them."""

    layer: Layer
    strip: int
    bands: Array
    members: list[tuple[Job, Array]]  # a job, and its columns in the tile
    state_bytes: int


def lanes(jobs: Sequence[Job], resources: Resources) -> Iterator[Lane]:
    """Whole strips where their state fits in memory, else narrower ranges of units."""
    by_layer: dict[Layer, dict[int, list[tuple[Job, Array]]]] = {}
    touched: dict[tuple[int, int], Array] = {}
    for job in jobs:
        spec = job.layer.spec
        if (key := (id(job.selection), spec.tile_rows)) not in touched:
            touched[key] = job.selection.bands(spec.tile_rows)
        strips, columns = np.divmod(job.units, spec.tile_units)
        found, starts = np.unique(strips, return_index=True)
        for strip, own in zip(found.tolist(), np.split(columns, starts[1:]), strict=False):
            by_layer.setdefault(job.layer, {}).setdefault(strip, []).append((job, own))
    for layer, by_strip in by_layer.items():
        for strip, members in sorted(by_strip.items()):
            per_unit = sum(
                j.reduction.bytes_per_unit(j.groups, j.selection.size) for j, _ in members
            )
            for shares, width in _narrowed(members, resources.units_per_task(per_unit)):
                bands = _union([touched[id(j.selection), layer.spec.tile_rows] for j, _ in shares])
                yield Lane(layer, strip, bands, shares, per_unit * width)


def _narrowed(
    members: list[tuple[Job, Array]], width: int
) -> Iterator[tuple[list[tuple[Job, Array]], int]]:
    wanted = _union([columns for _, columns in members])
    for start in range(0, len(wanted), width):
        chosen = wanted[start : start + width]
        shares = [(job, own[(chosen[0] <= own) & (own <= chosen[-1])]) for job, own in members]
        yield [(job, columns) for job, columns in shares if len(columns)], len(chosen)


def _union(sets: list[Array]) -> Array:
    return sets[0] if len(sets) == 1 else np.unique(np.concatenate(sets))
