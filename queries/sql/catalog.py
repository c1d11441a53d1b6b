"""The tables and functions that a query can name."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from actstore.queries.sql.dialect import literal, quote
from actstore.queries.sql.session import Session
from actstore.queries.sql.vectors import Computed, Stored, labelled_width
from actstore.store.errors import ActstoreError

METADATA = "__tokens"  # `tokens` without its vectors
TABLES = ("tokens", "sentences", "spans", "activations")

# A macro's arguments are pasted in, so its own columns have names that no argument can capture.
_MACROS = {
    "context": """
        CREATE TEMP MACRO context(id, width := 5) AS (
            SELECT string_agg(if(__id = id, '[' || __text || ']', __text), ' ' ORDER BY __id)
            FROM (SELECT token_id AS __centre, {sentence} AS __home FROM __tokens)
            JOIN (SELECT unnest(range(-width, width + 1)) AS __offset) ON true
            JOIN (SELECT token_id AS __id, {sentence} AS __in, {text} AS __text FROM __tokens)
                ON __id = __centre + __offset AND __in IS NOT DISTINCT FROM __home
            WHERE __centre = id
        )""",
    "span_depth": """
        CREATE TEMP MACRO span_depth(id, name) AS if(id IS NULL OR name IS NULL, NULL, (
            SELECT count(*)
            FROM (SELECT label __label, first_token __first, last_token __last FROM __spans)
            WHERE __label = name AND id BETWEEN __first AND __last
        ))""",
}


def build_catalog(session: Session, mentioned: set[str], tables: Mapping[str, Any]) -> None:
    """Define what a query with these words may need. They are in lower case; "f(" is a call."""
    store, connection = session.store, session.connection
    connection.register(METADATA, store.table("tokens"))
    columns = ["*"]
    for source, (name, layer) in enumerate(store.layers.items()):
        vector = Stored(session, source, "token_id", range(layer.spec.units))
        columns.append(f"{vector.packed()} AS {quote(name)}")
    session.execute(f"CREATE TEMP VIEW tokens AS SELECT {', '.join(columns)} FROM {METADATA}")
    for name in store.manifest.tables.keys() - {"tokens"}:
        connection.register(f"__{name}", store.table(name))
        session.execute(f"CREATE TEMP VIEW {name} AS FROM __{name}")
    if mentioned & {"activations", "show"}:
        every_unit = {n: range(session.sources[n].width) for n in range(len(store.layers))}
        with session.types_only():
            session.execute(f"CREATE TEMP VIEW activations AS {activations(session, every_unit)}")
    for name in _MACROS:
        if f"{name}(" in mentioned:
            _add_macro(session, name)
    for name, table in tables.items():
        if not isinstance(name, str) or not name or name.lower() in TABLES or name.startswith("__"):
            raise ActstoreError(f"The table name {name!r} is taken. Give your table another.")
        _add_user_table(session, name, _as_arrow(name, table))


def activations(session: Session, cells: Mapping[int, Sequence[int]], read: bool = True) -> str:
    """A query for the rows of `activations` with these units of these layers."""
    names = list(session.store.layers)
    branches = []
    for source, units in cells.items():
        values = (
            f"unnest({session.list_reader(source, units)}(token_id))" if read else "NULL::FLOAT"
        )
        branches.append(
            f"SELECT *, {literal(names[source])} AS layer, "
            f"unnest({list(units)}::BIGINT[]) AS unit, {values} AS value FROM {METADATA}"
        )
    nothing = "NULL::VARCHAR AS layer, NULL::BIGINT AS unit, NULL::FLOAT AS value"
    return " UNION ALL ".join(branches) or f"SELECT *, {nothing} FROM {METADATA} WHERE false"


def _add_macro(session: Session, name: str) -> None:
    columns = {column.lower() for column in session.store.schema("tokens").names}
    texts = [f"{column}::VARCHAR" for column in ("word", "symbol") if column in columns]
    if not (texts if name == "context" else "spans" in session.store.manifest.tables):
        needs = "a column named word" if name == "context" else "a table of spans"
        raise ActstoreError(f"{name}() needs {needs}, which this store lacks.")
    sentence = "sentence_id" if "sentence_id" in columns else "0"
    session.execute(_MACROS[name].format(sentence=sentence, text=f"coalesce({', '.join(texts)})"))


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
    if isinstance(table, pa.dataset.Dataset | pa.Table) or hasattr(table, "iloc"):
        return table
    try:
        return pa.table(table)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise ActstoreError(
            f"The table {name!r} cannot be read ({error}). Pass a DataFrame, an Arrow table, a "
            "Result or a dict of columns."
        ) from None
