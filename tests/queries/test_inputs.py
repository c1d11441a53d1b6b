"""Parameters, users' own tables, and queries that run side by side."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from actstore import ActstoreError
from helpers.oracle import assert_same


@pytest.mark.parametrize(
    ("query", "params", "expected"),
    [
        (
            "SELECT avg(c[?]), '?' FROM tokens WHERE word = ? AND depth > ? LIMIT ?",
            [np.int64(3), "it's", 0, 5],
            "SELECT avg(c[3]), '?' FROM tokens WHERE word = 'it''s' AND depth > 0",
        ),
        (
            "SELECT unit, count_if(value > $Bar) FROM activations WHERE layer = $layer GROUP BY 1",
            {"bar": 0.1, "layer": "c"},
            "SELECT unit, count_if(value > 1e-1) FROM activations WHERE layer = 'c' GROUP BY 1",
        ),
        (
            "SELECT list_dot_product(u, $v), (u - $v)[1], c[$k:][0] FROM tokens",
            {"v": np.array([1, 2, 0, 0], np.float32), "k": 4},
            "SELECT u[0]::DOUBLE + 2e0 * u[1], u[1] - 2e0, c[4] FROM tokens",
        ),
        ("SELECT count(*) FROM tokens WHERE word = ?", ["' OR true --"], "SELECT 0"),
    ],
)
def test_parameters(data, query, params, expected):
    assert_same(data.dataset.sql(query, params).to_arrow(), data.expected(expected), ordered=False)


@pytest.mark.parametrize(
    "kind", [dict, pd.DataFrame, pa.table, lambda d: pd.DataFrame(d).set_index("word")]
)
def test_joining_a_users_table(data, kind):
    lexicon = kind({"word": ["cat", "sat"], "c": [[10, 20], [30, 40]]})
    query = "SELECT l.c[1], avg(t.c[1]) FROM tokens t JOIN lexicon l USING (word) GROUP BY 1"
    expected = """SELECT if(word = 'cat', 10, 30), avg(c[1]) FROM tokens
        WHERE word IN ('cat', 'sat') GROUP BY 1"""
    result = data.dataset.sql(query, tables={"lexicon": lexicon})
    assert_same(result.to_arrow(), data.expected(expected), ordered=False)


def test_joining_a_result(data):
    best = data.dataset.sql("SELECT 5 AS unit")
    result = data.dataset.sql("SELECT h[unit] FROM tokens, best", tables={"best": best})
    assert_same(result.to_arrow(), data.expected("SELECT h[5] FROM tokens"), ordered=False)


def test_a_results_vectors_still_count_from_0(data):
    means = data.dataset.mean("u", by="pos")
    for table in (means, means.to_arrow()):
        result = data.dataset.sql("SELECT pos, mean[0] FROM m", tables={"m": table}).to_arrow()
        assert_same(result, data.expected("SELECT pos, avg(u[0]) FROM tokens GROUP BY pos"), False)


def test_mistakes(data):
    frame = pd.DataFrame({"a": [1]})  # noqa: F841
    mistakes = {
        "is taken": lambda: data.dataset.sql("SELECT 1", tables={"Tokens": {"a": [1]}}),
        "cannot be read": lambda: data.dataset.sql("SELECT 1", tables={"t": 5}),
        "does not exist": lambda: data.dataset.sql("FROM frame"),
        "must be a list": lambda: data.dataset.sql("SELECT ?", "the"),
        "was given": lambda: data.dataset.sql("SELECT $a", {"b": 1}),
        "0 statements": lambda: data.dataset.sql("-- nothing"),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(ActstoreError, match=message):
            mistake()


def test_a_random_filter_is_drawn_once(data):
    query = """SELECT random() < 0.5, count(*) = count(h[0]) FROM tokens
        WHERE random() < 0.5 AND h IS NOT NULL GROUP BY 1"""
    assert data.dataset.sql(query).to_arrow()[1].to_pylist() == [True, True]
    query = """WITH s AS MATERIALIZED (FROM tokens USING SAMPLE 20)
        SELECT (SELECT max(h[0]) FROM s) = (SELECT max(h[0] + 0) FROM s) FROM range(1)"""
    assert all(data.dataset.sql(query).to_arrow()[0][0].as_py() for _ in range(5))


def test_threads_do_not_share_state(data, half_data):
    def first(fixture):
        return fixture.dataset.sql("SELECT min(c[0]), min(c[0] + 0) FROM tokens").to_pandas()

    fixtures = [data, half_data] * 6
    with ThreadPoolExecutor(4) as pool:
        for fixture, found in zip(fixtures, pool.map(first, fixtures), strict=True):
            assert found.iloc[0].tolist() == [np.nanmin(fixture.layers["c"][:, 0])] * 2
