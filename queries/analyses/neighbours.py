"""The word types, or other groups, whose mean vectors are nearest by cosine."""

from typing import Any

import numpy as np
import pyarrow as pa

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError, did_you_mean, whole_number
from actstore.common.spill import Scratch
from actstore.queries.analyses import aggregates, dominance
from actstore.queries.analyses.tables import stacked, table_of
from actstore.queries.data import Data
from actstore.queries.engine.row_job import Units
from actstore.queries.sql.parse.arguments import listed, named
from actstore.store.tables.columns import without_decimals


def neighbours(
    data: Data,
    layer: str,
    words: Any,
    by: str | None,
    k: int,
    min_count: int,
    threshold: float | None,
    where: str | None,
) -> pa.Table:
    k, min_count = whole_number("k", k, 1), whole_number("min_count", min_count, 0)
    if by is None and data.word() is None:
        raise ActstoreError(
            f"{data.store.root} has no column `word`, so its tokens have no word types. Say what "
            "to group them by (by=, --by), or compare single tokens with nearest_tokens."
        )
    by = f"{data.word()} AS word" if by is None else by
    ((name, key),) = named(data.store, [by], "by", ("query", "cosine", "n")).items()
    tokens = data.select(where, {name: key})
    next(iter(tokens))  # refuses all but one plain value for each token
    means = _Means(data, layer, key, where, threshold)
    asked = _places(words, means.labels, name)
    vectors = means.of(asked)
    norms = np.linalg.norm(vectors, axis=1)
    if bad := means.labels.take(asked[~(norms > 0)]).to_pylist():
        remedy = "" if threshold is None else ", or a lower threshold"
        raise ActstoreError(
            f"The mean vector of {bad[0]!r:.40} is zero or lacks values, so it has no cosine with "
            f"any other. Choose another{remedy}."
        )
    if threshold is None:
        dominance.check(data, [Units.every(data.store.layer(layer))], tokens)
    cosines = means.cosines(vectors / norms[:, None])
    candidates = np.flatnonzero((means.n >= min_count) & ~np.isnan(cosines[:, 0]))
    tables = []
    for query, cosine in zip(asked, cosines.T, strict=True):
        order = candidates[np.argsort(-cosine[candidates], kind="stable")]
        order = order[order != query][:k]
        found = {"query": means.labels.take(np.full(len(order), query))}
        scores = {"cosine": np.clip(cosine[order], -1, 1), "n": means.n[order]}
        tables.append(table_of({**found, name: means.labels.take(order), **scores}))
    return stacked(tables)


class _Means:
    """The result of `mean`, in blocks that go to disk if they outgrow the memory limit."""

    def __init__(
        self, data: Data, layer: str, key: str, where: str | None, threshold: float | None
    ) -> None:
        scratch, self._blocks, keys = Scratch(data.resources.scratch_room), [], []
        for batch in aggregates.mean(data, layer, where, f"{key} AS key", 0, threshold)():
            batch = batch.filter(batch["key"].is_valid())
            vectors = batch["mean"]
            block = np.asarray(vectors.values, np.float64).reshape(-1, vectors.type.list_size)
            self._blocks.append(
                scratch.keep(np.where(np.asarray(vectors.is_valid())[:, None], block, np.nan))
            )
            keys.append(batch.select(["key", "n"]))
        table = pa.Table.from_batches(keys)
        self.labels = without_decimals(table["key"]).combine_chunks()
        self.n = np.asarray(table["n"])
        self._starts = np.cumsum([0, *map(len, keys)])

    def of(self, groups: Array) -> Array:
        blocks = self._starts.searchsorted(groups, side="right") - 1
        return np.array(
            [self._blocks[b][g - self._starts[b]] for b, g in zip(blocks, groups, strict=True)]
        )

    def cosines(self, directions: Array) -> Array:
        """The cosines [group, direction], with NaN for a mean that is zero or lacks values."""
        with np.errstate(invalid="ignore"):
            blocks = map(np.asarray, self._blocks)
            return np.vstack(
                [x @ directions.T / np.linalg.norm(x, axis=1)[:, None] for x in blocks]
            )


def _places(words: Any, labels: pa.Array, name: str) -> Array:
    """Find `words` among `labels`, as text, so that a command line can give numbers."""
    places = {str(label): place for place, label in enumerate(labels.to_pylist())}
    for word in map(str, listed(words) or [""]):
        if word not in places:
            raise ActstoreError(
                f"No selected token has the {name} {word!r:.40}.{did_you_mean(word, places)} To "
                "ignore case, group by lower(word)."
            )
    return np.array([places[str(word)] for word in listed(words)])
