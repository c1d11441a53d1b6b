"""Queries on sparse layers, against dense layers with the same values."""

import re

import cloudpickle
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import actstore
from actstore import ActstoreError
from actstore.queries.engine import unit_job
from actstore.queries.engine.dask_graph import Graph
from actstore.queries.sql.run import steps
from actstore.store.layers.sparse.layer import SparseLayer
from actstore.store.layers.sparse.shard import SparseShard
from helpers import tiles
from helpers.oracle import as_sparse, assert_same
from helpers.oracle import rows as rows_of

ROWS, UNITS = 120, 40
LARGE, CONSTANT, DEAD, GAPS = range(4)


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    """Two stores with the same layer f, sparse and dense, and its values."""
    rng, ids = np.random.default_rng(0), np.arange(ROWS)
    values = rng.normal(1, 1, (ROWS, UNITS)) * (rng.random((ROWS, UNITS)) < 0.15)
    values[:, LARGE], values[:, CONSTANT], values[:, DEAD] = rng.normal(1e4, 1, ROWS), 0.1, 0
    values[[9, 50]] = values[ids % 30 == 7, GAPS] = np.nan
    tokens = {
        "sentence_id": ids // 4,
        "word": rng.choice(list("abcde"), ROWS),
        "depth": rng.integers(0, 4, ROWS),
        "time": 1e9 + rng.normal(size=ROWS),
    }
    folder, values = tmp_path_factory.mktemp("twins"), values.astype(np.float32)
    for name, layer in ("sparse", as_sparse(values)), ("dense", values):
        with actstore.create(folder / name) as writer:
            writer.append(tokens, {"f": layer})
    return actstore.open(folder / "sparse"), actstore.open(folder / "dense"), values


ANALYSES = {
    "correlate": lambda ds: ds.correlate("f", "depth", by="word"),
    "mean": lambda ds: ds.mean("f", by="word", threshold=0.5),
    "pearson": lambda ds: ds.rank("f", "depth"),
    "mean_difference": lambda ds: ds.rank("f", "word"),
    "auroc": lambda ds: ds.rank("f", "depth > 1", method="auroc", bins=8),
    "histogram": lambda ds: ds.histogram("f", units=range(20), by="word", bins=5),
    "quantisation": lambda ds: ds.quantisation("f"),
    "dead_units": lambda ds: ds.dead_units("f", max_rate=0.1),
    "outliers": lambda ds: ds.outliers("f"),
    "top_tokens": lambda ds: ds.top_tokens("f", k=25),
    "bottom_of_a_few": lambda ds: ds.top_tokens("f", [CONSTANT, DEAD, GAPS, 9], smallest=True),
    "nearest_tokens": lambda ds: ds.nearest_tokens("f", 3),
    "neighbours": lambda ds: ds.neighbours("f", "a", min_count=1),
    "pca": lambda ds: ds.pca("f", by="word"),
    "profile": lambda ds: ds.profile("f[5]", "depth"),
    "ties": lambda ds: ds.sql(
        "SELECT arg_min(token_id, abs(f), 3), arg_max(word, f > 9) FROM tokens"
    ),
    "all_values": lambda ds: ds.sql("FROM activations WHERE token_id < 11 AND unit <> 5"),
}


@pytest.mark.parametrize("name", ANALYSES)
def test_analyses_are_those_of_the_dense_layer(twins, large_tasks, name):
    found, expected = (ANALYSES[name](ds).to_arrow() for ds in twins[:2])
    assert found.schema == expected.schema and len(found)
    assert_same(found, expected, ordered=False)


def test_large_means_lose_no_precision(twins, large_tasks):
    ds, _, values = twins
    time = ds.sql("SELECT time FROM tokens").to_arrow()[0].to_numpy() - 1e9
    query = "SELECT var_pop(f), covar_pop(f, time), regr_syy(time, f) FROM tokens"
    for unit, *found in zip(range(UNITS), *ds.sql(query).to_pandas().iloc[0], strict=True):
        known = ~np.isnan(values[:, unit])
        (xx, xy), (_, yy) = np.cov(values[known, unit].astype(float), time[known], bias=True)
        if unit in (CONSTANT, DEAD):
            assert found[:2] == [0, 0]
        else:  # means of 1e9 are rounded to 1e-7 before they are merged
            assert_allclose(found[0], xx, rtol=1e-10)
            assert_allclose(found[1:], [xy, yy * known.sum()], rtol=1e-6, atol=1e-7)


def test_a_target_that_varies_only_in_a_units_gaps_is_constant_for_it(twins, large_tasks):
    target = "if(token_id % 30 = 7, time, 0.1)"
    query = f"SELECT regr_syy({target}, f), corr(f, {target}) FROM tokens WHERE token_id >= 7"
    squares, r = twins[0].sql(query).to_pandas().iloc[0]
    assert squares[GAPS] == 0 and np.isnan(r[GAPS]) and squares[GAPS + 1] > 1e18


@pytest.mark.parametrize(
    ("query", "reads_tiles"),
    [
        ("SELECT count_if(f > 0), max(f), median(f), var_pop(f * f) FROM tokens", True),
        ("SELECT count(*) FROM activations WHERE value > 0", True),
        ("SELECT max(list_sum(abs(f))), mode(top_unit(f)) FROM tokens WHERE token_id < 7", True),
        ("SELECT corr(f[17], depth) FROM tokens", False),
        ("SELECT word, f[17] FROM tokens WHERE f[17] > 0", False),
        ("SELECT word FROM activations WHERE unit = 17 ORDER BY value DESC LIMIT 3", False),
        ("SELECT word FROM tokens ORDER BY f[17] DESC LIMIT 3", False),
    ],
)
def test_no_zeros_are_made(twins, monkeypatch, query, reads_tiles):
    tiles.change(monkeypatch, task_bytes=1 << 20, bands_at_once=64)
    expected, read, tile = twins[1].sql(query).to_arrow(), [], SparseShard.tile
    monkeypatch.setattr(SparseLayer, "read", None)
    monkeypatch.setattr(SparseShard, "tile", lambda *given: read.append(1) or tile(*given))
    assert_same(twins[0].sql(query).to_arrow(), expected, ordered=False)
    assert bool(read) == reads_tiles


@pytest.mark.parametrize("name", ["outliers", "nearest_tokens"])
def test_norms_and_cosines_make_no_zeros_but_of_the_tokens_shown(twins, monkeypatch, name):
    made, read = [], SparseLayer.read
    monkeypatch.setattr(SparseLayer, "read", lambda *given: made.extend(given[1]) or read(*given))
    ANALYSES[name](twins[0])
    assert 0 < len(made) <= 10


@pytest.mark.parametrize("method", ["pearson", "mean_difference", "auroc", "overlap", "f1"])
def test_scores_are_the_same_a_few_units_at_a_time(twins, large_tasks, monkeypatch, method):
    expected = twins[1].rank("f", "depth > 1", method=method).to_arrow()
    monkeypatch.setattr(unit_job, "SUMMARY_VALUES", 700 if method in ("pearson", "f1") else 1)
    found = twins[0].rank("f", "depth > 1", method=method).to_arrow()
    assert_same(found, expected, ordered=False)


@pytest.mark.parametrize(
    "query", ["avg(f) FROM tokens WHERE token_id > 70", "avg(f[17]) FROM tokens"]
)
def test_explain_gives_the_bytes_that_are_read(twins, monkeypatch, query):
    (plan,) = twins[0].sql(f"EXPLAIN SELECT {query}").to_arrow().to_pylist()
    tiles.change(monkeypatch, task_bytes=1 << 20, bands_at_once=64)
    sizes = []

    def counting(method):
        def call(shard, chunks):
            sizes.extend(np.diff(shard.contents.offsets)[np.atleast_1d(chunks)])
            return method(shard, chunks)

        return call

    for name in ("tile", "entries"):
        monkeypatch.setattr(SparseShard, name, counting(getattr(SparseShard, name)))
    twins[0].sql(f"SELECT {query}")
    assert (plan["tiles"], plan["bytes"], plan["exact"]) == (len(sizes), sum(sizes), True)


def test_entries_of_many_groups_are_left_to_duckdb(twins, monkeypatch):
    monkeypatch.setattr(steps, "FEW_PAIRS", 0)
    query = "SELECT {}, unit, sum(value) FROM activations WHERE value <> 0 GROUP BY ALL"
    for key, step in ("word", "pushed down"), ("sentence_id", "streamed"):
        found, expected = (ds.sql(query.format(key)).to_arrow() for ds in twins[:2])
        assert_same(found, expected, ordered=False)
        assert twins[0].sql(f"EXPLAIN {query.format(key)}").to_arrow()["step"][0].as_py() == step


def test_the_histogram_of_one_unit_does_not_carry_edges_for_all(tmp_path, real_tiles, monkeypatch):
    with actstore.create(tmp_path / "s") as writer:
        writer.append({"n": range(4)}, {"f": scipy.sparse.eye_array(4, 20_000, format="csr")})
    sent, compute = [], Graph.compute

    def sending(graph, *arguments):
        sent.append(len(cloudpickle.dumps(graph._tasks)))
        return compute(graph, *arguments)

    monkeypatch.setattr(Graph, "compute", sending)
    found = actstore.open(tmp_path / "s").histogram("f", [2, 9], bins=2).to_arrow()
    assert found["n"].to_pylist() == [3, 1, 0, 4] and max(sent) < 20_000


def test_answers_that_are_too_large_are_refused_with_a_way_to_ask(
    tmp_path, real_tiles, monkeypatch
):
    rows, units = 5000, 32_768
    with actstore.create(tmp_path / "s") as writer:
        words = np.arange(rows).astype(str)
        tokens = {"word": words, "sentence_id": np.arange(rows)}
        writer.append(tokens, {"f": scipy.sparse.eye_array(rows, units, format="csr")})
    ds = actstore.open(tmp_path / "s", memory_limit="1GB")
    with pytest.raises(ActstoreError, match="5,000 groups and 32,768 units") as raised:
        ds.mean("f", by="word")
    found = ds.sql(re.search(r"SELECT .* GROUP BY ALL", str(raised.value))[0]).to_arrow()
    assert sorted(rows_of(found)) == sorted((str(row), row, 1) for row in range(rows))
    with pytest.raises(ActstoreError, match="those that fire with unit 0: SELECT"):
        ds.pca("f")
    with pytest.raises(ActstoreError, match="4,000 tokens for each of 32,768 units") as raised:
        ds.top_tokens("f", k=4000)
    assert len(ds.sql(re.search("SELECT .*", str(raised.value))[0])) == rows
    monkeypatch.setattr(SparseLayer, "read", None)  # these stop before any pass
    for call in (ds.cka, lambda f: ds.match_units(f, f), lambda f: ds.probe(f, "word < '3'")):
        with pytest.raises(ActstoreError, match="a probe takes the best few with k="):
            call("f")
