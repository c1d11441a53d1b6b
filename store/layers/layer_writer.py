"""Streaming rows into a layer's shards."""

import secrets
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from actstore.common.arrays import Array
from actstore.common.files import replace_file, sync
from actstore.store.format.layout import TOKEN_ID, encode_ids, held_of, layout_of
from actstore.store.format.manifest import LayerSpec, Rounding
from actstore.store.layers.activations import Activations, DenseActivations, SparseActivations
from actstore.store.layers.dense.writer import take_rounding
from actstore.store.layers.kinds import open_layer
from actstore.store.layers.layer import Layer, ShardDraft
from actstore.store.layers.spare import Spare


def place(draft: Path, path: Path) -> None:
    """Give a whole, synced file its name in the store."""
    path.parent.mkdir(exist_ok=True)
    draft.replace(path)
    sync(path.parent)
    sync(path.parent.parent)


def appending(root: Path, spec: LayerSpec) -> "LayerWriter":
    """A writer whose `write` takes a row for each token that is added to a committed layer."""
    return (PartialWriter if spec.is_partial else LayerWriter)(root, spec, append=True)


class LayerWriter:
    """Writes a new layer, or with `append` adds rows to a committed one."""

    def __init__(self, root: Path, spec: LayerSpec, append: bool = False) -> None:
        assert not spec.is_partial
        self._root, self.spec = root, spec
        self._layout = self._layer().layout
        self._rows = spec.rows if append else 0
        self._shard: ShardDraft | None = None
        self._draft = self._layout.folder / "c" / "draft"
        self._spare = Spare(self._draft)
        self._needs_mark = append
        self.rounding = Rounding()  # of the rows that it added
        (self._layout.folder / "c").mkdir(parents=True, exist_ok=append)

    def write(self, batch: Activations) -> None:
        """Add rows that have been checked to fit the layer's type."""
        if self._needs_mark and batch.rows:
            appends = *self.spec.appends, (self._rows, secrets.randbits(62))
            self.spec, self._needs_mark = replace(self.spec, appends=appends), False
        shard_rows = self._layout.shard_rows
        for chunk in batch.chunks():
            start = 0
            while start < chunk.rows:
                count = min(chunk.rows - start, shard_rows - self._rows % shard_rows)
                (self._shard or self._begin_shard()).write(chunk[start : start + count])
                self._rows += count
                start += count
                if self._rows % shard_rows == 0:
                    self._end_shard()

    def finish(self) -> LayerSpec:
        """Complete and sync all files, and return the entry for the manifest. More may follow."""
        self._end_shard()
        replace_file(self._root / self._layout.metadata_key, self._layout.zarr_json(self._rows))
        sync(self._layout.folder.parent)
        spec = self._layer(rows=self._rows).measured()
        return spec.with_error(spec.error.beside(self.rounding))

    def _layer(self, **changes: Any) -> Layer:
        return open_layer(self._root, self.spec.folder, replace(self.spec, **changes))

    def _begin_shard(self) -> ShardDraft:
        """Start the next shard, with a copy of those rows of a partial one that the draft lacks."""
        number, done = divmod(self._rows, self._layout.shard_rows)
        if spare := self._spare.take():
            self._shard, first = spare
        else:
            self._shard, first = self._layer().draft_shard(number, self._draft), self._rows - done
        past = tuple(entry for entry in self.spec.appends if entry[0] < self._rows)
        earlier, units = self._layer(rows=self._rows, appends=past), np.arange(self.spec.units)
        step = earlier.batch_rows(len(units))
        for start in range(first, self._rows, step):
            self._shard.write(earlier.batch(np.arange(start, min(start + step, self._rows)), units))
        take_rounding(self._shard)  # those rows were counted when they were new
        return self._shard

    def _end_shard(self) -> None:
        if self._shard is not None:
            self.rounding = self.rounding.beside(take_rounding(self._shard))
            draft, path = self._shard.finish(), self._layout.path(self._shard.number)
            if self._rows % self._layout.shard_rows:
                self._spare.keep(path, self._shard, self._rows)
            else:
                self._spare.forget()
            place(draft, path)
            self._shard = None


class PartialWriter(LayerWriter):
    """Writes a layer for some tokens. `tokens` counts those of the store, held or not."""

    def __init__(self, root: Path, spec: LayerSpec, append: bool = False) -> None:
        super().__init__(root, spec.stored, append)
        self._layout, self.tokens = layout_of(root, spec), spec.rows
        self._ids = [
            open_layer(root, spec.folder, spec).held() if append else np.zeros(0, TOKEN_ID)
        ]

    def add(self, token_ids: Array, batch: Activations) -> None:
        """Add a checked row for each of these ascending tokens, which follow those before."""
        self._ids.append(token_ids)
        super().write(batch)

    def write(self, batch: Activations) -> None:
        """Add a checked row for each of some new tokens. Those without any value are left out."""
        for chunk in batch.chunks():
            kept: Activations
            if isinstance(chunk, SparseActivations):
                rows = np.flatnonzero(~chunk.tile.missing)
                kept = SparseActivations(chunk.name, chunk.tile.take(rows), chunk.units)
            else:
                (values,) = chunk.arrays()
                rows = np.flatnonzero(~np.isnan(values).all(axis=1))
                kept = DenseActivations(chunk.name, values[rows])
            self.add(rows + self.tokens, kept)
            self.tokens += chunk.rows

    def finish(self) -> LayerSpec:
        ids = np.concatenate(self._ids)
        replace_file(self._root / self._layout.token_ids_key, encode_ids(ids))
        stored = super().finish()
        assert stored.rows == len(ids)
        return replace(stored, rows=self.tokens, held=held_of(ids))
