"""Sums and moments on tiles wide enough for vector instructions, against long doubles."""

import numpy as np
import pandas as pd
import pytest

import actstore
from actstore.common.spill import Scratch
from actstore.queries.engine import moment_kernels
from actstore.queries.selection.coded import CodedTexts
from actstore.queries.sql.run import describe
from actstore.queries.vectors import sources
from helpers import tiles

ROWS, UNITS = 700, 74  # two strips of 37: some whole registers, and five units more
WORDS = np.array([None, "", "é", "A", "a", *(f"w{number}" for number in range(20))])


@pytest.fixture(scope="module", params=["float32", "float16", "bfloat16", "int8"])
def wide(request, tmp_path_factory):
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("wide") / "s"
    tokens = {"word": WORDS[rng.zipf(1.3, ROWS) % len(WORDS)], "t": 1e9 + rng.normal(size=ROWS)}
    values = rng.normal(size=(ROWS, UNITS)) + (tokens["t"][:, None] - 1e9) / 2
    values[:, [1, 35]] += 1e4 if request.param == "float32" else 100
    values[:, [2, 36]] = 0.1
    values[:, 3] *= 1e30 if request.param in ("float32", "bfloat16") else 1e3
    values[:, 37:][rng.random((ROWS, 37)) < 0.003] = np.nan
    values[:, 40] = values[650] = np.nan
    with pytest.MonkeyPatch.context() as patch:
        tiles.change(patch, tile_rows=24, tile_units=37, row_group_rows=200)
        with actstore.create(path, dtype=request.param) as writer:
            writer.append({**tokens, "word": tokens["word"].tolist()}, {"x": values})
    dataset = actstore.open(path)
    stored = np.asarray(dataset.to_xarray()["x"], np.longdouble)
    return dataset, pd.DataFrame(tokens).assign(token_id=np.arange(ROWS)), stored


@pytest.fixture(autouse=True)
def steps_of_many_tiles(monkeypatch):
    sizes = {"task_bytes": 120_000, "bands_at_once": 64, "scratch_fraction": 0.25}
    tiles.change(monkeypatch, described_rows=0, range_rows=256, **sizes)
    monkeypatch.setattr(sources, "VIEWED_VALUES", 100)


def moments(x, t):
    """[statistic, unit]: the count, the mean, the variance and the covariance."""
    known = ~np.isnan(x)
    n = np.where(known.any(axis=0), known.sum(axis=0), np.nan)
    t = np.where(known, (t - 1e9)[:, None].astype(x.dtype), np.nan)
    dx, dt = x - np.nansum(x, 0) / n, t - np.nansum(t, 0) / n
    sums = np.nansum([x, dx * dx, dx * dt], axis=1)
    return np.array([known.sum(axis=0), *(sums / n)], float)


@pytest.mark.parametrize(
    ("key", "where", "units"),
    [
        ("word", "token_id >= 0", slice(None)),
        ("token_id // 50", "token_id < 30 or token_id > 600", slice(5, 70)),
        ("token_id < 0", "token_id % 3 > 0", slice(None)),
    ],
)
def test_sums_and_moments(wide, key, where, units):
    dataset, tokens, stored = wide
    x = "x" if units == slice(None) else f"x[{units.start}:{units.stop}]"
    found = dataset.sql(f"""
        SELECT min(token_id), count({x}), avg({x}), var_pop({x}), covar_pop({x}, t - 1e9)
        FROM tokens WHERE {where} GROUP BY {key} ORDER BY 1""").to_pandas()
    tokens = tokens.query(where)
    groups = tokens.groupby(tokens.eval(key), dropna=False, sort=False)
    for (_, group), (first, *statistics) in zip(groups, found.values, strict=True):
        assert first == group.token_id.min()
        expected = moments(stored[group.token_id, units], group.t.to_numpy())
        scale = np.sqrt(expected[2]) + 1e-300  # so a constant's variance must be exactly zero
        errors = np.array(statistics, float) - expected
        np.testing.assert_array_equal(np.isnan(errors), np.isnan(expected))
        bounds = [0 * scale, 1e-15 * (scale + abs(expected[1])), 1e-11 * scale**2, 1e-11 * scale]
        assert not (abs(errors) > bounds).any()


@pytest.mark.parametrize("items", ["avg(x)", "avg(x), count(*)"])
def test_a_key_of_text_is_read_once(wide, monkeypatch, items):
    dataset, tokens, stored = wide
    monkeypatch.delattr(describe.GroupNumbers, "of")
    found = dataset.sql(f"SELECT word, {items} FROM tokens GROUP BY word").to_pandas()
    groups = pd.DataFrame(stored.astype(float)).groupby(tokens.word, dropna=False)
    found = found.sort_values("word")
    assert found.word.fillna("NULL").tolist() == groups.size().index.fillna("NULL").tolist()
    np.testing.assert_allclose(np.stack(found.iloc[:, 1]), groups.mean(), rtol=1e-12)
    assert "count" not in items or found.iloc[:, 2].tolist() == groups.size().tolist()


def test_texts_get_wider_codes_if_there_is_room(tmp_path, real_tiles):
    words = [f"w{number % 66_000}" for number in range(70_000)]
    with actstore.create(tmp_path / "s") as writer:
        writer.append({"word": words}, {})
    table = actstore.open(tmp_path / "s")._store().table("tokens")
    coded = CodedTexts.of(table, "word", len(words), Scratch(4 * len(words)))
    assert coded.texts.take(coded.codes).to_pylist() == words
    assert coded.is_used.tolist() == [False] + [True] * 66_000  # none is NULL
    assert CodedTexts.of(table, "word", len(words), Scratch(3 * len(words))) is None


def test_merging_the_moments_of_many_groups():
    x = np.random.default_rng(0).normal(1e4, size=(2, moment_kernels.MERGED_GROUPS + 3, 9, 2))

    def state(rows):
        x_and_y = x[:, :, rows]
        dx, dy = x_and_y - x_and_y.mean(axis=2, keepdims=True)
        sums = np.sum([np.ones_like(dx), dx * dx, dy * dy, dx * dy], axis=2)
        return np.stack([sums[0], *x_and_y.mean(axis=2), *sums[1:]], axis=1)

    merged = moment_kernels.merge_moments(state(slice(4)), state(slice(4, None)))
    np.testing.assert_allclose(merged, state(slice(None)), atol=1e-9, rtol=0)
