"""The one executor: it runs any set of reductions as dask graphs, visiting each tile once."""

import functools
import itertools
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from actstore.common.arrays import Array, ceil_div
from actstore.common.resources import CORES, Resources
from actstore.queries.engine import tasks
from actstore.queries.engine.dask_graph import Graph
from actstore.queries.engine.row_job import RowJob, Units
from actstore.queries.engine.unit_job import Job, Lane, lanes

TASK_BYTES = 64 << 20
READ_PER_STATE = 32
LANES_PER_TASK = 16
BANDS_AT_ONCE = 64
FAN_IN = 8

# Runs that were interrupted. dask cannot stop a task that has started, so tasks look here.
_abandoned: set[uuid.UUID] = set()

Bundle = list[Lane]


def run(jobs: Sequence[Job | RowJob], resources: Resources) -> None:
    token = uuid.uuid4()
    is_abandoned = functools.partial(_is_abandoned, token)
    try:
        bundles = _bundles(lanes([job for job in jobs if isinstance(job, Job)], resources))
        for wave in _waves(bundles, resources):
            _run_lanes(wave, resources, is_abandoned)
        if row_jobs := [job for job in jobs if isinstance(job, RowJob)]:
            _run_rows(row_jobs, resources, is_abandoned)
    except BaseException:
        _abandoned.add(token)
        raise


def on_rows(source: Units, rows: Array, function: Callable[[Array], Any]) -> Any:
    """`function` of the values of a few rows, gaps and all, computed where they are read."""
    graph = Graph()
    return graph.compute([graph.add(functools.partial(_on_rows, source, rows, function))])[0]


def count_tiles(jobs: Sequence[Job], resources: Resources) -> int:
    """How many tiles `run` would read."""
    return sum(len(lane.bands) for lane in lanes(jobs, resources))


def _on_rows(source: Units, rows: Array, function: Callable[[Array], Any]) -> Any:
    return function(source.layer.read(rows, source.units))


def _is_abandoned(token: uuid.UUID) -> bool:
    return token in _abandoned


def _bundles(lanes: Iterable[Lane]) -> Iterator[Bundle]:
    """Neighbouring lanes with small states share their tasks, which then read a file in order."""
    bundle: Bundle = []
    for lane in lanes:
        if bundle and not (
            len(bundle) < LANES_PER_TASK
            and lane.layer is bundle[-1].layer
            and lane.strip != bundle[-1].strip
            and READ_PER_STATE * _state_bytes([*bundle, lane]) <= TASK_BYTES
            and np.array_equal(lane.bands, bundle[-1].bands)
        ):
            yield bundle
            bundle = []
        bundle.append(lane)
    if bundle:
        yield bundle


def _waves(bundles: Iterable[Bundle], resources: Resources) -> Iterator[list[Bundle]]:
    """The states of a wave fit in memory together. Its results are put away before the next."""
    wave: list[Bundle] = []
    held = 0
    for bundle in bundles:
        if wave and held + _state_bytes(bundle) > resources.state_room:
            yield wave
            wave, held = [], 0
        wave.append(bundle)
        held += _state_bytes(bundle)
    if wave:
        yield wave


def _state_bytes(bundle: Bundle) -> int:
    return sum(lane.state_bytes for lane in bundle)


def _run_lanes(wave: list[Bundle], resources: Resources, is_abandoned: Callable[[], bool]) -> None:
    graph = Graph()
    finished = graph.compute([_add_bundle(graph, own, resources, is_abandoned) for own in wave])
    members = (job for bundle in wave for lane in bundle for job, _ in lane.members)
    for job, statistics in zip(members, itertools.chain(*finished), strict=True):
        job.accept(statistics)


def _add_bundle(
    graph: Graph, bundle: Bundle, resources: Resources, is_abandoned: Callable[[], bool]
) -> str:
    # A task reads much more than the state that it leaves, so large states are seldom merged.
    # The cuts do not depend on the number of cores, so neither does the rounding.
    layer, bands = bundle[0].layer, bundle[0].bands
    most = max(TASK_BYTES, READ_PER_STATE * _state_bytes(bundle))
    size = max(most // (len(bundle) * layer.layout.tile_bytes), 1)
    shares, selections = tasks.shares_of(bundle)
    rows_per_band = sum(own.size for own in selections) // max(len(bands), 1) + 1
    at_once = min(resources.rows_per_task // rows_per_band + 1, BANDS_AT_ONCE)
    states = []
    for start in range(0, max(len(bands), 1), size):
        chosen = bands[start : start + size]
        ends = np.array([chosen[0], chosen[-1] + 1] if len(chosen) else [0, 0])
        stretches = [tasks.Stretch(own, *ends * layer.spec.tile_rows) for own in selections]
        arguments = layer, chosen, shares, stretches, at_once, is_abandoned
        states.append(graph.add(functools.partial(tasks.scan, *arguments)))
    # Large states are merged in pairs, so that few wait in memory.
    fan_in = FAN_IN if most == TASK_BYTES else 2
    merged = graph.reduce(functools.partial(tasks.merge, shares), states, fan_in)
    return graph.add(functools.partial(tasks.finish, shares), merged)


def _run_rows(jobs: list[RowJob], resources: Resources, is_abandoned: Callable[[], bool]) -> None:
    graph = Graph()
    keys = [_add_row_job(graph, job, is_abandoned) for job in jobs]
    at_once = min(resources.tasks_at_once(job.state_bytes) for job in jobs)
    blas_threads = CORES // min(at_once, sum(map(_row_tasks, jobs)))
    for job, output in zip(jobs, graph.compute(keys, at_once, blas_threads), strict=True):
        job.accept(output)


def _row_tasks(job: RowJob) -> int:
    """An even number, unless there is too little to share."""
    size = 4 * job.width * job.selection.size
    most = max(TASK_BYTES, READ_PER_STATE * job.state_bytes)
    return 2 * ceil_div(size, 2 * most) if size > most // 8 else 1


def _add_row_job(graph: Graph, job: RowJob, is_abandoned: Callable[[], bool]) -> str:
    cuts = np.linspace(0, job.selection.size, _row_tasks(job) + 1).astype(int)
    parts = [job.part(slice(*ends)) for ends in itertools.pairwise(cuts)]
    states = [graph.add(functools.partial(RowJob.scan, part, is_abandoned)) for part in parts]
    idle = job.part(slice(0))
    merged = graph.reduce(functools.partial(RowJob.merge, idle), states, 2)
    return graph.add(functools.partial(RowJob.finish, idle), merged)
