"""The tasks that work through lanes. They hold nothing that cannot be sent to a worker."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from actstore.common.arrays import Array
from actstore.queries.engine.reductions import Reduction, Transform
from actstore.queries.engine.unit_job import Lane, Summary
from actstore.queries.selection.rows import Selection, Spool
from actstore.store.layers.layer import Layer


class Share(NamedTuple):
    """What one lane does for one job."""

    strip: int
    units: Array
    columns: Array | None  # None if they are the tile's first
    selection: int  # its place among those of the scan
    groups: int
    reduction: Reduction
    transform: Transform
    statistics: set[str]
    summary: Summary | None


@dataclass
class Stretch:
    """Some rows of a selection. They are read when they are needed, or sent to another process."""

    selection: Selection | Spool
    first: int
    stop: int

    def __reduce__(self) -> tuple[Any, ...]:
        rows, *others = self.selection.between(self.first, self.stop)
        return _received, (self.first, self.stop, rows, *(o if o.any() else None for o in others))


def _received(first: int, stop: int, *columns: Any) -> Stretch:
    return Stretch(Selection.of(*columns), first, stop)


def shares_of(bundle: Sequence[Lane]) -> tuple[list[Share], list[Selection | Spool]]:
    """A share for each member of each lane, and the selections that they name."""
    selections = {id(job.selection): job.selection for lane in bundle for job, _ in lane.members}
    shares = [
        Share(
            lane.strip,
            lane.strip * lane.layer.spec.tile_units + columns,
            None if columns[-1] == len(columns) - 1 else columns,
            list(selections).index(id(job.selection)),
            job.groups,
            job.reduction,
            job.transform,
            job.statistics,
            job.summary,
        )
        for lane in bundle
        for job, columns in lane.members
    ]
    return shares, list(selections.values())


def scan(
    layer: Layer,
    bands: Array,
    shares: list[Share],
    stretches: list[Stretch],
    at_once: int,
    is_abandoned: Callable[[], bool],
) -> list[Any]:
    """The state of each share after these bands. Selections are read `at_once` bands at a time."""
    states = [share.reduction.start(share.groups, share.units) for share in shares]
    by_strip: dict[int, list[tuple[Share, Any]]] = {}
    for share, state in zip(shares, states, strict=True):
        by_strip.setdefault(share.strip, []).append((share, state))
    if len(by_strip) > 1:
        layer.announce(bands, np.array(list(by_strip)))
    for start in range(0, len(bands), at_once):
        chosen = bands[start : start + at_once]
        # All that can be is worked out beforehand: between kernels, threads queue for Python.
        pieces = [_by_band(own.selection, chosen, layer.spec.tile_rows) for own in stretches]
        for strip, members in by_strip.items():
            for place, tile in enumerate(layer.tiles(chosen, strip)):
                if is_abandoned():
                    return states
                for share, state in members:
                    if (piece := pieces[share.selection][place]).size:
                        values = tile if share.columns is None else tile.take(share.columns, 1)
                        share.reduction.step(state, share.transform(values), piece)
    return states


def _by_band(selection: Selection | Spool, bands: Array, tile_rows: int) -> list[Selection]:
    """The part of a selection in each of these bands, with rows counted from the band's top."""
    tops = bands * tile_rows
    rows, groups, targets = selection.between(tops[0], tops[-1] + tile_rows)
    cuts = map(
        slice, rows.searchsorted(tops).tolist(), rows.searchsorted(tops + tile_rows).tolist()
    )
    return [
        Selection(rows[cut] - top, groups[cut], targets[cut])
        for cut, top in zip(cuts, tops.tolist(), strict=True)
    ]


def merge(shares: list[Share], *parts: list[Any]) -> list[Any]:
    return [
        functools.reduce(share.reduction.merge, states)
        for share, *states in zip(shares, *parts, strict=True)
    ]


def finish(shares: list[Share], states: list[Any]) -> list[dict[str, Array]]:
    outputs = []
    with np.errstate(divide="ignore", invalid="ignore"):
        for share, state in zip(shares, states, strict=True):
            found = {name: share.reduction.finish(state, name) for name in share.statistics}
            outputs.append(share.summary(found, share.units) if share.summary else found)
    return outputs
