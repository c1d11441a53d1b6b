"""EXPLAIN: a plan as a table of its passes over layers, and how much each would read."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa

from actstore.common.arrays import ceil_div
from actstore.queries.engine.executor import count_tiles
from actstore.queries.selection.targets import NotFinite
from actstore.queries.sql.parse.dialect import tokenize
from actstore.queries.sql.plan import Pass, Plan, TopK, UnitFilter, needed
from actstore.queries.sql.rewrite.activations import every_unit
from actstore.queries.sql.rewrite.vectors import Stored
from actstore.queries.sql.run.answer import output_vectors
from actstore.queries.sql.run.steps import distinct, make_jobs, stored_inputs
from actstore.queries.sql.session import Session
from actstore.store.layers.layer import Layer

COMPILED = "compiled, and run as DuckDB asks for rows"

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
        with suppress(NotFinite):  # running the query will say what follows from that
            selected = stored_inputs(session, step, grouped=False)
            jobs = distinct(make_jobs(session, step, selected, 1, None))
    layers = list(session.store.layers.values())
    for source in dict.fromkeys(source for each in step.aggregates for source in each.units):
        layer = layers[source]
        units = {unit for each in step.aggregates for unit in each.units.get(source, ())}
        its_jobs = [job for job in jobs or [] if job.layer is layer]
        tiles = None if jobs is None else count_tiles(its_jobs, session.resources)
        yield _row("pushed down", layer, units, tiles, step.description)
    others: defaultdict[Layer, set[int]] = defaultdict(set)
    for program in filter(None, (each.program for each in step.aggregates)):
        for vector in program.vectors:
            if isinstance(vector.array, Layer):
                others[vector.array].update(vector.units)
    for layer, units in others.items():
        yield _row("pushed down", layer, units, None, step.description)


def _streamed(session: Session, plan: Plan) -> Iterator[Row]:
    sql = "\n".join([*(step.query for step in plan.steps), plan.sql])
    plain = sql
    for fallback in sorted(plan.fallbacks, key=len, reverse=True):
        plain = plain.replace(f"THEN {fallback} END", "")
    uncompiled = session.units_read(plain)
    vectors = output_vectors(session, plan.sql)
    uncompiled += [(v.source, set(v.units)) for v in vectors if isinstance(v, Stored)]
    for step in plan.steps:
        if isinstance(step, UnitFilter) and step.reads_values and step.rows in sql:
            uncompiled += [(source, set(units)) for source, units in step.candidates.items()]
    if _names_activations(plan.sql):
        uncompiled += [(source, set(units)) for source, units in every_unit(session).items()]
    reads = uncompiled + session.units_read(sql)
    detail = "read as DuckDB asks for rows"
    if plan.not_pushed:
        detail = "left to DuckDB, as " + "; ".join(dict.fromkeys(plan.not_pushed))
    for number, layer in enumerate(session.store.layers.values()):
        if units := {unit for source, some in reads if source == number for unit in some}:
            is_compiled = all(source != number for source, _ in uncompiled)
            yield _row("streamed", layer, units, None, COMPILED if is_compiled else detail)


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
