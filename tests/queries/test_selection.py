"""Selections that tasks evaluate from a description, and summaries that hold no token."""

import cloudpickle
import dask
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import actstore
from actstore.common.resources import Resources
from actstore.queries.analyses.tally import Tally
from actstore.queries.engine.dask_graph import Graph
from actstore.queries.selection import shuffle
from actstore.queries.selection.range_query import RangeQuery
from helpers import tiles
from helpers.oracle import assert_same, run_query


def write(path, rows):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(rows, 4))
    values[rng.random(rows) < 0.05] = np.nan
    tokens = {
        "sentence_id": np.arange(rows) // 5,
        "word": rng.choice(["a", "A", "b", "", None], rows).tolist(),
        "n": pa.array(rng.integers(-3, 4, rows), mask=rng.random(rows) < 0.1),
        "y": pa.array(rng.normal(size=rows), mask=rng.random(rows) < 0.1),
    }
    with actstore.create(path) as writer:
        writer.append(tokens, {"c": values})
    return actstore.open(path).annotate({"pos": "CASE WHEN y > 0 THEN 'N' ELSE 'V' END"})


@pytest.fixture(scope="module")
def ds(tmp_path_factory, tiny_tiles):
    return write(tmp_path_factory.mktemp("selection") / "s", 300)


@pytest.fixture
def evaluated(monkeypatch):
    """Turns descriptions on, and lists how each range was then evaluated."""
    ways, evaluate = set(), RangeQuery._evaluate

    def noting(query, rows):
        ways.add("sql" if query.renames is None else "columns")
        return evaluate(query, rows)

    monkeypatch.setattr(RangeQuery, "_evaluate", noting)
    tiles.change(monkeypatch, described_rows=0, task_bytes=2000, bands_at_once=12)
    return ways


@pytest.mark.parametrize(
    ("way", "query"),
    [
        ("columns", "SELECT word, avg(c), count(*), sum(y) FROM tokens t GROUP BY t.word"),
        (
            "columns",
            "SELECT n::DOUBLE AS k, corr(c, sentence_id), corr(c, y) FROM tokens GROUP BY k",
        ),
        ("sql", "SELECT corr(c, y::FLOAT), corr(c, n::BOOLEAN::DOUBLE) FROM tokens"),
        ("columns", "SELECT pos, n, word, unit, avg(value) FROM activations GROUP BY ALL"),
        (
            "columns",
            "SELECT k, sum(c) FROM (SELECT c, pos AS word, word AS k FROM tokens) GROUP BY k",
        ),
        (
            "columns",
            "SELECT arg_max(word, c[2]), arg_min(n, c[0], 3) FROM tokens",
        ),
        ("sql", "SELECT word, avg(c) FROM (SELECT * REPLACE (pos AS word) FROM tokens) GROUP BY 1"),
        (
            "sql",
            "SELECT n, corr(c, y) FROM tokens WHERE word IN ('a', 'b', '', 'x', $w) GROUP BY n",
        ),
        ("sql", "SELECT 0.0::DOUBLE * n AS k, avg(c) FILTER (y > 0) FROM tokens GROUP BY k"),
        ("sql", "SELECT avg(c * y), arg_max(word, c[1]) FROM tokens WHERE token_id > 250"),
        ("sql", "SELECT unit, count(value) FROM activations WHERE n > 2 GROUP BY unit"),
        (
            None,
            "SELECT avg(c) FROM tokens GROUP BY word COLLATE nocase",
        ),
        (None, "SELECT avg(c) FROM tokens WHERE y > (SELECT avg(y) FROM tokens)"),
        (None, "SELECT corr(c, z) FROM (SELECT c, lag(y) OVER (ORDER BY token_id) z FROM tokens)"),
        (None, "SELECT avg(c) FROM (FROM tokens LIMIT 150)"),
        (None, "SELECT avg(c) FROM tokens WHERE random() < 2"),
    ],
)
def test_a_described_pass_equals_the_streamed_query(ds, evaluated, way, query):
    streamed = run_query(ds.path, query.replace("$w", "'A'"), pushdown=False)
    found = ds.sql(query, {"w": "A"} if "$w" in query else None).to_arrow()
    assert evaluated == {way} - {None}
    assert_same(found, streamed, ordered=False)


ANALYSES = {
    "ridge": lambda ds: ds.probe("c", "y", control_task=True),
    "logistic": lambda ds: ds.probe("c", "pos", where="n <> 0", tolerance=1e-10),
    "partial": lambda ds: ds.rank("c", "y", control=["word", "n", "pos"]),
    "auroc": lambda ds: ds.rank("c", "word", method="auroc", held_out="sentence_id > 40"),
    "histogram": lambda ds: ds.histogram("c", by="word", bins=3),
    "outliers": lambda ds: ds.outliers("c", k=3),
    "pca": lambda ds: ds.pca("c", 2, by="pos").points(colour="word"),
}


@pytest.mark.parametrize("name", ANALYSES)
def test_a_described_analysis_equals_the_stored_one(ds, evaluated, monkeypatch, name):
    found = ANALYSES[name](ds).to_pandas()
    assert evaluated
    tiles.change(monkeypatch, described_rows=10**9)
    pd.testing.assert_frame_equal(found, ANALYSES[name](ds).to_pandas())


def test_an_error_in_a_task_is_the_users(ds, evaluated):
    with pytest.raises(actstore.ActstoreError, match="To use text as a target, test it"):
        ds.sql("SELECT corr(c, word::DOUBLE) FROM tokens")
    with pytest.raises(actstore.ActstoreError, match="Could not convert string"):
        ds.probe("c", "word::INT")
    with pytest.raises(actstore.ActstoreError, match=r"is -?inf at token"):
        ds.rank("c", "1 / n")
    assert evaluated == {"sql"}


def test_a_task_does_not_grow_with_its_tokens(tmp_path, real_tiles, monkeypatch):
    sent, compute = [], Graph.compute

    def sending(graph, *arguments):
        content = cloudpickle.dumps(graph._tasks)
        sent.append(len(content))
        graph._tasks = cloudpickle.loads(content)
        return compute(graph, *arguments)

    monkeypatch.setattr(Graph, "compute", sending)
    monkeypatch.setitem(dask.config.config, "scheduler", "threads")  # a chosen one may be remote
    ds = write(tmp_path / "s", 100_000)
    ds.sql("SELECT word, corr(c, y) FROM tokens WHERE n > -3 GROUP BY word").to_arrow()
    ds.probe("c", "y"), ds.rank("c", "pos")
    query = "SELECT word, avg(c), count(c) FROM tokens GROUP BY word"
    assert_same(ds.sql(query).to_arrow(), run_query(ds.path, query, pushdown=False), ordered=False)
    assert len(sent) > 3 and max(sent) < 20_000  # the ids alone would take 800,000


def test_a_tally_merges_its_runs():
    rng = np.random.default_rng(0)
    values = np.where(rng.random(3000) < 0.5, 0.25, rng.normal(size=3000).round(2))
    tally = Tally(np.split(values, [0, 1, 700, 701, 2000]), Resources.parse(None))
    pieces = list(tally)
    distinct, counts = np.unique(values, return_counts=True)
    assert len(pieces) > 3
    assert np.array_equal(np.hstack(pieces), [distinct, counts])
    ranks = np.array([2999, 0, 1500, 17])
    assert np.array_equal(tally.at(ranks), np.sort(values)[ranks])
    assert np.array_equal(tally.at(ranks[1::2], distinct=True), distinct[ranks[1::2]])
    assert np.allclose(tally.quantiles([0, 0.1, 0.97]), np.quantile(values, [0, 0.1, 0.97]))


def test_a_shuffle_is_numpys_or_else_computed(monkeypatch):
    expected = np.random.default_rng(3).permutation(5000)
    assert np.array_equal(shuffle.Shuffle(5000, 3)[:], expected)
    monkeypatch.setattr(shuffle, "MOST_HELD", 0)
    order = shuffle.Shuffle(5000, 3)
    assert np.array_equal(np.sort(order[:]), np.arange(5000))
    assert np.array_equal(order[:][100:200], order[100:200])
    for other in np.arange(5000), np.roll(order[:], 1), shuffle.Shuffle(5000, 4)[:]:
        assert abs(np.corrcoef(order[:], other)[0, 1]) < 0.05
