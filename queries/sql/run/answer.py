"""The rows of a planned query, as Arrow batches in which vectors are arrays."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actstore.common.errors import ActstoreError
from actstore.queries.sql.rewrite.vectors import Stored, Vector, unpack, vector_field
from actstore.queries.sql.run.errors import translated
from actstore.queries.sql.session import Session
from actstore.queries.vectors.sources import as_vectors, scatter

BATCH_VALUES = 1 << 22
MAX_BATCH_ROWS = 1 << 16
# They would come out as negative numbers, as bytes, or without their zone.
NOT_IN_ARROW = re.compile(r"\b(UHUGEINT|BIGNUM|BIT|TIME WITH TIME ZONE)\b")


def output_vectors(session: Session, sql: str) -> list[Vector | None]:
    columns = session.describe(sql)
    for name, type in columns:
        if found := NOT_IN_ARROW.search(re.sub("'.*?'|\".*?\"", "", type)):
            raise ActstoreError(
                f"The column {name:.80} has the type {found[0]}, which Arrow cannot hold. Cast it "
                "to VARCHAR, or a number to DOUBLE."
            )
    return [unpack(session, name, type) for name, type in columns]


def batches(session: Session, sql: str, query: str) -> Iterator[pa.RecordBatch]:
    """At least one batch, so that an empty answer has its schema. Closes the session."""
    try:
        with translated(session, query):
            vectors = output_vectors(session, sql)
            width = sum(vector.width for vector in vectors if vector)
            types = {n: _element_type(session, v) for n, v in enumerate(vectors) if v}
            rows = min(BATCH_VALUES // (width + 1) + 1, MAX_BATCH_ROWS)
            for batch in session.stream(sql, rows):
                yield _with_arrays(batch, vectors, types)
    finally:
        session.close()


def _element_type(session: Session, vector: Vector) -> pa.DataType | None:
    if not isinstance(vector, Stored):
        return None
    return session.fetch(f"SELECT NULL::{session.sources[vector.source].type}").schema.types[0]


def _with_arrays(
    batch: pa.RecordBatch, vectors: list[Vector | None], types: dict[int, pa.DataType | None]
) -> pa.RecordBatch:
    for number, type in types.items():
        vector, inner = vectors[number], pc.struct_field(batch.column(number), 0)
        assert vector is not None
        if isinstance(vector, Stored):
            column = vector.session.sources[vector.source].vectors(inner, np.array(vector.units))
            column = column.cast(pa.list_(type, vector.width))
        else:
            column = scatter(as_vectors(inner.flatten(), vector.width), inner)
        batch = batch.set_column(
            number, vector_field(batch.schema.names[number], column.type), column
        )
    return batch
