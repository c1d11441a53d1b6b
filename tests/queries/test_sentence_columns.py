"""Columns of `sentences` in token expressions, against plain DuckDB with the join written out."""

import re

import numpy as np
import pyarrow as pa
import pytest

import actstore
from actstore import ActstoreError
from actstore.queries.selection.range_query import RangeQuery
from helpers import tiles
from helpers.oracle import assert_same


def joined(query):
    join = r"\1 (FROM \2 LEFT JOIN sentences USING (sentence_id))"
    return re.sub(r"(FROM|JOIN) (tokens|activations)\b", join, query)


NAMING = [
    "SELECT token_id, TEXT, c[1] FROM tokens WHERE good AND position = 0",
    "SELECT good, unit, corr(value, length(text)) FROM activations WHERE layer = 'u' GROUP BY ALL",
    "SELECT upper(text) AS text, avg(c[0]) FROM tokens t WHERE NOT t.good GROUP BY 1",
    "SELECT count(*) AS good FROM tokens WHERE good",
    "WITH t AS (SELECT * FROM tokens) SELECT good, max(u[0]) FROM t GROUP BY good",
    "SELECT label, good, sum(c[0]) FROM spans JOIN tokens ON token_id = last_token GROUP BY ALL",
    "SELECT text, unit, value FROM activations WHERE layer = 'u' AND value > 0 AND good "
    "QUALIFY row_number() OVER (PARTITION BY unit ORDER BY value DESC) <= 2",
    "SELECT text FROM tokens WHERE u[1] > 1",
]


@pytest.mark.parametrize("query", NAMING)
def test_a_column_of_sentences_is_that_of_the_join(data, query):
    data.check(query, joined(query))


@pytest.mark.parametrize("query", NAMING[-2:])
def test_also_where_an_index_finds_the_tokens(sparse_data, query):
    assert len(sparse_data.check(query, joined(query)))


@pytest.mark.parametrize(
    "query",
    [
        "SELECT * FROM tokens JOIN sentences USING (sentence_id) WHERE good AND position = 0",
        "SELECT count(*) FROM tokens NATURAL JOIN (SELECT 'NN' AS pos, 'x' AS text)",
        "SELECT text, (SELECT count(*) FROM tokens WHERE good) FROM sentences",
        "SELECT depth > 2 AS good, count(*) FROM tokens WHERE good GROUP BY good",
        "SELECT list_transform([depth], lambda good: good + 1), depth::text FROM tokens",
    ],
)
def test_a_query_that_is_valid_without_them_keeps_its_meaning(data, query):
    assert_same(data.ours(query), data.expected(query), ordered=False)


@pytest.mark.parametrize(
    ("items", "rest", "more"),
    [
        ("*", "tokens WHERE good", []),
        ("*, text", "tokens WHERE good", ["text"]),
        ("t.*, t.text", "tokens t JOIN sentences s ON s.good = t.good", ["text"]),
        ("*", "activations WHERE good AND layer = 'u' ORDER BY value DESC LIMIT 2", []),
    ],
)
def test_the_answers_star_has_only_the_tables_own_columns(data, items, rest, more):
    own = data.dataset.sql(f"FROM {rest.split()[0]} LIMIT 0").columns
    assert data.dataset.sql(f"SELECT {items} FROM {rest}").columns == own + more


def test_tasks_evaluate_them_for_their_own_rows(data, monkeypatch):
    ranges, evaluate = [], RangeQuery._evaluate
    monkeypatch.setattr(RangeQuery, "_evaluate", lambda *a: ranges.append(a[1]) or evaluate(*a))
    tiles.change(monkeypatch, described_rows=0, task_bytes=2000)
    query = "SELECT good, avg(c[0]) FROM tokens WHERE text LIKE '%1%' GROUP BY good"
    assert_same(data.ours(query), data.expected(joined(query)), ordered=False)
    assert ranges


def test_analyses_and_exports_take_them(data, tmp_path):
    ds, good = data.dataset, np.arange(150) // 6 % 3 == 0
    means = np.stack(ds.mean("u", by="good").to_pandas()["mean"])
    expected = [np.nanmean(data.layers["u"][rows], axis=0) for rows in (~good, good)]
    np.testing.assert_allclose(means, expected, atol=1e-6)
    actstore.export(ds.path, tmp_path / "u.npy", layers="u", where="good", progress=False)
    np.testing.assert_array_equal(np.load(tmp_path / "u.npy"), data.layers["u"][good])
    assert (ds.to_xarray("u", columns=["good", "pos"])["good"] == good).all()


def test_sentences_are_found_by_document_too_and_may_be_missing(tmp_path):
    tokens = {"document_id": [0, 0, 1, 1, 1], "sentence_id": [0, 1, 0, 1, None], "pos": [*"abcde"]}
    sentences = {
        "document_id": [1, 0, 0],
        "sentence_id": [0, 1, 0],
        "pos": [*"xyz"],
        "user": ["ann", "bo", "cy"],
        'a "b"': [1, 2, 3],
    }
    with actstore.create(tmp_path / "s") as writer:
        writer.append(tokens, {"c": np.eye(5)}, sentences=sentences)
    ds = actstore.open(tmp_path / "s").annotate({"n": 'a "b"'}, progress=False)
    found = ds.sql("SELECT pos, user, n FROM tokens ORDER BY token_id").to_arrow()
    users, numbers = ["cy", "bo", "ann", None, None], [3, 2, 1, None, None]
    assert found == pa.table({"pos": [*"abcde"], "user": users, "n": numbers})
    with pytest.raises(ActstoreError, match="Did you mean 'user'"):
        ds.sql("SELECT usr FROM tokens")
