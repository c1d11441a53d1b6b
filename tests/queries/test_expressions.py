"""Compiled vector expressions, against the streamed ones and against plain DuckDB.

ACTSTORE_SEEDS=100000 tries that many random queries.
"""

import gc
import math
import os
import random

import duckdb
import numpy as np
import pytest
from numpy.testing import assert_allclose

import actstore
from actstore import ActstoreError
from actstore.queries.vectors.compiler import cached_kernel
from helpers import expressions
from helpers.oracle import assert_same, run_query

SEEDS = int(os.getenv("ACTSTORE_SEEDS", "200"))


def answer(run, *arguments):
    try:
        return run(*arguments)
    except (ActstoreError, duckdb.Error):
        return None


def compare(data, seed):
    """Where DuckDB fails, as on the root of a negative number, we may fail too.

    Returns whether there were two answers to compare.
    """
    ours, theirs = expressions.query(random.Random(seed))
    expected, found = answer(data.expected, theirs), answer(data.ours, ours)
    if expected is not None and found is not None:
        assert_same(found, expected, False, ours, nan_is_null=True)
    elif (expected is None) != (found is None):
        streamed = answer(data.ours, ours, False)
        assert (streamed is None) == (found is None), ours
    return expected is not None and found is not None


@pytest.mark.parametrize("first", range(0, SEEDS, 10))
def test_random_queries(data, half_data, large_tasks, first):
    seeds = range(first, first + 10)
    assert sum(compare(half_data if seed % 3 == 0 else data, seed) for seed in seeds) > 3


def test_random_queries_of_sparse_layers(sparse_data, large_tasks):
    assert sum(compare(sparse_data, seed) for seed in range(10)) > 3


@pytest.fixture
def wide(tmp_path, real_tiles):
    """Two strips, which end in the middle of the processor's vectors."""
    rng = np.random.default_rng(0)
    c, h = rng.normal(size=(2, 5000, 150)).astype(np.float32)
    c[7] = np.nan
    with actstore.create(tmp_path / "s") as writer:
        writer.append({"sentence_id": np.arange(5000) // 10}, {"c": c, "h": h})
    return actstore.open(tmp_path / "s"), c, h


def test_numbers_of_wide_rows(wide):
    ds, c, h = wide
    direction, x, y = np.linspace(-1, 1, 150), c.astype(float), h.astype(float)
    norms = np.linalg.norm(x, axis=1), np.linalg.norm(y, axis=1)
    expected = {
        "list_dot_product(c, $d)": x @ direction,
        "sqrt(list_sum(c * c))": norms[0],
        "list_cosine_similarity(c, h)": (x * y).sum(axis=1) / norms[0] / norms[1],
        "c <-> h": np.linalg.norm(x - y, axis=1),
        "top_unit(round(c))": np.where(np.isnan(c[:, 0]), np.nan, c.round().argmax(axis=1)),
        "list_min(c[3:140] - h[10:147])": (c[:, 3:140] - h[:, 10:147]).min(axis=1),
        "list_sum(c - lag(h) OVER (ORDER BY token_id))": np.r_[
            np.nan, (c[1:] - h[:-1]).sum(1, float)
        ],
        "list_max(c - (SELECT avg(h) FROM tokens))": (x - y.mean(axis=0)).max(axis=1),
    }
    query = f"SELECT {', '.join(expected)} FROM tokens ORDER BY token_id"
    found = ds.sql(query, {"d": direction}).to_pandas()
    for column, values in zip(found, expected.values(), strict=True):
        assert_allclose(found[column].astype(float), values, rtol=1e-6, atol=1e-9, err_msg=column)
    plan = ds.sql(f"EXPLAIN {query}", {"d": direction}).to_pandas()
    assert plan.detail[plan.step == "streamed"].str.startswith("compiled").all()


@pytest.mark.parametrize(
    "number",
    [
        "list_sum(c)",
        "list_avg(c * c - c)",
        "list_sum(c * c * 0::FLOAT)",
        "list_sum(abs(c) * nullif(token_id, 0))",
        "list_sum(1 / (c * c))",
        "list_avg((c > 0)::FLOAT)",
        "list_sum(c::DOUBLE * 1e140 * 1e140)",
        "list_count(c * 1)",
    ],
)
def test_sums_notice_gaps_and_overflows_in_some_rows(tmp_path, real_tiles, number):
    c = np.random.default_rng(0).normal(size=(9, 20)).astype(np.float32)
    c[1], c[3, 4], c[4, 18], c[6, 2], c[7, 19] = np.nan, np.nan, np.nan, 1e30, -1e30
    with actstore.create(tmp_path / "s") as writer:
        writer.append({}, {"c": c})
    ds, query = actstore.open(tmp_path / "s"), f"SELECT {number} FROM tokens ORDER BY token_id"
    found, expected = ds.sql(query).to_arrow()[0], run_query(ds.path, query, False)[0]
    assert found.is_null() == expected.is_null()
    assert_allclose(found, expected, rtol=1e-6)
    assert ds.sql(f"EXPLAIN {query}").to_pandas().detail[0].startswith("compiled")


def test_aggregates_of_wide_rows(wide):
    ds, c, h = wide
    steps = np.diff(c.reshape(500, 10, 150), axis=1).reshape(-1, 150)
    whole = np.delete(np.arange(5000), 7)
    expected = {
        "avg(c - h)": np.nanmean(c - h, axis=0, dtype=float),
        "avg(greatest(c, 0))": np.nanmean(np.maximum(c, 0), axis=0, dtype=float),
        "avg(step)": np.nanmean(steps, axis=0, dtype=float),
        "corr(c, h)": [np.corrcoef(c[whole, u], h[whole, u])[0, 1] for u in range(150)],
        "median(c[100:150] * 1e0 / 3)": np.nanmedian(c[:, 100:].astype(float) / 3, axis=0),
        "max(h - (SELECT avg(h) FROM tokens))": h.max(axis=0) - h.mean(axis=0, dtype=float),
    }
    query = f"""SELECT {", ".join(expected)} FROM (
        SELECT *, c - lag(c) OVER (PARTITION BY sentence_id ORDER BY token_id) AS step FROM tokens
    )"""
    found = ds.sql(query).to_pandas()
    for column, values in zip(found, expected.values(), strict=True):
        assert_allclose(found[column][0], values, rtol=1e-9, atol=1e-12, err_msg=column)
    assert set(ds.sql(f"EXPLAIN {query}").to_pandas().step) == {"pushed down"}


def test_other_constants_use_the_same_code(wide):
    ds, _, h = wide
    ds.sql("SELECT max(list_sum(h * ?)) FROM tokens", [0.5])
    compiled = cached_kernel.cache_info().misses
    found = ds.sql("SELECT max(list_sum(h * ?)) FROM tokens", [3.0]).to_pandas().iloc[0, 0]
    assert found == pytest.approx(3 * h.sum(axis=1, dtype=float).max())
    assert cached_kernel.cache_info().misses == compiled


@pytest.mark.parametrize("function", ["exp", "tanh"])
def test_our_exponential_is_as_exact_as_the_c_librarys(tmp_path, real_tiles, function):
    sizes = np.geomspace(1e-30, 300, 500)
    values = np.concatenate([[0, -700, -745, -1e30], sizes, -sizes]).astype(np.float32)
    with actstore.create(tmp_path / "s") as writer:
        writer.append({}, {"c": values[None]})
    ds, query = actstore.open(tmp_path / "s"), f"SELECT max({function}(c)) FROM tokens"
    expected = [getattr(math, function)(value) for value in values.tolist()]
    before = cached_kernel.cache_info()
    assert_allclose(ds.sql(query).to_pandas().iloc[0, 0], expected, rtol=7e-16)
    assert cached_kernel.cache_info() != before


def test_a_program_reads_a_compressed_store_over_http(data, web, tmp_path):
    actstore.copy(data.dataset, tmp_path / "s", compress=True, progress=False)
    query = "SELECT avg(c - h), max(list_cosine_similarity(h[0:4], u)) FROM tokens"
    found = actstore.open(f"{web.url}/s").sql(query).to_arrow()
    assert_same(found, data.ours(query, pushdown=False), ordered=True)


SIGNS = "(SELECT sign(u) AS d, u + 1 AS e, token_id FROM tokens)"
SCALED = "(SELECT token_id, [1, 2, 3, 4, 5, 6, 7] * h AS d FROM tokens WHERE depth = 0)"


@pytest.mark.parametrize(
    "query",
    [
        f"SELECT avg(coalesce(d, h)) FROM tokens LEFT JOIN {SCALED} USING (token_id)",
        f"SELECT DISTINCT * LIKE 'd%' FROM {SIGNS}",
        f"SELECT DISTINCT COLUMNS('^d$') FROM {SIGNS}",
        f"SELECT count(*) FILTER (d = e) FROM {SIGNS}",
        f"SELECT d[0], count(*) FROM {SIGNS} GROUP BY d",
        f"SELECT list_sum(x) FROM {SIGNS} AS renamed(x)",
        f"WITH t AS {SIGNS} SELECT DISTINCT * FROM t a JOIN t b USING (token_id)",
        f"WITH t AS {SIGNS} SELECT avg(a.d * b.e) FROM t a JOIN t b USING (token_id)",
        "SELECT sum(d) FROM (SELECT unnest({a: 1, b: 2}), h * 2 d FROM tokens ORDER BY 3 LIMIT 1)",
        "SELECT list_sum(h), top_unit(h), count(*) FROM tokens GROUP BY h",
        "SELECT top_unit(h), count(*) FROM tokens GROUP BY top_unit(h)",
    ],
)
def test_a_vector_means_the_same_whether_it_is_compiled_or_not(data, query):
    assert_same(data.ours(query), data.ours(query, pushdown=False), ordered=False)


def test_a_constant_list_times_a_null_vector_is_null(data):
    query = """SELECT count(coalesce([1, 2, 3, 4] * before, u)[0]), count(coalesce(before, u)[0])
        FROM (SELECT u, lag(u) OVER (PARTITION BY sentence_id ORDER BY position) AS before
              FROM tokens)"""
    found, expected = data.dataset.sql(query).to_pandas().iloc[0]
    assert found == expected


def test_machine_code_is_freed_safely(data):
    query = "SELECT avg(u * 3), max(list_sum(u)) FROM tokens"
    before = data.ours(query)
    cached_kernel.cache_clear()
    gc.collect()
    assert data.ours(query) == before
