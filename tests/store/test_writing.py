import itertools
import json
import signal
import tracemalloc

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
import xarray
import zarr

import actstore
from actstore import ActstoreError, ActstoreWarning
from actstore.store.layers.dense.writer import ShardWriter


def stored(path, layer="x"):
    return zarr.open_array(path / "layers.zarr" / layer, mode="r")[:]


def column(path, name):
    return actstore.open(path).sql(f'SELECT "{name}" FROM tokens').to_arrow()[0].to_pylist()


def small_store(path, value=1.0, **options):
    with actstore.create(path, **options) as writer:
        writer.append({"word": ["a", "b"]}, {"x": np.full((2, 3), value)})


@pytest.mark.parametrize("seed", range(12))
def test_zarr_reads_back_any_batching(tmp_path, seed):
    rng = np.random.default_rng(seed)
    rows, units = [(48, 6), (24, 1), (8, 3)][seed] if seed < 3 else rng.integers(1, [130, 12])
    dtype = ["float32", "float16"][seed % 2]
    values = rng.normal(size=(rows, units))
    values[rng.random(values.shape) < 0.1] = np.nan
    cuts = [0, *np.sort(rng.integers(0, rows + 1, rng.integers(0, 30))), rows]
    with actstore.create(tmp_path / "s", dtype=dtype) as writer:
        for start, end in itertools.pairwise(cuts):
            writer.append({"n": np.arange(start, end)}, {"x": values[start:end]})
    assert stored(tmp_path / "s").dtype == dtype
    np.testing.assert_array_equal(stored(tmp_path / "s"), values.astype(dtype))
    assert column(tmp_path / "s", "n") == column(tmp_path / "s", "token_id") == list(range(rows))


def test_plain_xarray_and_duckdb_read_a_store(tmp_path, real_tiles):
    rng = np.random.default_rng(0)
    layers = {"x": rng.random((9000, 200), np.float32), "y": np.zeros((9000, 5), np.float32)}
    with actstore.create(tmp_path / "s") as writer:
        writer.append({"n": np.arange(9000)}, layers)
    opened = xarray.open_zarr(tmp_path / "s" / "layers.zarr", consolidated=False)
    for name, values in layers.items():
        np.testing.assert_array_equal(opened[name], values)
    parts = tmp_path / "s" / "tables" / "tokens" / "*.parquet"
    assert duckdb.sql(f"SELECT count(*), sum(n - token_id) FROM '{parts}'").fetchall() == [
        (9000, 0)
    ]


def test_takes_pandas_arrow_and_torch(tmp_path):
    tensor = torch.tensor([[1.0, 2.5]], requires_grad=True)
    with actstore.create(tmp_path / "s") as writer:
        writer.append(pd.DataFrame({"w": pd.Categorical(["a"])}, index=[7]), {"x": tensor})
        writer.append(pa.table({"w": pa.array(["b"], pa.large_string())}), {"x": tensor.bfloat16()})
        writer.append({"w": np.array(["c"])}, {"x": [[3, 4]]})
        writer.append(pd.DataFrame({"w": ["d"]}).set_index("w"), {"x": [[0, 0]]})
        writer.append({"w": [None]}, {"x": np.ma.masked_greater([[5.0, 9.0]], 6)})
    assert column(tmp_path / "s", "w") == ["a", "b", "c", "d", None]
    np.testing.assert_array_equal(
        stored(tmp_path / "s"), [[1, 2.5], [1, 2.5], [3, 4], [0, 0], [5, np.nan]]
    )


def test_a_reused_buffer_does_not_change_earlier_rows(tmp_path):
    numbers, values = np.zeros(2, int), np.zeros((2, 1), np.float32)
    with actstore.create(tmp_path / "s") as writer:
        for step in range(3):
            numbers[:], values[:] = step, step
            writer.append({"n": numbers}, {"x": values})
    assert (
        column(tmp_path / "s", "n") == stored(tmp_path / "s")[:, 0].tolist() == [0, 0, 1, 1, 2, 2]
    )


def test_a_column_of_nulls_takes_its_type_later(tmp_path):
    with actstore.create(tmp_path / "s") as writer:
        writer.append({"late": [None] * 230, "never": [None] * 230, "tags": [[]] * 230})
        writer.append({"late": [3.7], "never": [None], "tags": [["a"]]})
    parts = tmp_path / "s" / "tables" / "tokens" / "*.parquet"
    found = duckdb.sql(f"SELECT max(late), max(never), max(tags), count(*) FROM '{parts}'")
    assert found.fetchall() == [(3.7, None, ["a"], 231)]


def test_nan_in_a_column_is_null(tmp_path):
    with actstore.create(tmp_path / "s") as writer:
        writer.append(pa.table({"score": [np.nan, 1.0], "n": [1, 2]}))
        writer.append(pd.DataFrame({"n": [None, 4], "score": [2, 3]}))
    assert column(tmp_path / "s", "score") == [None, 1, 2, 3]
    assert column(tmp_path / "s", "n") == [1, 2, None, 4]


def test_stores_without_columns_layers_or_rows(tmp_path):
    with actstore.create(tmp_path / "layers") as writer:
        writer.append({}, {"x": np.ones((3, 2))})
    with actstore.create(tmp_path / "no_rows") as writer:
        writer.append({"word": []}, {"x": np.ones((0, 2))})
    actstore.create(tmp_path / "nothing").close()
    assert column(tmp_path / "layers", "token_id") == [0, 1, 2]
    assert actstore.open(tmp_path / "no_rows").mean("x").to_arrow().to_pylist() == [
        {"n": 0, "mean": None}
    ]
    assert column(tmp_path / "nothing", "token_id") == []


ONES = np.ones((2, 3))


@pytest.mark.parametrize(
    ("tokens", "layers", "message"),
    [
        ({"n": [1, 2, 3]}, {"x": ONES}, "has 2 rows, but the batch has 3 tokens"),
        ({"n": [1, 2]}, {"x": np.ones((2, 4))}, "has 4 units in this batch, but had 3"),
        ({"n": [1, 2]}, {"x": np.ones((1, 2, 3))}, r"shape \(1, 2, 3\)"),
        ({"n": [1, 2]}, {"x": [[1, 2, 3], [1]]}, "not a dense array"),
        ({"n": [1, 2]}, {"x": ONES.astype(complex)}, "complex128"),
        ({"n": [1, 2]}, {"x": ONES, "y": ONES}, "same layers"),
        ({"n": [1, 2]}, None, "same layers"),
        ({"n": [1, 2]}, ONES, "Pass a dict"),
        ({"m": [1, 2]}, {"x": ONES}, "same columns"),
        (None, {"x": ONES}, "same columns"),
        ({"n": [1, 3.7]}, {"x": ONES}, "was int64 in earlier batches and is double"),
        ({"n": ["1", "2"]}, {"x": ONES}, "was int64"),
        ({"n": [True, False]}, {"x": ONES}, "was int64"),
        ({"n": [1, "a"]}, {"x": ONES}, "values of one type"),
        (pd.Series([1, 2]), {"x": ONES}, "is a Series"),
        ({"n": "ab"}, {"x": ONES}, "is a str"),
        ({"n": [1, 2], "m": [1]}, {"x": ONES}, "differ in length"),
        ({"n": [1, 2], "token_id": [0, 1]}, {"x": ONES}, "from 2 on"),
        ({"n": [1, 2]}, {"x": [[1, np.nan, 1], [1, 1, -np.inf]]}, "-inf at token 3, unit 2"),
        ({"n": [1, 2]}, {"x": ONES * 65520}, "overflows float16"),
    ],
)
def test_a_refused_batch_changes_nothing(tmp_path, tokens, layers, message):
    with actstore.create(tmp_path / "s", dtype="float16") as writer:
        writer.append({"n": [5, 6]}, {"x": ONES})
        with pytest.raises(ActstoreError, match=message):
            writer.append(tokens, layers, sentences={"text": ["lost"]})
        writer.append({"n": [7, 8], "token_id": [2, 3]}, {"x": ONES * 65519})
    assert column(tmp_path / "s", "n") == [5, 6, 7, 8]
    assert stored(tmp_path / "s")[:, 0].tolist() == [1, 1, 65504, 65504]
    assert list(actstore.open(tmp_path / "s").info()["tables"]) == ["tokens"]


@pytest.mark.parametrize(
    ("columns", "layers", "message"),
    [
        (["depth_np", "depth_NP"], [], "ignores case"),
        (["C"], ["c"], "ignores case"),
        ([], ["h", "H"], "ignores case"),
        (["Token_ID"], [], "ignores case"),
        (["value"], [], "reserved"),
        ([], ["Unit"], "reserved"),
        ([], ["block.3"], "bare SQL identifier"),
        ([], ["../x"], "bare SQL identifier"),
        ([], ["x\n"], "bare SQL identifier"),
        ([], ["order"], "keyword"),
        ([0], [], "is no name"),
    ],
)
def test_bad_names(tmp_path, columns, layers, message):
    with pytest.raises(ActstoreError, match=message), actstore.create(tmp_path / "s") as writer:
        writer.append(dict.fromkeys(columns, (1, 2)), dict.fromkeys(layers, ONES))
    assert not any(tmp_path.iterdir())


def test_float32_overflow(tmp_path):
    with pytest.raises(ActstoreError, match="overflows float32"):
        small_store(tmp_path / "s", 1e39)


def test_nothing_is_overwritten_unasked(tmp_path):
    small_store(tmp_path / "s")
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder" / "manifest.json").write_text("{}")
    (tmp_path / "file").write_text("mine")
    with pytest.raises(ActstoreError, match="already holds a store"):
        small_store(tmp_path / "s", 2)
    for name in ("folder", "file"):
        with pytest.raises(ActstoreError, match="never overwritten"):
            small_store(tmp_path / name, overwrite=True)
    assert (stored(tmp_path / "s") == 1).all()
    (tmp_path / "s" / "notes.txt").write_text("mine")
    zarr.create_array(tmp_path / "s" / "layers.zarr" / "own", data=np.arange(3))
    small_store(tmp_path / "s", 2, overwrite=True)
    assert (tmp_path / "file").read_text() == (tmp_path / "s" / "notes.txt").read_text() == "mine"
    assert stored(tmp_path / "s", "own").tolist() == [0, 1, 2]


def test_overwriting_keeps_the_old_store_until_the_new_one_is_whole(tmp_path):
    small_store(tmp_path / "s")
    dataset = actstore.open(tmp_path / "s")
    lazy = dataset.to_xarray()
    with pytest.raises(KeyError), actstore.create(tmp_path / "s", overwrite=True) as writer:
        writer.append({"word": ["c", "d"]}, {"x": ONES * 2})
        raise KeyError
    assert column(tmp_path / "s", "word") == ["a", "b"]
    small_store(tmp_path / "s", 3, overwrite=True)
    assert dataset.sql("SELECT max(x[0]) FROM tokens").to_arrow()[0].to_pylist() == [3]
    assert [path.name for path in tmp_path.iterdir()] == ["s"]
    with pytest.raises(ActstoreError, match="was overwritten"):
        lazy.compute()


def test_an_exception_keeps_the_batches_and_marks_the_store(tmp_path):
    with pytest.raises(KeyError), actstore.create(tmp_path / "s") as writer:
        writer.append({"word": ["a", "b"]}, {"x": ONES})
        raise KeyError
    with pytest.warns(ActstoreWarning, match="unfinished"):
        assert column(tmp_path / "s", "word") == ["a", "b"]


def test_ctrl_c_in_the_middle_of_a_write_loses_no_batch(tmp_path, monkeypatch):
    put = ShardWriter._put

    def interrupted(*arguments):
        monkeypatch.undo()
        signal.raise_signal(signal.SIGINT)
        put(*arguments)

    with pytest.raises(KeyboardInterrupt), actstore.create(tmp_path / "s") as writer:
        writer.append({}, {"x": ONES})
        monkeypatch.setattr(ShardWriter, "_put", interrupted)
        writer.append({}, {"x": np.full((50, 3), 2)})
    assert stored(tmp_path / "s")[:, 0].tolist() == [1] * 2 + [2] * 50
    with pytest.warns(ActstoreWarning, match="unfinished"):
        assert len(column(tmp_path / "s", "token_id")) == 52


def test_readers_see_nothing_until_the_commit(tmp_path):
    with actstore.create(tmp_path / "s") as writer:
        writer.append({}, {"x": np.ones((100, 3))})
        with pytest.warns(ActstoreWarning, match="unfinished"):
            assert column(tmp_path / "s", "token_id") == []
        with pytest.raises(ActstoreError, match="Another writer"):
            actstore.create(tmp_path / "s", overwrite=True)
    assert len(actstore.open(tmp_path / "s")) == 100
    with pytest.raises(ActstoreError, match="closed"):
        writer.append({}, {"x": ONES})


def test_a_failed_write_is_never_committed(tmp_path, monkeypatch):
    def full(*arguments):
        raise OSError(28, "No space left on device")

    with (
        pytest.raises(ActstoreError, match="not written"),
        actstore.create(tmp_path / "s") as writer,
    ):
        monkeypatch.setattr(ShardWriter, "_put", full)
        with pytest.raises(ActstoreError, match="No space left"):
            writer.append({}, {"x": np.ones((100, 3))})
    assert not (tmp_path / "s").exists()


def test_the_manifest_holds_no_absolute_path(tmp_path):
    small_store(tmp_path / "s", provenance={"model": "mine"})
    text = (tmp_path / "s" / "manifest.json").read_text()
    assert json.loads(text)["provenance"]["model"] == "mine"
    assert str(tmp_path) not in text


@pytest.mark.parametrize("batch", [37, 20_000])
def test_bytes_are_written_once_in_bounded_memory(tmp_path, real_tiles, monkeypatch, batch):
    written = []
    put = ShardWriter._put

    def counting(writer, offset, content):
        written.append(memoryview(content).nbytes)
        put(writer, offset, content)

    monkeypatch.setattr(ShardWriter, "_put", counting)
    small_store(tmp_path / "imports")
    written.clear()
    values = np.ones((20_000, 600))  # 96 MB, and 48 MB once converted
    tracemalloc.start()
    with actstore.create(tmp_path / "s") as writer:
        for start in range(0, len(values), batch):
            writer.append({}, {"x": values[start : start + batch]})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12e6
    assert 1 <= sum(written) / (values.size * 4) < 1.001
    on_disk = sum(path.stat().st_size for path in (tmp_path / "s").rglob("*"))
    assert on_disk / (values.size * 4) < 1.05
    assert (stored(tmp_path / "s") == 1).all()
