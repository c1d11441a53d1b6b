"""The tables and functions that a query can name."""

from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.dataset

from actstore.common.errors import ActstoreError
from actstore.queries.sql.parse.dialect import literal, quote
from actstore.queries.sql.rewrite.vectors import Computed, Stored, labelled_width
from actstore.queries.sql.run.lookups import Context, SpanDepth
from actstore.queries.sql.run.table_scan import Paced
from actstore.queries.sql.session import Session
from actstore.store.tables.columns import with_named_index

METADATA = "__tokens"  # `tokens` without its vectors
TABLES = ("tokens", "sentences", "spans", "activations")


def build_catalog(session: Session, mentioned: set[str], tables: Mapping[str, Any]) -> None:
    """Define what a query with these words may need. They are in lower case; "f(" is a call."""
    store, connection = session.store, session.connection
    connection.register(METADATA, Paced(store.table("tokens"), session.failures))
    columns = ["*"]
    for source, (name, layer) in enumerate(store.layers.items()):
        vector = Stored(session, source, "token_id", range(layer.spec.units))
        columns.append(f"{vector.packed()} AS {quote(name)}")
    session.execute(f"CREATE TEMP VIEW tokens AS SELECT {', '.join(columns)} FROM {METADATA}")
    for name in store.manifest.tables.keys() - {"tokens"}:
        connection.register(name, Paced(store.table(name), session.failures))
    if mentioned & {"activations", "show"}:
        every_unit = {n: range(session.sources[n].width) for n in range(len(store.layers))}
        with session.types_only():
            session.execute(f"CREATE TEMP VIEW activations AS {activations(session, every_unit)}")
    if "context(" in mentioned:
        call = session.add_function(Context(store), ("BIGINT", "BIGINT"), "VARCHAR")
        session.execute(
            f"CREATE TEMP MACRO context(token_id, width := 5) AS {call}(token_id, width)"
        )
    if "span_depth(" in mentioned:
        call = session.add_function(SpanDepth(store), ("BIGINT", "VARCHAR"), "BIGINT")
        session.execute(f"CREATE TEMP MACRO span_depth(token_id, label) AS {call}(token_id, label)")
    for name, table in tables.items():
        if not isinstance(name, str) or not name or name.lower() in TABLES or name.startswith("__"):
            raise ActstoreError(f"The table name {name!r} is taken. Give your table another.")
        _add_user_table(session, name, _as_arrow(name, table))


def activations(session: Session, cells: Mapping[int, Iterable[int]], read: bool = True) -> str:
    """A query for the rows of `activations` with these units of these layers."""
    names = list(session.store.layers)
    branches = []
    for source, chosen in cells.items():
        units = [int(unit) for unit in chosen]
        every = units == list(range(len(units)))
        listed = f"range({len(units)})" if every else f"{units}::BIGINT[]"
        values = (
            f"unnest({session.list_reader(source, units)}(token_id))" if read else "NULL::FLOAT"
        )
        branches.append(
            f"SELECT *, {literal(names[source])} AS layer, "
            f"unnest({listed}) AS unit, {values} AS value FROM {METADATA}"
        )
    nothing = "NULL::VARCHAR AS layer, NULL::BIGINT AS unit, NULL::FLOAT AS value"
    return " UNION ALL ".join(branches) or f"SELECT *, {nothing} FROM {METADATA} WHERE false"


def _add_user_table(session: Session, name: str, table: Any) -> None:
    vectors = [
        f"{Computed(f'{quote(field.name)}[:]', width).packed()} AS {quote(field.name)}"
        for field in ([] if hasattr(table, "iloc") else table.schema)
        if (width := labelled_width(field))
    ]
    replace = f"REPLACE ({', '.join(vectors)})" if vectors else ""
    source = session.add_table(table)
    session.execute(f"CREATE TEMP VIEW {quote(name)} AS SELECT * {replace} FROM {source}")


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
