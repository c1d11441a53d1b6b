"""Giving `tokens` those columns of `sentences` that a query names and cannot find elsewhere."""

from collections.abc import Callable

import duckdb

from actstore.queries.sql.plan import Plan
from actstore.queries.sql.session import Session
from actstore.store.tokens.sentence_columns import SentenceLookup, sentence_columns

# Where no table has a column of this name, DuckDB does not fail, and gives the text 'duckdb'.
USER = "user"


def with_sentence_columns(session: Session, words: set[str], attempt: Callable[[], Plan]) -> Plan:
    """Plan a query with these words, and plan it again for each column that DuckDB misses.

    So a query that is valid without any of them, such as a join with `sentences`, gets none.
    """
    may_read_tokens = words & {"tokens", "activations"}
    named = words & sentence_columns(session.store).keys() if may_read_tokens else set()
    added = [USER] if USER in named and "sentences" not in words else []
    while True:
        session.sentences = SentenceLookup(session.store, added)
        try:
            plan = attempt()
            if named - set(added):
                session.describe(plan.sql)
            return plan
        except duckdb.BinderException as error:
            cause = str(error).partition("\n")[0].lower()
            if not (missed := [name for name in named - set(added) if f'"{name}"' in cause]):
                raise
            added += sorted(missed)
