"""Reading `tokens` one sentence at a time."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError
from actstore.store.format.names import SENTENCE_KEYS
from actstore.store.reader import Store


class Run(NamedTuple):
    first_token: int
    key: dict[str, Any]
    rows: dict[str, list[Any]]


def key_columns(store: Store) -> list[str]:
    """Those of SENTENCE_KEYS that the store has."""
    return [key for key in SENTENCE_KEYS if key in store.schema("tokens").names]


def starts_sentence(rows: pa.Table, keys: Sequence[str]) -> Array:
    """Whether each row is the first, or has other keys than the row before. NULL equals NULL."""
    is_new = np.arange(len(rows)) == 0
    for column in (rows[key] for key in keys):
        if column.null_count < len(column):
            one_is_null = pc.xor(column[1:].is_null(), column[:-1].is_null())
            is_new[1:] |= np.asarray(pc.not_equal(column[1:], column[:-1]).fill_null(one_is_null))
    return is_new


def runs(store: Store, columns: Sequence[str]) -> Iterator[Run]:
    """These columns of each sentence, in order."""
    _require(store, columns)
    return _runs(store, columns, _starts(store))


def _require(store: Store, columns: Sequence[str]) -> None:
    names = store.schema("tokens").names
    if not {"sentence_id", *columns} <= set(names) or not store.manifest.rows:
        raise ActstoreError(
            f"This reads the column {columns[0]!r}, one sentence_id at a time, but {store.root} "
            f"has {store.manifest.rows} tokens with the columns {names}. Write a store that has "
            "both."
        )


def last_tokens(store: Store) -> Array:
    """The id of each sentence's last token."""
    _require(store, ["sentence_id"])
    return np.append(_starts(store)["token_id"].to_numpy()[1:], store.manifest.rows) - 1


def _runs(store: Store, columns: Sequence[str], starts: pa.Table) -> Iterator[Run]:
    batches = (batch.to_pydict().values() for batch in store.batches("tokens", columns))
    rows = itertools.chain.from_iterable(zip(*batch, strict=True) for batch in batches)
    lengths = iter(np.diff(starts["token_id"], append=store.manifest.rows))
    for batch in starts.to_batches(4096):
        for key in batch.to_pylist():
            values = map(list, zip(*itertools.islice(rows, next(lengths)), strict=True))
            yield Run(key.pop("token_id"), key, dict(zip(columns, values, strict=True)))


def run_starts(store: Store, keys: Sequence[str]) -> pa.Table:
    """The first token_id and the `keys` of each run of tokens that agree in these columns."""
    last = store.table("tokens").schema_of(["token_id", *keys]).empty_table()
    found = [last]
    for batch in store.batches("tokens", last.column_names):
        rows = pa.concat_tables([last, pa.table(batch)])
        found.append(rows.filter(starts_sentence(rows, keys)).slice(len(last)))
        last = rows.slice(len(rows) - 1)
    return pa.concat_tables(found)


def _starts(store: Store) -> pa.Table:
    """The first token and the key of each sentence."""
    starts = run_starts(store, keys := key_columns(store))
    firsts = starts.group_by(keys).aggregate([("token_id", "min")])["token_id_min"]
    is_repeat = pc.invert(pc.is_in(starts["token_id"], firsts.combine_chunks()))
    faulty = starts.filter(pc.or_(is_repeat, starts["sentence_id"].is_null()))
    if len(faulty):
        (bad,) = faulty[:1].to_pylist()
        raise ActstoreError(
            f"Token {bad['token_id']} of {store.root} has the sentence_id {bad['sentence_id']}, "
            "which is missing or was used before. Give each sentence its own id and consecutive "
            "rows."
        )
    return starts
