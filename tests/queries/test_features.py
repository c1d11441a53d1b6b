"""The analyses of firing: ranking by it, the labels that go with it, and k-sparse probes."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import feature_selection, linear_model, metrics

import actstore
from actstore.queries.analyses import resampling
from helpers import explored, tiles
from helpers.planted import CONSTANT, NOUN, RECTIFIED

pytestmark = pytest.mark.usefixtures("large_tasks")

SCORES = ["precision", "recall", "f1"]


def scores(labelled, fires):
    options = {"average": "binary", "zero_division": np.nan}
    return np.array(metrics.precision_recall_fscore_support(labelled, fires, **options)[:3])


@pytest.mark.parametrize(
    ("method", "threshold"), [("f1", None), ("precision", 0.1), ("recall", -1)]
)
def test_firing_equals_scikit_learns(planted, method, threshold):
    options = {"method": method, "threshold": threshold, "held_out": "split = 'test'"}
    found = planted.ds.rank("a,noise", "pos", **options).to_pandas()
    assert len(found) == 4 * 13
    for target, rows in found.groupby("target"):
        assert rows.score.dropna().is_monotonic_decreasing
        for row in rows[rows.unit.isin([2, CONSTANT, RECTIFIED])].to_dict("records"):
            values = planted.layers[row["layer"]][:, row["unit"]]
            for prefix, is_test in (("", False), ("held_out_", True)):
                kept = ((planted.tokens.split == "test") == is_test) & ~np.isnan(values)
                fires = values[kept] > np.float32(threshold or 0)
                expected = scores(planted.tokens.pos[kept] == target.split("'")[1], fires)
                names = "precision", "recall", "score", "fires", "n"
                wanted = [*expected[:2], expected[SCORES.index(method)], fires.sum(), kept.sum()]
                assert_allclose([row[prefix + name] for name in names], wanted)


def test_the_interval_of_f1_holds_the_jackknifes_and_wilsons(planted):
    x, tokens = planted.whole("a")
    found = planted.ds.rank("a", "pos = 'NN'", method="f1", threshold=1).to_pandas()
    assert found.unit[0] == NOUN
    folds = resampling.folds(resampling.hashed([pa.array(tokens.sentence_id)]))
    for row in found.itertuples():
        fires, noun = x[:, row.unit] > 1, (tokens.pos == "NN").to_numpy()
        parts = np.array(
            [2 * (fires & noun)[k].sum() / (fires[k].sum() + noun[k].sum()) for k in without(folds)]
        )
        margin = stats.t.ppf(0.975, len(parts) - 1) * parts.std() * np.sqrt(len(parts) - 1)
        test = stats.binomtest((fires & noun).sum(), (fires | noun).sum())
        low, high = (2 * j / (1 + j) for j in test.proportion_ci(method="wilson"))
        expected = min(low, row.score - margin), max(high, row.score + margin)
        assert_allclose([row.low, row.high], np.clip(expected, 0, 1), atol=1e-12)


def without(folds):
    return (folds != fold for fold in np.unique(folds))


@pytest.mark.parametrize(
    "control", [["word"], ["position", "word", "depth % 2 || ''"], ["position"]]
)
def test_partial_correlations_of_a_sparse_layer_are_those_of_its_dense_twin(twins, control):
    assert_twins(twins.rank("f,x", "pos = 'NN'", held_out="split = 'test'", control=control))


def test_controls_with_a_stretch_of_tokens_that_have_no_target(twins, monkeypatch):
    tiles.change(monkeypatch, described_rows=1, scratch_fraction=0.25)
    target = "if(token_id < 120, depth, NULL)"  # a block of the selection has 128
    assert_twins(twins.rank("f,x", target, control=["word", "position"]))


def test_a_sparse_layer_fires_and_is_probed_as_its_dense_twin(twins):
    assert_twins(twins.rank("f,x", "pos = 'NN'", method="f1", threshold=-0.5))
    sparse, dense = twins.probe("f,x", "depth", k=2).to_pandas().itertuples()
    assert sparse.chosen.tolist() == dense.chosen.tolist()
    assert sparse.test == pytest.approx(dense.test)


@pytest.fixture(scope="module")
def twins(planted, tmp_path_factory):
    """The same values as the sparse layer f and the dense layer x, and some rare words."""
    values = planted.layers["a"][:150] * (np.random.default_rng(0).random((150, 8)) < 0.4)
    values[:, CONSTANT], values[:, 6], values[20, 7], values[40] = 0.1, 0, np.nan, np.nan
    tokens = planted.tokens[:150].assign(word=["one", "two", "two", *planted.tokens.word[3:150]])
    with actstore.create(path := tmp_path_factory.mktemp("twins") / "s") as writer:
        writer.append(tokens, {"f": scipy.sparse.csr_array(values), "x": values})
    return actstore.open(path)


def assert_twins(ranking):
    by_layer = ranking.to_pandas().set_index("unit").sort_index().groupby("layer")
    sparse, dense = (rows.drop(columns="layer") for _, rows in by_layer)
    assert dense.low.count() > 4
    pd.testing.assert_frame_equal(sparse, dense, atol=1e-7)


@pytest.fixture(scope="module")
def treebank(tmp_path_factory):
    return explored.treebank(tmp_path_factory.mktemp("features"))


def test_every_label_of_a_unit(treebank):
    where = "lag(pos) OVER (ORDER BY token_id) <> 'DT'"
    ds, values = treebank[0], treebank[1]["c"][:, explored.COUNTER]
    tokens = ds.sql("SELECT * EXCLUDE (c, u) FROM tokens").to_pandas()
    kept = ~np.isnan(values) & (tokens.pos.shift(fill_value="DT") != "DT")
    fires, labels = values[kept] > 1, {}
    ids = ["token_id", "document_id", "sentence_id", "split", "char_start", "char_end"]
    for name, column in tokens.drop(columns=ids).items():
        labels |= {(name, str(value)): column == value for value in column.dropna().unique()}
    for span in ds.sql("FROM spans").to_pandas().itertuples():
        first, last = span.first_token, span.last_token
        ranges = {"in span": (first, last), "span start": (first, first), "span end": (last, last)}
        for source, ends in ranges.items():
            key = source, span.label
            labels[key] = labels.get(key, False) | tokens.token_id.between(*ends)
    labels = {key: has[kept] for key, has in labels.items() if has[kept][fires].any()}

    options = {"threshold": 1, "where": where}
    found = ds.rank_labels("c", explored.COUNTER, k=1000, **options).to_pandas()
    assert found.f1.is_monotonic_decreasing
    assert sorted(zip(found.source, found.label, strict=True)) == sorted(labels)
    for row in found.itertuples():
        has = labels[row.source, row.label]
        assert (row.both, row.n, row.baseline) == (has[fires].sum(), has.sum(), has.mean())
    best = ds.rank_labels("c", explored.COUNTER, k=1, **options).to_pandas()
    assert best.f1.tolist() == found.groupby("source", sort=False).f1.max().tolist()
    targets = ds.sql(f"SELECT {', '.join(best.target)} FROM tokens ORDER BY token_id").to_arrow()
    for row, column in zip(best.itertuples(), targets.columns, strict=True):
        assert np.asarray(column)[kept].tolist() == labels[row[1:3]].tolist()
        assert_allclose([row.precision, row.recall, row.f1], scores(labels[row[1:3]], fires))


def test_labels_are_single_features_and_no_bookkeeping(tmp_path):
    feats = ["Case=Nom|Number=Plur", "Number=Plur", "Number=Sing", None, "Case=Nom"] * 4
    cuts = {"n_pieces": 1, "alignment": "exact", "b_n_pieces": 2, "b_alignment": "shared"}
    tokens = pd.DataFrame({"feats": feats, "misc": "SpaceAfter=No", "my_alignment": "good"} | cuts)
    with actstore.create(tmp_path / "s") as writer:
        writer.append(tokens, {"x": np.float32([[1], [1], [1], [0], [0]] * 4)})
    ds = actstore.open(tmp_path / "s")
    result = ds.rank_labels("x", 0)
    found = result.to_pandas()
    assert found[["source", "label", "both", "n", "baseline"]].to_numpy().tolist() == [
        ["Number", "Plur", 8, 8, 0.4],
        ["my_alignment", "good", 12, 20, 1],
        ["Number", "Sing", 4, 4, 0.2],
        ["Case", "Nom", 4, 8, 0.4],
    ]
    sizes = ds.sql(f"SELECT {', '.join(f'count_if({t})' for t in found.target)} FROM tokens")
    assert sizes.to_pandas().iloc[0].tolist() == found.n.tolist()
    assert not len(ds.rank_labels("x", 0, threshold=1))
    assert "DISTINCT" not in repr(result)
    assert repr(result).endswith("(columns not shown: target)")


def test_a_null_lacks_the_label_and_a_dead_unit_has_none(planted):
    x, tokens = planted.whole("a")
    found = planted.ds.rank_labels("a", NOUN, by="nullif(pos, 'DT') AS tag", k=1)
    (row,) = found.to_pandas().itertuples()
    assert (row.source, row.label) == ("tag", "NN")
    assert_allclose([row.precision, row.recall, row.f1], scores(tokens.pos == "NN", x[:, NOUN] > 0))
    ranked = planted.ds.rank("a", row.target, method="f1").to_pandas()
    assert ranked.set_index("unit").score[NOUN] == row.f1
    assert found.plot().axes[0].get_yticklabels()[0].get_text() == "tag: NN"
    assert not len(planted.ds.rank_labels("a", CONSTANT, threshold=1))


@pytest.mark.parametrize(
    ("target", "statistic", "peer"),
    [
        ("pos", feature_selection.f_classif, linear_model.LogisticRegression(tol=1e-9)),
        ("depth", feature_selection.f_regression, linear_model.Ridge()),
    ],
)
def test_k_sparse_probes_equal_scikit_learns(planted, target, statistic, peer):
    (x, tokens), (test_x, test) = (planted.whole("a", split) for split in ("train", "test"))
    varying = np.delete(np.arange(8), CONSTANT)
    order = varying[np.argsort(-statistic(x[:, varying], tokens[target])[0])]
    probe = planted.ds.probe("a", target, k=[3, 1], tolerance=1e-10)
    assert probe.plot().axes[0].lines[0].get_xdata().tolist() == [1, 3]
    for row in probe.to_pandas().itertuples():
        units = order[: row.k]
        assert row.chosen.tolist() == units.tolist()
        mean, spread = x[:, units].mean(axis=0), x[:, units].std(axis=0)
        peer.fit((x[:, units] - mean) / spread, tokens[target])
        assert_allclose(probe.to_sklearn(k=row.k).coef_[..., units] * spread, peer.coef_, atol=1e-3)
        expected = peer.score((test_x[:, units] - mean) / spread, test[target])
        assert row.test == pytest.approx(expected, abs=1e-6)


def test_units_are_chosen_in_training_and_anew_for_a_control_task(tmp_path):
    rng = np.random.default_rng(0)
    tokens = pd.DataFrame({"sentence_id": range(90), "split": ["train", "dev", "test"] * 30})
    tokens["word"], tokens["y"] = np.arange(90) // 45, rng.normal(size=90)
    train, noise = tokens.split == "train", rng.normal(size=90)
    x = np.column_stack([tokens.y * ~train, tokens.y * train + noise, tokens.word])
    with actstore.create(tmp_path / "s") as writer:
        writer.append(tokens, {"x": x})
    (row,) = actstore.open(tmp_path / "s").probe("x", "y", k=1, control_task=True).to_pandas().iloc
    assert row.chosen.tolist() == [1]
    assert row.control > 0.99  # from the unit that is the word


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ds: ds.rank("a", "pos", threshold=1), "precision, recall and f1"),
        (lambda ds: ds.rank("a", "pos", method="f1", threshold=np.nan), "finite number"),
        (lambda ds: ds.rank("a", "pos", method="f1", control="word"), "partial correlation"),
        (lambda ds: ds.rank_labels("a", 8), "from 0 to 7"),
        (lambda ds: ds.probe("a", "pos", k=9), "from 1 to 8"),
        (lambda ds: ds.probe("a", "depth", k=2).to_sklearn(k=3), "Give one of 2"),
    ],
)
def test_mistakes(planted, call, message):
    with pytest.raises(actstore.ActstoreError, match=message):
        call(planted.ds)
