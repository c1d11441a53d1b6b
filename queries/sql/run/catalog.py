"""The tables and functions that a query can name."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.dataset
from sqlglot import exp

from actstore.common.errors import ActstoreError
from actstore.queries.selection.table_scan import TableScan
from actstore.queries.sql.parse.dialect import parse, quote, sql
from actstore.queries.sql.plan import Draft, UnitStatistics
from actstore.queries.sql.planner import plan
from actstore.queries.sql.rewrite.activations import activations_query, every_unit
from actstore.queries.sql.rewrite.attention import PairChoice, attention_query, every_head
from actstore.queries.sql.rewrite.scope import Scope
from actstore.queries.sql.rewrite.units import Needs
from actstore.queries.sql.rewrite.vectors import Computed, labelled_width
from actstore.queries.sql.rewrite.zeros import tokens_query
from actstore.queries.sql.run.lookups import Context, SpanDepth
from actstore.queries.sql.run.unit_table import UnitTable
from actstore.queries.sql.session import METADATA, Session
from actstore.store.format.manifest import ATTENTION, UNITS
from actstore.store.tables.columns import with_named_index

TABLES = ("tokens", "sentences", "spans", "activations")


def build_catalog(session: Session, mentioned: set[str], tables: Mapping[str, Any]) -> None:
    """Define what a query with these words may need. They are in lower case; "f(" is a call."""
    store = session.store
    session.add_tokens(store.table("tokens"), METADATA)
    session.execute(tokens_view(session))
    for other in store.manifest.tables.keys() - {"tokens"}:
        session.add_table(TableScan(store.table(other), session.failures), other)
    if mentioned & {"activations", "show"}:
        _define_activations(session)
    is_users = any(str(name).lower() == ATTENTION for name in tables)
    session.has_attention = (
        bool(store.attention and mentioned & {ATTENTION, "show"}) and not is_users
    )
    if session.has_attention:
        query = attention_query(session, PairChoice(every_head(session)))
        session.execute(f"CREATE OR REPLACE TEMP VIEW {ATTENTION} AS {query}")
    if "context(" in mentioned:
        call = session.add_function(
            Context(store, session.resources.memory), ("BIGINT", "BIGINT"), "VARCHAR"
        )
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


def define_units(session: Session, draft: Draft, needs: Needs) -> None:
    """Define `units`, and plan the passes for those of its statistics that are not remembered."""
    table = UnitTable(session.store, needs)
    session.add_table(TableScan(table, session.failures), UNITS)
    if roots := [exp.Paren(this=parse(query)) for query in table.queries()]:
        _define_activations(session)
        queries = [sql(plan(root.this, Scope(session, draft, has_vectors=True))) for root in roots]
        draft.steps.append(UnitStatistics(UNITS, queries, table.fill))


def _define_activations(session: Session) -> None:
    query = activations_query(session, every_unit(session))
    session.execute(f"CREATE OR REPLACE TEMP VIEW activations AS {query}")


def tokens_view(session: Session) -> str:
    """The statement that defines `tokens`: the metadata, and a vector for each layer."""
    return f"CREATE OR REPLACE TEMP VIEW tokens AS {tokens_query(session)}"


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
