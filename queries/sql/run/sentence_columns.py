"""Giving `tokens` the columns of `sentences` and the `feats` that a query cannot find elsewhere."""

import itertools
from collections.abc import Callable

import duckdb
from sqlglot import exp

from actstore.queries.sql.parse import dialect
from actstore.queries.sql.parse.dialect import Node
from actstore.queries.sql.plan import Plan
from actstore.queries.sql.session import Session
from actstore.store.format.manifest import ATTENTION
from actstore.store.tokens.extra_columns import ExtraColumns
from actstore.store.tokens.feats import feats_columns, has_feats
from actstore.store.tokens.sentence_columns import sentence_columns

# Where no table has a column of this name, DuckDB does not fail, and gives the text 'duckdb'.
USER = "user"
OF_TOKENS = {"tokens", "activations", ATTENTION}  # the tables that have the columns of tokens


def with_sentence_columns(session: Session, words: set[str], attempt: Callable[[], Plan]) -> Plan:
    """Plan a query with these words, and plan it again for each column that DuckDB misses.

    So a query that is valid without any of them, such as a join with `sentences`, gets none.
    The names in `feats` are known only by reading it, so that waits until a column is missed.
    """
    may_read_tokens = words & OF_TOKENS
    named = words & sentence_columns(session.store).keys() if may_read_tokens else set()
    added = [USER] if USER in named and "sentences" not in words else []
    is_unread = bool(may_read_tokens) and has_feats(session.store)
    while True:
        session.extras, others = ExtraColumns(session.store, added), named - set(added)
        plan = None
        try:
            plan = attempt()
            if others or is_unread:
                session.describe(plan.sql)
            return plan
        except duckdb.BinderException as error:
            cause = str(error).partition("\n")[0].lower()
            if is_unread and not any(f'"{name}"' in cause for name in others):
                named, is_unread = named | words & feats_columns(session.store).keys(), False
                others = named - set(added)
            if not others:
                if plan is None:
                    raise
                return plan  # it may bind once its steps have run
            # The error may name none, as when WHERE took the name for an aggregate's alias.
            added += sorted([name for name in others if f'"{name}"' in cause] or others)


def keep_stars(query: Node, session: Session) -> None:
    """Keep the added columns out of the answer's `*`, which thus does not depend on WHERE."""
    if not (isinstance(query, exp.Select) and session.extras.fields):
        return
    ctes = {cte.alias.lower() for cte in query.ctes}
    clauses = dialect.clauses(query, ("from_", "joins"))
    sources = [c.this for c in clauses if c.args.get("kind") not in ("SEMI", "ANTI")]
    joins = query.args.get("joins") or []
    if any(join.method == "NATURAL" for join in joins):
        return
    keys = {key.name.lower() for join in joins for key in join.args.get("using") or []}
    tables = [
        table.alias_or_name
        for table in sources
        if isinstance(table, exp.Table)
        and table.name.lower()
        in OF_TOKENS - ctes - (set() if session.has_attention else {ATTENTION})
        and not table.args.get("pivots")
    ]
    for item in query.expressions:
        star, prefix = (item.this, item.table) if isinstance(item, exp.Column) else (item, "")
        if isinstance(star, exp.Star):
            kept = keys | {name.name.lower() for name in star.find_all(exp.Identifier)}
            names = [f.name for f in session.extras.fields if f.name.lower() not in kept]
            for table, name in itertools.product(tables, names):
                if prefix.lower() in ("", table.lower()):
                    star.append("except_", exp.column(name, table, quoted=True))
