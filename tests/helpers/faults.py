"""Watching and failing a writer's I/O, and telling what a store holds afterwards."""

import errno
import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import zarr

from actstore.store.layers.dense.writer import ShardWriter
from actstore.store.layers.sparse.writer import SparseShardWriter
from actstore.store.reader import Store
from actstore.store.write.destination import holds_nothing
from helpers.sparse_store import by_the_recipe

TAKING_ROOM = [
    (os, "mkdir"),
    (os, "link"),
    (os, "fsync"),
    (os, "replace"),
    (shutil, "copyfile"),
    (Path, "write_bytes"),
    (ShardWriter, "_put"),
    (SparseShardWriter, "_put"),
    (pq.ParquetWriter, "write_table"),
    (pq.ParquetWriter, "write_batch"),
]
FREEING = [(os, "unlink"), (os, "rmdir")]


@contextmanager
def before_each(operations, hook):
    """Call `hook(name, arguments)` before each. Nothing is really synced, which is quicker."""
    busy = []

    def watched(name, real):
        def call(*arguments, **named):
            if not busy:
                busy.append(name)
                try:
                    hook(name, arguments)
                finally:
                    busy.clear()
            return None if name == "fsync" else real(*arguments, **named)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for owner, name in operations:
            patch.setattr(owner, name, watched(name, getattr(owner, name)))
        yield


@contextmanager
def full_disk(first, stays_full):
    """From operation number `first` on. Gives the list of those that were tried."""
    tried = []

    def fail(name, arguments):
        tried.append(name)
        if len(tried) == first + 1 or (stays_full and len(tried) > first):
            raise OSError(errno.ENOSPC, "No space left on device")

    with before_each(TAKING_ROOM, fail):
        yield tried


def files(root):
    """Those of the lock aside. None stands for a folder."""
    return {
        str(path.relative_to(root)): None if path.is_dir() else path.read_bytes()
        for path in sorted(root.rglob("*"))
        if path.name != ".lock"
    }


def restore(root, snapshot):
    shutil.rmtree(root, ignore_errors=True)
    root.mkdir()
    for name, content in snapshot.items():
        if content is None:
            (root / name).mkdir()
        else:
            (root / name).write_bytes(content)


def contents(root):
    """All that a query could see, with every checksum checked."""
    if holds_nothing(root):
        return {}
    store = Store(root)
    found = {
        name: store.table(name).read(store.schema(name).names).to_pydict()
        for name in store.manifest.tables
    }
    for name, layer in store.layers.items():
        found[name] = layer.read(np.arange(layer.spec.rows), np.arange(layer.spec.units)).tobytes()
    return found


def assert_tidy(root):
    """The files are exactly those that the manifest lists, under the layers' names."""
    store = Store(root)
    manifest, expected = store.manifest, {"manifest.json", "layers.zarr/zarr.json"}
    for name, layer in store.layers.items():
        shards = range(-(-manifest.rows // layer.layout.shard_rows))
        expected |= {f"layers.zarr/{name}/zarr.json"}
        expected |= {f"layers.zarr/{name}/c/{shard}/0" for shard in shards}
    for folder, parts in (manifest.tables | {g.folder: g.parts for g in manifest.columns}).items():
        expected |= {f"tables/{folder}/{part.file}" for part in parts}
    expected |= {str(parent) for name in expected for parent in Path(name).parents[:-1]}
    assert set(files(root)) == expected
    assert manifest.finished and not manifest.unfinished


def assert_zarr_agrees(root):
    arrays = dict(zarr.open_group(root / "layers.zarr", mode="r").arrays())
    assert arrays.keys() == Store(root).layers.keys()
    for name, array in arrays.items():
        values = by_the_recipe(root, name) if Store(root).layer(name).is_sparse else array[:]
        assert values.astype(np.float32).tobytes() == contents(root)[name]
