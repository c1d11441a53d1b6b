"""Sparse layers are copied, verified, exported and read from afar, and damage is found."""

import shutil

import duckdb
import numpy as np
import pytest
import torch
import xarray
from scipy import sparse

import actstore
from actstore.queries.export import files
from actstore.store.io import locate
from actstore.store.layers.sparse import encoding, writer
from actstore.store.reader import Store
from helpers import stores, tiles
from helpers.models import layer as stored
from helpers.sparse_store import VALUES, by_the_recipe, write

ROWS, UNITS = VALUES.shape
QUIET = {"progress": False}
SHARD = "layers.zarr/f/c/1/0"  # tokens 24 to 47
assert_equal = np.testing.assert_array_equal


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write(tmp_path_factory.mktemp("sparse") / "s")


@pytest.fixture
def path(source, tmp_path):
    return shutil.copytree(source, tmp_path / "s")


def read_both_ways(where):
    layer = Store(locate(where)).layer("f")
    return layer.read_sparse(np.arange(ROWS)), [layer.column(unit) for unit in range(UNITS)]


def test_plain_zarr_and_xarray_read_it(source):
    assert_equal(by_the_recipe(source), VALUES)
    assert_equal(xarray.open_zarr(source / "layers.zarr", consolidated=True)["x"], VALUES)
    assert_equal(actstore.open(source).to_xarray("f")["f"], VALUES)


def test_copies(path, web):
    units, rows = [0, 2, 3, 17, 39], np.arange(ROWS) % 3 != 1
    options = {"units": units, "where": "n % 3 <> 1", "dtype": "float16", "compress": True}
    part = actstore.copy(f"{web.url}/s", path.with_name("part"), layers="f", **options, **QUIET)
    whole = actstore.copy(f"{web.url}/part", path.with_name("whole"), **QUIET)
    expected = VALUES[rows][:, units]
    nonzeros = np.count_nonzero(expected[~np.isnan(expected).all(axis=1)])
    for copy in (part, whole):
        assert_equal(stored(copy, "f"), expected)
        assert_equal(by_the_recipe(copy.path), expected)
        assert copy.info()["layers"]["f"]["nonzeros"] == nonzeros
        assert actstore.verify(copy, **QUIET)
    assert f"sparse with {nonzeros} non-zeros, zstd" in (part.path / "README.md").read_text()
    assert "sparse float16" in str(part)
    dense = actstore.copy(path, path.with_name("dense"), layers="x", **QUIET)
    assert dense.info()["format_version"] == 1


def test_a_remote_column_takes_few_requests_and_bytes(tmp_path, web, monkeypatch):
    tiles.change(monkeypatch, tile_rows=512, index_block_entries=200, index_sort_entries=50_000)
    draws = np.random.default_rng(0).random((3072, 2000), np.float32)
    matrix = sparse.csr_array(draws * (draws < 0.02))
    with actstore.create(tmp_path / "s") as new:
        new.append(layers={"f": matrix})
    layer = Store(locate(f"{web.url}/s")).layer("f")
    web.log.clear()
    rows, values = layer.column(77)
    assert_equal(rows, matrix[:, [77]].nonzero()[0])
    assert_equal(layer.read(np.arange(3072), np.array([77]))[rows, 0], values)
    assert len(web.log) <= 4 * layer.layout.shards and web.sent() < 0.02 * layer.nbytes


DAMAGE = {
    **{name: stores.DAMAGE[name] for name in ("missing", "empty", "truncated", "zeroed", "index")},
    "other shard": stores.DAMAGE["other shard"],
    "tile": lambda shard: stores.flip(shard, 130),
    "block": lambda shard: stores.flip(shard, shard.stat().st_size // 2),
    "directory": lambda shard: stores.flip(shard, -100),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_an_error_that_names_the_file(path, web, damage):
    DAMAGE[damage](path / SHARD)
    (found,) = actstore.verify(path, **QUIET).damage
    assert found[:3] == (SHARD, 24, 31 if damage == "tile" else 47)
    for where in (path, f"{web.url}/s"):
        with pytest.raises(actstore.ActstoreError, match=SHARD):
            read_both_ways(where)


def changed(array, place, value):
    array = array.copy()
    array[place] = value
    return array


# What a hostile writer could do to a tile or a block, and give the right checksum.
FORGERIES = {
    "unit beyond": lambda tile: tile._replace(units=changed(tile.units, -1, UNITS)),
    "units descend": lambda tile: tile._replace(units=tile.units[::-1]),
    "start beyond": lambda tile: tile._replace(starts=changed(tile.starts, 1, 10**6)),
    "end beyond": lambda tile: tile._replace(starts=changed(tile.starts, -1, 10**6)),
    "first start": lambda tile: tile._replace(starts=changed(tile.starts, 0, 1)),
    "zero": lambda tile: tile._replace(values=changed(tile.values, 0, 0)),
    "missing": lambda tile: tile._replace(missing=~tile.missing),
    "block descends": lambda block: block._replace(positions=block.positions[::-1]),
    "block beyond": lambda block: block._replace(positions=changed(block.positions, -1, 10**9)),
    "block differs": lambda block: block._replace(values=block.values * 2),
}


@pytest.mark.parametrize("forgery", FORGERIES)
def test_forged_entries_are_refused(tmp_path, monkeypatch, forgery):
    values, change = VALUES[32:56], FORGERIES[forgery]
    with monkeypatch.context() as patch:
        if forgery.startswith("block"):
            encode = encoding.encode_block
            patch.setattr(encoding, "encode_block", lambda block: encode(change(block)))
        else:
            encode = encoding.encode_rows
            patch.setattr(encoding, "encode_rows", lambda tile, at: encode(change(tile), at))
            block = encoding.Block(np.zeros(1, int), np.ones(1, np.float32))
            patch.setattr(writer, "sorted_by_unit", lambda *_: [(range(UNITS), block)])
        layer = Store(write(tmp_path / "s", values)).layer("f")
    (found,) = actstore.verify(tmp_path / "s", **QUIET).damage
    if forgery == "block differs":
        assert found.problem == "has an index by unit that differs from its rows"
        return
    assert "malformed" in found.problem
    with pytest.raises(actstore.ActstoreError, match="malformed"):
        layer.column(0) if forgery.startswith("block") else next(layer.sparse_tiles(np.arange(1)))


def test_exports(source, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "BLOCK_VALUES", 60)
    units, rows = [0, 2, 5, 11], np.arange(3, ROWS)
    options = {"units": units, "where": "n >= 3", **QUIET}
    expected = VALUES[rows][:, units]
    missing = np.isnan(expected).all(axis=1)
    with pytest.warns(actstore.ActstoreWarning, match="4 tokens have no values in f"):
        out = actstore.export(source, tmp_path / "f.npz", **options)
    assert_equal(sparse.load_npz(out).toarray()[~missing], expected[~missing])
    with np.load(out) as arrays:
        assert_equal(arrays["missing"], missing)
        assert_equal(arrays["x"], expected)
    out = str(actstore.export(source, tmp_path / "f.parquet", **options))
    table = duckdb.connect().read_parquet(out)
    assert table.filter("f IS NULL").select("n").fetchall() == [(n,) for n in rows[missing]]
    entries = [
        (row, unit, None if np.isnan(VALUES[row, unit]) else VALUES[row, unit])
        for row in rows[~missing]
        for unit in units
        if VALUES[row, unit] != 0
    ]
    assert table.select("token_id, unnest(f, recursive := true)").fetchall() == entries
    out = actstore.export(source, tmp_path / "f.npy", layers="f", **options)
    assert_equal(np.load(out), expected)


def test_exports_that_make_no_sense_are_refused(tmp_path, real_tiles):
    with actstore.create(tmp_path / "s") as new:
        new.append(layers=dict.fromkeys("fg", sparse.eye_array(2000, 10**6)))
    with pytest.raises(actstore.ActstoreError, match=r"would take 8.0 GB. Export to .npz"):
        actstore.export(tmp_path / "s", tmp_path / "f.npy", layers="f", **QUIET)
    with pytest.raises(actstore.ActstoreError, match="f and g cannot share one"):
        actstore.export(tmp_path / "s", tmp_path / "f.npz", **QUIET)
    assert [entry.name for entry in tmp_path.iterdir()] == ["s"]


def test_batches_are_sparse_tensors(source):
    batches = list(actstore.open(source).batches("f,x", 16))
    ids = torch.cat([batch["token_id"] for batch in batches]).numpy()
    assert sorted(ids) == [*np.flatnonzero(~np.isnan(VALUES).any(axis=1))]
    assert all(batch["f"].is_sparse and not batch["x"].is_sparse for batch in batches)
    assert_equal(torch.cat([batch["f"].to_dense() for batch in batches]), VALUES[ids])


@pytest.mark.parametrize("kind", [sparse.coo_array, lambda x: torch.tensor(x).to_sparse()])
def test_a_function_that_returns_sparse_values_derives_a_sparse_layer(tmp_path, kind):
    values = np.vstack([np.full((66, UNITS), np.nan), VALUES])  # the first block has no whole row
    dataset = actstore.open(write(tmp_path / "s", values))
    dataset.derive("g", lambda f: kind(f.clip(0)), "f", **QUIET)
    assert dataset.info()["layers"]["g"]["sparse"]
    whole = ~np.isnan(values).any(axis=1, keepdims=True)
    assert_equal(stored(dataset, "g"), np.where(whole, values.clip(0), np.nan))
    with pytest.raises(actstore.ActstoreError, match="must treat each alone"):
        dataset.derive("h", lambda x: kind(x.cumsum(axis=0)), "x", **QUIET)
