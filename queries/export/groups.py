"""Which rows of a result belong together, so that no analysis splits them."""

from typing import Any

import numpy as np
import pyarrow as pa

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError, unknown
from actstore.store.format.names import SENTENCE_KEYS
from actstore.store.reader import Store
from actstore.store.tokens.sentences import run_starts

TOKEN_IDS = ("token_id", "first_token", "last_token")
INHERITED = (*SENTENCE_KEYS, "split")


class GroupColumns:
    """The columns that a result lacks of sentence_id, document_id and split.

    Analyses keep the rows of a sentence_id together. So it numbers the values of `group`, or else
    is that of the row's token in `store`. Failing both, each row has its own.
    """

    def __init__(self, schema: pa.Schema, store: Store | None, group: list[str]) -> None:
        self._names = names = {name.lower(): name for name in schema.names}
        if strays := [name for name in group if str(name).lower() not in names]:
            raise unknown("column in `group`", strays[0], schema.names)
        self._group = [names[name.lower()] for name in group]
        if nested := [name for name in self._group if pa.types.is_nested(schema.field(name).type)]:
            raise ActstoreError(f"{nested[0]} holds lists. Group by numbers or text.")
        self._numbers: dict[tuple[Any, ...], int] = {}
        self._runs: pa.Table | None = None  # of the store's tokens, by `_key`
        theirs = store.schema("tokens").names if store and not group else []
        lacking = [name for name in INHERITED if name in theirs and name not in names]
        if store and "sentence_id" in theirs and lacking:
            self._find_runs(schema, store, lacking)
        has_ids = "sentence_id" in names or self._runs is not None
        self.are_single_rows = not (group or has_ids)
        # Those of the store's columns that the rows have, or get.
        self.of_source = {*(lacking if self._runs is not None else ()), *names.keys() & theirs}

    def of(self, batch: pa.RecordBatch, first: int) -> dict[str, Any]:
        """The new columns for a batch, whose first row is the result's `first`."""
        if self._group:
            keys = zip(*(batch[name].to_pylist() for name in self._group), strict=True)
            return {"sentence_id": [self._numbers.setdefault(k, len(self._numbers)) for k in keys]}
        if self._runs is None:
            return {"sentence_id": first + np.arange(len(batch))} if self.are_single_rows else {}
        column = batch[self._key]
        ids, is_known = np.asarray(column.fill_null(0), np.int64), np.asarray(column.is_valid())
        places = self._firsts.searchsorted(ids, "right") - 1
        if len(strays := ids[is_known & ((places < 0) | (ids > self._lasts[places]))]):
            raise ActstoreError(
                f"The result has the {self._key} {strays[0]}, and the store has none such. Give "
                "that column another name with AS."
            )
        found = self._runs.take(pa.array(places, mask=~is_known))
        return dict(zip(found.column_names, found.columns, strict=True))

    def _find_runs(self, schema: pa.Schema, store: Store, lacking: list[str]) -> None:
        """Look for a column that places each row in the store."""
        whole = {field.name.lower() for field in schema if pa.types.is_integer(field.type)}
        by_sentence = "sentence_id" in self._names
        candidates = ["sentence_id"] if by_sentence else TOKEN_IDS
        if not (key := next((name for name in candidates if name in whole), None)):
            return
        runs = run_starts(store, [n for n in INHERITED if n in store.schema("tokens").names])
        self._firsts: Array = np.asarray(runs["token_id"])
        self._lasts: Array = np.append(self._firsts[1:], store.manifest.rows) - 1
        if by_sentence:
            runs = runs.sort_by(key)
            self._firsts = self._lasts = np.asarray(runs[key])
            if self._firsts.dtype.kind not in "iu" or not np.diff(self._firsts).all():
                return  # an id does not tell its document or its split
        self._key, self._runs = self._names[key], runs.select(lacking).combine_chunks()
