"""The tables and functions that a query can name."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.dataset

from actstore.common.errors import ActstoreError
from actstore.queries.sql.parse.dialect import quote
from actstore.queries.sql.rewrite.activations import METADATA, activations_query, every_unit
from actstore.queries.sql.rewrite.vectors import Computed, Stored, labelled_width
from actstore.queries.sql.run.lookups import Context, SpanDepth
from actstore.queries.sql.run.table_scan import TableScan
from actstore.queries.sql.session import Session
from actstore.store.tables.columns import with_named_index

TABLES = ("tokens", "sentences", "spans", "activations")


def build_catalog(session: Session, mentioned: set[str], tables: Mapping[str, Any]) -> None:
    """Define what a query with these words may need. They are in lower case; "f(" is a call."""
    store = session.store
    session.add_table(TableScan(store.table("tokens"), session.failures), METADATA)
    columns = ["*"]
    for source, (name, layer) in enumerate(store.layers.items()):
        vector = Stored(session, source, "token_id", range(layer.spec.units))
        columns.append(f"{vector.packed()} AS {quote(name)}")
    session.execute(
        f"CREATE OR REPLACE TEMP VIEW tokens AS SELECT {', '.join(columns)} FROM {METADATA}"
    )
    for name in store.manifest.tables.keys() - {"tokens"}:
        session.add_table(TableScan(store.table(name), session.failures), name)
    if mentioned & {"activations", "show"}:
        query = activations_query(session, every_unit(session))
        session.execute(f"CREATE OR REPLACE TEMP VIEW activations AS {query}")
    if "context(" in mentioned:
        call = session.add_function(Context(store), ("BIGINT", "BIGINT"), "VARCHAR")
        session.execute(
            f"CREATE OR REPLACE TEMP MACRO context(token_id, width := 5) AS {call}(token_id, width)"
        )
    if "span_depth(" in mentioned:
        call = session.add_function(SpanDepth(store), ("BIGINT", "VARCHAR"), "BIGINT")
        session.execute(
            f"CREATE OR REPLACE TEMP MACRO span_depth(token_id, label) AS {call}(token_id, label)"
        )
    for name, table in tables.items():
        if not isinstance(name, str) or not name or name.lower() in TABLES or name.startswith("__"):
            raise ActstoreError(f"The table name {name!r} is taken. Give your table another.")
        _add_user_table(session, name, _as_arrow(name, table))


def _add_user_table(session: Session, name: str, table: Any) -> None:
    vectors = [
        f"{Computed(f'{quote(field.name)}[:]', width).packed()} AS {quote(field.name)}"
        for field in ([] if hasattr(table, "iloc") else table.schema)
        if (width := labelled_width(field))
    ]
    replace = f"REPLACE ({', '.join(vectors)})" if vectors else ""
    source = session.add_table(table)
    session.execute(
        f"CREATE OR REPLACE TEMP VIEW {quote(name)} AS SELECT * {replace} FROM {source}"
    )


def _as_arrow(name: str, table: Any) -> Any:
    if hasattr(table, "iloc"):  # pandas
        return with_named_index(table if table.ndim == 2 else table.to_frame())
    if isinstance(table, pa.dataset.Dataset | pa.Table):
        return table
    try:
        return pa.table(table)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise ActstoreError(
            f"The table {name!r} cannot be read ({error}). Pass a DataFrame, an Arrow table, a "
            "Result or a dict of columns."
        ) from None
