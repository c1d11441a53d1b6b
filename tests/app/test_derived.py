import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import actstore
from helpers.planted import MISSING, Planted

pytestmark = pytest.mark.usefixtures("large_tasks")


@pytest.fixture
def own(tmp_path, real_tiles):
    return Planted(tmp_path / "s.acts", rows=330)


def stored(ds, name):
    if name in ds.layers:
        return ds.to_xarray([name])[name].values
    return ds.sql(f"SELECT {name} FROM tokens ORDER BY token_id").to_pandas()[name].to_numpy()


def assert_holds(own, name, function):
    """Of the layer a, with gaps where that has them."""
    found = stored(own.ds, name)
    assert np.isnan(found[MISSING]).all()
    assert_allclose(np.delete(found, MISSING, 0), function(own.whole("a")[0]), rtol=1e-5, atol=1e-5)


def test_functions_matrices_and_directions(own, capsys):
    matrix = np.random.default_rng(0).normal(size=(8, 3))
    own.ds.derive("m", matrix, "a").derive("d", torch.tensor(matrix[:, 0]), "a")
    assert "330 tokens x 3 units" in capsys.readouterr().err
    own.ds.derive("gap", lambda a, b: a[:, :4] - b, ["a", "b"])
    assert_holds(own, "m", lambda x: x @ matrix)
    assert_holds(own, "d", lambda x: x @ matrix[:, 0])
    assert_holds(own, "gap", lambda x: x[:, :4] - np.delete(own.layers["b"], MISSING, 0))
    assert "d" not in own.ds.layers


def test_probes_and_projections(own):
    probes = {"depth": "depth", "noun": "pos = 'NN'", "tag": "pos"}
    probes = {name: own.ds.probe("a", target, units=range(1, 7)) for name, target in probes.items()}
    for name, probe in probes.items():
        own.ds.derive(f"p_{name}", probe)
    assert_holds(own, "p_depth", probes["depth"].to_sklearn().predict)
    assert_holds(own, "p_noun", lambda x: probes["noun"].to_sklearn().predict_proba(x)[:, 1])
    assert_holds(own, "p_tag", probes["tag"].to_sklearn().predict_proba)
    pca = own.ds.pca("a", 2)
    own.ds.derive("pcs", pca).derive("guess", probes["tag"].to_sklearn().predict, "a")
    assert_holds(own, "pcs", pca.to_sklearn().transform)
    right = own.ds.sql("SELECT avg((guess = pos)::INT) FROM tokens WHERE split = 'test'")
    assert right.to_pandas().iloc[0, 0] == pytest.approx(probes["tag"].to_pandas().test[0])


def test_a_torch_module_runs_for_inference_and_is_left_as_it_was(own):
    encoder = torch.nn.Sequential(torch.nn.Linear(8, 20), torch.nn.Dropout(), torch.nn.ReLU())
    own.ds.derive("sae", encoder.double(), "a").derive("again", encoder.forward, "a")
    assert encoder.training
    for name in ("sae", "again"):
        assert_holds(own, name, lambda x: encoder.eval()(torch.tensor(x)).detach())


def test_functions_that_treat_each_row_alone_are_accepted(own):
    torch.manual_seed(0)
    narrow, buffer = torch.nn.Linear(8, 300).bfloat16(), np.empty((330, 8), np.float32)
    noise = np.random.default_rng(0).normal
    own.ds.derive("narrow", narrow, "a").derive("best", lambda a: a.argmax(axis=1), "a")
    own.ds.derive("in_place", lambda a: np.multiply(a, 2, out=a), "a")
    own.ds.derive("buffered", lambda a: np.multiply(a, 3, out=buffer[: len(a)]), "a")
    own.ds.derive("jittered", lambda a: a + noise(0, 1e-3, a.shape), "a")
    assert_holds(own, "best", lambda x: x.argmax(axis=1))
    assert_holds(own, "in_place", lambda x: 2 * x)
    assert_holds(own, "buffered", lambda x: 3 * x)


def test_neighbours_are_noticed_after_a_start_of_equal_rows(tmp_path):
    x = np.vstack([np.zeros((100, 2)), np.random.default_rng(0).normal(size=(50, 2))])
    with actstore.create(tmp_path / "s") as writer:
        writer.append(layers={"h": x})
    with pytest.raises(actstore.ActstoreError, match="treat each alone"):
        actstore.open(tmp_path / "s").derive("step", lambda h: h - np.roll(h, 1, 0), "h")


def test_a_direction_indexed_by_unit(own):
    r = own.ds.correlate("a", "depth").to_pandas().set_index("unit").r
    own.ds.derive("d", r.sort_values(), "a")
    assert_holds(own, "d", lambda x: x @ r.to_numpy())


def test_a_store_that_starts_with_missing_vectors(tmp_path, monkeypatch):
    monkeypatch.setattr("actstore.queries.derive.function.FIRST_ROWS", 2)
    x = np.array([[np.nan]] * 5 + [[3]])
    with actstore.create(tmp_path / "s") as writer:
        writer.append(layers={"h": x})
    ds = actstore.open(tmp_path / "s").derive("v", np.square, "h").derive("n", [2], "h")
    assert_allclose(stored(ds, "v"), x**2)
    assert_allclose(stored(ds, "n"), 2 * x[:, 0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("x", np.square), "Name the layers"),
        (("x", np.ones(7), "a"), r"a direction \[8\]"),
        (("x", lambda a: a[1:], "a"), "returned the shape"),
        (("x", lambda a: (a, a), "a"), "returned the shape"),
        (("x", lambda a: np.full(a.shape, np.inf), "a"), "Infinite"),
        (("x", lambda a: a - a.mean(axis=0), "b"), "treat each alone"),
        (("x", lambda a: a - np.roll(a, 1, 0), "a"), "treat each alone"),
        (("x", lambda a: a + 1e-3 * np.roll(a, -3, 0), "a"), "treat each alone"),
        (("x", lambda a: 1000 + a.cumsum(axis=0), "b"), "treat each alone"),
        (("x", lambda a: np.diff(a[:, 0], prepend=0) > 0, "a"), "treat each alone"),
        (("x", lambda a: a[::-1], "a"), "treat each alone"),
        (("x", lambda a: np.arange(len(a)), "a"), "treat each alone"),
        (("x", torch.nn.Sequential(torch.nn.Softmax(dim=0)), "a"), "treat each alone"),
        (("x", lambda a: a, "*"), "for each of a, b, noise"),
        (("b", np.square, "a"), "already has"),
    ],
)
def test_mistakes_change_nothing(own, arguments, message):
    before = own.ds.info()
    with pytest.raises(actstore.ActstoreError, match=message):
        own.ds.derive(*arguments)
    assert own.ds.info() == before


def test_a_layer_that_would_fill_the_disk_is_refused(own, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda path: type("Usage", (), {"free": 100}))
    with pytest.raises(actstore.ActstoreError, match="free"):
        own.ds.derive("x", np.square, "a")
