"""Whole sentences as padded batches, for models that relate a sentence's tokens."""

import functools
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import Any

import numpy as np

from actstore.common import settings
from actstore.common.aliases import Names
from actstore.common.arrays import Array, ceil_div
from actstore.common.errors import ActstoreError
from actstore.queries.data import Data
from actstore.queries.export.batches import Batch, Epochs, cut, prepare
from actstore.queries.export.columns import NO_VALUE, Columns
from actstore.queries.export.token_ids import TokenIds
from actstore.queries.sql.parse.arguments import Expressions, listed
from actstore.store.layers.activations import SparseActivations
from actstore.store.layers.layer import Layer
from actstore.store.layers.sparse.layer import SparseLayer
from actstore.store.tables.table import ChosenRows
from actstore.store.tokens.sentences import last_tokens


class SentenceBatches(Epochs):
    """Dicts of tensors [sentence, token] and [sentence, token, unit]; see the Dataset's method."""

    def __init__(
        self,
        data: Data,
        layers: Names,
        size: int,
        columns: Expressions,
        where: str | None,
        seed: int,
    ) -> None:
        stops = last_tokens(data.store) + 1
        chosen, expressions, rows = prepare(data, layers, columns, where, ["token_id", "mask"])
        counts = _counts(rows, stops)
        self._table, self._rows = data.store.table("tokens"), rows
        self._lengths = np.diff(stops, prepend=0)[counts > 0]
        self._firsts = stops[counts > 0] - self._lengths
        self._positions = np.append(0, counts[counts > 0].cumsum())  # of each one's among `rows`
        values, count = Columns(data, expressions), len(self._firsts)
        numbers = expressions.keys() - values.classes.keys()
        self._heads = [name for name in numbers if expressions[name].lower().strip('()"') == "head"]
        mean = ceil_div(int(self._lengths.sum()), count)
        super().__init__(chosen, values, count, mean, size, seed, data.resources.memory)

    def read(self, sentence_id: Any) -> Batch:
        """One batch with the sentence that has this id, or with each of a list, in its order."""
        ids, order = self._ids
        positions = []
        for wanted in np.array(listed(sentence_id) or [None]).tolist():
            is_alike = isinstance(wanted, type(ids.item(0)))
            ends = (find(ids, wanted) if is_alike else 0 for find in (bisect_left, bisect_right))
            found = order[slice(*ends)]
            if len(found) != 1:
                raise ActstoreError(
                    f"{len(found)} sentences of these batches have the sentence_id {wanted!r:.60}, "
                    "and one must. Choose another id, or another `where`."
                )
            positions.append(found[0])
        return next(self._padded([np.array(positions)]))

    @functools.cached_property
    def _ids(self) -> tuple[Array, Array]:
        """The ascending ids of the sentences, and the position of each."""
        ids = np.asarray(ChosenRows.of(self._table, self._firsts).read(["sentence_id"])[0])
        order = np.argsort(ids, kind="stable")
        return ids[order], order

    def _read(self, positions: Array) -> Iterator[Batch]:
        """Sentences of like length share a batch, so that little of it is padding."""
        by_length = np.argsort(self._lengths[positions], kind="stable")
        batches = np.split(by_length, np.arange(self._size, len(positions), self._size))
        random = np.random.default_rng(positions[:8])  # which the seed and the epoch decided
        return self._padded([positions[batches[n]] for n in random.permutation(len(batches))])

    def _padded(self, batches: list[Array]) -> Iterator[Batch]:
        """Read the sentences at these positions into one buffer, with a row for each slot."""
        shapes = [(len(batch), int(self._lengths[batch].max())) for batch in batches]
        sentences = np.concatenate(batches)
        firsts, lengths = self._firsts[sentences], self._lengths[sentences]
        counts, widths = np.array(shapes).T
        widths = widths.repeat(counts)
        starts = widths.cumsum() - widths

        ids = np.full(widths.sum(), NO_VALUE)
        ids[_ranges(starts, lengths)] = _ranges(firsts, lengths)
        used = self._positions[sentences + 1] - self._positions[sentences]
        rows = self._rows.take(_ranges(self._positions[sentences], used))
        mask = np.zeros(len(ids), bool)
        mask[rows + (starts - firsts).repeat(used)] = True

        buffer: dict[str, Any] = {"token_id": ids, "mask": mask, **self._columns.take(ids)}
        for name in self._heads:
            buffer[name] = _places(buffer[name], ids, firsts.repeat(widths), lengths.repeat(widths))
        buffer |= {layer.name: _spread(layer, rows, mask) for layer in self._layers}
        return cut(buffer, shapes)


def _counts(rows: TokenIds, stops: Array) -> Array:
    """How many of some tokens each sentence has."""
    counts, step = np.zeros(len(stops), np.int64), settings.sizes.range_rows
    for start in range(0, len(rows), step):
        ids = rows.take(np.arange(start, min(start + step, len(rows))))
        np.add.at(counts, stops.searchsorted(ids, "right"), 1)
    return counts


def _ranges(firsts: Array, lengths: Array) -> Array:
    """Ranges of whole numbers, one after another."""
    return (firsts - lengths.cumsum() + lengths).repeat(lengths) + np.arange(lengths.sum())


def _places(heads: Array, ids: Array, firsts: Array, lengths: Array) -> Array:
    """Token ids as places in the sentence. The other arrays describe each slot."""
    has_head, places = heads >= 0, heads - firsts
    if len(strays := np.flatnonzero(has_head & ((places < 0) | (places >= lengths)))):
        raise ActstoreError(
            f"Token {ids[strays[0]]} has the head {heads[strays[0]]}, which is not the token_id "
            "of a token in its sentence. Work out the head's place in the sentence, from 0, with "
            "an expression in `columns`, such as 'head - 1 AS head'."
        )
    return np.where(has_head, places, NO_VALUE).astype(np.int64)


def _spread(layer: Layer, rows: Array, mask: Array) -> Array | SparseActivations:
    """The values of `rows` where the mask is set, and zeros elsewhere."""
    units = np.arange(layer.spec.units)
    if isinstance(layer, SparseLayer):
        return SparseActivations(layer.name, layer.read_sparse(rows).spread(mask), len(units))
    if 2 * len(rows) < len(mask):
        values = np.zeros((len(mask), len(units)), np.float32)
        values[mask] = layer.read(rows, units)
    else:  # to read a neighbour into each empty slot is quicker than to move all the rows
        values = layer.read(rows[np.maximum(mask.cumsum() - 1, 0)], units)
        values[~mask] = 0
    return values
