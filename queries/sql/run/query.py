"""Running a query: check it, plan it, and stream its answer."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import duckdb
import pyarrow as pa
from sqlglot import exp
from sqlglot.errors import SqlglotError

from actstore.common.errors import ActstoreError
from actstore.common.resources import Resources
from actstore.queries.sql.parse import dialect, functions
from actstore.queries.sql.planner import plan
from actstore.queries.sql.rewrite.scope import Scope
from actstore.queries.sql.run import answer
from actstore.queries.sql.run.catalog import build_catalog
from actstore.queries.sql.run.errors import translated
from actstore.queries.sql.run.explain import report
from actstore.queries.sql.session import Session
from actstore.store.reader import Store

Params = Sequence[Any] | Mapping[str, Any] | None


def run(
    store: Store,
    query: str,
    resources: Resources,
    params: Params = None,
    tables: Mapping[str, Any] | None = None,
    pushdown: bool = True,
    shown: Mapping[str, str] | None = None,
) -> Iterator[pa.RecordBatch]:
    """Reductions run at once. The rest runs as the batches are read; there is at least one.

    `shown` gives, for internal names in a generated query, what an error calls them instead.
    """
    session = Session(store, resources, _by_name(params), pushdown)
    session.shown.update(shown or {})
    try:
        with translated(session, query):
            text, session.dry_run = _one_query(session, query)
            words = _mentioned(text)
            session.has_collation = "collate" in words
            if not isinstance(tables, Mapping | None):
                raise ActstoreError("`tables` must be a dict, such as {'lexicon': frame}.")
            build_catalog(session, words, tables or {})
            has_vectors = bool(tables or words & {"tokens", "activations"})
            sql = _rewrite(session, text, words, has_vectors)
            if not session.dry_run:
                return answer.batches(session, sql, query)
            steps = report(session, sql)
    except BaseException:
        session.close()
        raise
    session.close()
    return iter([steps])


def _mentioned(text: str) -> set[str]:
    """The words of a query, with those in strings that may name a table or hold SQL."""
    words, lower = dialect.words(text), text.lower()
    if words & {"query(", "query_table("}:
        return words | {"tokens", "activations", *re.findall(r"\w+\(?", lower)}
    return words | set(re.findall("'(tokens|activations)'", lower))


def _by_name(params: Params) -> dict[str, Any]:
    if isinstance(params, str | bytes) or not isinstance(params, Sequence | Mapping | None):
        raise ActstoreError("`params` must be a list for ? or a dict for $name, such as ['the'].")
    pairs = params.items() if isinstance(params, Mapping) else enumerate(params or [], 1)
    return {str(name).lower(): _plain(value) for name, value in pairs}


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value  # NumPy, pandas or torch


def _one_query(session: Session, query: str) -> tuple[str, bool]:
    """The text of the one statement, and whether EXPLAIN stood before it."""
    if not isinstance(query, str):
        raise ActstoreError(f"The query is a {type(query).__name__}. Pass SQL as a string.")
    query = query.removeprefix("\ufeff")
    statements = session.connection.extract_statements(query)
    if len(statements) != 1:
        raise ActstoreError(f"There are {len(statements)} statements. Give one query at a time.")
    tokens = [token for token in dialect.tokenize(query) if token.token_type.name != "SEMICOLON"]
    if tokens[0].text.upper() == "EXPLAIN":
        inner = query[tokens[0].end + 1 :]
        if re.match(r"(?i)\s*(analy[sz]e\b|\(\s*(analy[sz]e|format)\b)", inner):
            raise ActstoreError("EXPLAIN takes no options here. Write EXPLAIN SELECT ...")
        return _one_query(session, inner)[0], True
    # A PIVOT that has to look up its columns counts as several statements.
    pivots = statements[0].type == duckdb.StatementType.MULTI and tokens[0].text.upper() in (
        "(", "FROM", "PIVOT", "PIVOT_WIDER", "SELECT", "WITH"
    )  # fmt: skip
    if statements[0].type != duckdb.StatementType.SELECT and not pivots:
        raise ActstoreError(
            f"A store is read-only, so {tokens[0].text.upper()} is not allowed. Write a SELECT."
        )
    text = dialect.number_placeholders(query[tokens[0].start : tokens[-1].end + 1])
    wanted = dialect.parameters(text)
    if wanted != session.params.keys():
        raise ActstoreError(
            f"The query has the parameters {sorted(wanted)}, and was given "
            f"{sorted(session.params)}. Pass a list for ? or a dict for $name (--param NAME=VALUE)."
        )
    return text, False


def _rewrite(session: Session, text: str, words: set[str], has_vectors: bool) -> str:
    layers = {name.lower() for name in session.store.layers}
    try:
        root = exp.Paren(this=dialect.parse(text))
        plan(root.this, Scope(session, has_vectors))
        return dialect.sql(root.this)
    except SqlglotError as error:
        if not words & (layers | functions.SOMETIMES_NAN):
            return text
        cause = str(error).partition("\n")[0]
        raise ActstoreError(
            f"The query is valid in DuckDB, but the planner cannot follow it: {cause} Put names "
            'that are keywords in "quotes", and put a PIVOT in a subquery: '
            "SELECT * FROM (PIVOT ...) ORDER BY 1."
        ) from None
