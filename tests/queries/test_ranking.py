import itertools

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.metrics import roc_auc_score

import actstore
from actstore.queries.analyses import resampling
from helpers.planted import BY_POSITION, BY_WORD, CONSTANT, NOUN, SIGNAL

VARYING = [0, 1, 2, 4, 5, 6, 7]


def by_unit(result):
    return result.to_pandas().set_index("unit").sort_index()


def jackknife(statistic, tokens):
    """The estimate and its interval, by recomputing it without each fold."""
    folds = resampling.folds(resampling.hashed([pa.array(tokens.sentence_id)]))
    whole = statistic(folds >= 0)
    parts = np.array([statistic(folds != fold) for fold in np.unique(folds)])
    margin = stats.t.ppf(0.975, len(parts) - 1) * parts.std(axis=0) * np.sqrt(len(parts) - 1)
    return np.array([whole, whole - margin, whole + margin])


def correlations(x, y):
    return stats.pearsonr(x, np.asarray(y)[:, None], axis=0).statistic


def test_pearson_and_its_interval(planted):
    x, tokens = planted.whole("a")
    found = planted.ds.rank("a", "depth").to_pandas()
    assert found.unit.iloc[-1] == CONSTANT and found.iloc[-1][["score", "low"]].isna().all()
    assert found.score[:-1].abs().is_monotonic_decreasing
    z = jackknife(lambda k: np.arctanh(correlations(x[k][:, VARYING], tokens.depth[k])), tokens)
    found = found.set_index("unit").loc[VARYING]
    assert_allclose(found[["score", "low", "high"]].T, np.tanh(z), atol=1e-9)
    assert (found.n == len(x)).all()


def test_a_unit_with_gaps_uses_the_tokens_that_it_has(planted):
    found, x = by_unit(planted.ds.rank("noise", "depth")), pd.DataFrame(planted.layers["noise"])
    assert_allclose(found.score, x.corrwith(planted.tokens.depth))
    assert found.n.tolist() == x.count().tolist()


@pytest.mark.parametrize(
    "control", [["position"], ["word"], np.array(["position", "word", "pos", "split"])]
)
def test_partial_correlation_is_that_of_residuals(planted, control):
    x, tokens = planted.whole("a")
    design = pd.get_dummies(tokens[control]).assign(one=1).to_numpy(float)
    both = np.column_stack([x[:, VARYING], tokens.depth])

    def z(kept):
        left = both[kept] - design[kept] @ np.linalg.lstsq(design[kept], both[kept])[0]
        return np.arctanh(correlations(left[:, :-1], left[:, -1]))

    found = by_unit(planted.ds.rank("a", "depth", control=control))
    expected = np.tanh(jackknife(z, tokens))
    assert_allclose(found.loc[VARYING, ["score", "low", "high"]].T, expected, atol=1e-7)
    assert np.isnan(found.score[CONSTANT])


def test_a_planted_signal_is_found_and_confounds_vanish(planted):
    plain = by_unit(planted.ds.rank("a", "depth"))
    assert (plain.low[[BY_POSITION, BY_WORD]] > plain.high[SIGNAL]).all()
    partial = planted.ds.rank("*", "depth", control=["position", "word"]).to_pandas()
    assert {*zip(partial.layer[:2], partial.unit[:2], strict=True)} == {("a", SIGNAL), ("b", 2)}
    assert partial.score[0] > 0.9 and partial.score[2:].abs().max() < 0.12


def test_a_target_that_the_controls_explain_has_no_r(planted):
    assert by_unit(planted.ds.rank("a", "length(word)", control="word")).score.isna().all()


def test_intervals_cover_the_truth_when_a_sentences_tokens_are_alike(tmp_path, real_tiles):
    rng = np.random.default_rng(0)
    y, x = (rng.normal(size=(200, n)).repeat(10, axis=0) for n in (1, 400))
    with actstore.create(tmp_path / "s") as writer:
        writer.append({"sentence_id": np.arange(2000) // 10, "y": y[:, 0]}, {"h": x})
    ds = actstore.open(tmp_path / "s")
    for group, (least, most) in (None, (0.91, 0.99)), ("token_id", (0, 0.6)):
        found = ds.rank("h", "y", group=group).to_pandas()
        assert least < ((found.low < 0) & (found.high > 0)).mean() < most


@pytest.mark.parametrize(
    ("target", "method", "truth"),
    [("y", "mean_difference", 0), ("y = 1", "overlap", 1), ("y = 9", "overlap", 1)],
)
def test_intervals_of_biased_scores_cover_the_truth(tmp_path, real_tiles, target, method, truth):
    rng = np.random.default_rng(0)
    tokens = {"sentence_id": np.arange(4000) // 10, "y": np.minimum(rng.zipf(1.6, 4000), 20)}
    with actstore.create(tmp_path / "s") as writer:
        writer.append(tokens, {"h": rng.normal(size=(4000, 100))})
    found = actstore.open(tmp_path / "s").rank("h", target, method=method).to_pandas()
    assert ((found.low <= truth) & (truth <= found.high)).mean() >= 0.93


def test_held_out_tokens_that_cannot_be_compared(planted):
    with pytest.warns(actstore.ActstoreWarning, match="cuts through 100"):
        planted.ds.rank("b", "depth", held_out="position = 0")
    with pytest.warns(actstore.ActstoreWarning, match="4 classes .* and 3"):
        planted.ds.rank(
            "b", "pos", held_out="split = 'test'", where="split <> 'test' OR pos <> 'X'"
        )


def test_mean_difference(planted):
    x, tokens = planted.whole("a")

    def score(kept):
        means = pd.DataFrame(x[kept]).groupby(tokens.pos[kept].to_numpy()).mean().to_numpy()
        return sum(np.abs(a - b) for a, b in itertools.combinations(means, 2))

    found = planted.ds.rank("a", "pos")
    assert found.to_pandas().unit[0] == NOUN
    expected = np.maximum(jackknife(score, tokens), 0)
    assert_allclose(by_unit(found)[["score", "high"]].T, expected[[0, 2]], atol=1e-9)
    assert (by_unit(found).low <= expected[1] + 1e-9).all() and by_unit(found).low[NOUN] > 4


@pytest.mark.parametrize("bins", [4, 32, None, 4096])
def test_auroc_is_within_its_tolerance(planted, bins):
    x, tokens = planted.whole("a")
    found = by_unit(planted.ds.rank("a", "pos = 'NN'", method="auroc", bins=bins))
    exact = [roc_auc_score(tokens.pos == "NN", column) for column in x.T]
    assert (np.abs(found.score - exact) <= found.tolerance + 1e-12).all()
    assert found.tolerance.max() <= 1 / (bins or 256) and found.tolerance[CONSTANT] == 0


def test_overlap_of_histograms_with_equal_counts(planted):
    x, tokens = planted.whole("b")
    found = by_unit(planted.ds.rank("b", "pos = 'NN'", method="overlap", bins=10))
    for unit, column in enumerate(x.T):
        edges = [-np.inf, *np.sort(column)[60::60], np.inf]
        sides = (column[(tokens.pos == "NN") == side] for side in (True, False))
        shares = [np.histogram(side, edges)[0] / len(side) for side in sides]
        assert found.score[unit] == pytest.approx(np.minimum(*shares).sum())


def test_each_class_is_scored_against_the_rest(planted):
    x, tokens = planted.whole("b")
    for method, exact in ("pearson", stats.pearsonr), ("auroc", roc_auc_score):
        bins = 4096 if method == "auroc" else None
        found = planted.ds.rank("b", "pos", method=method, top=1, bins=bins).to_pandas()
        assert found.target.tolist() == [f"pos = '{tag}'" for tag in ("DT", "NN", "VB", "X")]
        expected = exact((tokens.pos == "NN").astype(float), x[:, 0])
        assert (found.unit[1], found.score[1]) == (0, pytest.approx(np.ravel(expected)[0]))


def test_held_out_tokens_play_no_part_in_the_ranking(planted):
    found = planted.ds.rank("noise", "depth", held_out="split = 'test'").to_pandas()
    for prefix, where in ("", "split <> 'test'"), ("held_out_", "split = 'test'"):
        alone = by_unit(planted.ds.rank("noise", "depth", where=where)).loc[found.unit]
        for name in ("score", "low", "high", "n"):
            assert_allclose(found[prefix + name], alone[name])
    assert found.score.abs().is_monotonic_decreasing


def test_targets_share_one_pass(planted, tiles_read):
    planted.ds.rank("a,b", ["depth", "pos", "position > 2"], held_out="split = 'test'")
    assert len(tiles_read) == len(set(tiles_read)) == 75 * 5


def test_a_target_is_evaluated_before_the_filter(planted):
    ahead = "lead(depth) OVER (ORDER BY token_id)"
    found = by_unit(planted.ds.rank("b", ahead, where="pos = 'NN'"))
    x = pd.DataFrame(planted.layers["b"])[planted.tokens.pos == "NN"]
    assert_allclose(found.score, x.corrwith(planted.tokens.depth.shift(-1)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layers": "z*"}, "Unknown layer"),
        ({"layers": "a[1]"}, "units="),
        ({"target": "to_days(position::INT)"}, "interval"),
        ({"method": "spearman"}, "pearson"),
        ({"method": "auroc", "control": "word"}, "partial correlation"),
        ({"target": "a"}, "is a vector"),
        ({"target": "NULL"}, "NULL for every"),
        ({"target": "1 / position"}, "is inf at token 0"),
        ({"target": "token_id", "method": "auroc"}, "600 different values"),
        ({"where": "false"}, "No token fits"),
        ({"held_out": "false"}, "leaves out none"),
        ({"layers": "pos"}, "only layers and numbers"),
        ({"by": "token_id"}, "600 groups"),
        ({"by": "split AS score"}, "already has a column"),
        ({"target": "pos", "min_count": 500}, "Lower min_count"),
        ({"bins": 10}, "for the methods"),
        ({"control": ["token_id::VARCHAR", "(token_id // 2)::VARCHAR"]}, "only one may"),
    ],
)
def test_mistakes(planted, options, message):
    with pytest.raises(actstore.ActstoreError, match=message):
        planted.ds.rank(**{"layers": "a", "target": "depth", **options})


def test_a_store_without_sentences_is_asked_for_groups(tmp_path):
    with actstore.create(tmp_path / "s") as writer:
        writer.append({"y": [1, 2, 4]}, {"h": [[1], [2], [4]]})
    ds = actstore.open(tmp_path / "s")
    with pytest.raises(actstore.ActstoreError, match="--group"):
        ds.rank("h", "y")
    assert by_unit(ds.rank("h", "y", group="token_id")).score[0] == pytest.approx(1)
