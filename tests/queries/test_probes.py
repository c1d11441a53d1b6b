import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special, stats
from sklearn import linear_model, metrics

import actstore
from actstore.queries.analyses import scatter
from actstore.queries.analyses.probes import examples, hard_rows, hessians, likelihood, logistic
from helpers.planted import BY_POSITION, BY_WORD, CONSTANT, NOUN, SIGNAL

pytestmark = pytest.mark.usefixtures("large_tasks")


@pytest.fixture(params=["float64", "float32"])
def precision(request, monkeypatch):
    """Large inputs are multiplied in float32."""
    if request.param == "float32":
        monkeypatch.setattr(scatter, "ALWAYS_DOUBLE", 0)
        monkeypatch.setattr(examples, "ALWAYS_DOUBLE", 0)


def scaled(x, standardise):
    spread = np.where(x.std(axis=0) > 1e-9, x.std(axis=0), 1) if standardise else 1
    return (x - x.mean(axis=0)) / spread, spread


@pytest.mark.parametrize("standardise", [True, False])
@pytest.mark.parametrize(
    ("model", "alpha", "peer"),
    [
        ("linear", None, linear_model.LinearRegression(tol=1e-9)),
        ("ridge", 30, linear_model.Ridge(30)),
        ("lasso", 0.05, linear_model.Lasso(0.05, tol=1e-12)),
    ],
)
def test_regression_equals_scikit_learns(planted, precision, model, alpha, peer, standardise):
    x, tokens = planted.whole("a", "train")
    probe = planted.ds.probe("a", "depth", model=model, alpha=alpha, standardise=standardise)
    z, spread = scaled(x, standardise)
    ours, row = probe.to_sklearn(), probe.to_pandas().iloc[0]
    peer.fit(z, tokens.depth)
    assert type(ours) is type(peer) and row.converged
    assert_allclose(ours.coef_ * spread, peer.coef_, rtol=1e-4, atol=1e-5)
    assert_allclose(ours.predict(x), peer.predict(z), atol=1e-4)
    assert row.units == (np.abs(peer.coef_) > 1e-9).sum()
    for split in ("train", "dev", "test"):
        x, tokens = planted.whole("a", split)
        assert row[split] == pytest.approx(ours.score(x, tokens.depth), abs=1e-6)
        assert row[f"n_{split}"] == len(x)
    assert row.r == pytest.approx(stats.pearsonr(ours.predict(x), tokens.depth).statistic)
    assert row.low < row.test < row.high


def test_nearly_collinear_units_get_double_precision(tmp_path, monkeypatch):
    monkeypatch.setattr(scatter, "ALWAYS_DOUBLE", 0)
    common, own = np.random.default_rng(0).normal(size=(2, 200))
    x = np.column_stack([common, common + 1e-4 * own, common]).astype(np.float32)
    with actstore.create(tmp_path / "s") as writer:
        writer.append({"sentence_id": np.arange(200), "y": own}, {"h": x})
    probe = actstore.open(tmp_path / "s").probe("h", "y", model="linear")
    assert probe.to_pandas().test[0] > 0.9999
    assert_allclose(probe.to_sklearn().coef_, [-5000, 10000, -5000], rtol=1e-3)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("target", ["pos", "pos = 'NN'"])
@pytest.mark.parametrize(("penalty", "standardise"), [("l2", True), ("l2", False), ("l1", True)])
def test_logistic_reaches_scikit_learns_objective(planted, precision, target, penalty, standardise):
    def labels(tokens):
        return tokens.pos if target == "pos" else tokens.pos == "NN"

    def objective(model, x, weights):
        size = np.abs(weights).sum() if penalty == "l1" else (weights**2).sum() / 2
        return metrics.log_loss(y, model.predict_proba(x), normalize=False) + 3 * size

    x, tokens = planted.whole("a", "train")
    (z, spread), y = scaled(x, standardise), labels(tokens)
    solver = {"solver": "saga", "l1_ratio": 1} if penalty == "l1" else {}
    peer = linear_model.LogisticRegression(C=1 / 3, tol=1e-10, max_iter=5000, **solver).fit(z, y)
    probe = planted.ds.probe("a", target, penalty=penalty, alpha=3, standardise=standardise)
    ours, row = probe.to_sklearn(), probe.to_pandas().iloc[0]
    least = objective(peer, z, peer.coef_)
    assert objective(ours, x, ours.coef_ * spread) == pytest.approx(least, rel=1e-6)
    assert ours.classes_.tolist() == peer.classes_.tolist() and not ours.coef_[:, CONSTANT].any()
    assert row.units == (np.abs(peer.coef_) > 1e-9).any(axis=0).sum()
    for split in ("train", "dev", "test"):
        x, tokens = planted.whole("a", split)
        assert row[split] == pytest.approx(ours.score(x, labels(tokens)))


def test_classes_share_a_hessian_if_memory_is_short(planted, monkeypatch):
    expected = planted.ds.probe("a", "pos").to_sklearn().coef_
    monkeypatch.setattr(likelihood, "COPIES", 10**9)
    assert_allclose(planted.ds.probe("a", "pos").to_sklearn().coef_, expected, rtol=0.01, atol=0.02)


def test_a_sparse_path_takes_the_planted_units_first(planted):
    path = planted.ds.probe("a", "pos = 'NN'", penalty="l1", path=8)
    table = path.to_pandas()
    assert table.units[0] == 0 and table.units[1] > 0 and table.units.iloc[-1] == 7
    assert table.test[0] == table.majority[0] < table.test[table.best].item()
    assert table.best.idxmax() == table.dev.idxmax()
    assert path.to_sklearn(alpha=table.alpha[1]).coef_[0].nonzero()[0].tolist() == [NOUN]
    lasso = planted.ds.probe("a", "depth", model="lasso")
    weights = lasso.to_sklearn(alpha=lasso.to_pandas().alpha[4]).coef_
    assert weights.nonzero()[0].tolist() == [SIGNAL, BY_POSITION, BY_WORD]


def test_a_sweep_finds_the_layer(planted):
    probe = planted.ds.probe("*", "depth")
    table = probe.to_pandas().set_index("layer")
    assert table.best.idxmax() == "a" and table.test["noise"] < 0.05 < 0.9 < table.test["a"]
    assert probe.to_sklearn().n_features_in_ == 8 and probe.to_sklearn("B").n_features_in_ == 4


def test_baselines_use_the_tokens_that_the_layer_has(planted):
    (_, train), (_, test) = (planted.whole("noise", split) for split in ("train", "test"))
    row = planted.ds.probe("noise", "pos").to_pandas().iloc[0]
    assert row.majority == pytest.approx((test.pos == train.pos.mode()[0]).mean())
    guesses = test.word.map(train.groupby("word").pos.agg(lambda tags: tags.mode()[0]))
    assert row.word == pytest.approx((guesses == test.pos).mean())

    key = "word || sentence_id % 7 || position"  # some are new in the test split
    row = planted.ds.probe("noise", "depth", word=key).to_pandas().iloc[0]
    keys = [
        t.word + (t.sentence_id % 7).astype(str) + t.position.astype(str) for t in (train, test)
    ]
    guesses = keys[1].map(train.depth.groupby(keys[0]).mean())
    assert guesses.isna().any()
    mean = train.depth.mean()
    assert row.word == pytest.approx(metrics.r2_score(test.depth, guesses.fillna(mean)))
    assert row.majority == pytest.approx(metrics.r2_score(test.depth, [mean] * len(test)))


def test_only_a_layer_that_knows_words_learns_the_control_task(tmp_path, real_tiles):
    rng = np.random.default_rng(0)
    word = rng.integers(0, 60, 1500)
    tokens = {"sentence_id": np.arange(1500) // 5, "word": word.astype(str), "tag": word % 3}
    with actstore.create(tmp_path / "s") as writer:
        writer.append(tokens, {"words": np.eye(60)[word], "tags": np.eye(3)[word % 3]})
    ds = actstore.open(tmp_path / "s")
    runs = [ds.probe("*", "tag", model="logistic", control_task=True, seed=s) for s in (0, 0, 1)]
    first, again, other = (run.to_pandas().set_index("layer") for run in runs)
    assert first.test.tolist() == [1, 1] and first.selectivity["words"] == 0
    assert first.selectivity["tags"] == 1 - first.control["tags"] > 0.4
    assert first.equals(again) and not first.equals(other)


def test_a_class_that_training_lacks_counts_as_wrong(planted):
    target = "CASE WHEN split = 'test' THEN 'new' ELSE pos END"
    probe = planted.ds.probe("a", target)
    assert probe.to_pandas().test[0] == 0 and "new" not in probe.to_sklearn().classes_


def test_some_units(planted):
    x, tokens = planted.whole("a", "train")
    ours = planted.ds.probe("a", "depth", model="linear", units=[6, 1]).to_sklearn()
    peer = linear_model.LinearRegression().fit(x[:, [1, 6]], tokens.depth)
    assert_allclose(ours.predict(x), peer.predict(x[:, [1, 6]]))


def test_groups_are_not_cut_by_a_drawn_split(tmp_path, real_tiles):
    """Each document has its own vector and a random label, so only a leak could predict it."""
    rng = np.random.default_rng(0)
    document = np.arange(4000) // 20
    tokens = {"doc": document, "sentence_id": np.arange(4000), "y": rng.normal(size=200)[document]}
    with actstore.create(tmp_path / "s") as writer:
        writer.append(tokens, {"h": np.eye(200)[document]})
    ds = actstore.open(tmp_path / "s")
    leaky = ds.probe("h", "y").to_pandas().iloc[0]
    with pytest.warns(actstore.ActstoreWarning, match="ridge overfits h.*alpha='auto'"):
        clean = ds.probe("h", "y", group="doc").to_pandas().iloc[0]
    assert leaky.test > 0.99 and clean.test <= 0
    assert clean.n_test % 20 == 0 and leaky.n_test == pytest.approx(400, abs=60)


def test_warnings(planted):
    for options in {"target": "pos"}, {"target": "depth", "model": "lasso", "tolerance": 1e-300}:
        with pytest.warns(actstore.ActstoreWarning, match="did not converge"):
            assert not planted.ds.probe("a", max_iter=1, **options).to_pandas().converged.all()
    with pytest.warns(actstore.ActstoreWarning, match="cuts through 100 sentences"):
        planted.ds.probe("a", "depth", split="if(position < 3, 'train', 'test')")
    with pytest.warns(actstore.ActstoreWarning, match="no test scores"):
        table = planted.ds.probe("a", "pos", where="split = 'train'").to_pandas()
    assert pd.isna(table.test[0]) and table.best[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "svm"}, "ridge"),
        ({"penalty": "l1"}, "no penalty 'l1'"),
        ({"model": "linear", "alpha": 1}, "neither"),
        ({"alpha": 0}, "above 0"),
        ({"target": "pos", "model": "ridge"}, "a number is needed"),
        ({"target": "'one'"}, "1 different values"),
        ({"split": "pos"}, "The split of some tokens is"),
        ({"where": "split = 'test'"}, "in the split 'train'"),
        ({"units": [8]}, "A unit of a"),
        ({"where": "token_id = 13", "split": "'train'"}, "lacks a value"),
    ],
)
def test_mistakes(planted, options, message):
    with pytest.raises(actstore.ActstoreError, match=message):
        planted.ds.probe(**{"layers": "a", "target": "depth", **options})


@pytest.mark.parametrize("alpha", [0.1, 3, 100])
def test_converged_means_it_with_many_rare_classes(tmp_path, real_tiles, alpha):
    rng = np.random.default_rng(0)
    y = np.minimum(rng.zipf(1.4, 1500), 25)
    x = (rng.normal(size=(26, 30))[y] + rng.normal(size=(1500, 30))).astype(np.float32)
    with actstore.create(tmp_path / "s") as writer:
        writer.append({"sentence_id": np.arange(1500), "y": y}, {"h": x})
    options = {"model": "logistic", "alpha": alpha, "split": "'train'", "standardise": False}
    ours = actstore.open(tmp_path / "s").probe("h", "y", **options).to_sklearn()
    peer = linear_model.LogisticRegression(C=1 / alpha, solver="newton-cg", tol=1e-10)
    found, least = (
        metrics.log_loss(y, model.predict_proba(x), normalize=False)
        + alpha * (model.coef_**2).sum() / 2
        for model in (ours, peer.fit(x.astype(float), y))
    )
    assert found == pytest.approx(least, rel=2e-6)


def rare_classes():
    """Twelve classes, some rare, that correlated units nearly separate."""
    rng = np.random.default_rng(0)
    y = np.minimum(rng.zipf(1.5, 900), 12) - 1
    x = (rng.normal(size=(12, 20))[y] + rng.normal(size=(900, 20))) @ rng.normal(size=(20, 20))
    return x.astype(np.float32).astype(float), y


@pytest.mark.parametrize("way", ["held", "streamed", "sparse", "thinned", "misleading"])
def test_steps_by_the_hard_rows_reach_the_optimum(tmp_path, real_tiles, monkeypatch, way):
    (x, y), sizes, step = rare_classes(), [], hard_rows.HardRows.step
    with actstore.create(tmp_path / "s") as writer:
        layer = sparse.csr_array(x) if way == "sparse" else x
        writer.append({"sentence_id": np.arange(900), "y": y}, {"h": layer})

    def spied(hard, *given):
        sizes.append(hard.x.nbytes)
        found, products = step(hard, *given)
        return found * (50 if way == "misleading" else 1), products

    monkeypatch.setattr(hard_rows.HardRows, "step", spied)
    monkeypatch.setattr(examples, "ALWAYS_DOUBLE", 0)
    monkeypatch.setattr(examples, "HELD_SHARE", way != "streamed")
    monkeypatch.setattr(likelihood, "MOST_PAIRS", 1)
    room = 50_000 if way == "thinned" else 2**20
    monkeypatch.setattr(likelihood, "HARD_SHARE", room / 2**30)
    ds = actstore.open(tmp_path / "s", memory_limit="1GiB")
    ours = ds.probe("h", "y", model="logistic", split="'train'").to_sklearn()
    z, spread = scaled(x, True)
    peer = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(z, y)
    found, least = (
        metrics.log_loss(y, p, normalize=False) + (weights**2).sum() / 2
        for p, weights in (
            (ours.predict_proba(x), ours.coef_ * spread),
            (peer.predict_proba(z), peer.coef_),
        )
    )
    assert found == pytest.approx(least, rel=1e-6)
    assert 0 < max(sizes) < room and (len(sizes) <= logistic.SETBACKS) == (way == "misleading")


def test_hard_rows_estimate_the_hessian():
    (x, _), rng = rare_classes(), np.random.default_rng(1)
    x, vector = (x / x.std()).astype(np.float32), rng.normal(size=(5, 20))
    p, logits = special.softmax(3 * rng.normal(size=(5, 900)), axis=0), vector @ x.T

    def drawn(sure):
        sure = np.full(5, sure)
        rows, counts, *pairs, _ = hard_rows.draw(p, sure, rng.random(900), 1, np.inf)
        return hard_rows.HardRows(x[rows], np.append(0, counts.cumsum()), *pairs)

    exact = p * (logits - (p * logits).sum(axis=0)) @ x
    assert_allclose(drawn(1e-30).times(vector), exact, atol=1e-2)
    blocks = np.einsum("kr,ru,rv->kuv", p * (1 - p), x, x)
    assert_allclose(drawn(1e-30).blocks(5, 0), blocks, atol=1e-3)
    samples = [drawn(0.1) for _ in range(20)]
    mean = np.mean([sample.times(vector) for sample in samples], axis=0)
    assert np.linalg.norm(mean - exact) < 0.05 * np.linalg.norm(exact)
    assert len(samples[0].classes) < p.size / 2


def test_a_hessian_that_rounding_spoiled_still_points_downhill():
    block = np.array([[[1, 1.001], [1.001, 1]]], np.float32)
    slope = np.array([[1.0, -1.0]])
    assert np.vdot(hessians.Hessians(block, 1).solve(slope, np.zeros(2)), slope) > 0


@pytest.mark.parametrize(("classes", "alphas"), [(2, [10, 0.3, 0.01]), (3, [10, 1])])
def test_an_l1_path_on_collinear_units_is_optimal(tmp_path, real_tiles, classes, alphas):
    """The conditions of Karush, Kuhn and Tucker hold after few steps."""
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(1500, 30))
    x = (factors * np.geomspace(1, 0.003, 30) @ rng.normal(size=(30, 30))).astype(np.float32)
    y = np.digitize(factors[:, :20].sum(axis=1), [0, 3][: classes - 1])
    with actstore.create(tmp_path / "s") as writer:
        writer.append({"sentence_id": np.arange(1500), "y": y}, {"h": x})
    split = "if(token_id < 1400, 'train', 'dev')"
    options = {"model": "logistic", "penalty": "l1", "split": split, "max_iter": 50}
    x, y = x[:1400].astype(float), y[:1400]
    z, _ = scaled(x, True)
    path = actstore.open(tmp_path / "s").probe("h", "y", alpha=alphas, **options)
    for alpha in alphas:
        model = path.to_sklearn(alpha=alpha)
        errors = (model.predict_proba(x) - np.eye(classes)[y])[:, -len(model.coef_) :]
        pulls, used = -errors.T @ z / alpha, model.coef_ != 0
        assert_allclose(pulls[used], np.sign(model.coef_[used]), atol=0.05)
        assert (np.abs(pulls[~used]) < 1.05).all() and np.abs(errors.sum(axis=0)).max() < 0.01
    assert model.score(x, y) > 0.8 and model.coef_.any(axis=0).sum() > 15


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(("penalty", "scale"), [("l1", 1), ("l2", 1e4)])
def test_a_penalty_too_slight_for_float32_converges(
    tmp_path, real_tiles, monkeypatch, classes, penalty, scale
):
    monkeypatch.setattr(examples, "ALWAYS_DOUBLE", 0)
    rng = np.random.default_rng(0)
    y = rng.integers(0, classes, 700)
    x = (0.5 * rng.normal(size=(classes, 10))[y] + rng.normal(size=(700, 10))).astype(np.float32)
    with actstore.create(tmp_path / "s") as writer:
        writer.append({"sentence_id": np.arange(700), "y": y.astype(str)}, {"h": x * scale})
    options = {"penalty": penalty, "alpha": 1e-4, "standardise": False, "split": "'train'"}
    probe = actstore.open(tmp_path / "s").probe("h", "y", max_iter=30, **options)
    peer = linear_model.LogisticRegression(C=1e8, solver="newton-cg", tol=1e-10)
    expected = peer.fit(x.astype(float), y).predict_proba(x)
    assert probe.to_pandas().converged[0]
    assert_allclose(probe.to_sklearn().predict_proba(x * scale), expected, atol=2e-5)


def test_a_step_that_overshoots_is_not_taken_for_convergence(planted, monkeypatch):
    expected = planted.ds.probe("b", "pos = 'NN'", alpha=100).to_sklearn().coef_
    step = logistic._Solver._smooth_step
    monkeypatch.setattr(logistic._Solver, "_smooth_step", lambda *given: 50 * step(*given))
    found = planted.ds.probe("b", "pos = 'NN'", alpha=100).to_sklearn().coef_
    assert_allclose(found, expected, atol=1e-3)


def test_a_fit_that_outliers_stall_does_not_claim_convergence(tmp_path, real_tiles):
    rng = np.random.default_rng(2)
    x = rng.normal(size=(1500, 12))
    y = (x @ rng.normal(size=(12, 4)) + rng.gumbel(size=(1500, 4))).argmax(axis=1)
    x[::20] += 1e5 * rng.normal(size=12)
    with actstore.create(tmp_path / "s") as writer:
        writer.append({"sentence_id": np.arange(1500), "y": y.astype(str)}, {"h": x})
    options = {
        "penalty": "l1",
        "alpha": 1,
        "standardise": False,
        "split": "'train'",
        "max_iter": 60,
    }
    with pytest.warns(actstore.ActstoreWarning, match="outlier"):
        actstore.open(tmp_path / "s").probe("h", "y", **options)


def test_more_units_than_tokens_and_columns_in_capitals(tmp_path, real_tiles):
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(40, 50)) * np.geomspace(0.1, 10, 50)).astype(np.float32).astype(float)
    tokens = {"sentence_id": np.arange(40), "Split": ["train", "test"] * 20, "y": x[:, -1]}
    with actstore.create(tmp_path / "s") as writer:
        writer.append(tokens | {"Word": ["w"] * 40, "symbol": x[:, -1] > 0}, {"h": x})
    probe = actstore.open(tmp_path / "s").probe("h", "y", model="linear", standardise=False)
    peer = linear_model.LinearRegression().fit(x[::2], x[::2, -1])
    assert_allclose(probe.to_sklearn().coef_, peer.coef_, atol=1e-8)
    assert probe.to_pandas().word[0] > 0.3  # by the symbol, which is what a model reads


def test_ten_groups_split_as_promised(planted):
    tables = [
        planted.ds.probe("b", "depth", group="sentence_id // 10", seed=s).to_pandas()
        for s in (0, 1)
    ]
    assert tables[0][["n_train", "n_dev", "n_test"]].values.tolist() == [[480, 60, 60]]
    assert tables[0].test[0] != tables[1].test[0]
