"""Streaming rows into a layer's shards."""

import secrets
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from actstore.common.files import replace_file, sync
from actstore.store.format.manifest import LayerSpec
from actstore.store.layers.activations import Activations
from actstore.store.layers.kinds import open_layer
from actstore.store.layers.layer import Layer, ShardDraft


def place(draft: Path, path: Path) -> None:
    """Give a whole, synced file its name in the store."""
    path.parent.mkdir(exist_ok=True)
    draft.replace(path)
    sync(path.parent)
    sync(path.parent.parent)


class LayerWriter:
    """Writes a new layer, or with `append` adds rows to a committed one."""

    def __init__(self, root: Path, spec: LayerSpec, append: bool = False) -> None:
        self._root, self.spec = root, spec
        self._layout = self._layer().layout
        self._rows = spec.rows if append else 0
        self._shard: ShardDraft | None = None
        self._needs_mark = append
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
        return self._layer(rows=self._rows).measured()

    def _layer(self, **changes: Any) -> Layer:
        return open_layer(self._root, self.spec.folder, replace(self.spec, **changes))

    def _begin_shard(self) -> ShardDraft:
        """Start the next shard. The rows of a partial one, which may be committed, are copied."""
        number, done = divmod(self._rows, self._layout.shard_rows)
        self._shard = self._layer().draft_shard(number, self._layout.folder / "c" / "draft")
        past = tuple(entry for entry in self.spec.appends if entry[0] < self._rows)
        earlier, units = self._layer(rows=self._rows, appends=past), np.arange(self.spec.units)
        step = earlier.batch_rows(len(units))
        for start in range(self._rows - done, self._rows, step):
            self._shard.write(earlier.batch(np.arange(start, min(start + step, self._rows)), units))
        return self._shard

    def _end_shard(self) -> None:
        if self._shard is not None:
            place(self._shard.finish(), self._layout.path(self._shard.number))
            self._shard = None
