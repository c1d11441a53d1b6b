"""The usual ablation experiment, and the ranking by a probe's weights."""

import io
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import torch
import transformers
from sklearn.linear_model import ElasticNet, LogisticRegression
from tokenizers import Tokenizer, models, pre_tokenizers

import actstore
from actstore import ActstoreError
from actstore._cli import main
from actstore.ingest.models.network import Network
from actstore.queries.analyses import ablation, linear_correlation, resampling
from helpers import tiles
from helpers.faults import files
from helpers.models import store_of

SENTENCES = [list(str(7**n)) for n in range(4, 16)]
READING = {"tokenizer": lambda words: [int(word) for word in words], "progress": False}


def ranking(*units):
    return pd.DataFrame(units, columns=["layer", "unit"])


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return Network("lstm", 10, 3, 4, 10)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory, model, tiny_tiles):
    dataset = store_of(tmp_path_factory.mktemp("ablation") / "s", SENTENCES)
    return dataset.capture(model, {"c": "lstm.c"}, context="document", window=6, **READING)


def test_it_equals_captures_with_those_edits_and_stores_nothing(dataset, model, tmp_path):
    edits = {"ablate_to": "mean", "edit_where": "word < '7'", **READING}
    before, where = files(dataset.path), "sentence_id % 3 > 0 AND token_id NOT BETWEEN 24 AND 47"
    result = dataset.ablate(
        model,
        ranking(("c", 3), ("c", 0)),
        k=[2, 1],
        draws=2,
        by="word < '4' AS is_low",
        where=where,
        **edits,
    )
    assert files(dataset.path) == before
    found = result.to_pandas()
    assert found[["is_low", "k"]].values.tolist() == [[False, 1], [False, 2], [True, 1], [True, 2]]
    edits |= {"context": "document", "window": 6, "surprisal": True}  # as `c` was read
    dataset.capture(model, [], **edits | {"ablate_to": "zero", "edit_where": None})
    for name, units in {"one": [3], "two": [0, 3], "others": [1, 2]}.items():
        dataset.capture(model, [], prefix=name, ablate={"c": units}, **edits)
    expected = dataset.sql(f"""
        SELECT count(surprisal) AS n, avg(surprisal) AS base, avg(one_surprisal - surprisal) AS one,
               avg(two_surprisal - surprisal) AS two, avg(others_surprisal - surprisal) AS others
        FROM tokens WHERE {where} GROUP BY word < '4' ORDER BY word < '4'""").to_pandas()
    np.testing.assert_allclose(found.change, expected[["one", "two"]].values.ravel(), atol=1e-6)
    last = found[found.k == 2][["n", "surprisal", "random"]]
    np.testing.assert_allclose(last, expected[["n", "base", "others"]], atol=1e-6)
    figure = result.plot(tmp_path / "a.png")
    assert [axes.get_title() for axes in figure.axes] == ["is_low: false", "is_low: true"]


def test_a_masked_model_gets_its_head_for_the_layers_that_it_made_without(tmp_path, real_tiles):
    torch.manual_seed(0)
    sizes = {"hidden_size": 4, "intermediate_size": 4, "num_attention_heads": 1, "vocab_size": 12}
    config = transformers.BertConfig(num_hidden_layers=2, initializer_range=0.5, **sizes)
    core = Tokenizer(models.WordLevel({word: n for n, word in enumerate("0123456789?_")}, "?"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, mask_token="_")
    model, reading = transformers.BertForMaskedLM(config), {"tokenizer": tokenizer}
    dataset = store_of(tmp_path / "s", SENTENCES[:2]).capture(model, {"x": "block0"}, **reading)
    reading |= {"pll_word_l2r": True}
    found = dataset.ablate(model, ranking(("x", 1)), draws=0, ablate_to="mean", **reading)
    means = {"block0": dataset.mean("x").to_pandas()["mean"][0]}
    dataset.capture(model, [], prefix="cut", ablate={"block0": [1]}, ablate_to=means, **reading)
    expected = dataset.capture(model, [], **reading).sql(
        "SELECT -avg(pll_word_l2r), avg(pll_word_l2r - cut_pll_word_l2r) FROM tokens"
    )
    np.testing.assert_allclose(
        found.to_pandas()[["surprisal", "change"]], expected.to_pandas(), 1e-4
    )


def test_draws_and_intervals(dataset):
    asked, rng = [], np.random.default_rng(0)
    values = rng.normal(size=(5, len(dataset)))

    def run(tokens, ablations):
        asked.extend(ablations)
        return iter(values)

    data = dataset._data()
    best = dataset.sql("SELECT 'c' AS layer, 2 AS unit").to_arrow()
    (row,) = ablation.ablation(data, best, lambda _: run, 1, 3, 0, None, None, None).to_pylist()
    assert asked[:2] == [{}, {"c": [2]}] and all(a["c"] in ([0], [1], [3]) for a in asked[2:])
    keys = dataset.sql("SELECT document_id, sentence_id FROM tokens ORDER BY token_id").to_arrow()
    folds = resampling.folds(resampling.hashed(c.combine_chunks() for c in keys.columns))

    def margin(change):
        without = [change[folds != fold].mean() for fold in set(folds)]
        return (
            scipy.stats.t.ppf(0.975, len(without) - 1) * np.std(without) * (len(without) - 1) ** 0.5
        )

    change, random = values[1] - values[0], values[2:] - values[0]
    assert [row["low"], row["high"]] == pytest.approx(
        change.mean() + margin(change) * np.array([-1, 1])
    )
    of_draws = scipy.stats.t.ppf(0.975, 2) * scipy.stats.sem(random.mean(axis=1))
    assert row["random_high"] == pytest.approx(
        random.mean() + np.hypot(margin(random.mean(0)), of_draws)
    )
    assert row["random_max"] == pytest.approx(random.mean(axis=1).max())


def test_mistakes(dataset, model):
    three = ranking(("c", 0), ("c", 1), ("c", 2))
    for message, (units, options) in {
        "needs the columns layer and unit": (three[["unit"]], {}),
        "A unit of c is 4": (ranking(("c", 4)), {}),
        "several targets": (three.assign(target=list("aab")), {}),
        "for a ranking of 3 units, is 4": (three, {"k": 4}),
        "too few for 3": (three, {"k": 3}),
        "c was not captured from": (three, {"untrained": True}),
        "is for a capture": (three, {"prefix": "a"}),
    }.items():
        with pytest.raises(ActstoreError, match=message):
            dataset.ablate(model, units, **READING, **options)


@pytest.mark.filterwarnings("ignore:.*outside the vocabulary")
def test_the_command_takes_what_rank_prints(tmp_path, monkeypatch, capfd, request, real_tiles):
    monkeypatch.chdir(tmp_path)
    model = str(request.config.rootpath / "tests" / "fixtures" / "model")
    dataset = actstore.from_corpus(["a b c", "b a", "c c a b"], "s", model=model, layers="c")
    best = dataset.rank("c", "position")
    capfd.readouterr()
    assert main(["rank", "s", "c", "position", "--format", "csv"]) == 0
    (tmp_path / "best.csv").write_text(capfd.readouterr().out)
    flags = "-k 1 --draws 2 --by word --ablate-to mean --format csv"
    assert main(["ablate", "s", "best.csv", "--model", model, *flags.split()]) == 0
    printed = pd.read_csv(io.StringIO(capfd.readouterr().out))
    expected = dataset.ablate(model, best, k=1, draws=2, by="word", ablate_to="mean").to_pandas()
    pd.testing.assert_frame_equal(printed, expected, check_dtype=False)


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    """Two layers of unequal scales, with a constant unit and a token that lacks a value."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(150, 7)).astype(np.float32)
    scores = x[:, :6] @ (rng.normal(size=(6, 3)) * (rng.random((6, 3)) < 0.5))
    scores += rng.normal(size=scores.shape)
    x = x * np.float32([1, 10, 0.1, 1, 5, 1, 0]) + 3
    x[9, 2] = np.nan
    tokens = {"y": 50 * scores[:, 0], "tag": np.array(list("abc"))[scores.argmax(axis=1)]}
    with pytest.MonkeyPatch.context() as patch:
        tiles.use(tiles.REAL, patch)
        with actstore.create(path := tmp_path_factory.mktemp("lca") / "s") as writer:
            writer.append(tokens, {"p": x[:, :4], "q": x[:, 4:]})
    kept = np.arange(150) != 9
    x = x[kept, :6].astype(float)
    return actstore.open(path), (x - x.mean(0)) / x.std(0), pd.DataFrame(tokens)[kept]


def weights_by_sklearn(x, y, l1, l2):
    if y.dtype == float:
        fit = ElasticNet(alpha=l1 / 2 + l2, l1_ratio=l1 / (l1 + 2 * l2), tol=1e-10)
        return fit.fit(x, y / y.std(ddof=0)).coef_[None]
    l2, share = (l2 / 2, 0.5) if y.dtype == bool else (l2, 1)  # of two classes, each has half
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        fit = LogisticRegression(
            C=1 / (len(x) * (l1 + 2 * l2)),
            l1_ratio=l1 / (l1 + 2 * l2),
            solver="saga",
            tol=1e-8,
            max_iter=5000,
        )
        return fit.fit(x, y).coef_ * share


@pytest.mark.parametrize("target", ["y", "tag", "tag == 'b'"])
def test_linear_correlation_analysis(labelled, target, monkeypatch):
    dataset, x, tokens = labelled
    tiles.change(monkeypatch, task_bytes=10**6, block_rows=100)
    monkeypatch.setattr(linear_correlation, "SLOPE_LEFT", 1e-4)
    found = dataset.rank("*", target, method="lca", l1=0.04, l2=0.01).to_pandas()
    units = (found.unit + 4 * (found.layer == "q")).tolist()
    weights = np.pad(weights_by_sklearn(x, tokens.eval(target), 0.04, 0.01), [(0, 0), (0, 1)])
    classes = found["class"].map("abc".index) if target == "tag" else 0
    np.testing.assert_allclose(found.weight, weights[classes, units], atol=2e-4)
    assert ((found.weight == 0) == ~weights[:, units].any(axis=0)).all() and (found.n == 149).all()
    # As in the paper: a unit joins once some class needs it to reach a share of its weight.
    sizes = np.abs(weights)
    joins = [min(row[row > row[unit]].sum() / row.sum() for row in sizes) for unit in units]
    np.testing.assert_allclose(found.score, 1 - np.array(joins), atol=1e-3)
    assert found.score.is_monotonic_decreasing


def test_options_that_do_not_go_with_lca(labelled):
    for options in {"l1": 0.1}, {"method": "lca", "held_out": "y > 0"}, {"method": "lca", "l2": -1}:
        with pytest.raises(ActstoreError, match=r"lca|l2 is -1"):
            labelled[0].rank("p", "y", **options)
