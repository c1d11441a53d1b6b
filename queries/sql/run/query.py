"""Running a query: check it, plan it, and stream its answer."""

import functools
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import Any, TypeVar

import duckdb
import pyarrow as pa
from sqlglot import exp
from sqlglot.errors import SqlglotError

from actstore.common.errors import ActstoreError
from actstore.common.resources import Resources
from actstore.queries.selection.evaluate import declare_groups, evaluate, group_keys
from actstore.queries.selection.range_query import Coverage, RangeQuery
from actstore.queries.selection.selection import Selection
from actstore.queries.selection.stored import StoredQuery
from actstore.queries.sql.parse import dialect, functions
from actstore.queries.sql.plan import Draft, Plan, Step, TooManyGroups
from actstore.queries.sql.planner import plan
from actstore.queries.sql.rewrite.scope import Scope
from actstore.queries.sql.rewrite.units import everything, unit_needs
from actstore.queries.sql.run import answer
from actstore.queries.sql.run.catalog import build_catalog, define_units
from actstore.queries.sql.run.describe import describe
from actstore.queries.sql.run.errors import translated
from actstore.queries.sql.run.explain import explain
from actstore.queries.sql.run.sentence_columns import keep_stars, with_sentence_columns
from actstore.queries.sql.run.steps import StepRunner
from actstore.queries.sql.session import Session
from actstore.queries.vectors.program import Irregular
from actstore.store.format.manifest import ATTENTION, UNITS
from actstore.store.format.stale import stale_names, warn_of_stale
from actstore.store.reader import Store

Params = Sequence[Any] | Mapping[str, Any] | None
Avoided = Collection[type[Exception]]
T = TypeVar("T")


def run(
    store: Store,
    query: str,
    resources: Resources,
    params: Params = None,
    tables: Mapping[str, Any] | None = None,
    pushdown: bool = True,
    shown: Mapping[str, str] | None = None,
) -> Iterator[pa.RecordBatch]:
    """The steps run at once. The rest runs as the batches are read; there is at least one.

    `shown` gives, for internal names in a generated query, what an error calls them instead.
    """
    session = Session(store, resources, _by_name(params))
    session.shown.update(shown or {})
    with ExitStack() as stack:
        stack.callback(session.close)
        with translated(session, query):
            text, is_explain = _one_query(session, query)
            if is_explain:
                return iter([_explained(session, text, tables, pushdown)])
            sql = _run_steps(session, text, tables, pushdown)
        stack.pop_all()
    return answer.batches(session, sql, query)


def select(
    store: Store, selection: Selection, resources: Resources
) -> tuple[RangeQuery | StoredQuery, Coverage, pa.Table]:
    """Describe or evaluate a selection, whose expressions may use anything that a query may.

    Its first column is token_id. Gives it, where its tokens lie, and the keys of each group.
    """
    with closing(Session(store, resources, {})) as session, translated(session, selection.query()):
        session.shown.update(selection.shown)
        sql = _run_steps(session, selection.query())
        answer.output_vectors(session, sql)  # which refuses what Arrow cannot hold
        plain, columns = selection.stored_in(f"({sql})"), list(selection.columns)
        tables = declare_groups(session, plain) if plain.keys else None
        query: RangeQuery | StoredQuery
        if description := describe(session, plain, columns):
            if tables:
                description.find_groups(plain, tables)
            query, coverage = description.query, description.coverage(columns[0])
        else:
            with closing(evaluate(session, plain, tables, columns)) as batches:
                query = StoredQuery(batches, store.manifest.rows, session.scratch)
            coverage = query.coverage
        return query, coverage, group_keys(session, plain, tables) if tables else pa.table({})


def make_plan(
    session: Session,
    query: str,
    tables: Mapping[str, Any] | None = None,
    pushdown: bool = True,
    run_early: Callable[[Sequence[Step]], None] = lambda steps: None,
    avoids: Avoided = (),
) -> Plan:
    """Plan one SELECT. DuckDB is asked about names, types and constants, and reads nothing."""
    if not isinstance(tables, Mapping | None):
        raise ActstoreError("`tables` must be a dict, such as {'lexicon': frame}.")
    words = _mentioned(query)

    def attempt() -> Plan:
        draft = Draft(pushdown, avoids, "collate" in words, run_early)
        return _plan(session, query, words, tables, draft)

    return with_sentence_columns(session, words, attempt)


def _plan(
    session: Session, query: str, words: set[str], tables: Mapping[str, Any] | None, draft: Draft
) -> Plan:
    build_catalog(session, words, tables or {})
    has_vectors = bool(tables or words & {"tokens", "activations"})
    has_units = UNITS not in map(str.lower, tables or {})  # a user's table takes precedence
    try:
        root = exp.Paren(this=dialect.parse(query))
        keep_stars(root.this, session)
        if has_units and (needs := unit_needs(root, session)) is not None:
            define_units(session, draft, needs)
        if functions.may_join_on_range(root):
            session.sort_for_range_joins()
        plan(root.this, Scope(session, draft, has_vectors))
        return draft.finish(dialect.sql(root.this))
    except SqlglotError as error:
        if not words & {*map(str.lower, session.store.layers), *functions.SOMETIMES_NAN}:
            if has_units and UNITS in words and not session.binds(query):
                define_units(session, draft, everything(session))
            return draft.finish(query)
        cause = str(error).partition("\n")[0]
        raise ActstoreError(
            f"The query is valid in DuckDB, but the planner cannot follow it: {cause} Put names "
            'that are keywords in "quotes", and put a PIVOT in a subquery: '
            "SELECT * FROM (PIVOT ...) ORDER BY 1."
        ) from None


def _run_steps(
    session: Session, query: str, tables: Mapping[str, Any] | None = None, pushdown: bool = True
) -> str:
    """Plan a query, run the steps, and return the SQL that is left."""

    if stale_names(session.store.manifest):
        warn_of_stale(session.store.manifest, names_used(session.store, query))

    def attempt(avoids: Avoided) -> str:
        runner = StepRunner(session)
        planned = make_plan(session, query, tables, pushdown, runner.run, avoids)
        runner.run(planned.steps)
        return planned.sql

    return _retried(attempt)


def _explained(
    session: Session, query: str, tables: Mapping[str, Any] | None, pushdown: bool
) -> pa.RecordBatch:
    """If a query names the columns of a PIVOT, they are found from the keys of its passes."""
    planned = functools.partial(make_plan, session, query, tables, pushdown)
    try:
        return _retried(lambda avoids: explain(session, planned(avoids=avoids)))
    except duckdb.BinderException:
        if not dialect.words(query) & {"pivot", "pivot_wider"}:
            raise
    runner = StepRunner(session)
    return _retried(lambda avoids: explain(session, planned(runner.find_groups, avoids)))


def _retried(attempt: Callable[[Avoided], T], avoids: Avoided = ()) -> T:
    """Plan anew if a step finds work for DuckDB, such as an aggregate that meets a NaN."""
    try:
        return attempt(avoids)
    except (Irregular, TooManyGroups) as reason:
        if type(reason) in avoids:
            raise
        avoids = [*avoids, type(reason)]
    return _retried(attempt, avoids)


def names_used(store: Store, query: str) -> set[str]:
    """Words in lower case, among them each column and layer that the query may read."""
    words, layers = _mentioned(query), {name.lower() for name in store.layers}
    if "activations" in words:
        words |= (layers & set(re.findall(r"'(\w+)'", query.lower()))) or layers
    if ATTENTION in words:
        named = {*re.findall(r"'(\w+)'", query)} & store.attention.keys()
        words |= {store.attention[name].name.lower() for name in named or store.attention}
    # A star over one subquery gives only what that names.
    harmless = r", .* AS __where" + ("" if "join" in words else r"|\s+from\s*\(")
    has_star = re.search(rf"(?i)(select|distinct|[,.])\s*\*(?!{harmless})|^\s*from\b", query)
    if "tokens" in words and (has_star or "columns(" in words):
        words |= layers | {name.lower() for name in store.manifest.added_columns}
    return words


def _mentioned(text: str) -> set[str]:
    """The words of a query, with those in strings that may name a table or hold SQL."""
    words, lower = dialect.words(text), text.lower()
    if words & {"query(", "query_table("}:
        return words | {"tokens", "activations", ATTENTION, *re.findall(r"\w+\(?", lower)}
    return words | set(re.findall("'(tokens|activations|attention)'", lower))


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
    statements = session.duckdb.extract_statements(query)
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
