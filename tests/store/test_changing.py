"""Commits on the way, appending, dropping and renaming, and one writer at a time."""

import datetime
import json
import subprocess
import sys
from unittest.mock import Mock

import duckdb
import numpy as np
import pyarrow as pa
import pytest

import actstore
from actstore import ActstoreError, ActstoreWarning
from actstore._cli import main
from actstore.store.write import writer as writing
from helpers.faults import assert_tidy, assert_zarr_agrees, files
from helpers.models import column, layer

VALUES = np.random.default_rng(0).normal(size=(100, 4)).astype(np.float16).astype(np.float32)
ignoring_unfinished = pytest.mark.filterwarnings("ignore:.*is unfinished")


def add(writer, end, **columns):
    rows = range(writer.rows, end)
    writer.append({"n": rows, **columns}, {"x": VALUES[rows], "y": -VALUES[rows]})


@pytest.fixture
def dataset(tmp_path):
    with actstore.create(tmp_path / "s", dtype="float16") as writer:
        add(writer, 30)
    return actstore.open(tmp_path / "s")


def by_glob(dataset, query, folder="tokens"):
    return duckdb.sql(f"SELECT {query} FROM '{dataset.path}/tables/{folder}/*.parquet'").fetchall()


@ignoring_unfinished
def test_the_writer_commits_by_itself_and_when_asked(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "WORK_PER_COMMIT", 0)
    with actstore.create(tmp_path / "s") as writer:
        add(writer, 3, late=[None] * 3)
        dataset = actstore.open(tmp_path / "s")
        assert len(dataset) == 0
        monkeypatch.setattr(writing, "COMMIT_SECONDS", 0)
        writer.commit()
        assert column(dataset, "late") == [None] * 3
        for end in (8, 9, 24, 25, 80):
            add(writer, end, late=[0.5] * (end - writer.rows))
            np.testing.assert_array_equal(layer(dataset, "x"), VALUES[:end])
    assert by_glob(dataset, "count(*), sum(late)") == [(80, 38.5)]
    assert_tidy(dataset.path)


def test_appended_rows_bring_every_layer_and_column(dataset):
    dataset.annotate({"a": "n * 2", "b": "'old'", "c": "1"}).drop("c")
    dataset.annotate({"b": "n / 2"}, overwrite=True).add_layer("z", VALUES[:30] / 3)
    layers = {"x": VALUES[30:], "y": VALUES[30:], "z": VALUES[30:] / 3}
    tokens = {"n": range(30, 100), "a": range(60, 200, 2), "b": np.arange(30, 100) / 2}
    with actstore.create(dataset.path, append=True, provenance={"day": 2}) as writer:
        with pytest.raises(ActstoreError, match="same columns"):
            writer.append({"n": tokens["n"]}, layers)
        with pytest.raises(ActstoreError, match="same layers"):
            writer.append(tokens, {"x": VALUES[30:], "y": VALUES[30:]})
        with pytest.raises(ActstoreError, match="overflows float16"):
            writer.append(tokens, layers | {"x": VALUES[30:] * 1e6})
        writer.append(tokens, layers)
    assert column(dataset, "[n, a / 2, b * 2]") == [[n] * 3 for n in range(100)]
    np.testing.assert_array_equal(layer(dataset, "x"), VALUES)
    np.testing.assert_array_equal(layer(dataset, "z"), VALUES / 3)
    (note,) = dataset.info()["provenance"]["appended"]
    assert (note["day"], note["from"]) == (2, 30)
    assert by_glob(dataset, "count(*), sum(n)") == [(100, 4950)]
    assert_tidy(dataset.path)
    assert_zarr_agrees(dataset.path)


def test_types_that_parquet_changes_can_be_appended_to(tmp_path):
    day = datetime.datetime(2020, 1, 2)
    for _ in range(2):
        with actstore.create(tmp_path / "s", append=True) as writer:
            writer.append({"time": pa.array([day], pa.timestamp("s")), "tags": [["a"]]})
    assert column(actstore.open(tmp_path / "s"), "time") == [day, day]


def test_damaged_or_compressed_layers_are_not_appended_to(dataset):
    shard = dataset.path / "layers.zarr/x/c/1/0"
    shard.write_bytes((content := shard.read_bytes())[:70] + b"??" + content[72:])
    before = files(dataset.path)
    with (
        pytest.raises(ActstoreError, match="fails its checksum"),
        actstore.create(dataset.path, append=True) as writer,
    ):
        add(writer, 31)
    assert files(dataset.path) == before
    manifest = json.loads(before["manifest.json"])
    manifest["layers"]["y"]["compression"] = "zstd"
    (dataset.path / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(ActstoreError, match="is compressed"):
        actstore.create(dataset.path, append=True)


@ignoring_unfinished
def test_a_script_that_stopped_can_start_again_but_never_over_finished_work(tmp_path):
    def script(**options):
        with actstore.create(tmp_path / "s", **options) as writer:
            add(writer, writer.rows + 10)
            raise KeyError

    with pytest.raises(KeyError):
        script()
    with pytest.raises(ActstoreError, match="already holds a store"):
        script(provenance={"another": "script"})
    with pytest.warns(ActstoreWarning, match="append=True"):
        writer = actstore.create(tmp_path / "s")
    add(writer, 4)
    assert len(actstore.open(tmp_path / "s")) == 10
    writer.commit()
    add(writer, 6)
    writer.close()
    np.testing.assert_array_equal(layer(actstore.open(tmp_path / "s"), "x"), VALUES[:6])
    with pytest.raises(KeyError):
        script(append=True)
    with pytest.raises(ActstoreError, match="already holds a store"):
        script()
    assert len(actstore.open(tmp_path / "s")) == 16


@pytest.mark.parametrize("links", [True, False])
def test_drop_and_rename(dataset, monkeypatch, links):
    if not links:
        monkeypatch.setattr("os.link", Mock(side_effect=PermissionError))
    for message, mistake in {
        "Unknown layer or added column 'n'": lambda: dataset.drop("x", "n"),
        "already has the layers y": lambda: dataset.rename("x", "y"),
        "already has the columns n": lambda: dataset.rename("x", "n"),
        "bare SQL identifier": lambda: dataset.rename("x", "../z"),
        "Unknown layer 'z'": lambda: dataset.rename("z", "w"),
    }.items():
        with pytest.raises(ActstoreError, match=message):
            mistake()
    assert main(["drop", str(dataset.path), "X"]) == 0
    assert main(["rename", str(dataset.path), "y", "x"]) == 0
    assert dataset.layers == {"x": 4}
    np.testing.assert_array_equal(layer(dataset, "x"), -VALUES[:30])
    assert_tidy(dataset.path)
    assert_zarr_agrees(dataset.path)


def test_a_running_query_keeps_its_state_or_fails(dataset):
    lazy = dataset.to_xarray()
    with actstore.create(dataset.path, append=True) as writer:
        add(writer, 100)
    np.testing.assert_array_equal(lazy["x"], VALUES[:30])
    np.testing.assert_allclose(lazy["x"].sum("token"), VALUES[:30].sum(0), rtol=1e-5)
    dataset.drop("x").rename("y", "x")
    for name in ("x", "y"):
        with pytest.raises(ActstoreError):
            lazy[name].compute()


@ignoring_unfinished
def test_a_dead_writer_leaves_no_lock(dataset):
    code = "w = actstore.create(sys.argv[1], append=True); print(flush=True); input()"
    command = [sys.executable, "-c", f"import actstore, sys; {code}", dataset.path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        for second in (lambda: dataset.drop("x"), lambda: actstore.create(dataset.path, append=1)):
            with pytest.raises(ActstoreError, match="Another writer"):
                second()
        assert column(dataset, "n") == list(range(30))
        other.kill()
    assert dataset.drop("x").layers == {"y": 4}


def test_nothing_is_written_through_a_link(dataset, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "000007.parquet").touch()
    (dataset.path / "tables" / "spans").symlink_to(tmp_path / "mine")
    with pytest.raises(ActstoreError, match="symbolic link"):
        dataset.drop("x")
    assert (tmp_path / "mine" / "000007.parquet").exists()


def test_a_newer_format_is_not_changed(dataset):
    path = dataset.path / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 3}))
    before = files(dataset.path)
    for change in (lambda: dataset.drop("x"), lambda: actstore.create(dataset.path, append=True)):
        with pytest.raises(ActstoreError, match="upgrade actstore"):
            change()
    assert files(dataset.path) == before
