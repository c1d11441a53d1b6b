"""What queries read, counted in tiles. The fixture's c has 19 bands of 3 strips."""

import multiprocessing
import os
import threading

import numpy as np
import pytest

import actstore
from actstore import ActstoreError
from actstore.common import spill
from actstore.common.resources import CORES
from actstore.queries.engine import reductions
from actstore.queries.selection.rows import SpilledRows

BANDS = range(19)


def tiles(layer, bands, strips):
    return {(layer, band, strip) for band in bands for strip in strips}


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT corr(c[4], depth) FROM tokens", tiles("c", BANDS, [1])),
        ("SELECT avg(c[2:4]) FROM tokens WHERE token_id < 9", tiles("c", [0, 1], [0, 1])),
        ("SELECT word, avg(u) FROM tokens GROUP BY word", tiles("u", BANDS, [0, 1])),
        ("SELECT avg(h[0]) FILTER (sentence_id = 4) FROM tokens", tiles("h", [3], [0])),
        (
            "SELECT layer, unit, avg(value) FROM activations WHERE unit = 6 GROUP BY ALL",
            tiles("c", BANDS, [2]) | tiles("h", BANDS, [2]),
        ),
        (
            """SELECT unit, avg(value), stddev(value), corr(value, depth), corr(value, score),
            max(value), arg_min(word, value), median(value), avg((value > 0)::INT)
            FROM activations WHERE layer = 'c' GROUP BY unit""",
            tiles("c", BANDS, [0, 1, 2]),
        ),
        (
            """SELECT unit, word FROM activations WHERE layer = 'u'
            QUALIFY row_number() OVER (PARTITION BY unit ORDER BY value DESC) <= 3""",
            tiles("u", BANDS, [0, 1]),
        ),
    ],
)
def test_a_pushed_query_reads_each_needed_tile_once(data, tiles_read, query, expected):
    plan = data.dataset.sql(f"EXPLAIN {query}").to_pandas()
    assert not tiles_read
    data.dataset.sql(query)
    assert sorted(tiles_read) == sorted(expected)
    assert plan.exact.all()
    assert plan.bytes.sum() == sum(8 * (2 if layer == "u" else 3) * 4 for layer, *_ in expected)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT c[4] - lag(c[4]) OVER (ORDER BY score) FROM tokens", tiles("c", BANDS, [1])),
        (
            "SELECT (c - h)[6] FROM tokens WHERE sentence_id = 4",
            tiles("c", [3], [2]) | tiles("h", [3], [2]),
        ),
        ("WITH t AS (FROM tokens) SELECT u FROM t WHERE token_id = 9", tiles("u", [1], [0, 1])),
        ("SELECT u FROM tokens ORDER BY token_id DESC LIMIT 2", tiles("u", [18], [0, 1])),
        (
            "SELECT value FROM activations WHERE layer = 'h' AND unit = 3 AND sentence_id = 0",
            tiles("h", [0], [1]),
        ),
        (
            """SELECT list_sum(u) FROM tokens JOIN sentences USING (sentence_id)
            WHERE text = 'sentence 4'""",
            tiles("u", [3], [0, 1]),
        ),
        ("SELECT avg(greatest(u, 0) * 2) FROM tokens", tiles("u", BANDS, [0, 1])),
        ("SELECT avg(u * 2) FROM tokens", tiles("u", BANDS, [0, 1])),
        ("SELECT avg(CASE WHEN depth >= 0 THEN u END) FROM tokens", tiles("u", BANDS, [0, 1])),
    ],
)
def test_a_streamed_query_reads_only_the_needed_tiles(data, tiles_read, query, expected):
    bound = data.dataset.sql(f"EXPLAIN {query}").to_pandas().tiles.sum()
    data.dataset.sql(query)
    assert set(tiles_read) == expected
    assert len(tiles_read) < 1.5 * len(expected)  # a tile may straddle two batches of rows
    assert len(expected) <= bound


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        (
            "SELECT avg(c // 2) FROM tokens",
            "no reduction computes avg(c // 2), since intdiv is not",
        ),
        ("SELECT mad(c) FROM tokens", "no reduction computes mad(c), since the engine lacks"),
        ("SELECT list_sum(round(c, 1)) FROM tokens", "list_sum cannot be compiled, since round"),
        (
            "SELECT unit, avg(value) FROM activations WHERE unit > depth GROUP BY layer, unit",
            "unit > depth depends on layer, unit or value",
        ),
    ],
)
def test_explain_gives_the_reason(data, query, reason):
    assert reason in data.dataset.sql(f"EXPLAIN {query}").to_pandas().detail[0]


@pytest.fixture
def long(tmp_path, real_tiles):
    values = np.random.default_rng(0).standard_normal((400_000, 12), np.float32)
    with actstore.create(tmp_path / "s") as writer:
        writer.append({}, {"x": values})
    return tmp_path / "s", values


@pytest.mark.parametrize("source", ["tokens", "activations", "activations WHERE value > 1"])
def test_limit_stops_early(long, tiles_read, source):
    assert len(actstore.open(long[0]).sql(f"SELECT * FROM {source} LIMIT 10")) == 10
    assert 0 < len(set(tiles_read)) < 10  # of 98


def test_large_states_are_split_by_unit(long, monkeypatch):
    path, values = long
    widths, threads, start = [], set(), reductions.Quantiles.start

    def recording(self, groups, units):
        widths.append(len(units))
        threads.add(threading.current_thread())
        return start(self, groups, units)

    monkeypatch.setattr(reductions.Quantiles, "start", recording)
    dataset = actstore.open(path, memory_limit="40MB")
    medians = dataset.sql("SELECT median(x) FROM tokens").to_pandas().iloc[0, 0]
    np.testing.assert_allclose(medians, np.median(values, axis=0), rtol=1e-6)
    assert max(widths) <= 4
    assert len(threads) <= CORES  # each new one would hold memory of its own


def test_selections_and_results_over_the_limit_go_to_disk(long, monkeypatch):
    path, values = long
    held, spilled, keep = [], [], spill.Scratch.keep

    def recording(self, array):
        kept = keep(self, array)
        (spilled if isinstance(kept, spill.Spilled) else held).append(array.nbytes)
        return kept

    monkeypatch.setattr(spill.Scratch, "keep", recording)
    found = actstore.open(path, memory_limit="96MB").sql("""
        SELECT token_id % 200_000 AS pair, avg(x) AS mean, arg_max(-token_id, x[3]) AS best
        FROM (FROM tokens ORDER BY token_id * 7919 % 400_000) GROUP BY pair ORDER BY pair DESC""")
    found, pairs = found.to_pandas()[::-1], values.astype(float).reshape(2, -1, 12)
    np.testing.assert_allclose(np.stack(found["mean"]), pairs.mean(axis=0))
    assert (found.best == -found.pair - 200_000 * pairs[:, :, 3].argmax(axis=0)).all()
    assert sum(held) <= 24e6 and sum(spilled) > 15e6


def test_a_broadcast_is_charged_for_what_it_holds():
    room, counts = spill.Scratch(1000), np.broadcast_to(np.arange(100)[:, None], (100, 50))
    first, second = room.keep(counts), room.keep(counts)
    assert first is counts and isinstance(second, spill.Spilled)
    np.testing.assert_array_equal(second[[7, 3]], counts[[7, 3]])


def test_a_join_that_repeats_tokens_is_read_in_pieces_that_fit(long, monkeypatch):
    path, values = long
    sizes, between = [], SpilledRows.between
    monkeypatch.setattr(
        SpilledRows,
        "between",
        lambda *given: sizes.append((own := between(*given)).size) or own,
    )
    query = "SELECT sum(x[0]) FROM tokens, range(10) WHERE token_id < 100_000"
    total = actstore.open(path, memory_limit="64MB").sql(query).to_pandas().iloc[0, 0]
    assert total == pytest.approx(10 * values[:100_000, 0].sum(dtype=float))
    assert max(sizes) < 200_000 and sum(sizes) == 1_000_000


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_can_query(data):
    query = "SELECT avg(c[0]) FROM tokens"
    expected = data.dataset.sql(query).to_arrow()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(not data.dataset.sql(query).to_arrow().equals(expected)),
        daemon=True,
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_a_spool_gives_any_range_in_order():
    rng = np.random.default_rng(0)
    rows = rng.integers(100, 400, 1000) * 3
    spool = SpilledRows(spill.Scratch(5000))
    for places in np.split(np.arange(1000), [1, 1, 300, 777]):
        spool.add(rows[places], None, places.astype(float))
    assert spool.bands(8).tolist() == sorted({*(rows // 8).tolist()})
    for first, stop in [(0, 300), (0, 2000), (300, 301), (1197, 1198), (601, 900)]:
        expected = sorted((row, n) for n, row in enumerate(rows) if first <= row < stop)
        part = spool.between(first, stop)
        assert list(zip(part.rows, part.targets, strict=True)) == expected
        assert part.groups.tolist() == [0] * len(expected)


def test_duckdb_spills_or_says_that_it_cannot(long):
    path, values = long
    dataset = actstore.open(path, memory_limit="64MB")
    query = """SELECT sum(abs(step)) FROM (
        SELECT value - lag(value) OVER (PARTITION BY token_id ORDER BY unit) AS step
        FROM activations
    )"""
    total = np.abs(np.diff(values, axis=1)).sum(dtype=np.float64)
    assert dataset.sql(query).to_pandas().iloc[0, 0] == pytest.approx(total)
    with pytest.raises(ActstoreError, match=r"cannot spill.*--memory-limit"):
        dataset.sql("SELECT median(value::DOUBLE * k) FROM activations, range(5) r(k)")
    with pytest.raises(ActstoreError, match=r"One unit alone.*--memory-limit"):
        dataset.sql("SELECT max(x[0], 5000) FROM tokens GROUP BY token_id % 1000")
