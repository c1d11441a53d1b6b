"""The one executor: it runs any set of reductions as dask graphs, visiting each tile once."""

import functools
import itertools
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from actstore.common import settings
from actstore.common.arrays import Array
from actstore.common.cluster import current_client, is_worker
from actstore.common.errors import ActstoreError
from actstore.common.resources import CORES, Resources
from actstore.queries.engine import addressed, sparse_tasks, tasks
from actstore.queries.engine.dask_graph import Graph, shares_memory
from actstore.queries.engine.row_job import RowJob, Units
from actstore.queries.engine.unit_job import Partition, UnitJob, partition
from actstore.queries.selection.rows import DescribedRows, RowRange, Rows

SPARSE_WORK = 2  # a byte of entries takes about as long as so many of dense values
MAPPED_SHARE = 1 / 8  # of the memory limit, for the tiles that a task keeps mapped at once

# Runs that were interrupted. dask cannot stop a task that has started, so tasks look here.
_abandoned: set[uuid.UUID] = set()

Scan = list[Partition]  # partitions that the same tasks read


def run(jobs: Sequence[UnitJob | RowJob], resources: Resources) -> None:
    """Fill in the results of these jobs."""
    for job in jobs:
        if isinstance(job, UnitJob):
            job.check_size(resources)
            if shares_memory():
                job.share_means()
        else:
            check_state(job.sources, job.state_bytes, resources)
    token = uuid.uuid4()
    is_abandoned = functools.partial(_is_abandoned, token)
    try:
        unit_jobs = [job for job in jobs if isinstance(job, UnitJob)]
        scans = list(_scans(partition(unit_jobs, resources)))
        for scan in scans:  # all at once, so that the first already gains if a selection is kept
            _expect_pass(tasks.subjobs_of(scan)[1])
        for stage in _stages(scans, resources):
            _run_stage(stage, resources, is_abandoned)
        if row_jobs := [job for job in jobs if isinstance(job, RowJob)]:
            _run_rows(row_jobs, resources, is_abandoned)
    except BaseException:
        _abandoned.add(token)
        raise


def on_rows(source: Units, rows: Array, function: Callable[[Array], Any]) -> Any:
    """Apply `function` to the values of a few rows, missing ones included, on a worker."""
    graph = Graph()
    return graph.compute([graph.add(functools.partial(_on_rows, source, rows, function))])[0]


def on_worker(task: functools.partial[Any]) -> Any:
    """Run a task that reads values: on a cluster if there is one, unless this is its worker."""
    if is_worker() or current_client() is None:
        return task()
    graph = Graph()
    return graph.compute([graph.add(task)])[0]


def count_reads(jobs: Sequence[UnitJob], resources: Resources) -> tuple[int, int]:
    """How many tiles, or blocks of an index, `run` would read, and their bytes."""
    tiles = size = 0
    for part in partition(jobs, resources):
        if part.layer.is_sparse:
            sizes = sparse_tasks.chunk_sizes(part)
            tiles, size = tiles + len(sizes), size + int(sizes.sum())
        else:
            tiles += len(part.bands)
            size += len(part.bands) * part.layer.layout.tile_bytes
    return tiles, size


def check_state(sources: Sequence[Units], state_bytes: int, resources: Resources) -> None:
    """Refuse a table of unit by unit that is too large, with what to ask of a sparse layer."""
    sparse = [source.layer.name for source in sources if source.layer.is_sparse]
    try:
        resources.tasks_at_once(state_bytes)
    except ActstoreError as error:
        if not sparse:
            raise
        raise ActstoreError(
            f"{error} As {sparse[0]} is sparse, rank finds the units that matter, a probe takes "
            "the best few with k= (--k), and this counts those that fire with unit 0: "
            f"SELECT count_if({sparse[0]} > 0) FROM tokens WHERE {sparse[0]}[0] > 0"
        ) from None


def _on_rows(source: Units, rows: Array, function: Callable[[Array], Any]) -> Any:
    return function(source.layer.read(rows, source.units))


def _is_abandoned(token: uuid.UUID) -> bool:
    return token in _abandoned


def _scans(partitions: Iterable[Partition]) -> Iterator[Scan]:
    """Group neighbouring partitions with small states, so that a task reads its file in order."""
    sizes = settings.sizes
    scan: Scan = []
    for part in partitions:
        if scan and not (
            len(scan) < sizes.partitions_per_task
            and part.layer is scan[-1].layer
            and part.strip != scan[-1].strip
            and sizes.read_per_state * _state_bytes([*scan, part]) <= sizes.task_bytes
            and np.array_equal(part.bands, scan[-1].bands)
        ):
            yield scan
            scan = []
        scan.append(part)
    if scan:
        yield scan


def _stages(scans: Iterable[Scan], resources: Resources) -> Iterator[list[Scan]]:
    """Group scans whose states fit in memory together. A stage ends before the next begins."""
    stage: list[Scan] = []
    held = 0
    for scan in scans:
        if stage and held + _state_bytes(scan) > resources.state_room:
            yield stage
            stage, held = [], 0
        stage.append(scan)
        held += _state_bytes(scan)
    if stage:
        yield stage


def _state_bytes(scan: Scan) -> int:
    return sum(part.state_bytes for part in scan)


def _run_stage(stage: list[Scan], resources: Resources, is_abandoned: Callable[[], bool]) -> None:
    graph = Graph()
    finished = graph.compute([_add_scan(graph, scan, resources, is_abandoned) for scan in stage])
    members = (member for scan in stage for part in scan for member in part.units())
    for (job, units), statistics in zip(members, itertools.chain(*finished), strict=True):
        job.accept(units, statistics)


def _add_scan(
    graph: Graph, scan: Scan, resources: Resources, is_abandoned: Callable[[], bool]
) -> str:
    # A task reads much more than the state that it leaves, so large states are seldom merged.
    # The cuts do not depend on the number of cores, so neither does the rounding, unless the
    # limit leaves each so little that `at_once` is less.
    layer, bands = scan[0].layer, scan[0].bands
    most = max(settings.sizes.task_bytes, settings.sizes.read_per_state * _state_bytes(scan))
    work = len(scan) * layer.layout.tile_bytes * (SPARSE_WORK if layer.is_sparse else 1)
    size = max(most // work, 1)
    subjobs, selections = tasks.subjobs_of(scan)
    rows_per_band = sum(rows.size for rows in selections) // max(len(bands), 1) + 1
    at_once = min(resources.rows_per_task // rows_per_band + 1, settings.sizes.bands_at_once)
    task: Callable[..., list[Any]] = sparse_tasks.scan if layer.is_sparse else tasks.scan
    if addressed.can_scan(layer, subjobs):
        mapped = max(settings.sizes.task_bytes, int(resources.memory * MAPPED_SHARE))
        task, at_once = addressed.scan, min(at_once, max(mapped // work, 1))
    states = []
    for start in range(0, max(len(bands), 1), size):
        chosen = bands[start : start + size]
        ends = np.array([chosen[0], chosen[-1] + 1] if len(chosen) else [0, 0])
        ranges = [RowRange(rows, *(ends * layer.spec.tile_rows).tolist()) for rows in selections]
        arguments = layer, chosen, subjobs, ranges, at_once, is_abandoned
        states.append(graph.add(functools.partial(task, *arguments)))
    # Large states are merged in pairs, so that few wait in memory.
    fan_in = settings.sizes.merge_fan_in if most == settings.sizes.task_bytes else 2
    merged = graph.reduce(functools.partial(tasks.merge, subjobs), states, fan_in)
    return graph.add(functools.partial(tasks.finish, subjobs), merged)


def _expect_pass(selections: Iterable[Rows]) -> None:
    for selection in selections:
        if isinstance(selection, DescribedRows):
            selection.expect_pass()


def _run_rows(jobs: list[RowJob], resources: Resources, is_abandoned: Callable[[], bool]) -> None:
    _expect_pass(job.selection for job in jobs if job.within is None)
    graph, cuts = Graph(), [job.cut(resources.range_rows) for job in jobs]
    keys = [_add_row_job(graph, *pair, is_abandoned) for pair in zip(jobs, cuts, strict=True)]
    at_once = min(resources.tasks_at_once(job.state_bytes) for job in jobs)
    blas_threads = CORES // min(at_once, sum(map(len, cuts)))
    for job, output in zip(jobs, graph.compute(keys, at_once, blas_threads), strict=True):
        job.accept(output)


def _add_row_job(
    graph: Graph, job: RowJob, cuts: list[list[RowRange]], is_abandoned: Callable[[], bool]
) -> str:
    bare = job.without_selection()
    states = [graph.add(functools.partial(RowJob.scan, bare, cut, is_abandoned)) for cut in cuts]
    merged = graph.reduce(functools.partial(RowJob.merge, bare), states, 2)
    return graph.add(functools.partial(RowJob.finish, bare), merged)
