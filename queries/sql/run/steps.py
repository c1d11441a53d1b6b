"""From the rows that DuckDB selected, through the executor, to arrays that SQL can point into."""

from collections.abc import Sequence

import numpy as np

from actstore.queries.engine import executor
from actstore.queries.engine.unit_job import Job
from actstore.queries.selection.evaluate import Inputs, Selected
from actstore.queries.sql.pushdown.aggregate_calls import Request
from actstore.queries.sql.session import Session, Step
from actstore.queries.vectors.sources import ResultSource

Wanted = tuple[Request, Inputs, str]  # the last is the DuckDB type of the result


def reduce(
    session: Session, selected: Selected, wanted: Sequence[Wanted], description: str
) -> list[ResultSource]:
    """Answer all requests in one pass over the tiles."""
    layers = list(session.store.layers.values())
    jobs: dict[object, Job] = {}
    jobs_by_request: list[list[Job]] = []
    for request, inputs, _ in wanted:
        reduction, transform = request.reduction, request.operand.transform
        selection = selected.spools[inputs]
        jobs_by_request.append([])
        for source, units in request.operand.units.items():
            job = Job(layers[source], units, selection, selected.groups, reduction, transform)
            job = jobs.setdefault((source, units.tobytes(), inputs, reduction, transform), job)
            job.statistics.add(request.statistic)
            job.scratch = session.scratch
            jobs_by_request[-1].append(job)
    if session.dry_run:
        _pretend(session, list(jobs.values()), selected.known, description)
    else:
        executor.run(list(jobs.values()), session.resources)
    sources = []
    for (request, inputs, type), own in zip(wanted, jobs_by_request, strict=True):
        pieces = [piece for job in own for piece in job.results[request.statistic]]
        labels = selected.labels(inputs, pieces) if request.label else None
        sources.append(ResultSource(pieces, type, request.as_list, labels))
    return sources


def _pretend(session: Session, jobs: list[Job], rows_known: bool, description: str) -> None:
    """Record what the jobs would read, and give them results with no rows."""
    for layer in dict.fromkeys(job.layer for job in jobs):
        own = [job for job in jobs if job.layer is layer]
        units = np.unique(np.concatenate([job.units for job in own]))
        tiles = executor.count_tiles(own, session.resources) if rows_known else None
        session.steps.append(Step("pushed down", layer, units, tiles, description))
    for job in jobs:
        job.results = {name: [np.empty((0, len(job.units)))] for name in job.statistics}
