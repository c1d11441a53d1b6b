"""Refusing to hold an answer that would fill the memory with zeros or NULLs."""

from collections.abc import Callable, Iterator

import pyarrow as pa

from actstore.common.errors import ActstoreError
from actstore.queries.engine.unit_job import LARGE_RESULT
from actstore.queries.sql.parse import dialect
from actstore.queries.sql.run.query import names_used
from actstore.store.layers.layer import Layer
from actstore.store.reader import Store

Run = Callable[[str], Iterator[pa.RecordBatch]]


def check_answer_size(store: Store, query: str, run: Run, memory: int, head: pa.Table) -> None:
    """Arrow gives every vector its full width, also one that is sparse or NULL.

    How much that wastes is judged by the `head` of the answer, and the count of its rows.
    """
    used = names_used(store, query)
    layers = [layer for layer in store.layers.values() if layer.name.lower() in used]
    wasteful = {each.spec.units: each for each in layers if each.is_partial}
    wasteful |= {each.spec.units: each for each in layers if each.is_sparse}
    wasted = {each.name: _wasted(each, head) for each in wasteful.values()}
    if not any(wasted.values()):
        return
    tokens = [token for token in dialect.tokenize(query) if token.token_type.name != "SEMICOLON"]
    (counted,) = run(f"SELECT count(*) FROM ({query[tokens[0].start : tokens[-1].end + 1]})")
    scale = counted[0][0].as_py() / len(head)
    if scale * sum(wasted.values()) <= max(memory, LARGE_RESULT):
        return
    name = max(wasted, key=wasted.__getitem__)
    remedy = (
        f"Most of that is the zeros of the sparse layer {name}. Ask only for what is not zero, as "
        f"in: SELECT token_id, unit, value FROM activations WHERE layer = '{name}' AND value <> 0"
        if store.layers[name].is_sparse
        else f"{name} holds only some tokens, and its NULLs take as much room as vectors. Add: "
        f"WHERE {name}[0] IS NOT NULL"
    )
    raise ActstoreError(
        f"In memory this answer would take about {scale * head.nbytes:,.0f} bytes, over the memory "
        f"limit of {memory:,}. {remedy}. Or select no vectors, or raise --memory-limit "
        "(memory_limit= in actstore.open)."
    )


def _wasted(layer: Layer, head: pa.Table) -> float:
    """The bytes of zeros or NULLs in the columns that have the width of this layer."""
    columns = [c for c in head.columns if getattr(c.type, "list_size", None) == layer.spec.units]
    if layer.is_sparse:
        return float(sum(column.nbytes for column in columns))
    return float(sum(c.nbytes * c.null_count / len(c) for c in columns))
