"""EXPLAIN: a plan as a table of its passes over layers, and how much each would read."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa

from actstore.common.arrays import ceil_div
from actstore.queries.engine.executor import count_tiles
from actstore.queries.sql.parse.dialect import tokenize
from actstore.queries.sql.plan import Pass, Plan, TopK, UnitFilter, needed
from actstore.queries.sql.rewrite.vectors import Stored
from actstore.queries.sql.run.answer import output_vectors
from actstore.queries.sql.run.steps import distinct, input_rows, make_jobs
from actstore.queries.sql.session import Session
from actstore.store.layers.layer import Layer

Row = dict[str, object]
SCHEMA = pa.schema(
    {
        "step": pa.string(),
        "layer": pa.string(),
        "units": pa.int64(),
        "tiles": pa.int64(),
        "bytes": pa.int64(),
        "exact": pa.bool_(),
        "detail": pa.string(),
    }
)


def explain(session: Session, plan: Plan) -> pa.RecordBatch:
    """Where `exact` is false, tiles and bytes are upper bounds."""
    steps = (step.best if isinstance(step, TopK) else step for step in plan.steps)
    rows = [row for s in steps if isinstance(s, Pass) for row in _pushed(session, plan, s)]
    rows += _streamed(session, plan)
    nothing = {"step": "metadata only", "tiles": 0, "bytes": 0, "exact": True}
    return pa.RecordBatch.from_pylist(rows or [nothing], SCHEMA)


def _pushed(session: Session, plan: Plan, step: Pass) -> Iterator[Row]:
    """Tiles are counted if the metadata alone says which tokens are selected."""
    jobs = None
    query = step.selection.query()
    if not (step.unit_filter or needed(plan.steps, query) or session.units_read(query)):
        jobs = distinct(make_jobs(session, step, input_rows(session, step, grouped=False), 1, None))
    layers = list(session.store.layers.values())
    for source in dict.fromkeys(source for each in step.aggregates for source in each.units):
        layer = layers[source]
        units = {unit for each in step.aggregates for unit in each.units.get(source, ())}
        its_jobs = [job for job in jobs or [] if job.layer is layer]
        tiles = None if jobs is None else count_tiles(its_jobs, session.resources)
        yield _row("pushed down", layer, units, tiles, step.description)


def _streamed(session: Session, plan: Plan) -> Iterator[Row]:
    sql = "\n".join([*(step.query for step in plan.steps), plan.sql])
    units: defaultdict[int, set[int]] = defaultdict(set)
    for source, read in session.units_read(sql):
        units[source].update(read)
    for vector in output_vectors(session, plan.sql):
        if isinstance(vector, Stored):
            units[vector.source].update(vector.units)
    for step in plan.steps:
        if isinstance(step, UnitFilter) and step.reads_values and step.rows in sql:
            for source, candidates in step.candidates.items():
                units[source].update(candidates)
    detail = "read as DuckDB asks for rows"
    if plan.not_pushed:
        detail = "left to DuckDB, as " + "; ".join(dict.fromkeys(plan.not_pushed))
    reads_all = _names_activations(plan.sql)
    for source, layer in enumerate(session.store.layers.values()):
        if chosen := range(layer.spec.units) if reads_all else units[source]:
            yield _row("streamed", layer, chosen, None, detail)


def _names_activations(sql: str) -> bool:
    """Whether a use of `activations` is left that no SELECT has narrowed to some units."""
    return any(
        token.token_type.name == "VAR" and token.text.lower() == "activations" and after.text != "."
        for token, after in itertools.pairwise(tokenize(sql + ";"))
    )


def _row(kind: str, layer: Layer, units: Collection[int], tiles: int | None, detail: str) -> Row:
    spec = layer.spec
    strips = len(np.unique(np.array(list(units)) // spec.tile_units))
    count = strips * ceil_div(spec.rows, spec.tile_rows) if tiles is None else tiles
    return {
        "step": kind,
        "layer": layer.name,
        "units": len(units),
        "tiles": count,
        "bytes": count * layer.layout.tile_bytes,
        "exact": tiles is not None,
        "detail": detail,
    }
