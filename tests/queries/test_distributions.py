import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import actstore
from helpers.planted import CONSTANT, RECTIFIED


def present(values):
    return values[~np.isnan(values)]


def test_a_layers_histogram_is_numpys(planted):
    found = planted.ds.histogram("b,noise", bins=7).to_pandas()
    for name, rows in found.groupby("layer"):
        counts, edges = np.histogram(present(planted.layers[name]), 7)
        assert rows.n.tolist() == counts.tolist()
        assert_allclose([*rows.low, rows.high.iloc[-1]], edges)
        assert_allclose(rows.share, counts / counts.sum())


@pytest.mark.parametrize("limits", [None, (0, 1)])
def test_histograms_by_unit_and_group(planted, limits):
    units = [0, CONSTANT, RECTIFIED]
    found = planted.ds.histogram("a", units, by="pos", bins=4, range=limits).to_pandas()
    assert len(found) == 3 * 4 * 4
    for (unit, tag), rows in found.groupby(["unit", "pos"]):
        column = planted.layers["a"][:, unit]
        own = present(column[planted.tokens.pos == tag])
        counts = np.histogram(own, np.histogram_bin_edges(present(column), 4, limits))[0]
        assert rows.n.tolist() == counts.tolist()
        assert_allclose(rows.share, counts / len(own))


def test_quantisation(planted):
    x = present(planted.layers["a"])
    found = planted.ds.quantisation("a", levels=[0, 1, 2], tolerance=0.25).to_pandas()
    expected = [(np.abs(x - level) <= 0.25).mean() for level in (0, 1, 2)]
    assert_allclose(found.share, expected)
    assert_allclose(found.total, sum(expected))
    zeros = planted.ds.quantisation("a", RECTIFIED, levels=[0], tolerance=0).to_pandas()
    assert zeros.n.tolist() == [(planted.layers["a"][:, RECTIFIED] == 0).sum()]


@pytest.mark.parametrize("signed", [False, True])
def test_dead_units(planted, signed):
    x, _ = planted.whole("a")
    active = ((x if signed else np.abs(x)) > 0.5).sum(axis=0)
    every = planted.ds.dead_units("a", threshold=0.5, max_rate=1, signed=signed).to_pandas()
    assert every.active.tolist() == active.tolist() and (every.n == len(x)).all()
    dead = planted.ds.dead_units("*", threshold=0.5, signed=signed).to_pandas()
    assert dead.unit.tolist() == np.flatnonzero(active == 0).tolist() == [2, CONSTANT]
    assert not len(planted.ds.dead_units("a"))


def test_outliers(planted):
    x, tokens = planted.whole("noise")
    norms = np.linalg.norm(x, axis=1)
    order = np.argsort(-norms)[:4]
    found = planted.ds.outliers("noise", k=4).to_pandas()
    assert found.token_id.tolist() == tokens.index[order].tolist()
    assert_allclose(found.ratio, norms[order] / np.median(norms))
    assert found.unit.tolist() == np.abs(x[order]).argmax(axis=1).tolist()
    assert found.word.tolist() == tokens.word.iloc[order].tolist()


def test_profile(planted):
    frame = planted.tokens.assign(x=planted.layers["a"][:, 0], y=planted.layers["b"][:, 1])
    frame = frame.dropna()
    expected = frame.groupby("pos").x.describe()[["count", "mean", "std", "25%", "50%", "75%"]]
    found = planted.ds.profile("a[0]", "pos").to_pandas().set_index("pos")
    assert_allclose(found, expected)
    binned = planted.ds.profile("a[0]", "b[1] AS y", bins=5).to_pandas()
    expected = frame.groupby(pd.qcut(frame.y, 5), observed=True)[["y", "x"]].mean()
    assert_allclose(binned[["y", "mean"]], expected)


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("histogram", {"range": (1, 0)}, "ascending"),
        ("histogram", {"bins": 0}, "bins"),
        ("histogram", {"by": "pos AS share"}, "already has a column"),
        ("quantisation", {"tolerance": 0.6}, "two of these levels"),
        ("quantisation", {"levels": "few"}, "numbers"),
        ("dead_units", {"threshold": -1}, "threshold"),
    ],
)
def test_mistakes(planted, method, options, message):
    with pytest.raises(actstore.ActstoreError, match=message):
        getattr(planted.ds, method)("a", **options)


def test_an_answer_that_cannot_fit_is_refused_before_counting(planted, tiles_read):
    limited = actstore.open(planted.ds.path, memory_limit="40MB")
    with pytest.raises(actstore.ActstoreError, match=r"answer would have .*--memory-limit"):
        limited.histogram("a", units=[0, 1], by="token_id", bins=10_000, range=(0, 1))
    assert not tiles_read
