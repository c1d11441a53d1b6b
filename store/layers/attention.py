"""A block's attention: for each token its keys, and for each such pair a weight for each head.

In memory its rows are a `SparseTile` whose entries are pairs. Their `units` are the offsets from
the token to its keys, and their `values` are [pair, head]. A token without pairs is `missing`.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NoReturn

import numpy as np
from msgspec.structs import replace

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError
from actstore.store.format.layout import SPECIAL
from actstore.store.format.manifest import LayerSpec
from actstore.store.io.cache import in_order
from actstore.store.layers.activations import Activations
from actstore.store.layers.partial import PartialLayer
from actstore.store.layers.sparse.encoding import MAX_TILE_ENTRIES, is_kept
from actstore.store.layers.sparse.ragged import RaggedLayer, equal_runs
from actstore.store.layers.sparse.shard_file import SparseShardFile
from actstore.store.layers.sparse.writer import SparseShardWriter
from actstore.store.layers.sparse_tile import SparseTile


class Weights(Activations):
    """One batch of an attention layer."""

    def __init__(self, name: str, tile: SparseTile) -> None:
        super().__init__(name, (tile.rows, tile.values.shape[1]))
        self.tile = tile._replace(missing=np.diff(tile.starts) == 0)

    @classmethod
    def none(cls, name: str, rows: int, heads: int) -> "Weights":
        """For tokens that attend to nothing."""
        nothing, values = np.zeros(0, np.int32), np.zeros((0, heads), np.float32)
        return cls(name, SparseTile.of_entries(nothing, nothing, values, np.ones(rows, bool)))

    def __getitem__(self, rows: slice) -> "Weights":
        first, stop, _ = rows.indices(self.rows)
        return Weights(self.name, self.tile.between(first, stop))

    def chunks(self) -> Iterator["Weights"]:
        yield self

    def arrays(self) -> NoReturn:
        raise _no_vectors(self.name)

    def sparse_tiles(self) -> Iterator[SparseTile]:
        yield self.tile

    def overflow(self, dtype: str) -> None:
        return None

    def among(self, token_ids: Array, kept: Array) -> "Weights":
        """These rows, which are those of `token_ids`, in a store of the ascending tokens `kept`.

        Keys that are not kept are left out.
        """
        offsets, tokens = self.tile.units, token_ids[self.tile.entry_rows()]
        is_special = offsets == SPECIAL
        places = kept.searchsorted(keys := tokens + offsets)
        moved = np.where(is_special, SPECIAL, places - kept.searchsorted(tokens))
        stays = is_special | (kept.take(places, mode="clip") == keys)
        return Weights(self.name, self.tile._replace(units=moved).keep(stays))


class AttentionLayer(RaggedLayer):
    """Its units are heads. It has no vector for each token, so `Store.layers` leaves it out."""

    def batch(self, rows: Array, units: Array) -> Weights:
        bands, within = np.divmod(rows, self.spec.tile_rows)
        runs = list(equal_runs(bands))
        tiles = self.sparse_tiles(np.array([band for band, _ in runs], np.int64))
        parts = [tile.take(within[run]) for (_, run), tile in zip(runs, tiles, strict=True)]
        tile = SparseTile.concatenate(parts)
        if len(units) < self.spec.units:
            tile = tile._replace(values=tile.values.take(units, axis=1))
            tile = tile.keep(np.asarray(is_kept(tile.values).any(axis=1)))
        return Weights(self.name, tile)

    def row_values(self, units: int) -> int:
        return self.spec.units * max((self.spec.nonzeros or 0) // max(self.spec.rows, 1), 1)

    def draft_shard(self, number: int, draft: Path) -> SparseShardWriter:
        return _ShardWriter(self.layout, number, draft)

    def measured(self) -> LayerSpec:
        def size(number: int) -> int:
            sizes = SparseShardFile(self.place, self.layout, number).contents.sizes
            return int(sizes[: self.layout.bands(number)].sum())

        sizes = in_order(partial(size, number) for number in range(self.layout.shards))
        return replace(super().measured(), size=sum(sizes))

    def read(self, rows: Array, units: Array) -> NoReturn:
        raise _no_vectors(self.name)

    def elements(self, rows: Array, units: Array) -> NoReturn:
        raise _no_vectors(self.name)

    def tiles(self, bands: Array, strip: int) -> NoReturn:
        raise _no_vectors(self.name)


class PartialAttentionLayer(PartialLayer):
    """The attention of some tokens, whose keys may be any. Only `stored` is read."""

    stored_kind = AttentionLayer

    def measured(self) -> LayerSpec:
        return replace(self.stored.measured(), rows=self.spec.rows, held=self.spec.held)


class _ShardWriter(SparseShardWriter):
    def _as_stored(self, tile: SparseTile) -> SparseTile:
        return tile._replace(values=tile.values.astype(self._layout.dtype))

    def _hold(self, piece: SparseTile) -> None:
        spec = self._layout.spec
        if (self._pending + len(piece.values)) * spec.units > MAX_TILE_ENTRIES:
            raise ActstoreError(
                f"{spec.folder!r} has over {MAX_TILE_ENTRIES // spec.tile_rows:,} weights a token, "
                "far more than it was laid out for. Put such long texts into a store of their "
                "own, or capture it with --window."
            )
        super()._hold(piece)

    def _write_index(self) -> None:
        return


def _no_vectors(name: str) -> ActstoreError:
    return ActstoreError(
        f"{name} holds attention, and no vector for each token. Query it in the table `attention`."
    )
