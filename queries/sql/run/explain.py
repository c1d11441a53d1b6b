"""EXPLAIN: what a query would push down and stream, and how much it would read."""

import itertools

import numpy as np
import pyarrow as pa

from actstore.common.arrays import ceil_div
from actstore.queries.sql.parse.dialect import tokenize
from actstore.queries.sql.rewrite.vectors import Stored
from actstore.queries.sql.run.answer import output_vectors
from actstore.queries.sql.session import Session, Step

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


def report(session: Session, sql: str) -> pa.RecordBatch:
    """A row per pass over a layer. Where `exact` is false, tiles and bytes are upper bounds."""
    for vector in output_vectors(session, sql):
        if isinstance(vector, Stored):
            session.units_streamed[vector.source].update(vector.units)
    tokens = tokenize(sql + ";")
    for token, following in itertools.pairwise(tokens):  # a use that no SELECT has narrowed
        if token.token_type.name == "VAR" and token.text.lower() == "activations":
            for source in range(len(session.store.layers) if following.text != "." else 0):
                session.units_streamed[source].update(range(session.sources[source].width))
    detail = "read as DuckDB asks for rows"
    if session.not_pushed:
        detail = "left to DuckDB, as " + "; ".join(dict.fromkeys(session.not_pushed))
    steps = list(session.steps)
    for source, layer in enumerate(session.store.layers.values()):
        if units := session.units_streamed[source]:
            steps.append(Step("streamed", layer, np.array(sorted(units)), None, detail))
    nothing = {"step": "metadata only", "tiles": 0, "bytes": 0, "exact": True}
    return pa.RecordBatch.from_pylist([_row(step) for step in steps] or [nothing], SCHEMA)


def _row(step: Step) -> dict[str, object]:
    spec = step.layer.spec
    every_tile = len(np.unique(step.units // spec.tile_units)) * ceil_div(spec.rows, spec.tile_rows)
    tiles = every_tile if step.tiles is None else step.tiles
    return {
        "step": step.kind,
        "layer": step.layer.name,
        "units": len(step.units),
        "tiles": tiles,
        "bytes": tiles * step.layer.layout.tile_bytes,
        "exact": step.tiles is not None,
        "detail": step.detail,
    }
