from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

import actstore
from actstore.queries.analyses import scatter
from helpers.planted import CONSTANT, NOUN, SIGNAL


@pytest.mark.parametrize("least_for_float32", [0, 1 << 32])
def test_pca_is_scikit_learns(planted, monkeypatch, least_for_float32):
    monkeypatch.setattr(scatter, "ALWAYS_DOUBLE", least_for_float32)
    x, _ = planted.whole("a")
    found, peer = planted.ds.pca("a", 3), PCA(3, svd_solver="full").fit(x)
    table, ours = found.to_pandas(), found.to_sklearn()
    assert_allclose(np.stack(table.axis), peer.components_, atol=1e-5)
    assert_allclose(table.variance, peer.explained_variance_, rtol=1e-6)
    assert_allclose(table.cumulative, peer.explained_variance_ratio_.cumsum(), rtol=1e-6)
    assert_allclose(ours.transform(x), peer.transform(x), atol=1e-4)
    assert ours.score(x) == pytest.approx(peer.score(x))
    points = found.points(sample=50, colour="pos").to_pandas()
    expected = peer.transform(planted.layers["a"][points.token_id])
    assert_allclose(points[["pc0", "pc1", "pc2"]], expected, atol=1e-4)
    assert points.pos.tolist() == planted.tokens.pos[points.token_id].tolist() and len(points) == 50


@pytest.mark.parametrize("first", [None, 4])
def test_pca_of_word_means(planted, first):
    x, tokens = planted.whole("a")
    reduced = x if first is None else PCA(first).fit_transform(x)
    groups = pd.DataFrame(reduced).groupby(tokens.word.to_numpy())
    means = groups.mean()[groups.size() >= 30]
    peer = PCA(2, svd_solver="full").fit(means)
    found = planted.ds.pca("a", 2, by="word", min_count=30, first=first)
    assert_allclose(found.to_pandas().share, peer.explained_variance_ratio_)
    points = found.points(colour="pos").to_pandas().set_index("word")
    assert points.index.tolist() == means.index.tolist() and len(points) < 10
    ours, theirs = points[["pc0", "pc1"]].to_numpy(), peer.transform(means)
    assert_allclose(ours * np.sign(ours[0] * theirs[0]), theirs, atol=1e-9)
    shades = found.points(colour="a[6] AS shade").to_pandas().shade
    assert_allclose(shades, pd.Series(x[:, 6]).groupby(tokens.word.to_numpy()).mean()[points.index])
    assert points.pos["cat"] == "NN" and points.n["cat"] == (tokens.word == "cat").sum()


def test_tsne_of_a_seeded_sample(planted):
    runs = [planted.ds.tsne("a", sample=40, perplexity=5, seed=s).to_pandas() for s in (1, 2)]
    assert runs[0].token_id.is_unique and runs[0].token_id.tolist() != runs[1].token_id.tolist()
    x = planted.layers["a"][runs[0].token_id].astype(np.float32)
    # With older libraries, scikit-learn's own answer differs between the main thread and others.
    with ThreadPoolExecutor(1) as pool:
        expected = pool.submit(TSNE(perplexity=5, random_state=1).fit_transform, x).result()
    assert_allclose(runs[0][["x", "y"]], expected)


def test_tsne_of_word_types(planted):
    options = {"by": "word", "min_count": 2, "where": "token_id % 2 = 0"}
    found = planted.ds.tsne("b", perplexity=2, **options).to_pandas()
    x = pd.DataFrame(planted.layers["b"].astype(np.float32)[::2]).astype(float).dropna()
    groups = x.groupby(planted.tokens.word[::2].to_numpy()[x.index])
    means = groups.mean()[groups.size() >= 2]
    assert found.word.tolist() == means.index.tolist()
    expected = TSNE(perplexity=2, random_state=0).fit_transform(means)
    assert_allclose(found[["x", "y"]], expected, atol=1e-2)


def test_cka_by_its_definition_on_gram_matrices(planted):
    whole = ~np.isnan(np.hstack(list(planted.layers.values()))).any(axis=1)
    centring = np.eye(whole.sum()) - 1 / whole.sum()
    grams = {
        name: centring @ x[whole] @ x[whole].T @ centring for name, x in planted.layers.items()
    }
    found = planted.ds.cka("*").to_pandas()
    assert len(found) == 9 and (found.n == whole.sum()).all()
    for row in found.itertuples():
        a, b = grams[row.layer], grams[row.other]
        assert row.cka == pytest.approx(np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b), 1e-5)


def test_matching_units(planted):
    a, tokens = planted.whole("a")
    with np.errstate(invalid="ignore", divide="ignore"):
        r = np.corrcoef(np.delete(a, CONSTANT, 1).T, planted.layers["b"][tokens.index].T)[:7, 7:]
    found = planted.ds.match_units("a", "b").to_pandas()
    assert found.match[[SIGNAL, NOUN]].tolist() == [2, 0] and found.r.isna()[CONSTANT]
    found = found.drop(CONSTANT)
    assert found.match.tolist() == np.abs(r).argmax(axis=1).tolist()
    assert_allclose(found.r, r[range(7), found.match.astype(int)], atol=1e-6)
    within = planted.ds.match_units("b", "b").to_pandas()
    assert (within.match != within.unit).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ds: ds.pca("a", 9), "components"),
        (lambda ds: ds.pca("a", first=3), "for groups"),
        (lambda ds: ds.pca("a", units=CONSTANT), "do not vary"),
        (lambda ds: ds.pca("a", by="word", min_count=500), "two are needed"),
        (lambda ds: ds.pca("a").points(colour="depth AS pc0"), "is a coordinate"),
        (lambda ds: ds.tsne("a", sample=20), "perplexity"),
    ],
)
def test_mistakes(planted, call, message):
    with pytest.raises(actstore.ActstoreError, match=message):
        call(planted.ds)


def test_a_covariance_over_the_memory_limit_is_refused(tmp_path, real_tiles):
    with actstore.create(tmp_path / "s") as writer:
        writer.append(layers={"h": np.eye(3, 2000)})
    with pytest.raises(actstore.ActstoreError, match="--memory-limit"):
        actstore.open(tmp_path / "s", memory_limit="32MiB").pca("h")
