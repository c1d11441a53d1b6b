"""DuckDB's errors as ours, with the remedy."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import duckdb
import pyarrow as pa
from sqlglot.errors import TokenError

from actstore.common.errors import ActstoreError, did_you_mean
from actstore.common.resources import REMEDY
from actstore.common.sql_fragments import missing_column, quotes_hint
from actstore.queries.selection.targets import EvaluationError
from actstore.queries.sql.rewrite.vectors import MARK
from actstore.queries.sql.run.catalog import TABLES
from actstore.queries.sql.session import Session
from actstore.store.format.manifest import ATTENTION, UNITS
from actstore.store.format.names import RESERVED
from actstore.store.tokens.feats import feats_columns, has_feats
from actstore.store.tokens.sentence_columns import shared_keys

_UNEXPLAINED = duckdb.Error, EvaluationError, TokenError, pa.ArrowException, OSError
_INTERNAL = re.compile(r"\b__[a-z]+\d*\b")


@contextmanager
def translated(session: Session, query: str) -> Iterator[None]:
    try:
        yield
    except (*_UNEXPLAINED, RecursionError) as error:
        if isinstance(error, RecursionError):
            raise ActstoreError("The query is nested too deeply. Split it with CTEs.") from None
        message = _explained(str(error), session, query)
        raise ActstoreError(_in_users_terms(message, session)) from None
    except ActstoreError as error:
        if (message := _in_users_terms(str(error), session)) != str(error):
            raise ActstoreError(message) from None
        raise


def _in_users_terms(message: str, session: Session) -> str:
    """Replace each internal name with the SQL that it stands for."""
    for _ in range(2):  # the planner's names may stand for those of an analysis
        message = _INTERNAL.sub(lambda name: f"{session.shown.get(name[0], name[0]):.200}", message)
    return message


def _explained(message: str, session: Session, query: str) -> str:
    # DuckDB quotes the line, which helps only if it is the user's own and not the rewritten one.
    message, _, excerpt = message.partition("\n\nLINE ")
    quoted = excerpt.partition(": ")[2].partition("\n")[0].strip(". ")
    is_users = quoted and quoted in query and not _INTERNAL.search(query)
    excerpt = f"\n\nLINE {excerpt}" if is_users else ""
    message = re.sub(r"\nCandidate bindings:.*\b__\w.*", "", message)
    first = message.partition("\n")[0]
    if "Out of Memory" in first:
        return (
            f"The query needs more than the memory limit of {session.resources.memory:,} bytes, "
            "in a step that cannot spill to disk, such as list() or an exact quantile. "
            f"{REMEDY} For quantiles, use approx_quantile, or group by unit."
        )
    if "Max expression depth" in first:
        return (
            "An expression is over 1,000 operations deep, which is DuckDB's limit. Put parts of a "
            "long sum in parentheses, or use list_dot_product(c, [0.5, ...])."
        )
    if "Permission Error" in first or "COPY statement" in first:
        return (
            "A query cannot read or write files. Pass data in with --table (tables= in Python), "
            "and write results with --format or from the Result."
        )
    if column := missing_column(first):
        store = session.store
        store.refuse_unfinished(column)
        names = [name for table in store.manifest.tables for name in store.schema(table).names]
        names += [field.name for field in feats_columns(store).values()]
        guess = did_you_mean(column, [*store.layers, *names, "layer", "unit", "value"])
        if column.lower() in (*RESERVED, *map(str.lower, store.layers)):
            message = (
                f"{first}\nA layer is a vector column of tokens (c[3]). In activations, its "
                "numbers are rows (WHERE layer = 'c' AND unit = 3) with the column value."
            )
        elif column.lower() in map(str.lower, store.schema("sentences").names) and (
            "sentences" in store.manifest.tables and not shared_keys(store)
        ):
            message = (
                f"{first}\nIt is in `sentences`, but that table and `tokens` do not both have a "
                "sentence_id. Join them by what they do have: tokens JOIN sentences ON ..."
            )
        elif guess and column not in guess.split("'"):
            message = f"{first.rstrip('!.')}.{guess}"
        message += quotes_hint(first, query)
    elif table := re.search(r'Table with name "?(\w+)"? does not exist', first):
        has = [
            name for name in TABLES if name in (*session.store.manifest.tables, "activations")
        ] + [UNITS, *([ATTENTION] if session.store.attention else [])]
        message = f"{first}{did_you_mean(table[1], has)} This store has: {', '.join(has)}."
        if table[1].lower() == ATTENTION:
            message += " To get it, capture with --attention 'block*' (attention= in Python)."
    elif "Could not convert string" in first and "DOUBLE" in first:
        message = f"{first}\nTo use text as a target, test it: pos = 'NN'."
    elif "Could not convert string" in first and session.params:
        message = f"{first}\nTo compare a number with text, cast the parameter: $name::VARCHAR."
    elif "syntax error" in first and re.search(r"\[\s*-?\d*\s*::", query):
        message = f"{first}\nIn SQL :: is a cast, so give a slice its end: c[0:64:2]."
    elif "syntax error" in first and has_feats(session.store) and re.search(r"\bCase\b", query):
        message = f'{first}\nCASE is a word of SQL, so put the feature in double quotes: "Case".'
    elif "No function matches" in first and "BOOLEAN" in first:
        message = f"{first}\nTo use a condition as a number, cast it: (pos = 'NN')::INT."
    if "__function" in message:
        message = re.sub(r"__function\d+_", "", first)
    if MARK in message:
        message = re.sub(rf"STRUCT\({MARK}\w+ [^)]*\)", "VECTOR", first)
        message += "\nFor an ordinary DuckDB list, cast the vector: c::FLOAT[]."
    return message + excerpt
