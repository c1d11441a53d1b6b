"""Many commits to one shard, whose two files take turns."""

import fcntl
import os

import numpy as np
import pytest

import actstore
from actstore.common.files import is_unshared
from actstore.store.layers.dense.writer import ShardWriter
from actstore.store.reader import Store
from helpers import tiles
from helpers.faults import assert_tidy, assert_zarr_agrees, before_each, contents

VALUES = np.random.default_rng(0).normal(size=(70, 5)).astype(np.float32)
SHARD = "layers.zarr/h/c/0/0"


@pytest.fixture
def root(tmp_path, monkeypatch):
    tiles.change(monkeypatch, tile_rows_per_shard=8)  # of 64 rows
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    return tmp_path / "s"


def commit(writer, *ends):
    for end in ends:
        writer.append({"n": range(writer.rows, end)}, {"h": VALUES[writer.rows : end]})
        writer.commit()


@pytest.mark.parametrize("has_leases", [True, False])
def test_every_commit_is_whole_and_the_shards_equal_those_of_one_commit(
    root, monkeypatch, has_leases
):
    if not has_leases:
        monkeypatch.delattr(fcntl, "F_SETLEASE", raising=False)
    with actstore.create(root) as writer:
        for end in (1, 2, 3, 8, 9, 16, 24, 25, 43, 44, 65, 66, 67, 70):
            commit(writer, end)
            assert contents(root)["h"] == VALUES[:end].tobytes()
    assert_tidy(root)
    assert_zarr_agrees(root)
    with actstore.create(once := root.with_name("once")) as writer:
        commit(writer, 70)
    for shard in (SHARD, "layers.zarr/h/c/1/0"):  # but for the layer's id
        assert (root / shard).read_bytes()[24:] == (once / shard).read_bytes()[24:]


def test_each_row_is_written_at_most_twice(root):
    (probe := root.with_name("probe")).touch()
    if not is_unshared(probe):
        pytest.skip("This system has no leases.")
    rows = []
    with (
        before_each([(ShardWriter, "write")], lambda _, given: rows.append(given[1].rows)),
        actstore.create(root) as writer,
    ):
        commit(writer, *range(2, 41, 2))
    assert 40 <= sum(rows) <= 80


def test_a_file_that_is_mapped_or_linked_never_changes(root):
    with actstore.create(root) as writer:
        commit(writer, 1, 2, 3)
        tile = next(Store(root).layer("h").tiles(np.array([0]), 0))
        seen = tile.copy()
        commit(writer, 4)
        (snapshot := root.with_name("snapshot")).hardlink_to(root / SHARD)
        saved = snapshot.read_bytes()
        commit(writer, 5, 6, 7, 8, 9)
    np.testing.assert_array_equal(tile, seen)
    assert snapshot.read_bytes() == saved
    assert contents(root)["h"] == VALUES[:9].tobytes()
