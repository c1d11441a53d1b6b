"""What a reviewer asks of rankings and similarities, and the warnings about what misleads."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from scipy import linalg, optimize, stats
from sklearn.decomposition import PCA

import actstore
from actstore import ActstoreWarning
from actstore.queries.analyses import resampling
from helpers import tiles
from helpers.planted import NOUN

pytestmark = pytest.mark.usefixtures("real_tiles")

METHODS = [{"method": name} for name in ("pearson", "mean_difference", "auroc", "overlap", "f1")]
METHODS += [{"control": "position"}]


def store(path, layers, length=10, **columns):
    sentence, position = np.divmod(np.arange(next(iter(layers.values())).shape[0]), length)
    with actstore.create(path) as writer:
        writer.append({"sentence_id": sentence, "position": position, **columns}, layers)
    return actstore.open(path)


def by_unit(result):
    return result.to_pandas().sort_values(["layer", "unit"], ignore_index=True)


@pytest.fixture(scope="module")
def null(tmp_path_factory):
    """Only unit 0 follows y. All is alike within sentences, and features fire in bursts."""
    rng = np.random.default_rng(0)
    latent = rng.normal(size=(400, 202)).repeat(10, axis=0) + rng.normal(size=(4000, 202)) / 2
    x, y = latent[:, :200].astype(np.float32), latent[:, 200] > 0.5
    x[:, 0] += 3 * y
    rare = np.maximum(x - np.linspace(1.5, 3.5, 200, dtype=np.float32), 0)
    columns = {"y": y, "seldom": np.arange(4000) // 10 % 50 == 0, "z": latent[:, 201]}
    with pytest.MonkeyPatch.context() as patch:
        tiles.use(tiles.REAL, patch)
        layers = {"h": x, "f": scipy.sparse.csr_array(rare), "g": rare}
        return store(tmp_path_factory.mktemp("null") / "s", layers, **columns), x, columns


@pytest.mark.parametrize("options", METHODS, ids=str)
def test_only_the_planted_unit_is_significant(null, options):
    found = by_unit(null[0].rank("f,h", ["y", "seldom"], significance=True, **options))
    discoveries = found[found.q < 0.01][["target", "layer", "unit"]].to_numpy().tolist()
    assert discoveries == [["y", "f", 0], ["y", "h", 0]]
    assert (found.p < 0.05).groupby([found.target, found.layer]).mean().max() < 0.09
    assert ((found.p < 0.1) & (found.layer == "h") & (found.target == "y")).sum() > 5
    for _, ranking in found.dropna(subset="p").groupby("target"):
        assert_allclose(ranking.q, stats.false_discovery_control(ranking.p))


@pytest.mark.filterwarnings("ignore:A few tokens dominate g")
@pytest.mark.parametrize("options", [METHODS[n] for n in (0, 1, 4, 5)], ids=str)
def test_a_sparse_layer_has_the_p_of_its_dense_twin(null, options):
    found = by_unit(null[0].rank("f,g", "y", significance=True, **options))
    assert_allclose(found.p[:200], found.p[200:], rtol=1e-6)


def test_p_is_that_of_a_t_test_of_the_folds_products(null):
    ds, x, columns = null
    folds = resampling.folds(resampling.hashed([pa.array(np.arange(4000) // 10)]))
    for method, values, y in (
        ("pearson", x.astype(float), "z"),
        ("mean_difference", x.astype(float), "y"),
        ("auroc", stats.rankdata(x, axis=0), "y"),
        ("f1", x > 0, "y"),
    ):
        products = (values - values.mean(axis=0)) * (columns[y] - columns[y].mean())[:, None]
        side = "greater" if method == "f1" else "two-sided"
        p = stats.ttest_1samp(pd.DataFrame(products).groupby(folds).sum(), 0, alternative=side)[1]
        ratios = by_unit(ds.rank("h", y, method=method, significance=True)).p / p
        assert ratios[1:].min() > 0.98 and np.isclose(ratios, 1, 1e-2).mean() > 0.3, method


def test_tokens_taken_for_independent_give_false_discoveries(null):
    found = null[0].rank("h", "z", group="token_id", significance=True).to_pandas()
    assert (found.q < 0.05).sum() > 50
    with pytest.warns(ActstoreWarning, match="only about 3 sentences or groups"):
        null[0].rank("h", "z", group="sentence_id % 3", significance=True)


def test_q_allows_for_all_units_but_held_out_for_those_kept(null):
    options = {"held_out": "sentence_id % 3 = 0", "significance": True}
    every, best = (null[0].rank("h", "y", top=top, **options).to_pandas() for top in (None, 4))
    assert_allclose(best.q, every.q[:4])
    assert_allclose(best.held_out_q, stats.false_discovery_control(every.held_out_p[:4]))


@pytest.mark.parametrize("options", [METHODS[n] for n in (0, 1, 4, 5)], ids=str)
def test_a_group_is_ranked_as_if_it_were_selected(null, options):
    ds, key, options = null[0], "nullif(position % 2, 1)", {"significance": True, **options}
    found = ds.rank("h", "y", by=f"{key} AS even", top=3, **options).to_pandas()
    assert found.even.isna().tolist() == [False] * 3 + [True] * 3
    alone = ds.rank("h", "y", where=f"{key} IS NULL", top=3, **options).to_pandas()
    pd.testing.assert_frame_equal(found[3:].drop(columns="even").reset_index(drop=True), alone)


def test_a_group_may_lack_classes_or_targets(planted):
    found = planted.ds.rank("b", "pos", method="f1", by="pos < 'V' AS early", top=1).to_pandas()
    assert found.target.tolist() == [f"pos = '{tag}'" for tag in ("VB", "X", "DT", "NN")]
    target = "CASE WHEN split <> 'dev' THEN depth END"
    options = {"control": "word", "held_out": "sentence_id % 10 = 0", "significance": True}
    found = planted.ds.rank("b", target, by="split", top=1, **options).to_pandas()
    assert found.split.tolist() == ["test", "train"] and found.q.notna().all()
    assert found.held_out_score.isna().tolist() == [True, False]


def test_the_top_of_each_layer(null):
    every = null[0].rank("h,f", "z").to_pandas()
    found = null[0].rank("h,f", "z", top=2, per_layer=True).to_pandas()
    expected = pd.concat(every[every.layer == name][:2] for name in "hf")
    pd.testing.assert_frame_equal(found, expected.reset_index(drop=True))


@pytest.mark.parametrize("options", [METHODS[n] for n in (0, 2, 5)], ids=str)
def test_a_derived_column_is_ranked_like_a_unit(planted, tmp_path, options):
    tokens = planted.tokens[["pos"]].assign(copy=planted.layers["a"][:, NOUN])
    ds = store(tmp_path / "s", {"a": planted.layers["a"]}, **tokens)
    found = by_unit(ds.rank("a,copy", "pos = 'NN'", **options))
    assert found.layer.tolist() == ["a"] * 8 + ["copy"]
    assert_allclose(*found.loc[[NOUN, 8], ["score", "low", "high", "n"]].to_numpy(), rtol=1e-9)


def test_a_tiny_class_is_warned_of_and_can_be_left_out(tmp_path):
    x = np.random.default_rng(0).normal(size=(269, 200))
    x[198:268, 7] += 1
    ds = store(tmp_path / "s", {"h": x}, kind=["a"] * 198 + ["b"] * 70 + ["c"])
    with pytest.warns(ActstoreWarning, match="kind = 'c' holds for only 1 .* min_count=10"):
        found = by_unit(ds.rank("h", "kind", significance=True))
    noise = found.drop(7)
    assert (noise.low == 0).mean() > 0.93 and noise.q.min() > 0.05
    with pytest.warns(ActstoreWarning, match="by chance"):
        ds.rank("h", "kind = 'c'")
    found = ds.rank("h", "kind", min_count=10).to_arrow()
    assert found == ds.rank("h", "kind", where="kind <> 'c'").to_arrow()
    assert found["unit"][0].as_py() == 7
    found = ds.rank("h", "kind", method="auroc", min_count=10, top=1).to_pandas()
    assert found.target.tolist() == ["kind = 'a'", "kind = 'b'"] and (found.n == 269).all()


def unbiased_hsic(x, y):
    """Equation 5 of Song and others (2012)."""
    (k, m), n = (v @ v.T - np.diag((v * v).sum(axis=1)) for v in (x, y)), len(x)
    return np.vdot(k, m) + k.sum() * m.sum() / (n - 1) / (n - 2) - 2 * (k @ m).sum() / (n - 2)


@pytest.fixture
def pair(tmp_path):
    rng = np.random.default_rng(0)
    x = 5 + rng.normal(size=(300, 12)) * np.geomspace(0.05, 3, 12)
    y = x[:, 4:] @ rng.normal(size=(8, 9)) + 3 * rng.normal(size=(300, 9))
    layers = {"x": x, "y": y, "u": rng.normal(size=(300, 90)), "v": rng.normal(size=(300, 90))}
    layers = {name: values.astype(np.float32) for name, values in layers.items()}
    return store(tmp_path / "s", layers), {n: v.astype(float) for n, v in layers.items()}


def test_debiased_cka(pair):
    ds, layers = pair
    found = ds.cka("x,u", "x,y,v", debiased=True).to_pandas()
    for row in found.itertuples():
        a, b = layers[row.layer], layers[row.other]
        expected = unbiased_hsic(a, b) / np.sqrt(unbiased_hsic(a, a) * unbiased_hsic(b, b))
        assert row.cka == pytest.approx(expected, abs=1e-5)
    with pytest.warns(ActstoreWarning, match=r"0\.2\d for u and v, and -?0\.0\d without"):
        assert_allclose(ds.cka("x,u", "x,y,v").to_pandas().cka, found.biased)
    assert ds.cka("x", "y", where="token_id < 3", debiased=True).to_pandas().cka.isna().all()


@pytest.mark.parametrize("variance", [0.9, 0.99, 1])
def test_svcca_is_the_mean_cosine_of_the_principal_angles(pair, variance):
    ds, layers = pair
    a, b = (PCA(variance if variance < 1 else None).fit_transform(layers[name]) for name in "xy")
    same, other = ds.svcca("x", "x,y", variance=variance).to_arrow().to_pylist()
    assert other["svcca"] == pytest.approx(np.cos(linalg.subspace_angles(a, b)).mean())
    assert (other["dimensions"], other["other_dimensions"]) == (a.shape[1], b.shape[1])
    assert same["svcca"] == 1
    with pytest.warns(ActstoreWarning, match="even noise would score about 0.[45]"):
        assert 0.4 < ds.svcca("u", "v", variance=variance).to_pandas().svcca[0] < 0.5


def test_units_are_matched_one_to_one_and_scored_on_other_tokens(pair):
    ds, layers = pair
    sides = slice(200), slice(200, 300)
    r, there = (np.corrcoef(layers["x"][s].T, layers["y"][s].T)[:12, 12:] for s in sides)
    units, partners = optimize.linear_sum_assignment(np.abs(r), maximize=True)
    found = ds.match_units("x", "y", one_to_one=True, held_out="token_id >= 200").to_pandas()
    assert found.drop(units)[["match", "r", "held_out_r"]].isna().all(axis=None)
    expected = partners, r[units, partners], there[units, partners], [200] * 9, [100] * 9
    columns = ["match", "r", "held_out_r", "n", "held_out_n"]
    assert_allclose(found.loc[units, columns].T, expected, atol=1e-6)
    within = ds.match_units("y", "y", one_to_one=True).to_pandas()
    assert (within.match != within.unit).all() and within.match.is_unique


DOMINATED = [
    lambda ds, **options: ds.cka("h", **options),
    lambda ds, **options: ds.svcca("h", **options),
    lambda ds, **options: ds.match_units("h", "h", **options),
    lambda ds, **options: ds.pca("h", **options),
    lambda ds, **options: ds.pca("h", by="word", **options),
    lambda ds, **options: ds.rank("h", "position", **options),
    lambda ds, **options: ds.correlate("h", "position", **options),
    lambda ds, **options: ds.mean("h", **options),
    lambda ds, **options: ds.neighbours("h", "a", **options),
    lambda ds, **options: ds.probe("h", "word", model="mean_difference", **options),
]


def test_a_few_tokens_that_dominate_are_warned_of(tmp_path):
    x = np.random.default_rng(0).standard_t(5, size=(600, 8))  # heavy tails alone are no cause
    x[:, 5] += 1000
    x[::10, 2] = 100
    ds = store(tmp_path / "s", {"h": x}, word=[*"abc"] * 200)
    for analyse in DOMINATED:
        with pytest.warns(ActstoreWarning, match="dominate h: 60 of 600 .* 99% .*position > 0"):
            analyse(ds)
        analyse(ds, where="position > 0")
    ds.rank("h", "nullif(position, 0)")
    ds.rank("h", "word", method="auroc")


def test_neighbours_need_words(pair):
    with pytest.raises(actstore.ActstoreError, match=r"no column `word`.*by="):
        pair[0].neighbours("x", "the")


def test_classes_that_lie_apart_leave_some_doubt(tmp_path):
    y = np.arange(12) % 2
    with actstore.create(tmp_path / "s") as writer:
        writer.append({"sentence_id": range(12), "y": y}, {"h": np.c_[y, -y].astype(np.float32)})
    found = actstore.open(tmp_path / "s").rank("h", "y = 1", method="auroc").to_pandas()
    up, down = found.sort_values("unit")[["score", "low", "high"]].to_numpy()
    low = up[1]
    assert 0.5 < low < 0.8
    np.testing.assert_allclose([up, down], [[1, low, 1], [0, 0, 1 - low]])
    variance = low * (1 - low) * (1 + 5 * ((1 - low) / (2 - low) + low / (1 + low))) / 36
    assert 1 - low == pytest.approx(stats.norm.ppf(0.975) * variance**0.5)
