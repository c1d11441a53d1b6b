"""The studies run on generated data, report what NumPy and scikit-learn find there, and resume."""

import json
import re
import runpy
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.linear_model import LinearRegression
from sklearn.metrics import roc_auc_score

import actstore
from helpers.plain import PlainNetwork, PlainStore, correlations

EXAMPLES = Path(__file__).parents[1] / "examples"
BOTH = "", "untrained_"


@pytest.fixture
def study(tmp_path, monkeypatch, real_tiles):
    """Runs a script twice. Gives each claim's two numbers, which results.md must show rounded."""

    def run(script):
        monkeypatch.syspath_prepend(EXAMPLES)
        monkeypatch.setattr(sys, "argv", [script, "--quick", "--out", str(tmp_path)])
        runpy.run_path(str(EXAMPLES / script), run_name="__main__")
        table = (tmp_path / "results.md").read_text()
        monkeypatch.setattr(actstore, "train", None, raising=False)
        runpy.run_path(str(EXAMPLES / script), run_name="__main__")
        assert (tmp_path / "results.md").read_text() == table and "nan" not in table

        parts = [json.loads(file.read_text()) for file in tmp_path.glob("seed0/*.json")]
        found = {claim: numbers for part in parts for claim, _, *numbers in part["findings"]}
        rows = [re.split(r" \| ", line[2:-2]) for line in table.splitlines()[2:]]
        assert len(rows) == len(found)
        for claim, _, *shown in rows:
            for text, number in zip(shown, found[claim.replace("\\", "")], strict=True):
                digits = len(text.partition(".")[2])
                assert text == ("" if np.isnan(number) else f"{number:.{digits}f}"), claim
        return found

    return run


def assert_reported(found, name, expected):
    """`expected` yields claims, with the trained network's number and perhaps the untrained's."""
    for claim, numbers in expected:
        reported = found[f"{name}{claim}"][: len(numbers)]
        np.testing.assert_allclose(reported, numbers, rtol=1e-5, err_msg=f"{name}{claim}")


def best_unit(values, target, rows):
    return np.abs(correlations(values[rows], target[rows])).argmax()


def best_correlation(store, target, what):
    test, scores = store.tokens.split == "test", []
    for prefix in BOTH:
        c = store[f"{prefix}c"]
        scores.append(abs(correlations(c[test], target[test])[best_unit(c, target, ~test)]))
    return f"best |r| of a unit with {what}", scores


def regression(store, layer, target, what):
    train, test = (store.tokens.split == split for split in ("train", "test"))
    scores = []
    for prefix in BOTH:
        values = store[prefix + layer]
        fitted = LinearRegression().fit(values[train], target[train])
        scores.append(np.corrcoef(fitted.predict(values[test]), target[test])[0, 1])
    return f"r of linear regression from {layer} to {what}", scores


def peaks(store, layer, shown, levels):
    values = [store[prefix + layer][store.tokens.split == "test"] for prefix in BOTH]
    near = [(np.abs(part[..., None] - levels) <= 0.1).any(axis=-1).mean() for part in values]
    return f"share of {layer} within 0.1 of {shown}", near


def precisions(store, symbol, patterns):
    test = store.tokens[store.tokens.split == "test"]
    truth = test.groupby("sentence_id")[symbol].shift(-1).fillna("</s>")
    guesses = [test[f"{prefix}prediction"] for prefix in BOTH]
    for kind, pattern in patterns.items():
        right = [(guess == truth)[guess.str.fullmatch(pattern)].mean() for guess in guesses]
        yield f"precision for {kind}", right


def lisp(store):
    tokens, test = store.tokens, store.tokens.split == "test"
    yield best_correlation(store, tokens.nesting, "nesting")
    counter = store["c"][test, best_unit(store["c"], tokens.nesting, ~test)]
    yield (
        "that unit's step for each bracket",
        [abs(np.polyfit(tokens.nesting[test], counter, 1)[0])],
    )
    yield peaks(store, "u", "-1 or 1", [-1, 1])
    depth = tokens.depth_lambda - ((tokens.kind == "open") & (tokens.phrase == "lambda"))
    yield best_correlation(store, depth, "lambda depth")
    yield regression(store, "c", depth, "lambda depth")


def tags_and_words(store):
    tokens = store.tokens
    patterns = {"phrase starts": r"\(.*", "phrase ends": r".*\)", "sentence ends": "</s>"}
    yield from precisions(store, "symbol", {**patterns, "words": r"<s>|[^<(].*(?<!\))|\w"})
    yield best_correlation(store, tokens.depth_np, "NP depth")
    yield best_correlation(store, tokens.depth_vp, "VP depth")
    yield best_correlation(store, (tokens.pos == "NN") & (tokens.kind != "close"), "NN depth")
    yield regression(store, "c", tokens.depth_vp, "VP depth")
    inside = tokens.depth_vp > 0
    commoner = inside[tokens.split == "train"].mode().item()
    yield "the commoner class's share there", [(inside[tokens.split == "test"] == commoner).mean()]


def words(store):
    tokens = store.tokens
    yield from precisions(store, "word", {"words": r"<s>|\w+"})
    yield peaks(store, "u", "-1 or 1", [-1, 1])
    yield peaks(store, "f", "0", [0])
    yield peaks(store, "c", "-2, -1, 1 or 2", [-2, -1, 1, 2])
    yield best_correlation(store, tokens.depth_vp, "VP depth")
    for layer in "cu":
        yield regression(store, layer, tokens.depth_vp, "VP depth")
    for layer in "hcu":
        shares = [determiners_nearby(tokens, store[prefix + layer]) for prefix in BOTH]
        yield f"share of determiners among the neighbours by {layer}", shares
    tags = tokens.pos[tokens.word == "that"]
    yield "the commonest tag's share there", [tags.value_counts().max() / len(tags)]


def determiners_nearby(tokens, values):
    rows = {word: at for word, at in tokens.groupby("word").indices.items() if len(at) >= 30}
    means = {word: values[at].mean(axis=0) for word, at in rows.items()}
    directions = {word: mean / np.linalg.norm(mean) for word, mean in means.items()}
    tags = []
    for query in ("her", "his", "a", "an"):
        cosines = {word: vector @ directions[query] for word, vector in directions.items()}
        nearest = sorted(cosines, key=cosines.get, reverse=True)[1:8]
        tags += [tokens.pos[rows[word]].mode()[0] for word in nearest]
    return np.isin(tags, ["DT", "PRP$"]).mean()


def test_lstm_syntax(study, tmp_path):
    found, folder = study("lstm_syntax.py"), tmp_path / "seed0"
    for name, expected in {"Lisp": lisp, "Tag+W": tags_and_words, "Words": words}.items():
        store = PlainStore(folder / f"{name.lower()}.acts")
        assert_reported(found, f"{name}: ", expected(store))
        last = store.tokens[store.tokens.sentence_id == store.tokens.sentence_id.max()]
        states = PlainNetwork(folder / f"{name.lower()}.model").run(last.get("symbol", last.word))
        np.testing.assert_allclose(store["c"][last.index], states["c"], atol=1e-5)
    assert (folder / "words-that.png").exists()


def sequences(store):
    """The table of sentences, with each one's `symbols` and `length`."""
    symbols = store.tokens.groupby("sentence_id").word.agg(tuple)
    return store.sentences.join(symbols.rename("symbols"), "sentence_id").assign(
        length=lambda rows: rows.symbols.map(len)
    )


def judged(store, stem, parts):
    """The trained networks' verdicts come from a plain pass, the untrained ones' from the store."""
    rows = sequences(store)
    for name, cell in {"Elman": "elman", "LSTM": "peephole"}.items():
        network = PlainNetwork(Path(f"{stem}-{cell}.model"))
        classes = network.config["classes"]
        verdicts = {
            symbols: classes[network.run(symbols)["logits"][-1].argmax()]
            for symbols in set(rows.symbols)
        }
        untrained = store.tokens[f"untrained_{name}_prediction"][rows.last_token].to_numpy()
        right = rows.symbols.map(verdicts.get) == rows.grammatical, untrained == rows.grammatical
        yield f", {name}: parameters", [sum(weights.size for weights in network.weights.values())]
        for claim, condition in parts.items():
            yield f", {name}: {claim}", [column[rows.eval(condition)].mean() for column in right]


def regular(store, stem):
    parts = {
        "training accuracy": "split == 'train'",
        "accuracy from length 50": "split == 'test'",
        "accuracy at length 50": "split == 'test' and length == 50",
    }
    yield from judged(store, stem, parts)
    tokens = store.tokens
    began_with_a = tokens.groupby("sentence_id").word.transform("first") == "a"
    dev, test = (tokens.word.isin(["c", "d"]) & (tokens.split == s) for s in ("dev", "test"))
    for name, layer in {"Elman": "Elman_h", "LSTM": "LSTM_c"}.items():
        scores = []
        for values in (store[prefix + layer] for prefix in BOTH):
            unit = best_unit(values, began_with_a, dev)
            sign = np.sign(correlations(values[dev], began_with_a[dev])[unit])
            scores.append(roc_auc_score(began_with_a[test], sign * values[test, unit]))
        yield f", {name}: AUROC of one unit for the first symbol", scores


def english(store, stem):
    parts = {
        "training accuracy": "split == 'train'",
        "accuracy at length 5": "split == 'test' and length == 5",
        "accuracy from length 6": "split == 'test' and length > 5",
    }
    yield from judged(store, stem, parts)
    rows = sequences(store)
    train = rows.split == "train"
    yield ": training sequences, distinct", [rows.symbols[train].nunique()]
    bigrams = rows.symbols.map(lambda symbols: set(pairwise(["", *symbols, ""])))
    all_seen = bigrams.map(set().union(*bigrams[train & rows.grammatical]).issuperset)
    for claim, condition in parts.items():
        right = (all_seen == rows.grammatical)[rows.eval(condition)]
        yield f", seen bigrams only: {claim}", [right.mean()]
    long = rows.eval("split == 'test' and length > 5 and grammatical")
    yield ": share of long grammatical sequences with an unseen bigram", [(~all_seen)[long].mean()]


def test_elman_against_lstm(study, tmp_path):
    found, folder = study("elman_vs_lstm.py"), tmp_path / "seed0"
    for name, expected in {"Regular": regular, "English": english}.items():
        stem = folder / name.lower()
        assert_reported(found, name, expected(PlainStore(stem.with_suffix(".acts")), stem))
    assert "English, naive Bayes: training accuracy" in found
    assert (folder / "english-lengths.png").exists()


def test_the_toy_sae_is_saved_as_it_was_trained(tmp_path, real_tiles):
    """Each vector is one of four points, which an SAE with one active feature can reconstruct."""
    rng = np.random.default_rng(0)
    values = (3 + rng.normal(size=(4, 8)))[rng.integers(4, size=16_384)].astype(np.float32)
    with actstore.create(tmp_path / "toy.acts") as writer:
        writer.append({"word": ["a"] * len(values)}, {"x": values})
    train = runpy.run_path(str(EXAMPLES / "train_sae.py"))["train"]
    train(actstore.open(tmp_path / "toy.acts"), "x", tmp_path / "h.3", features=32, k=1, steps=250)
    sae = actstore.load_sae(tmp_path / "h.3")
    error = sae.decode(sae.encode(torch.from_numpy(values))).detach().numpy() - values
    assert np.square(error).mean() < 0.1 * values.var(axis=0).mean()
