"""Layers of bfloat16 and int8, against torch, NumPy, plain Zarr and their float32 twins."""

import json
import re
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import scipy.sparse
import torch
from numpy.testing import assert_allclose, assert_array_equal

import actstore
from actstore import ActstoreError
from actstore.store.copy import copy as copying
from actstore.store.format.encodings import ENCODINGS
from actstore.store.layers.dense.layer import DenseLayer
from actstore.store.reader import Store
from helpers import tiles
from helpers.models import layer

ROWS, UNITS, HUGE = 60, 29, [2, 3, 20]
DTYPES = pytest.mark.parametrize("dtype", ["bfloat16", "int8"])


def activations():
    """Like a transformer's: a few huge units, and first tokens that are larger still."""
    x = np.random.default_rng(0).standard_normal((ROWS, UNITS)).astype(np.float32)
    x[:, HUGE] *= 100
    x[::10, 7] = 1768
    x[5], x[6, 1:], x[7, 4], x[8], x[9, ::2] = np.nan, np.nan, np.nan, 0, 0
    return x


X = activations()


@pytest.fixture(autouse=True, scope="module")
def wider_tiles(tiny_tiles):
    """A tile of 3 units would hold nothing but outliers. These have 15, and the last 14."""
    with pytest.MonkeyPatch.context() as patch:
        tiles.change(patch, tile_units=16, task_bytes=3000, extremes_share=1, fewest_extremes=2)
        yield


def write(path, x=X, **options):
    with actstore.create(path, **options) as writer:
        writer.append({"a": np.arange(len(x)) % 3}, {"x": x})
    return actstore.open(path)


@pytest.fixture(scope="module")
def stores(tmp_path_factory, wider_tiles):
    folder = tmp_path_factory.mktemp("dtypes")
    found = {dtype: write(folder / dtype, dtype=dtype) for dtype in ("bfloat16", "int8")}
    return {d: (ds, write(folder / f"twin_{d}", layer(ds, "x"))) for d, ds in found.items()}


def check_error(dataset, original, name="x"):
    errors = np.abs(layer(dataset, name).astype(float) - original)
    errors = errors[~np.isnan(errors)]
    expected = {"values": len(errors), "rms": np.sqrt(np.mean(errors**2)), "largest": errors.max()}
    assert dataset.info()["layers"][name]["rounding"] == pytest.approx(expected, rel=1e-5)


def test_bfloat16_is_torchs(tmp_path, real_tiles):
    """Every bfloat16, with the float32 values just beside the tie above it, and that tie."""
    bits = np.arange(1 << 16, dtype=np.uint32)[:, None] << 16 | np.uint32(
        [0, 0x7FFF, 0x8000, 0x8001]
    )
    bits[np.isnan(bits.view(np.float32))] |= 1 << 22  # NumPy warns of signalling NaNs
    given = torch.tensor(bits.view(np.float32).reshape(-1, 64))
    given[given.bfloat16().isinf()] = 0
    dataset = write(tmp_path / "s", given, dtype=torch.bfloat16)
    stored = Store(dataset.path).layer("x").read(np.arange(len(given)), np.arange(64))
    assert_array_equal(stored, given.bfloat16().float())
    for value in (3.4e38, np.inf):
        with pytest.raises(ActstoreError, match=r"token 0, unit 0\. (That overflows bf|Infinite)"):
            write(tmp_path / "t", np.float32([[value]]), dtype="bfloat16")


def test_huge_units_and_tokens_spoil_no_others(stores):
    dataset, _ = stores["int8"]
    stored = layer(dataset, "x")
    assert_allclose(stored, X, atol=3.5 / 254, rtol=2**-15)  # which also compares the NULLs
    assert (stored[X == 0] == 0).all() and np.nanmax(np.abs(stored - X)[:, 8:20]) > 1e-3
    check_error(dataset, X)
    assert "rms error" in str(dataset)


@pytest.mark.parametrize("width", [1, 4, 5, 128])
def test_int8_values_do_not_change_when_they_are_stored_again(width):
    rng, int8 = np.random.default_rng(width), ENCODINGS["int8"]
    x = rng.standard_normal((3000, width)).clip(-1.5, 1.5) * 10.0 ** rng.uniform(-44, 38, (3000, 1))
    cells = np.zeros((len(x), width + int8.extra_cells), np.int8)
    int8.encode(x, cells)
    once = int8.decode(cells)
    assert (np.abs(once - x) <= np.abs(x).max(axis=1, keepdims=True) / 253 + 1e-34).all()
    int8.encode(once, cells)
    assert_array_equal(int8.decode(cells), once)


QUERIES = [
    "SELECT a, avg(x), count(x), median(x) FROM tokens GROUP BY a ORDER BY a",
    "SELECT max(x[3]), min(x[16:20]) FILTER (a = 1), corr(x[7], a) FROM tokens WHERE a > 0",
    "SELECT sum(x[5:9]), sum(x[2]) FROM tokens WHERE a = 2",
    "SELECT avg(x * x - a) FROM tokens",
    "SELECT list_sum(x), x[2], x[token_id % 29], x[1:3] FROM tokens ORDER BY token_id",
    "SELECT list_max(x[3:22]), list_count(x[14:17]), list_sum(x[0:9] * x[13:22]), "
    "list_sum(x - lag(x) OVER (ORDER BY token_id)) FROM tokens ORDER BY token_id",
    "SELECT token_id, x[4] FROM tokens ORDER BY x[4] DESC LIMIT 3",
]


@DTYPES
@pytest.mark.parametrize("query", QUERIES)
def test_queries_answer_as_on_float32_with_the_same_values(stores, dtype, query):
    found, expected = (dataset.sql(query).to_arrow().to_pydict() for dataset in stores[dtype])
    for name, rows in expected.items():
        for one, other in zip(found[name], rows, strict=True):
            assert_allclose(np.array(one, float), np.array(other, float), rtol=1e-12)


@DTYPES
def test_functions_of_a_token_decode_its_row_in_place(stores, dtype, monkeypatch):
    dataset, twin = stores[dtype]
    expected = np.nanmax(layer(twin, "x")[10:], axis=1)
    monkeypatch.setattr(DenseLayer, "read", None)  # which would copy them, several times slower
    found = dataset.sql("SELECT list_max(x) FROM tokens WHERE token_id BETWEEN 10 AND 59")
    assert_array_equal(found.to_arrow()[0], expected)


@DTYPES
def test_every_way_out_gives_the_values(stores, dtype, tmp_path, web):
    dataset, twin = stores[dtype]
    x = layer(twin, "x")
    assert dataset.info()["format_version"] == 2 and actstore.verify(dataset, progress=False)
    assert_array_equal(dataset.to_xarray().x.values, x)
    assert_array_equal(np.load(actstore.export(dataset, tmp_path / "x.npy", progress=False)), x)
    table = pq.read_table(actstore.export(dataset, tmp_path / "x.parquet", progress=False))
    assert table["x"][0].as_py() == x[0].tolist() and not table["x"][5].is_valid
    pcas = (each.pca("x", 2, units=range(8, 20)).to_pandas() for each in (dataset, twin))
    assert_allclose(*(np.stack(pca.iloc[:, -1]) for pca in pcas))
    actstore.copy(dataset, tmp_path / "z", compress=True, where="a > 0", progress=False)
    remote = actstore.open(f"{web.url}/z")
    assert_array_equal(layer(remote, "x"), x[np.arange(ROWS) % 3 > 0])
    wide = actstore.copy(dataset, tmp_path / "w", dtype="float32", progress=False)
    assert_array_equal(layer(wide, "x"), x)
    assert wide.info()["format_version"] == 1
    assert (
        len({str(each.info()["layers"]["x"]["rounding"]) for each in (dataset, remote, wide)}) == 1
    )


@DTYPES
def test_the_recipe_reads_it(stores, dtype):
    page = (Path(__file__).parents[2] / "docs" / "format.md").read_text()
    (code,) = (b for b in re.findall(r"(?s)```python\n(.*?)```", page) if "def read_floats" in b)
    exec(code, names := {})
    dataset, twin = stores[dtype]
    assert_array_equal(names["read_floats"](dataset.path, "x"), layer(twin, "x"))


@DTYPES
def test_commits_and_appends_change_no_value(stores, dtype, tmp_path):
    with actstore.create(tmp_path / "s", dtype=dtype) as writer:
        for start in range(0, 35, 5):
            writer.append({"a": [0] * 5}, {"x": X[start : start + 5]})
            writer.commit()
    dataset = write(tmp_path / "s", X[35:], append=True)
    assert_array_equal(layer(dataset, "x"), layer(stores[dtype][0], "x"))
    if dtype == "int8":
        check_error(dataset, X)


def test_a_resumed_copy_records_all_of_its_error(tmp_path, monkeypatch):
    source = write(tmp_path / "s")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(copying, "group_metadata", lambda arrays: 1 / 0)
        actstore.copy(source, tmp_path / "c", dtype="int8", progress=False)
    copy = actstore.copy(source, tmp_path / "c", dtype="int8", progress=False)
    check_error(copy, X)
    assert "rounded by" in (copy.path / "README.md").read_text()
    fewer = actstore.copy(copy, tmp_path / "d", units=range(8, 20), progress=False)
    error = np.nanmax(np.abs(layer(fewer, "x") - X[:, 8:20]))
    assert error <= fewer.info()["layers"]["x"]["rounding"]["largest"]


@DTYPES
def test_partial_layers_have_the_type_and_sparse_ones_stay_floats(stores, dtype, tmp_path):
    dataset, some = write(tmp_path / "s"), np.arange(ROWS)[:, None] % 3 > 0
    held = dataset.sql("SELECT token_id, x FROM tokens WHERE a > 0")
    dataset.add_layer("p", held, dtype=dtype, progress=False)
    dataset.add_layer("f", scipy.sparse.csr_array(X), dtype=dtype, progress=False)
    expected = np.where(some, layer(stores[dtype][0], "x"), np.nan)
    assert_array_equal(layer(dataset, "p"), expected)
    (mean,) = dataset.sql("SELECT avg(p) FROM tokens").to_arrow()[0].to_pylist()
    assert_allclose(mean, np.nanmean(expected.astype(float), axis=0))
    copy = actstore.copy(dataset, tmp_path / "c", dtype=dtype, progress=False)
    assert [each["dtype"] for each in copy.info()["layers"].values()] == [dtype, dtype, "float32"]
    assert_array_equal(layer(copy, "f"), X)
    manifest = json.loads((path := copy.path / "manifest.json").read_text())
    manifest["layers"]["f"]["dtype"] = dtype
    path.write_text(json.dumps(manifest))
    with pytest.raises(ActstoreError, match="only a dense one"):
        actstore.open(copy.path).info()
