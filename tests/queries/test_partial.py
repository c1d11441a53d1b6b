"""Layers for some tokens, against full layers that are missing at the others."""

import functools
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray
from numpy.testing import assert_array_equal

import actstore
from actstore import ActstoreError
from actstore._explorer.handlers import HANDLERS
from actstore._explorer.worker import answer
from actstore.queries.vectors.evaluator import Evaluator
from actstore.queries.vectors.sources import LayerSource
from actstore.store.io.cache import cache
from helpers.models import layer
from helpers.oracle import Fixture, as_sparse, assert_same
from helpers.stores import flip

ROWS, UNITS = 150, 5
_random = np.random.default_rng(0)
HELD = np.flatnonzero((_random.random(ROWS) < 0.4) & (np.arange(ROWS) // 30 != 2))
VALUES = np.full((ROWS, UNITS), np.nan, np.float32)
VALUES[HELD] = _random.normal(size=(len(HELD), UNITS)).clip(0)
VALUES[HELD[3], 1] = np.nan
TOKENS = {
    "sentence_id": np.arange(ROWS) // 3,
    "word": _random.choice(list("abc"), ROWS),
    "depth": _random.integers(0, 4, ROWS),
}


def write(path, partial=True):
    """A store with the dense layer x and, where x is whole, the sparse layer f."""
    with actstore.create(path) as writer:
        writer.append(TOKENS, {} if partial else {"x": VALUES})
    dataset = actstore.open(path)
    if partial:
        ids = HELD[::-1]
        dataset.add_layer("x", pd.DataFrame({"token_id": ids, "v": list(VALUES[ids])}))
    return dataset.derive("f", as_sparse, "x")


def with_sparse_gaps(values):
    return np.where(np.isnan(values).any(axis=1, keepdims=True), np.nan, values)


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("twins")
    return write(folder / "partial"), write(folder / "full", partial=False)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("cases") / "s.acts"
    return Fixture(path, zeros=0.3, sparse="u", partial="cu")


@pytest.mark.parametrize(
    "query",
    [
        "SELECT pos, count(*), count(c[0]), sum(u[1]), median(c[3]) FROM tokens GROUP BY pos",
        "SELECT layer, unit, count(*), count(value), corr(value, depth) FROM activations "
        "GROUP BY ALL",
        "SELECT layer, unit, avg(coalesce(value, depth)), count_if(value IS NULL) "
        "FROM activations GROUP BY ALL",
        "SELECT token_id, c, u, list_sum(c), list_max(u), c[5], u[1] FROM tokens",
        "SELECT token_id, word FROM tokens WHERE u[2] > 0 AND c IS NULL",
        "SELECT layer, unit, token_id, value FROM activations WHERE value > 1",
        "SELECT layer, unit, token_id FROM activations WHERE value < 0.1 AND unit < 2",
        "SELECT layer, token_id FROM activations WHERE coalesce(value, 9) > 1 AND unit = 1",
    ],
)
def test_sql_agrees_with_duckdb(data, large_tasks, query):
    data.check(query)


def test_a_token_that_is_not_held_keeps_its_other_inputs(twins):
    mean = "(SELECT avg(x) FROM tokens)"
    query = f"""SELECT token_id, list_count(x), list_sum(x * {mean}),
        list_max(CASE WHEN depth > 1 THEN x ELSE {mean} * token_id END) FROM tokens"""
    assert_same(*(ds.sql(query).to_arrow() for ds in twins), ordered=False)


ANALYSES = {
    "mean": lambda ds: ds.mean("f", by="word", threshold=0.5),
    "rank": lambda ds: ds.rank("*", "depth", control="word"),
    "top_tokens": lambda ds: ds.top_tokens("f", [2], k=40, smallest=True),
    "pca": lambda ds: ds.pca("x"),
    "cka": lambda ds: ds.cka("*"),
    "probe": lambda ds: ds.probe("x", "depth"),
    "correlate": lambda ds: ds.correlate("x", "depth", by="word"),
    "auroc": lambda ds: ds.rank("*", "depth > 1", method="auroc"),
    "histogram": lambda ds: ds.histogram("*", [1], bins=4),
    "nearest_tokens": lambda ds: ds.nearest_tokens("x", HELD[0]),
    "trace": lambda ds: ds.trace(["x[1]", "f[0]"]),
    "units": lambda ds: ds.sql("FROM units"),
}


@pytest.mark.parametrize("name", ANALYSES)
def test_analyses_are_those_of_the_full_layer(twins, large_tasks, name):
    found, expected = (ANALYSES[name](ds).to_arrow() for ds in twins)
    assert found.schema == expected.schema and len(found)
    assert_same(found, expected, ordered=False)


@pytest.mark.parametrize("name", ["extremes", "density", "sentence", "active"])
def test_the_explorer_shows_what_it_would_of_the_full_layer(twins, large_tasks, name):
    asked = {"layer": "f", "unit": "2", "token": str(HELD[0]), "units": "x[1], f[2]"}
    bodies = (answer(HANDLERS[name], ds, asked).body for ds in twins)
    replies = (json.loads(body, parse_float=lambda text: round(float(text), 6)) for body in bodies)
    found, expected = (
        [row for step in reply.values() if isinstance(step, dict) for row in step["rows"]]
        for reply in replies
    )
    assert found and found == expected


def test_only_held_tokens_are_stored_and_read(twins, tiles_read):
    dataset = twins[0]
    info = dataset.info()
    assert info["format_version"] == 2
    assert [each["tokens"] for each in info["layers"].values()] == [len(HELD)] * 2
    assert info["layers"]["x"]["bytes"] == len(HELD) * UNITS * 4
    dataset.sql("SELECT avg(x), sum(x * depth) FROM tokens WHERE token_id BETWEEN 60 AND 89")
    assert not tiles_read
    dataset.sql("SELECT avg(x) FROM tokens")
    assert len(tiles_read) == -(-len(HELD) // 8) * 2


def test_streamed_queries_do_no_work_for_other_tokens(twins, monkeypatch):
    seen, lists, folds = [], LayerSource.lists, Evaluator.folds
    monkeypatch.setattr(
        LayerSource, "lists", lambda s, rows, units: seen.append(len(rows)) or lists(s, rows, units)
    )
    monkeypatch.setattr(Evaluator, "folds", lambda e, at: seen.append(at.shape[1]) or folds(e, at))
    for query in (
        "SELECT list_sum(x) FROM tokens",
        "SELECT token_id FROM activations WHERE layer = 'x' AND value < 1",
    ):
        seen.clear()
        twins[0].sql(query).to_arrow()
        assert 0 < max(seen) <= len(HELD) + 1


def test_it_leaves_the_store_as_the_full_layer_does(twins, tmp_path, web):
    dataset, full = twins
    assert_array_equal(dataset.to_xarray()["x"], VALUES)
    for number, ds in enumerate(twins):
        actstore.export(ds, tmp_path / f"{number}.parquet")
    assert pd.read_parquet(tmp_path / "0.parquet").to_json() == (
        pd.read_parquet(tmp_path / "1.parquet").to_json()
    )
    (batch,), (expected,) = (list(ds.batches("x", batch_size=ROWS)) for ds in twins)
    assert_array_equal(batch["token_id"], expected["token_id"])
    assert_array_equal(batch["x"], VALUES[batch["token_id"]])

    actstore.copy(dataset, tmp_path / "whole", compress=True)
    remote = actstore.open(f"{web.url}/whole")
    assert_same(*(ds.sql("FROM units").to_arrow() for ds in (remote, full)), ordered=False)
    for name, first, stop in ("some", 12, 120), ("none", 60, 90):
        where = f"token_id >= {first} AND token_id < {stop}"
        copy = actstore.copy(remote, tmp_path / name, where=where, units=[0, 3], dtype="float16")
        for values, stored in (VALUES, "x"), (with_sparse_gaps(VALUES), "f"):
            assert_array_equal(layer(copy, stored), values[first:stop, [0, 3]].astype(np.float16))
        assert actstore.verify(copy).ok


def test_the_recipe_reads_it(twins):
    page = (Path(__file__).parents[2] / "docs" / "format.md").read_text()
    (code,) = (b for b in re.findall(r"(?s)```python\n(.*?)```", page) if "def read_partial" in b)
    exec(code, names := {})
    ids, values = names["read_partial"](twins[0].path, "x")
    assert_array_equal(ids, HELD)
    assert_array_equal(values, VALUES[HELD])
    assert xarray.open_zarr(f"{twins[0].path}/layers.zarr")["x"].shape == values.shape


def test_it_follows_changes_to_the_store(tmp_path):
    dataset = write(tmp_path / "s.acts")
    with actstore.create(dataset.path, append=True) as writer:
        more = {**TOKENS, "sentence_id": TOKENS["sentence_id"] + ROWS}
        writer.append(more, {"x": VALUES, "f": as_sparse(with_sparse_gaps(VALUES))})
    dataset.rename("x", "y").derive("sum", lambda y: y.sum(axis=1), "y")
    dataset.add_layer("twice", dataset.sql("SELECT token_id, word, y * 2 FROM tokens"))
    both = np.concatenate([VALUES, VALUES])
    assert_array_equal(layer(dataset, "twice"), both * 2)
    assert_array_equal(layer(dataset, "f"), with_sparse_gaps(both))
    assert_array_equal(dataset.sql("SELECT sum FROM tokens").to_arrow()[0], both.sum(axis=1))
    assert dataset.info()["layers"]["twice"]["tokens"] == 2 * len(HELD)
    assert actstore.verify(dataset).ok
    assert not (dataset.drop("y").path / "layers.zarr" / "y").exists()


def test_damage_is_found_and_placed(tmp_path):
    dataset = write(tmp_path / "s.acts").drop("f")
    folder = dataset.path / "layers.zarr" / "x"
    flip(folder / "c" / "0" / "0", 70)
    (fault,) = actstore.verify(dataset).damage
    assert (fault.first_token, fault.last_token) == (HELD[0], HELD[7])
    flip(folder / "token_ids", 8)
    cache.reset()
    assert actstore.verify(dataset).damage[0].file == "layers.zarr/x/token_ids"
    with pytest.raises(ActstoreError, match=r"token_ids.* fails its checksum"):
        dataset.mean("x")


@pytest.mark.parametrize(
    "columns, message",
    [
        ({"a": [[1.0], [2.0]], "b": [[1.0], [2.0]]}, "several columns of vectors: a, b"),
        ({"a": [[1.0], [2.0, 3.0]]}, "vectors of 1 and of 2 units"),
        ({"a": [1.0, 2.0], "word": ["x", "y"]}, "string values in word"),
        ({"a": [[1.0], [np.inf]]}, "inf at token 9, unit 0"),
        ({"token_id": [4, 4], "a": [[1.0], [2.0]]}, "several rows for token_id 4"),
    ],
)
def test_tables_that_are_no_layer_are_refused(twins, columns, message):
    with pytest.raises(ActstoreError, match=message):
        twins[0].add_layer("bad", pa.table({"token_id": [4, 9], **columns}))


def test_an_answer_of_mostly_zeros_or_nulls_is_not_held(twins, monkeypatch):
    monkeypatch.setattr("actstore._results.result.HELD_BYTES", 0)
    monkeypatch.setattr("actstore.queries.sql.run.answer.MAX_BATCH_ROWS", 20)
    monkeypatch.setattr("actstore.queries.sql.run.answer_size.LARGE_RESULT", 0)

    def answer_to(query, dataset=twins[0]):
        result = dataset.sql(query, [0])
        *arguments, _ = result._check_size.args
        result._check_size = functools.partial(result._check_size.func, *arguments, 1000)
        return result

    everything = answer_to("SELECT * FROM tokens WHERE depth >= ?; -- all")
    with pytest.raises(ActstoreError, match="FROM activations WHERE layer = 'f' AND value <> 0"):
        everything.to_pandas()
    assert len(pa.table(everything)) == ROWS  # a stream holds nothing
    assert len(answer_to("SELECT f FROM tokens WHERE depth >= ? LIMIT 30")) == 30
    query = "SELECT x FROM tokens WHERE depth >= ?"
    with pytest.raises(ActstoreError, match=r"WHERE x\[0\] IS NOT NULL"):
        answer_to(query).to_arrow()
    assert len(answer_to(f"{query} AND x[0] IS NOT NULL")) == len(HELD)
    assert len(answer_to(query, twins[1])) == ROWS
