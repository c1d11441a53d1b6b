"""Expressions over whole sentences, to be looked at word by word."""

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
    rows, _, codes, found = data.select(None, keys={key: key for key in keys})
    fitting, firsts = np.unique(codes[data.select(where).rows], return_index=True)
    rows = rows[np.isin(codes, fitting[np.argsort(firsts)[:count]])]
    word = data.word() or "token_id::VARCHAR"
    within = f"token_id BETWEEN {rows[0]} AND {rows[-1]}"
    columns = data.select(within, {"word": word, **wanted}).values
    columns = {name: column.take(rows - rows[0]) for name, column in columns.items()}
    for name in wanted:
        as_numbers(columns[name], name, rows)
    table = {key: found[key].take(codes[rows]) for key in keys} | {"token_id": rows} | columns
    return table_of(table), keys, list(wanted)
