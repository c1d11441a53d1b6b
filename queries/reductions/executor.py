"""The one executor: it runs any set of reductions as a dask graph, visiting each tile once."""

import functools
import itertools
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from dask.delayed import Delayed, delayed
from dask.system import CPU_COUNT

from actstore.queries.reductions.declared import Reduction, Selection, Transform
from actstore.queries.reductions.rows import RowJob, Units
from actstore.queries.reductions.scheduling import compute
from actstore.queries.resources import Resources
from actstore.store.layer import Array, Layer
from actstore.store.layout import ceil_div

TASK_BYTES = 64 << 20
READ_PER_STATE = 32
FAN_IN = 8

# Runs that were interrupted. dask cannot stop a task that has started, so tasks look here.
_abandoned: set[uuid.UUID] = set()

# From statistics and their units to smaller arrays [row, unit], where the state lies.
Summary = Callable[[dict[str, Array], Array], dict[str, Array]]


@dataclass
class Job:
    """One reduction over some units (ascending) of one layer."""

    layer: Layer
    units: Array
    selection: Selection
    groups: int
    reduction: Reduction
    transform: Transform = field(default_factory=Transform)
    statistics: set[str] = field(default_factory=set)
    summary: Summary | None = None
    # Filled in by `run`: each statistic or summary, in pieces that cover `units` in order.
    results: dict[str, list[Array]] = field(default_factory=dict)

    def result(self, name: str) -> Array:
        return np.concatenate(self.results[name], axis=1)

    @functools.cached_property
    def band_starts(self) -> Array:
        """Where each row of tiles starts in the selection."""
        spec = self.layer.spec
        return np.searchsorted(
            self.selection.rows, np.arange(0, spec.rows + spec.tile_rows, spec.tile_rows)
        )


class _Share(NamedTuple):
    """What one task does for one job."""

    reduction: Reduction
    transform: Transform
    groups: int
    columns: Array
    selection: Selection


@dataclass
class _Lane:
    """A range of units inside one strip of tiles, and the jobs that want some of them."""

    layer: Layer
    strip: int
    members: list[tuple[Job, Array]]  # a job, and its columns in the tile
    state_bytes: int

    @property
    def bands(self) -> Array:
        return np.flatnonzero(sum(np.diff(job.band_starts) for job, _ in self.members))


def run(jobs: Sequence[Job | RowJob], resources: Resources) -> None:
    lanes = list(_lanes([job for job in jobs if isinstance(job, Job)], resources))
    row_jobs = [job for job in jobs if isinstance(job, RowJob)]
    token = uuid.uuid4()
    graphs = [_graph(lane, token) for lane in lanes] + [_row_graph(j, token) for j in row_jobs]
    at_once = min((resources.tasks_at_once(job.state_bytes) for job in row_jobs), default=CPU_COUNT)
    try:
        finished = compute(graphs, at_once, min(at_once, sum(map(_row_tasks, row_jobs))))
    except BaseException:
        _abandoned.add(token)
        raise
    for lane, outputs in zip(lanes, finished, strict=False):
        for (job, _), statistics in zip(lane.members, outputs, strict=True):
            for name, piece in statistics.items():
                job.results.setdefault(name, []).append(piece)
    for row_job, output in zip(row_jobs, finished[len(lanes) :], strict=True):
        row_job.accept(output)


def on_rows(source: Units, rows: Array, function: Callable[[Array], Any]) -> Any:
    """`function` of the values of a few rows, gaps and all, computed where they are read."""
    return compute([_task(functools.partial(_on_rows, source, rows, function))()])[0]


def _on_rows(source: Units, rows: Array, function: Callable[[Array], Any]) -> Any:
    return function(source.layer.read(rows, source.units))


def count_tiles(jobs: Sequence[Job], resources: Resources) -> int:
    """How many tiles `run` would read."""
    return sum(len(lane.bands) for lane in _lanes(jobs, resources))


def _lanes(jobs: Sequence[Job], resources: Resources) -> Iterator[_Lane]:
    """Whole strips where their state fits in memory, else narrower ranges of units."""
    by_strip: dict[tuple[Layer, int], list[tuple[Job, Array]]] = {}
    for job in jobs:
        strips, columns = np.divmod(job.units, job.layer.spec.tile_units)
        for strip in np.unique(strips).tolist():
            by_strip.setdefault((job.layer, strip), []).append((job, columns[strips == strip]))
    for (layer, strip), members in sorted(by_strip.items(), key=lambda item: item[0][1]):
        per_unit = sum(
            job.reduction.bytes_per_unit(job.groups, len(job.selection.rows)) for job, _ in members
        )
        width = resources.units_per_task(per_unit)
        wanted = np.unique(np.concatenate([columns for _, columns in members]))
        for start in range(0, len(wanted), width):
            chosen = wanted[start : start + width]
            shares = [(job, np.intersect1d(columns, chosen)) for job, columns in members]
            shares = [(job, columns) for job, columns in shares if len(columns)]
            yield _Lane(layer, strip, shares, per_unit * len(chosen))


def _graph(lane: _Lane, token: uuid.UUID) -> Delayed:
    # A task reads much more than the state that it leaves, so large states are never merged.
    # The cuts do not depend on the number of cores, so neither does the rounding.
    size = max(
        max(TASK_BYTES, READ_PER_STATE * lane.state_bytes) // lane.layer.layout.tile_bytes, 1
    )
    bands = lane.bands
    states = []
    for start in range(0, max(len(bands), 1), size):
        chosen = bands[start : start + size]
        shares = [_share(job, columns, chosen) for job, columns in lane.members]
        scan = functools.partial(_scan, lane.layer, lane.strip, chosen, shares, token)
        states.append(_task(scan)())
    reductions = [job.reduction for job, _ in lane.members]
    first = lane.strip * lane.layer.spec.tile_units
    wanted = [(job.statistics, job.summary, first + columns) for job, columns in lane.members]
    merged = _tree(states, functools.partial(_merge, reductions), FAN_IN)
    return _task(functools.partial(_finish, reductions, wanted))(merged)


def _row_tasks(job: RowJob) -> int:
    """An even number, unless there is too little to share."""
    size = 4 * job.width * len(job.selection.rows)
    most = max(TASK_BYTES, READ_PER_STATE * job.state_bytes)
    return 2 * ceil_div(size, 2 * most) if size > most // 8 else 1


def _row_graph(job: RowJob, token: uuid.UUID) -> Delayed:
    cuts = np.linspace(0, len(job.selection.rows), _row_tasks(job) + 1).astype(int)
    parts = [job.part(slice(*ends)) for ends in itertools.pairwise(cuts)]
    states = [_task(functools.partial(_scan_rows, part, token))() for part in parts]
    idle = job.part(slice(0))
    merged = _tree(states, functools.partial(RowJob.merge, idle), 2)  # these states may be large
    return _task(functools.partial(RowJob.finish, idle))(merged)


def _scan_rows(job: RowJob, token: uuid.UUID) -> Any:
    running = itertools.takewhile(lambda _: token not in _abandoned, job.steps())
    return functools.reduce(job.absorb, running, None)


def _tree(states: list[Delayed], merge: functools.partial[Any], fan_in: int) -> Delayed:
    while len(states) > 1:
        states = [_task(merge)(*states[i : i + fan_in]) for i in range(0, len(states), fan_in)]
    return states[0]


def _task(function: functools.partial[Any]) -> Any:
    """Arguments are bound beforehand and the task is named, or dask would search and hash them."""
    return delayed(function, name=f"{function.func.__name__}-{uuid.uuid4().hex}", traverse=False)


def _share(job: Job, columns: Array, bands: Array) -> _Share:
    start, end = job.band_starts[[bands[0], bands[-1] + 1]] if len(bands) else (0, 0)
    selection = job.selection.part(slice(start, end))
    return _Share(job.reduction, job.transform, job.groups, columns, selection)


def _scan(
    layer: Layer, strip: int, bands: Array, shares: list[_Share], token: uuid.UUID
) -> list[Any]:
    first = strip * layer.spec.tile_units
    states = [share.reduction.start(share.groups, first + share.columns) for share in shares]
    tile_rows = layer.spec.tile_rows
    # All that can be is worked out beforehand: between kernels, threads queue for Python.
    selections = [_by_tile(share.selection, bands, tile_rows) for share in shares]
    leading = [bool(share.columns[-1] == len(share.columns) - 1) for share in shares]
    for tile, *pieces in zip(layer.tiles(bands, strip), *selections, strict=True):
        if token in _abandoned:
            break
        for share, state, piece, whole in zip(shares, states, pieces, leading, strict=True):
            if len(piece.rows):
                values = share.transform(tile if whole else tile.take(share.columns, axis=1))
                share.reduction.step(state, values, piece)
    return states


def _by_tile(selection: Selection, bands: Array, tile_rows: int) -> list[Selection]:
    """The part of a selection in each of these bands, with rows counted from the band's top."""
    rows, groups, targets = selection
    starts, ends = (rows.searchsorted((bands + n) * tile_rows).tolist() for n in (0, 1))
    within = rows - rows // tile_rows * tile_rows  # several times quicker than %
    cuts = map(slice, starts, ends)
    return [Selection(within[cut], groups[cut], targets[cut]) for cut in cuts]


def _merge(reductions: list[Reduction], *parts: list[Any]) -> list[Any]:
    return [
        functools.reduce(reduction.merge, states)
        for reduction, *states in zip(reductions, *parts, strict=True)
    ]


def _finish(
    reductions: list[Reduction],
    wanted: list[tuple[set[str], Summary | None, Array]],
    states: list[Any],
) -> list[dict[str, Array]]:
    outputs = []
    with np.errstate(divide="ignore", invalid="ignore"):
        for reduction, state, (names, summary, units) in zip(
            reductions, states, wanted, strict=True
        ):
            statistics = {name: reduction.finish(state, name) for name in names}
            outputs.append(summary(statistics, units) if summary else statistics)
    return outputs
