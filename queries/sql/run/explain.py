"""EXPLAIN: a plan as a table of its passes over layers, and how much each would read."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa

from actstore.common.arrays import Array, as_array, ceil_div
from actstore.queries.engine.executor import count_reads
from actstore.queries.engine.sparse_reductions import sparse_form
from actstore.queries.selection.targets import NotFinite
from actstore.queries.sql.parse.dialect import tokenize
from actstore.queries.sql.plan import (
    IndexedExtremes,
    IndexedTop,
    Pass,
    Plan,
    TopK,
    UnitFilter,
    needed,
)
from actstore.queries.sql.rewrite.activations import every_unit
from actstore.queries.sql.rewrite.attention import every_head
from actstore.queries.sql.rewrite.vectors import Stored
from actstore.queries.sql.run.answer import output_vectors
from actstore.queries.sql.run.steps import check_groups, distinct, make_jobs, stored_inputs
from actstore.queries.sql.session import AttentionRead, Read, Session
from actstore.queries.vectors.sparse_source import are_few
from actstore.store.format.manifest import ATTENTION
from actstore.store.layers.layer import Layer
from actstore.store.layers.sparse.layer import SparseLayer

COMPILED = "compiled, and run as DuckDB asks for rows"
# How a sparse layer is read
BY_ROW, BY_UNIT = "only the non-zeros are read", "the index by unit is read"
DENSELY = "the zeros are filled in, in dense blocks"
LISTED = "the index of extremes gives the tokens"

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
    rows: list[Row] = []
    for step in steps:
        if isinstance(step, Pass):
            rows += _pushed(session, plan, step)
        elif isinstance(step, IndexedTop):
            layer, reads = session.layer_source(step.source).layer, [Read(step.source, step.units)]
            counts = _all_tokens(layer, step.units) if layer.is_sparse else (0, 0)
            detail = step.description if layer.is_sparse else f"{step.description}; {LISTED}"
            rows.append(_row("pushed down", layer, reads, counts, detail))
        elif isinstance(step, IndexedExtremes):
            rows += _listed(session, step)
    rows += [*_streamed(session, plan), *_attention(session, plan)]
    nothing = {"step": "metadata only", "tiles": 0, "bytes": 0, "exact": True}
    return pa.RecordBatch.from_pylist(rows or [nothing], SCHEMA)


def _pushed(session: Session, plan: Plan, step: Pass) -> Iterator[Row]:
    """Tiles are counted if the metadata alone says which tokens are selected."""
    jobs = None
    query = step.selection.query()
    if not (step.unit_filter or needed(plan.steps, query) or session.units_read(query)):
        with suppress(NotFinite):  # running the query will say what follows from that
            selected = stored_inputs(session, step, grouped=False)
            if step.skips_zeros and (keys := ", ".join(step.selection.keys)):
                groups = session.scalar(f"count(*) FROM (SELECT DISTINCT {keys} FROM ({query}))")
                check_groups(session, step, groups, selected)
            jobs = distinct(make_jobs(session, step, selected, 1, None))
    layers = list(session.store.layers.values())
    for source in dict.fromkeys(source for each in step.aggregates for source in each.units):
        layer = layers[source]
        reads = [
            Read(source, each.units[source], not sparse_form(each.reduction, each.program))
            if layer.is_sparse
            else Read(source, each.units[source])
            for each in step.aggregates
            if source in each.units
        ]
        its_jobs = [job for job in jobs or [] if job.layer is layer]
        counts = None if jobs is None else count_reads(its_jobs, session.resources)
        yield _row("pushed down", layer, reads, counts, step.description)
    others: defaultdict[Layer, list[Read]] = defaultdict(list)
    for program in filter(None, (each.program for each in step.aggregates)):
        for vector in program.vectors:
            if isinstance(vector.array, Layer):
                others[vector.array].append(Read(layers.index(vector.array), vector.units))
    for layer, reads in others.items():
        yield _row("pushed down", layer, reads, None, step.description)


def _listed(session: Session, step: IndexedExtremes) -> Iterator[Row]:
    for source in dict.fromkeys(source for units in step.units for source in units):
        reads = [Read(source, units[source]) for units in step.units if source in units]
        layer = session.layer_source(source).layer
        yield _row("pushed down", layer, reads, (0, 0), f"{step.description}; {LISTED}")


def _streamed(session: Session, plan: Plan) -> Iterator[Row]:
    sql = "\n".join([*(step.query for step in plan.steps), plan.sql])
    plain = sql
    for fallback in sorted(plan.fallbacks, key=len, reverse=True):
        plain = plain.replace(f"THEN {fallback} END", "")
    uncompiled, listed = session.units_read(plain), session.units_read(sql)
    vectors = output_vectors(session, plan.sql)
    uncompiled += [Read(v.source, v.units) for v in vectors if isinstance(v, Stored)]
    for step in plan.steps:
        if isinstance(step, UnitFilter) and step.reads_values and step.rows in sql:
            uncompiled += [Read(*pair, not step.skips_zeros) for pair in step.candidates.items()]
    if _names(plan.sql, "activations"):
        uncompiled += itertools.starmap(Read, every_unit(session).items())
    reads = uncompiled + [read._replace(has_zeros=False) for read in session.units_read(sql)]
    reads += [read for fold in plan.dense_folds if fold in sql for read in session.units_read(fold)]
    detail = "read as DuckDB asks for rows"
    if plan.not_pushed:
        detail = "left to DuckDB, as " + "; ".join(dict.fromkeys(plan.not_pushed))
    for number, layer in enumerate(session.store.layers.values()):
        if its_reads := [read for read in reads if read.source == number and len(read.units)]:
            is_compiled = all(read.source != number for read in uncompiled)
            how = COMPILED if is_compiled else detail
            if not layer.is_sparse and any(r.source == number and not r.has_zeros for r in listed):
                how = f"{how}; {LISTED}"
            yield _row("streamed", layer, its_reads, None, how)


def _attention(session: Session, plan: Plan) -> Iterator[Row]:
    sql = "\n".join([*(step.query for step in plan.steps), plan.sql])
    reads = [read for name, read in session.attention_reads.items() if name in sql]
    if session.has_attention and not reads and _names(sql, ATTENTION):
        heads = every_head(session).items()
        reads = [AttentionRead(session.store.attention[n], units, False) for n, units in heads]
    for layer, units, only_best in reads:
        detail = "only each head's heaviest weights" if only_best else "weights"
        yield {
            "step": "streamed",
            "layer": layer.name,
            "units": len(units),
            "tiles": ceil_div(layer.stored.spec.rows, layer.spec.tile_rows),
            "bytes": layer.nbytes,
            "exact": False,
            "detail": f"{detail}, read as DuckDB asks for rows",
        }


def _names(sql: str, table: str) -> bool:
    """Whether a use of a table is left that no SELECT has narrowed to some units."""
    return any(
        token.token_type.name == "VAR" and token.text.lower() == table and after.text != "."
        for token, after in itertools.pairwise(tokenize(sql + ";"))
    )


def _row(
    kind: str, layer: Layer, reads: list[Read], counts: tuple[int, int] | None, detail: str
) -> Row:
    """`counts` are the tiles and their bytes, if they are known."""
    units = _union(read.units for read in reads)
    tiles, size = counts or _all_tokens(layer, units)
    if isinstance(layer, SparseLayer):
        wide = [read for read in reads if not are_few(layer, read.units)]
        how = DENSELY if any(read.has_zeros for read in wide) else BY_ROW if wide else BY_UNIT
        detail = f"{detail}; {how}"
    return {
        "step": kind,
        "layer": layer.name,
        "units": len(units),
        "tiles": tiles,
        "bytes": size,
        "exact": counts is not None,
        "detail": detail,
    }


def _all_tokens(layer: Layer, units: Array) -> tuple[int, int]:
    """The tiles that hold these units, and their bytes."""
    layer = layer.stored
    bands = ceil_div(layer.spec.rows, layer.spec.tile_rows)
    if isinstance(layer, SparseLayer):
        sizes = layer.chunk_sizes(np.arange(bands), units)
        return len(sizes), int(sizes.sum())
    tiles = bands * len(np.unique(units // layer.spec.tile_units))
    return tiles, tiles * layer.layout.tile_bytes


def _union(sets: Iterable[Collection[int]]) -> Array:
    return np.unique(np.concatenate([as_array(s) if isinstance(s, range) else s for s in sets]))
