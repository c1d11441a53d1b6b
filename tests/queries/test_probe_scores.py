"""Metrics, intervals, tuning and paired tests of probes, and probes of sentences."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import linear_model, metrics, neighbors
from sklearn.model_selection import GridSearchCV, cross_val_score

import actstore
from actstore import ActstoreError, ActstoreWarning
from actstore.queries.analyses import resampling
from actstore.queries.analyses.probes import examples, likelihood, roc
from actstore.queries.analyses.probes.metrics import Metric, of_curves
from helpers import tiles

pytestmark = pytest.mark.usefixtures("large_tasks")

NOUN = "pos = 'NN'"


def store(path, tokens, **layers):
    with actstore.create(path) as writer:
        writer.append({"sentence_id": np.arange(len(tokens["y"])), **tokens}, layers)
    return actstore.open(path)


def recall_at(y, scores, fpr):
    false, true, _ = metrics.roc_curve(y, scores, drop_intermediate=False)
    return true[false <= fpr].max()


PEERS = {
    "accuracy": lambda y, p: metrics.accuracy_score(y, p.idxmax(axis=1)),
    "macro_f1": lambda y, p: metrics.f1_score(y, p.idxmax(axis=1), average="macro"),
    "auroc": lambda y, p: np.mean([metrics.roc_auc_score(y == c, p[c]) for c in p]),
    "recall": lambda y, p: recall_at(y, p[True], 0.1),
}


@pytest.mark.parametrize(
    ("target", "metric"), [(NOUN, "auroc"), (NOUN, "recall"), ("pos", "auroc"), ("pos", "macro_f1")]
)
def test_metrics_equal_scikit_learns(planted, target, metric):
    def labels(tokens):
        return tokens.pos if target == "pos" else tokens.pos == "NN"

    probe = planted.ds.probe("a", target, metric=metric, fpr=0.1 if metric == "recall" else None)
    row, model = probe.to_pandas().iloc[0], probe.to_sklearn()
    for split in ("train", "dev", "test"):
        x, tokens = planted.whole("a", split)
        y, chances = labels(tokens), pd.DataFrame(model.predict_proba(x), columns=model.classes_)
        assert row[split] == pytest.approx(PEERS[metric](y, chances))
    beside = {"accuracy", "macro_f1", *["auroc"] * (target == NOUN)} - {metric}
    assert {name: row[name] for name in PEERS if name in row} == pytest.approx(
        {name: PEERS[name](y, chances) for name in beside}
    )
    assert row.low < row.test < row.high
    _, train = planted.whole("a", "train")
    shares = pd.crosstab(train.word, labels(train), normalize="index").loc[tokens.word]
    prior = shares * 0 + labels(train).value_counts()
    assert [row.word, row.majority] == pytest.approx([PEERS[metric](y, p) for p in (shares, prior)])


def test_the_released_columns_keep_their_places(planted):
    assert " ".join(planted.ds.probe("a", NOUN).to_pandas()) == (
        "layer alpha units metric train dev test low high majority word n_train n_dev n_test "
        "converged best macro_f1 auroc"
    )


def test_a_curve_leaves_out_each_fold_as_if_it_were_not_there():
    rng = np.random.default_rng(0)
    y, folds = rng.random(200) < 0.3, rng.integers(0, 4, 200)
    scores = (y + rng.normal(size=200)).round(1)
    curve = roc.Curve(scores, y * 1.0, ~y * 1.0, folds)
    kept = [(y[folds != fold], scores[folds != fold]) for fold in range(-1, 5)]
    assert_allclose(curve.areas()[:6], [metrics.roc_auc_score(*pair) for pair in kept])
    assert_allclose(curve.recalls(0.2)[:6], [recall_at(*pair, 0.2) for pair in kept])


@pytest.mark.parametrize(("metric", "size"), [("auroc", 1), ("auroc", 5), ("recall", 1)])
def test_intervals_cover_the_truth(metric, size):
    """In groups of `size`, whose tokens share their class and most of their score."""
    rng, y = np.random.default_rng(0), (np.arange(60) % 2 * 1.0).repeat(size)
    truth = stats.norm.cdf(2.5 / 2**0.5 if metric == "auroc" else 2.5 - stats.norm.isf(0.2))
    folds, covered = (np.arange(60) % 50).repeat(size), 0
    for _ in range(100):
        noise = 0.8 * rng.normal(size=60).repeat(size) + 0.6 * rng.normal(size=len(y))
        curve = roc.Curve(2.5 * y + noise, y, 1 - y, folds)
        low, high = of_curves(Metric(metric, 0.2), [curve], np.bincount(folds)).interval(60)
        covered += low <= truth <= high and high - low < (0.25 if metric == "auroc" else 0.7)
    assert covered >= 92


@pytest.mark.parametrize("length", [1, 5])
def test_twelve_right_of_twelve_get_wilsons_interval(tmp_path, real_tiles, length):
    sentence = np.arange(32).repeat(length)
    tokens = {"sentence_id": sentence, "y": sentence % 2 > 0}
    ds = store(tmp_path / "s", tokens, h=(sentence % 2.0)[:, None])
    (row,) = ds.probe("h", "y", split="if(sentence_id < 20, 'train', 'test')").to_pandas().iloc
    expected = stats.binomtest(12, 12).proportion_ci(method="wilson")
    assert [row.test, row.low, row.high] == pytest.approx([1, *expected])


@pytest.mark.parametrize("target", [NOUN, "pos"])
def test_the_difference_of_means_is_the_nearest_centroid(planted, target):
    x, tokens = planted.whole("b", "train")
    y = tokens.pos if target == "pos" else tokens.pos == "NN"
    probe = planted.ds.probe("b", target, model="mean_difference")
    peer, row = neighbors.NearestCentroid().fit(x, y), probe.to_pandas().iloc[0]
    assert row.train == pytest.approx(peer.score(x, y))
    assert (probe.to_sklearn().predict(x) == peer.predict(x)).all()
    if target == NOUN:
        assert_allclose(direction := probe.direction(), x[y].mean(0) - x[~y].mean(0))
        found = planted.ds.sql("SELECT list_dot_product(b, $d) FROM tokens", {"d": direction})
        assert_allclose(found.to_arrow()[0], planted.layers["b"] @ direction, atol=1e-4)


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """So few tokens that every layer is fitted perfectly. Only `good` generalises."""
    rng = np.random.default_rng(0)
    y, (poor, good) = rng.normal(size=100), rng.normal(size=(2, 100, 40)).astype(np.float32)
    good[:, :20] += 0.7 * y[:, None]
    tokens = {"y": y, "split": ["dev"] * 50 + ["test"] * 50}
    with pytest.MonkeyPatch.context() as patch:
        tiles.use(tiles.REAL, patch)
        ds = store(tmp_path_factory.mktemp("wide") / "s", tokens, poor=poor, good=good)
    return ds, (good - good[:50].mean(axis=0)) / good[:50].std(axis=0, dtype=float), y


@pytest.mark.parametrize("target", ["y", "y > 0"])
def test_tuning_finds_the_alpha_of_least_loss_on_dev(wide, real_tiles, target):
    ds, z, y = wide
    split = "CASE WHEN token_id < 50 THEN 'train' WHEN token_id < 90 THEN 'dev' ELSE 'test' END"
    tuned = ds.probe("good", target, alpha="auto", split=split)
    alphas, losses = 10 ** np.arange(-2, 3, 0.5), []
    for alpha in alphas:
        if target == "y":
            guesses = linear_model.Ridge(alpha).fit(z[:50], y[:50]).predict(z[50:90])
            losses.append(metrics.mean_squared_error(y[50:90], guesses))
        else:
            peer = linear_model.LogisticRegression(C=1 / alpha, tol=1e-8).fit(z[:50], y[:50] > 0)
            losses.append(metrics.log_loss(y[50:90] > 0, peer.predict_proba(z[50:90])))
    (alpha,) = tuned.to_pandas().alpha
    assert alpha == pytest.approx(alphas[np.argmin(losses)]) and alphas[0] < alpha < alphas[-1]
    fixed = ds.probe("good", target, alpha=alpha, split=split)
    assert_allclose(tuned.direction(), fixed.direction(), atol=2e-3)


def test_without_dev_the_choice_is_cross_validated_and_never_sees_the_test(wide, real_tiles):
    ds, _, y = wide
    with pytest.warns(ActstoreWarning, match="trained on its dev split"):
        table = ds.probe("poor,good", "y > 0", alpha=0.01).to_pandas()
    assert table.train.tolist() == [1, 1] and table.best.tolist() == [False, True]
    assert table[["n_train", "n_dev", "n_test"]].values.tolist() == [[50, 0, 50]] * 2

    options = {"alpha": "auto", "split": "if(split = 'dev', 'train', split)", "standardise": False}
    targets = "y", "if(split = 'test', -y, y)"
    (row,), (spoilt,) = (ds.probe("good", t, **options).to_pandas().iloc for t in targets)
    assert (row.alpha, row.cv) == (spoilt.alpha, spoilt.cv) and spoilt.test < 0 < row.test
    x = np.stack(ds.sql("SELECT good FROM tokens LIMIT 50").to_pandas().good).astype(float)
    order = np.argsort(resampling.scrambled(resampling.hashed([pa.array(range(50))])))
    folds = [(np.setdiff1d(order, out), out) for out in np.split(order, 5)]
    grid = {"alpha": 10 ** np.arange(0, 3, 0.5)}
    search = GridSearchCV(linear_model.Ridge(), grid, scoring="neg_mean_squared_error", cv=folds)
    best = search.fit(x, y[:50]).best_estimator_
    assert row.alpha == pytest.approx(best.alpha)
    assert row.cv == pytest.approx(cross_val_score(best, x, y[:50], cv=folds).mean())


def test_each_fold_chooses_its_own_units(tmp_path, real_tiles):
    """Among so many, the units that look best on all the tokens would pass for informative."""
    rng = np.random.default_rng(0)
    ds = store(tmp_path / "s", {"y": rng.normal(size=40)}, h=rng.normal(size=(40, 500)))
    table = ds.probe("h", "y", k=[4, 8], split="'train'").to_pandas()
    assert table.train.min() > 0.4 and table.cv.max() < 0


def test_a_layer_for_some_tokens_gets_the_folds_of_a_full_one(tmp_path, real_tiles):
    x = np.random.default_rng(0).normal(size=(90, 3)).astype(np.float32)
    ds = store(tmp_path / "s", {"y": x.sum(axis=1)}, gaps=np.where(x[:, :1] > 0, x, np.nan)[:, :2])
    held = "SELECT token_id, gaps FROM tokens WHERE gaps IS NOT NULL"
    ds.add_layer("part", ds.sql(held), progress=False)
    full, part = ds.probe("*", "y", alpha="auto", split="'train'").to_pandas().iloc
    assert (full.alpha, full.cv) == pytest.approx((part.alpha, part.cv)) and 0 < part.cv < 1


def test_what_cannot_be_cross_validated_says_so(wide, real_tiles, tmp_path):
    options = {"split": "'train'", "group": "token_id // 100"}
    with pytest.raises(ActstoreError, match="too few groups"):
        wide[0].probe("good", "y", alpha="auto", **options)
    with pytest.warns(ActstoreWarning, match="merely the first row"):
        assert wide[0].probe("*", "y", **options).to_pandas().best.tolist() == [True, False]
    ds = store(tmp_path / "s", {"y": wide[2], "split": ["test"] * 100}, h=wide[1][:, :3])
    with pytest.warns(ActstoreWarning, match="was drawn"):
        assert ds.probe("h", "y").to_pandas().n_train[0] == 80


def test_every_way_to_the_optimum_ends_there(wide, real_tiles, monkeypatch):
    """Read at each pass or held for several threads, with Hessians fresh, scaled or absent."""
    ds, z, y = wide
    peer = linear_model.LogisticRegression(tol=1e-10, solver="newton-cg").fit(z[:50], y[:50] > 0)
    spread = ds.sql("SELECT stddev_pop(good) FROM tokens WHERE split = 'dev'").to_arrow()[0][0]
    monkeypatch.setattr(examples, "VALUES_PER_TASK", 100)
    monkeypatch.setattr(examples, "CORES", 2)
    for share, per_pass in (0, 40), (1, 9), (1, 0.1):
        monkeypatch.setattr(examples, "HELD_SHARE", share)
        monkeypatch.setattr(likelihood, "UNITS_PER_PASS", per_pass)
        found = ds.probe("good", "y > 0", split="if(split = 'dev', 'train', split)").direction()
        assert_allclose(found * spread.as_py(), peer.coef_[0], atol=2e-3)


def test_a_paired_test_equals_scipys(planted):
    options = {"group": "sentence_id // 2", "split": "if(sentence_id < 76, 'train', 'test')"}
    ours, theirs = (planted.ds.probe("b", NOUN, units=units, **options) for units in (None, [1]))
    (row,) = ours.compare(theirs).to_pandas().iloc
    x, tokens = (part[456:] for part in planted.whole("b"))
    one, other = (p.to_sklearn().predict(x) == (tokens.pos == "NN") for p in (ours, theirs))
    folds = resampling.folds(resampling.hashed([pa.array(tokens.sentence_id // 2)]))
    gains = (1.0 * one - other).groupby(folds).sum().to_numpy()
    assert row.p == pytest.approx(
        stats.permutation_test([gains], np.sum, permutation_type="samples").pvalue
    )
    assert row.low < row.difference == pytest.approx(one.mean() - other.mean())
    with pytest.raises(ActstoreError, match="same test tokens"):
        planted.ds.probe("b,noise", "depth").compare()
    with pytest.raises(ActstoreError, match="same `metric`"):
        ours.compare(planted.ds.probe("b", "depth"))


def test_a_paired_test_of_many_folds_is_that_of_signs():
    gains, counts = np.append(np.ones(21), [-1] * 9 + [0] * 20), np.full(50, 3)
    differences = resampling.leaving_out(gains) / resampling.leaving_out(counts)
    expected = stats.binomtest(21, 30).pvalue
    assert resampling.sign_flip_p(differences, counts) == pytest.approx(expected, rel=0.1)


def with_vectors(path, records, vectors, **options):
    """A store of records, with the layer `h`, which the last token of each sentence holds."""
    ds = actstore.from_corpus(records, path, progress=False, **options)
    last = ds.sql("SELECT last_token AS token_id FROM sentences ORDER BY 1").to_pandas()
    return ds.add_layer("h", last.assign(v=list(vectors)), progress=False)


def test_a_probe_of_sentences_is_scored_on_another_store(tmp_path, real_tiles):
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, 200)
    x = (rng.normal(size=(200, 4)) + y[:, None]).astype(np.float32)
    prompts = pd.DataFrame({"text": [f"prompt number {n} ." for n in range(200)], "label": y})
    ds = with_vectors(tmp_path / "a", prompts, x)
    probe = ds.probe("h", "label")
    split = ds.sql("SELECT split FROM sentences").to_pandas().split.to_numpy()
    (row,), model = probe.to_pandas().iloc, probe.to_sklearn()
    assert row.metric == "accuracy" and row.n_train == (split == "train").sum()
    scores = model.decision_function(x)
    assert row.auroc == pytest.approx(
        metrics.roc_auc_score(y[split == "test"], scores[split == "test"])
    )

    other = store(tmp_path / "b", {"y": y > 0, "label": y}, h=x[::-1].copy())
    (row,) = probe.score(other, "y", where="token_id >= 50").to_pandas().iloc
    assert row.auroc == pytest.approx(metrics.roc_auc_score(y[50:], scores[::-1][50:]))
    assert [row.test, row.n_test] == pytest.approx([model.score(x[::-1][50:], y[50:]), 150])
    (row,) = probe.score(other, where="label = 1").to_pandas().iloc
    assert row.test == pytest.approx(model.predict(x[::-1][y > 0]).mean()) and pd.isna(row.auroc)
    with pytest.warns(ActstoreWarning, match="never saw, such as 2"):
        (row,) = probe.score(other, "2 * label").to_pandas().iloc
    assert row.test == pytest.approx(model.score(x[::-1], 2 * y))
    with pytest.warns(ActstoreWarning, match="was trained on"):
        probe.score(ds, where="sentence_id < 20")
    assert probe.score(ds, where="split = 'test'").to_pandas().test[0] == probe.to_pandas().test[0]
    with pytest.raises(ActstoreError, match="has only others"):
        probe.score(other, "label::VARCHAR")
    with pytest.raises(ActstoreError, match="fitted to 4 units"):
        probe.score(store(tmp_path / "c", {"y": y}, h=x[:, :3]))
    with pytest.warns(ActstoreWarning, match="always 0 or 1.*model='logistic'"):
        assert other.probe("h", "label").to_pandas().metric[0] == "r2"


def test_labels_that_are_numbers(tmp_path, real_tiles):
    x = np.random.default_rng(0).normal(size=(90, 3)).astype(np.float32)
    prompts = pd.DataFrame({"text": [f"prompt number {n} ." for n in range(90)]})
    prompts = prompts.assign(two=[0, 1, None] * 30, three=[0, 1, 2] * 30, halves=[0, 0.5] * 45)
    ds = with_vectors(tmp_path / "a", prompts, x)
    rows = ds.sql("SELECT token_id, two::INT AS y, h FROM tokens").to_store(tmp_path / "b")
    probes = ds.probe("h", "two"), rows.probe("h", "y"), ds.probe("h", "halves")
    assert [probe.to_pandas().metric[0] for probe in probes] == ["accuracy", "accuracy", "r2"]
    with pytest.warns(ActstoreWarning, match="always 0, 1 or 2.*model='logistic'"):
        ds.probe("h", "three")


@pytest.mark.parametrize("kind", ["pairs", "conversations"])
def test_the_sentences_of_a_record_stay_together(tmp_path, real_tiles, kind):
    """Each record has its own vector and a random label, so only a leak could predict it."""
    y = np.random.default_rng(0).normal(size=60)
    texts = [{"user": f"question {n}", "assistant": f"answer {n}"} for n in range(60)]
    if kind == "conversations":
        texts = [{"messages": [{"role": r, "content": t} for r, t in e.items()]} for e in texts]
    records = [{**each, "y": label} for each, label in zip(texts, y.tolist(), strict=True)]
    fields = {"field": ["user", "assistant"]} if kind == "pairs" else {}
    ds = with_vectors(tmp_path / "s", records, np.eye(60).repeat(2, axis=0), **fields)
    own, named = (
        ds.probe("h", "y", alpha=[1, 9], split="if(sentence_id < 90, 'train', 'test')", group=group)
        for group in (None, "sentence_id")
    )
    assert own.to_pandas().cv.max() < 0 and named.to_pandas().cv.min() > 0.5
    with pytest.warns(ActstoreWarning, match="cuts through 60"):
        ds.rank("h", "y", held_out="sentence_id % 2 = 0")
    named = "field, record_id" if kind == "pairs" else "role, turn"
    query = f"SELECT token_id, {named}, h FROM tokens WHERE h[0] IS NOT NULL"
    rows = ds.sql(query).to_store(tmp_path / "t")
    probe = rows.probe("h", "y", alpha=[1, 9], split="if(sentence_id < 90, 'train', 'test')")
    assert probe.to_pandas().cv.max() < 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "auc"}, "auroc"),
        ({"metric": "auroc", "model": "ridge"}, "r2"),
        ({"metric": "auroc", "fpr": 0.1}, "no other metric"),
        ({"fpr": 5}, "such as 0.01"),
        ({"metric": "recall"}, "two classes, and pos has 4"),
        ({"alpha": ["auto", 1]}, "'auto' alone"),
        ({"model": "mean_difference", "alpha": "auto"}, "neither"),
    ],
)
def test_mistakes(planted, options, message):
    with pytest.raises(ActstoreError, match=message):
        planted.ds.probe("b", "pos", **options)
