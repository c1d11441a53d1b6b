import subprocess
import sys

import duckdb
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import actstore
from actstore import ActstoreError
from actstore._cli import main
from actstore.queries.export import files
from helpers.planted import MISSING
from helpers.stores import DAMAGE, VALUES, write


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(files, "BLOCK_VALUES", 400)


@pytest.mark.parametrize("where", [None, "position = 1"])
def test_parquet_and_numpy(planted, tmp_path, where):
    ids = np.arange(600) if where is None else np.arange(1, 600, 6)
    expected = {"a": planted.layers["a"][ids][:, [2, 6]], "noise": planted.layers["noise"][ids]}
    options = {"layers": "a,noise", "units": {"a": [2, 6]}, "where": where}

    table = pq.read_table(actstore.export(planted.ds, tmp_path / "t.parquet", **options))
    assert table["token_id"].to_pylist() == ids.tolist()
    assert table["word"].to_pylist() == planted.tokens.word[ids].tolist()
    assert table["a"].is_null().to_pylist() == np.isin(ids, MISSING).tolist()
    for name, values in expected.items():
        found = [row or [None] * values.shape[1] for row in table[name].to_pylist()]
        np.testing.assert_array_equal(np.array(found, float), values)

    with np.load(actstore.export(planted.ds, tmp_path / "t.npz", **options)) as arrays:
        np.testing.assert_equal(dict(arrays), {"token_id": ids, **expected})
    path = actstore.export(planted.ds, tmp_path / "t.npy", layers="noise", where=where)
    np.testing.assert_array_equal(np.load(path, mmap_mode="r"), expected["noise"])


def test_duckdb_from_a_url(tmp_path, web):
    tokens = pd.DataFrame({'odd "name"': ["a", None, "c"], "n": [1, 2, 3]})
    with actstore.create(tmp_path / "s") as writer:
        writer.append(tokens, {"x": np.eye(3)}, spans={"first_token": [2]})
    out = tmp_path / "it's.duckdb"
    assert main(["export", f"{web.url}/s", str(out), "--where", "x[0] = 0"]) == 0
    with duckdb.connect(out, read_only=True) as database:
        assert database.sql("SHOW TABLES").fetchall() == [("spans",), ("tokens",)]
        assert database.sql("FROM tokens").fetchall() == [(1, None, 2), (2, "c", 3)]
        assert database.sql("FROM spans").fetchall() == [(2,)]


def test_a_failed_export_leaves_what_was_there(tmp_path):
    root, out = write(tmp_path / "s"), tmp_path / "out"
    path = actstore.export(root, out / "x.npy", layers="x")
    DAMAGE["value"](root / "layers.zarr/y/c/2/0")
    for name, options, message in [
        ("x.npy", {"layers": "x"}, "already exists"),
        ("x.npy", {"layers": "y", "overwrite": True}, "fails its checksum"),
        ("y.npy", {}, "one layer, not 2"),
        ("y.duckdb", {"layers": "x"}, "only tables"),
        ("y.csv", {}, "Choose from: .parquet"),
    ]:
        with pytest.raises(ActstoreError, match=message):
            actstore.export(root, out / name, **options)
    assert list(out.iterdir()) == [path]
    np.testing.assert_array_equal(np.load(path), VALUES)


WITHOUT_ACTSTORE = """
import sys
sys.modules["actstore"] = None
import duckdb, xarray
layers = xarray.open_zarr("c/layers.zarr", consolidated=False)
tokens = duckdb.read_parquet("c/tables/tokens/*.parquet", hive_partitioning=False).df()
print(layers["x"][tokens.token_id[tokens.a % 7 == 3].to_numpy(), :4].mean("token").values.tolist())
"""


def test_a_store_needs_only_zarr_xarray_and_duckdb(tmp_path):
    actstore.copy(write(tmp_path / "s"), tmp_path / "c", compress=True)
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_ACTSTORE], cwd=tmp_path)
    assert printed.decode().strip() == str(VALUES[3::7, :4].mean(axis=0).tolist())
