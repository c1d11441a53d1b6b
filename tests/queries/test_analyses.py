import numpy as np
import pandas as pd
import pytest
import scipy.stats
from dask.callbacks import Callback

import actstore
from actstore import ActstoreError
from actstore.queries.engine import kernels


def pearson(x, y):
    keep = ~(np.isnan(x) | np.isnan(y))
    x, y = x[keep].astype(np.float64), y[keep]
    defined = len(x) > 1 and np.ptp(x) > 0 and np.ptp(y) > 0
    return scipy.stats.pearsonr(x, y).statistic if defined else np.nan, keep.sum()


def assert_correlations(result, values, target):
    r, n = zip(*(pearson(unit, np.asarray(target, float)) for unit in values.T), strict=True)
    assert result.unit.tolist() == list(range(values.shape[1]))
    assert result.n.tolist() == list(n)
    np.testing.assert_allclose(result.r.astype(float), r, atol=1e-9)


def test_correlate(data, half_data):
    for fixture in (data, half_data):
        result = fixture.dataset.correlate("c", "score").to_pandas()
        assert list(result) == ["unit", "r", "n"]
        assert_correlations(result, fixture.layers["c"], fixture.tokens["score"])


def test_correlate_by_group_with_a_condition_on_a_unit(data):
    tokens, h = data.tokens.to_pandas(), data.layers["h"]
    result = data.dataset.correlate("h", "depth > 1", where="h[0] > 0", by="split").to_pandas()
    assert list(result) == ["split", "unit", "r", "n"]
    assert result.split.unique().tolist() == ["test", "train"]
    for split, part in result.groupby("split"):
        keep = (tokens.split == split) & (h[:, 0] > 0)
        assert_correlations(part, h[keep], tokens.depth[keep] > 1)


def test_targets_and_keys_come_before_where(data):
    tokens = data.tokens.to_pandas()
    keep, following = tokens.pos == "NN", "OVER (ORDER BY token_id)"
    result = data.dataset.correlate("h", f"lead(depth) {following}", where="pos = 'NN'")
    assert_correlations(result.to_pandas(), data.layers["h"][keep], tokens.depth.shift(-1)[keep])
    means = data.dataset.mean("u", by=f"lead(split) {following} AS next", where="pos = 'NN'")
    expected = pd.DataFrame(data.layers["u"])[keep].groupby(tokens.split.shift(-1)).mean()
    np.testing.assert_allclose(np.stack(means.to_pandas().dropna()["mean"]), expected, atol=1e-6)


def test_mean(data):
    tokens = data.tokens.to_pandas()
    result = data.dataset.mean("c", by=["word", "depth > 2"]).to_pandas()
    values = pd.DataFrame(data.layers["c"].astype(np.float64))
    groups = values.groupby([tokens.word, tokens.depth > 2], dropna=False)
    assert list(result) == ["word", "depth > 2", "n", "mean"]
    assert result.n.tolist() == groups.count()[0].tolist()
    np.testing.assert_allclose(np.stack(result["mean"]), groups.mean(), atol=1e-12)


@pytest.mark.parametrize("gaps", [False, True])
def test_a_large_mean_does_not_swamp_a_small_spread(tmp_path, real_tiles, gaps):
    rng = np.random.default_rng(0)
    target = 1e9 + rng.normal(size=60_000)
    values = (1e4 + rng.normal(size=(60_000, 3)) + (target[:, None] - 1e9) / 2).astype(np.float32)
    values[0, 1] = 3e4
    values[:, 2] = 1e4 + 0.1
    values[rng.random(60_000) < 0.1 * gaps] = np.nan
    with actstore.create(tmp_path / "s") as writer:
        writer.append({"t": target}, {"x": values})
    dataset = actstore.open(tmp_path / "s")
    result = dataset.correlate("x", "t").to_pandas()
    expected = [pearson(unit, target)[0] for unit in values.T]
    np.testing.assert_allclose(result.r, expected, rtol=1e-7)
    mean, variance = dataset.sql("SELECT avg(x), var_samp(x) FROM tokens").to_pandas().iloc[0]
    np.testing.assert_allclose(mean, np.nanmean(values.astype(float), axis=0), rtol=1e-12)
    np.testing.assert_allclose(variance, np.nanvar(values.astype(float), 0, ddof=1), rtol=1e-9)


@pytest.mark.parametrize("native", [kernels._HAS_HALF, False])
def test_every_float16_value(tmp_path, real_tiles, monkeypatch, native):
    monkeypatch.setattr(kernels, "_HAS_HALF", native)
    values = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    values = values[~np.isinf(values)]
    with actstore.create(tmp_path / "s", dtype="float16") as writer:
        writer.append({}, {"x": values[:, None], "twos": np.full((len(values), 1), 2)})
    dataset = actstore.open(tmp_path / "s")
    found = dataset.sql("SELECT sum(x[0]) FROM tokens GROUP BY token_id ORDER BY token_id")
    np.testing.assert_array_equal(found.to_pandas().iloc[:, 0], values.astype(np.float64))
    assert dataset.mean("twos").to_pandas()["mean"][0] == [2]
    assert dataset.to_xarray()["twos"].mean().compute() == 2


def test_reductions_run_on_dask(data):
    tasks = []
    with Callback(pretask=lambda key, *_: tasks.append(key)):
        data.dataset.mean("c")
    assert len(tasks) > 10


def test_column_names_need_no_quotes(tmp_path):
    with actstore.create(tmp_path / "s") as writer:
        writer.append({'my "col"': [1, 1, 2], "group": [1, 2, 4]}, {"text": [[1], [3], [8]]})
    dataset = actstore.open(tmp_path / "s")
    assert dataset.mean("TEXT", by='my "col"').to_arrow().to_pydict() == {
        'my "col"': [1, 2],
        "n": [2, 1],
        "mean": [[2], [8]],
    }
    r = dataset.correlate("text", "group").to_pandas().r[0]
    assert r == pytest.approx(np.corrcoef([1, 2, 4], [1, 3, 8])[0, 1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"layer": "cc"}, "Did you mean 'c'"),
        ({"target": "dept"}, "Did you mean 'depth'"),
        ({"target": "word"}, "Could not convert"),
        ({"target": "1 / depth"}, "is inf at token"),
        ({"where": "true) OR (true"}, "one SQL expression"),
        ({"where": "true FROM spans"}, "one SQL expression"),
        ({"by": "word, pos"}, "give a list"),
        ({"by": "pos AS n"}, "already has a column 'n'"),
    ],
)
def test_mistakes(data, arguments, message):
    with pytest.raises(ActstoreError, match=message):
        data.dataset.correlate(**{"layer": "c", "target": "depth", **arguments})


def test_xarray_is_lazy_and_labelled(data, tiles_read):
    arrays = data.dataset.to_xarray()
    assert not tiles_read
    assert arrays["c"].dims == ("token", "unit_7")
    np.testing.assert_array_equal(arrays["c"], data.layers["c"])
    u = data.dataset.to_xarray("u", columns=["split"])["u"]
    assert u.dims == ("token", "unit")
    expected = pd.DataFrame(data.layers["u"]).groupby(data.tokens["split"].to_numpy()).mean()
    np.testing.assert_allclose(u.groupby("split").mean(), expected, atol=1e-6)
