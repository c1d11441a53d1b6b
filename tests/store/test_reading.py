import json

import msgspec
import numpy as np
import pytest

import actstore
from actstore import ActstoreError
from actstore.store.layers.kinds import open_layer
from actstore.store.reader import Store
from helpers.stores import DAMAGE, READERS, VALUES, write


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_an_error_that_names_the_file(tmp_path, damage):
    dataset = actstore.open(write(tmp_path / "s"))
    dataset.mean("x")  # a tile that has passed once must be checked again after a change
    DAMAGE[damage](tmp_path / "s" / "layers.zarr" / "x" / "c" / "1" / "0")
    for read in READERS.values():
        with pytest.raises(ActstoreError, match=r"damaged: .*layers\.zarr/x/c/1/0"):
            read(dataset)
    assert dataset.mean("y").to_pandas()["n"].tolist() == [60]


def test_a_shard_may_hold_more_than_the_manifest_lists(tmp_path):
    long = Store(write(tmp_path / "s")).layer("x")
    short = open_layer(tmp_path / "s", "x", msgspec.structs.replace(long.spec, rows=50))
    for layer in (short, long):
        rows = np.arange(layer.spec.rows)
        np.testing.assert_array_equal(layer.read(rows, np.arange(7)), VALUES[rows])


def test_a_shard_from_before_an_append_is_refused(tmp_path, web):
    layout = Store(write(tmp_path / "s")).layer("x").layout
    with layout.path(2).open("r+b") as shard:
        shard.write(layout.stamp(2, rows=11))
    for store in (tmp_path / "s", f"{web.url}/s"):
        with pytest.raises(ActstoreError, match="older than the manifest"):
            actstore.open(store).mean("x")


@pytest.mark.parametrize("damage", ["missing", "truncated", "value"])
def test_a_damaged_table_is_an_error(tmp_path, damage):
    dataset = actstore.open(write(tmp_path / "s"))
    dataset.sql("SELECT 1")
    DAMAGE[damage](tmp_path / "s" / "tables" / "tokens" / "000000.parquet")
    with pytest.raises(ActstoreError, match=r"damaged: .*000000\.parquet"):
        dataset.sql("SELECT sum(a) FROM tokens")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda manifest: manifest.update(version=3, layers=5), "upgrade actstore"),
        (lambda manifest: manifest.update(rows=59), "different numbers of rows"),
        (lambda manifest: manifest.pop("tables"), "no valid manifest"),
        (lambda manifest: manifest["layers"]["x"].update(folder="../y"), "no valid manifest"),
        (lambda manifest: manifest["tables"]["tokens"][0].update(file="/a"), "no valid manifest"),
    ],
)
def test_a_bad_manifest(tmp_path, change, message):
    path = write(tmp_path / "s") / "manifest.json"
    manifest = json.loads(path.read_text())
    change(manifest)
    path.write_text(json.dumps(manifest))
    with pytest.raises(ActstoreError, match=message):
        actstore.open(tmp_path / "s")


def test_opening_what_is_no_store(tmp_path):
    for path, message in [(tmp_path / "typo", "nothing is there"), (tmp_path, "no manifest.json")]:
        with pytest.raises(ActstoreError, match=message):
            actstore.open(path)
    with pytest.raises(ActstoreError, match="memory://store is not a store"):
        actstore.open("memory://store")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("folder", ["a=9", "s[1]", "it's *", "données"])
def test_any_folder_name_and_working_directory(tmp_path, monkeypatch, folder):
    write(tmp_path / folder / "s")
    monkeypatch.chdir(tmp_path / folder)
    dataset = actstore.open("s")
    monkeypatch.chdir("/")
    found = dataset.sql("SELECT sum(a), sum(x[0]) FROM tokens").to_pandas()
    assert found.iloc[0].tolist() == [sum(range(60)), VALUES[:, 0].sum()]


@pytest.mark.parametrize("seed", range(10))
def test_reading_rows_and_units_in_any_order(tmp_path, seed):
    layer = Store(write(tmp_path / "s")).layer("x")
    rng = np.random.default_rng(seed)
    rows, units = rng.integers(0, 60, seed * 4), rng.integers(0, 7, seed + 1)
    np.testing.assert_array_equal(layer.read(rows, units), VALUES[rows][:, units])
    units = rng.integers(0, 7, len(rows))
    np.testing.assert_array_equal(layer.elements(rows, units), VALUES[rows, units])


def test_reading_a_few_units_of_wide_tiles(tmp_path, real_tiles):
    values = np.random.default_rng(0).random((5000, 300), np.float32)
    with actstore.create(tmp_path / "s") as writer:
        writer.append({}, {"x": values})
    rows, units = np.array([4999, 0, 4096]), np.array([299, 1, 100])
    layer = Store(tmp_path / "s").layer("x")
    np.testing.assert_array_equal(layer.read(rows, units), values[rows][:, units])
