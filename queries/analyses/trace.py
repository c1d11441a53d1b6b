"""Expressions over whole sentences, to be looked at word by word."""

from typing import Any

import numpy as np
import pyarrow as pa

from actstore.common.errors import ActstoreError, whole_number
from actstore.queries.analyses.tables import table_of
from actstore.queries.data import Data
from actstore.queries.selection.targets import as_numbers
from actstore.queries.sql.parse.arguments import Expressions, named
from actstore.store.tokens.sentences import key_columns

MAX_SENTENCES = 10_000


def trace(
    data: Data, shown: Expressions, where: str | None, sentences: int
) -> tuple[pa.Table, list[str], list[str]]:
    """The first sentences with a token that fits, and the names of their keys and values."""
    count, keys = whole_number("sentences", sentences, 1, MAX_SENTENCES), key_columns(data.store)
    wanted = named(data.store, shown, "values", (*keys, "token_id", "word"))
    if not wanted or "sentence_id" not in keys:
        raise ActstoreError(
            "Give something to show, such as c[17], and a store with the column sentence_id."
        )
    first: dict[tuple[Any, ...], None] = {}
    for block in data.select(where, {key: key for key in keys}):
        first |= dict.fromkeys(zip(*(block.values[key].to_pylist() for key in keys), strict=True))
        if len(first) >= count:
            break
    columns = zip(keys, zip(*list(first)[:count], strict=True), strict=True)
    chosen = pa.table({key: pa.array(found, block.values[key].type) for key, found in columns})
    same = " AND ".join(f"tokens.{key} IS NOT DISTINCT FROM chosen.{key}" for key in keys)
    table = data.sql(
        f"SELECT {', '.join(keys)}, token_id FROM tokens SEMI JOIN chosen ON {same} "
        "ORDER BY token_id",
        {"chosen": chosen},
    )
    rows, word = np.asarray(table["token_id"]), data.word() or "token_id::VARCHAR"
    within = data.select(f"token_id BETWEEN {rows[0]} AND {rows[-1]}", {"word": word, **wanted})
    values = within.take(rows - rows[0]).values
    for name in wanted:
        as_numbers(values[name], name, rows)
    return (
        table_of(dict(zip(table.column_names, table.columns, strict=True)) | values),
        keys,
        list(wanted),
    )
