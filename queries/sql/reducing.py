"""From the rows that DuckDB selected, through the executor, to arrays that SQL can point into."""

import functools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from actstore.queries.reductions import executor
from actstore.queries.reductions.declared import Selection, Top
from actstore.queries.reductions.executor import Job
from actstore.queries.sql import dialect
from actstore.queries.sql.aggregates import Request
from actstore.queries.sql.selection import Inputs, Selected
from actstore.queries.sql.session import Session, Step
from actstore.queries.sql.sources import ResultSource
from actstore.store.errors import ActstoreError
from actstore.store.layer import Array

Wanted = tuple[Request, Inputs, str]  # the last is the DuckDB type of the result


def reduce(
    session: Session, selected: Selected, wanted: Sequence[Wanted], description: str
) -> list[ResultSource]:
    """Answer all requests in one pass over the tiles."""
    layers = list(session.store.layers.values())
    select = functools.cache(functools.partial(_selection, selected.table))
    jobs: dict[object, Job] = {}
    jobs_by_request: list[list[Job]] = []
    for request, inputs, _ in wanted:
        reduction, transform = request.reduction, request.operand.transform
        selection = select(inputs, isinstance(reduction, Top))
        _check_targets(request, selection)
        jobs_by_request.append([])
        for source, units in request.operand.units.items():
            job = Job(layers[source], units, selection, selected.groups, reduction, transform)
            job = jobs.setdefault((source, units.tobytes(), inputs, reduction, transform), job)
            job.statistics.add(request.statistic)
            jobs_by_request[-1].append(job)
    if session.dry_run:
        _pretend(session, list(jobs.values()), selected.known, description)
    else:
        executor.run(list(jobs.values()), session.resources)
    return [
        ResultSource(
            [piece for job in own for piece in job.results[request.statistic]],
            type,
            request.as_list,
            selected.table[inputs.label].combine_chunks() if request.label else None,
        )
        for (request, inputs, type), own in zip(wanted, jobs_by_request, strict=True)
    ]


def _selection(table: pa.Table, inputs: Inputs, positions_as_targets: bool) -> Selection:
    """Like SQL's aggregates, this leaves out the rows where an argument is NULL."""
    masks = [
        np.asarray(table[name].is_valid())
        for name in (inputs.row, inputs.target, inputs.label)
        if name and table[name].null_count
    ]
    if inputs.filter:
        masks.append(np.asarray(table[inputs.filter].fill_null(False)))
    kept: Array | slice = np.flatnonzero(np.all(masks, axis=0)) if masks else slice(None)

    def column(name: str | None, dtype: type) -> Array:
        if name not in table.column_names:
            return np.zeros(len(rows), dtype)
        values = table[name].fill_null(0) if table[name].null_count else table[name]
        return np.require(np.asarray(values)[kept], dtype, ["C", "W"])  # else numba recompiles

    rows = column(inputs.row, np.int64)
    if (rows[1:] < rows[:-1]).any():
        order = np.argsort(rows, kind="stable")
        rows, kept = rows[order], np.arange(len(table))[kept][order]
    if positions_as_targets:
        return Selection(rows, column("__group", np.int64), np.arange(float(len(table)))[kept])
    return Selection(rows, column("__group", np.int64), column(inputs.target, np.float64))


def _check_targets(request: Request, selection: Selection) -> None:
    if request.target is not None:
        for bad in np.flatnonzero(~np.isfinite(selection.targets))[:1]:
            raise ActstoreError(
                f"The target {dialect.sql(request.target)} is {selection.targets[bad]} at token "
                f"{selection.rows[bad]}. Leave such tokens out, or make it NULL there."
            )


def _pretend(session: Session, jobs: list[Job], rows_known: bool, description: str) -> None:
    """Record what the jobs would read, and give them results with no rows."""
    for layer in dict.fromkeys(job.layer for job in jobs):
        own = [job for job in jobs if job.layer is layer]
        units = np.unique(np.concatenate([job.units for job in own]))
        tiles = executor.count_tiles(own, session.resources) if rows_known else None
        session.steps.append(Step("pushed down", layer, units, tiles, description))
    for job in jobs:
        job.results = {name: [np.empty((0, len(job.units)))] for name in job.statistics}
