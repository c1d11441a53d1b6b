"""The tasks that scan partitions. They hold nothing that cannot be sent to a worker."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from actstore.common.arrays import Array
from actstore.queries.engine.unit_job import Partition, Summary
from actstore.queries.selection.rows import Description, RowRange, Rows, SelectedRows
from actstore.queries.vectors.program import Program
from actstore.store.layers.dense.layer import DenseLayer
from actstore.store.layers.layer import Layer

Step = Callable[[Array, SelectedRows], None]


class Subjob(NamedTuple):
    """What one job does within one partition."""

    strip: int
    units: Array
    columns: Array | None  # None if they are the tile's first
    selection: int  # its place among those of the scan
    groups: int
    reduction: Any  # a Reduction, or for a sparse layer perhaps a SparseReduction
    program: Program | None
    statistics: set[str]
    summary: Summary | None
    means: Array | None = None  # the place that the job has made for that statistic


def subjobs_of(
    partitions: Sequence[Partition],
) -> tuple[list[Subjob], list[Rows]]:
    """A subjob for each member of each partition, and the selections that they name."""
    selections = {
        id(job.selection): job.selection for part in partitions for job, _ in part.members
    }
    subjobs = [
        Subjob(
            part.strip,
            units,
            None if columns[-1] == len(columns) - 1 else columns,
            list(selections).index(id(job.selection)),
            job.groups,
            job.method,
            job.program,
            job.statistics,
            job.summary,
            job.means_of(units),
        )
        for part in partitions
        for (job, columns), (_, units) in zip(part.members, part.units(), strict=True)
    ]
    return subjobs, list(selections.values())


def scan(
    layer: Layer,
    bands: Array,
    subjobs: list[Subjob],
    ranges: list[RowRange],
    at_once: int,
    is_abandoned: Callable[[], bool],
) -> list[Any]:
    """The state of each subjob after these bands. Selections are read `at_once` bands at a time."""
    states = [subjob.reduction.start(subjob.groups, subjob.units) for subjob in subjobs]
    by_strip: dict[int, list[tuple[Subjob, Step]]] = {}
    for subjob, state in zip(subjobs, states, strict=True):
        by_strip.setdefault(subjob.strip, []).append((subjob, stepper(subjob, state)))
    tiles = _tile_reader(layer)
    if len(by_strip) > 1:
        layer.announce(bands, np.array(list(by_strip)))
    for start in range(0, len(bands), at_once):
        chosen = bands[start : start + at_once]
        # All that can be is worked out beforehand: between kernels, threads queue for Python.
        pieces = [by_band(r.selection, chosen, layer.spec.tile_rows) for r in ranges]
        for strip, members in by_strip.items():
            for place, tile in enumerate(tiles(chosen, strip, members, pieces)):
                if is_abandoned():
                    return states
                for subjob, step in members:
                    if (piece := pieces[subjob.selection][place]).size:
                        values = tile if subjob.columns is None else tile.take(subjob.columns, 1)
                        step(values, piece)
    return states


def _tile_reader(layer: Layer) -> Callable[..., Iterator[Array]]:
    """Gives tiles of floats. Of those that need decoding, only what the subjobs read is valid."""
    if not (isinstance(layer, DenseLayer) and layer.spec.is_encoded):
        return lambda bands, strip, *_: layer.tiles(bands, strip)
    from actstore.queries.engine.decoding import Decoder

    decode, stored_tiles, width = Decoder(layer.layout), layer.stored_tiles, layer.spec.tile_units

    def tiles(
        bands: Array,
        strip: int,
        members: list[tuple[Subjob, Step]],
        pieces: list[list[SelectedRows]],
    ) -> Iterator[Array]:
        used = np.concatenate([subjob.units for subjob, _ in members]) % width
        columns = range(int(used.min()), int(used.max()) + 1)
        for place, cells in enumerate(stored_tiles(bands, strip)):
            yield decode(cells, [each[place].rows for each in pieces], columns)

    return tiles


def stepper(subjob: Subjob, state: Any) -> Step:
    """A function that adds the selected rows of a tile to `state`."""
    from actstore.queries.engine.kernels import readable

    reduction, program = subjob.reduction, subjob.program
    if program is None:
        return lambda tile, selected: reduction.step(state, readable(tile), selected)
    from actstore.queries.vectors.evaluator import Evaluator

    first = program.vectors[0].units
    evaluator = Evaluator(program, (subjob.units - first.start) // first.step)
    return functools.partial(reduction.step_program, state, evaluator)


def by_band(selection: Rows | Description, bands: Array, tile_rows: int) -> list[SelectedRows]:
    """The part of a selection in each of these bands, with rows counted from the band's top."""
    tops = bands * tile_rows
    ids, groups, targets = selection.between(int(tops[0]), int(tops[-1]) + tile_rows)
    cuts = map(slice, ids.searchsorted(tops).tolist(), ids.searchsorted(tops + tile_rows).tolist())
    return [
        SelectedRows(ids[cut] - top, groups[cut], targets[cut])
        for cut, top in zip(cuts, tops.tolist(), strict=True)
    ]


def merge(subjobs: list[Subjob], *parts: list[Any]) -> list[Any]:
    return [
        functools.reduce(subjob.reduction.merge, states)
        for subjob, *states in zip(subjobs, *parts, strict=True)
    ]


def finish(subjobs: list[Subjob], states: list[Any]) -> list[dict[str, Array]]:
    outputs = []
    with np.errstate(divide="ignore", invalid="ignore"):
        for subjob, state in zip(subjobs, states, strict=True):
            reduction, out = subjob.reduction, subjob.means
            found = {} if out is None else {"mean": reduction.mean(state, out)}
            found |= {name: reduction.finish(state, name) for name in subjob.statistics - {*found}}
            outputs.append(subjob.summary(found, subjob.units) if subjob.summary else found)
    return outputs
