import json

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from safetensors.numpy import load_file
from scipy.special import expit

import actstore
from actstore import ActstoreError
from actstore._demo import grammar
from actstore.ingest.models import saved_model
from actstore.ingest.training import loop, train

pytestmark = pytest.mark.usefixtures("real_tiles")

SMALL = {"units": 5, "batch_tokens": 128, "learning_rate": 0.03, "progress": False}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    path = tmp_path_factory.mktemp("training") / "t.mrg"
    path.write_text("".join(grammar.generate(60, seed=0)))
    return path


def config(model):
    return json.loads((model / "config.json").read_text())


def by_the_equations(cell, weights, x):
    """The values after each input, in NumPy."""
    own = {
        name.split(".")[1].removesuffix("_l0"): w
        for name, w in weights.items()
        if name.startswith(cell[:3])
    }
    h = c = np.zeros(own["weight_hh"].shape[1])
    for row in x:
        a = own["weight_ih"] @ row + own.get("bias_ih", own.get("bias"))
        b = own["weight_hh"] @ h + own.get("bias_hh", 0)
        if cell == "elman":
            found = {"h": np.tanh(a + b)}
        elif cell == "gru":
            r, z, _ = np.split(expit(a + b), 3)
            n = np.tanh(np.split(a, 3)[2] + r * np.split(b, 3)[2])
            found = {"h": z * h + (1 - z) * n, "r": r, "z": z, "n": n}
        else:
            to_i, to_f, to_o = own["weight_ch"][:, 0] if cell == "peephole" else (0, 0, 0)
            i, f, g, o = np.split(a + b + (own["weight_ch"] @ c if "full" in cell else 0), 4)
            i, f, g = expit(i + to_i * c), expit(f + to_f * c), np.tanh(g)
            c = f * c + i * g
            o = expit(o + to_o * c)
            found = {"h": o * np.tanh(c), "c": c, "u": i * g, "f": f, "i": i, "o": o, "g": g}
        h = found["h"]
        yield found


@pytest.mark.parametrize("cell", ["lstm", "gru", "elman", "peephole", "peephole-full"])
def test_each_cell_learns_and_is_captured_with_its_predictions(corpus, tmp_path, cell):
    embedding = 0 if cell == "elman" else 4
    options = {"cell": cell, "embedding": embedding, "vocabulary": 12, "view": "pos", **SMALL}
    model = actstore.train(corpus, tmp_path / "m", steps=60, **options)
    described, weights = config(model), load_file(model / "model.safetensors")
    first, *_, last = described["training"]["history"]
    assert last["dev_loss"] < first["dev_loss"] - 0.2
    assert "peephole" not in cell or np.abs(weights["peephole.weight_ch"]).min() > 0

    ds = actstore.from_corpus(corpus, tmp_path / "s", model=model, prediction=True, surprisal=True)
    names = ["<s>", "</s>", "<unk>", *described["symbols"]]
    vectors = weights["embed.weight"] if embedding else np.eye(len(names))
    stored = ds.sql("FROM tokens WHERE sentence_id % 9 = 0 ORDER BY token_id").to_pandas()
    for _, rows in stored.groupby("sentence_id"):
        ids = [0, *(names.index(s) if s in names else 2 for s in rows.symbol)]
        steps = list(by_the_equations(cell, weights, vectors[ids]))
        assert steps[0].keys() == ds.layers.keys()
        for name in ds.layers:
            assert_allclose(np.stack(rows[name]), [step[name] for step in steps[1:]], atol=1e-4)
        logits = [weights["output.weight"] @ step["h"] + weights["output.bias"] for step in steps]
        assert rows.prediction.tolist() == [names[own.argmax()] for own in logits[1:]]
        expected = -torch.tensor(np.array(logits)).log_softmax(1)[range(len(rows)), ids[1:]]
        assert_allclose(rows.surprisal, expected, atol=1e-4)


def labelled(path, rule):
    rng, lines = np.random.default_rng(0), []
    for number in range(200):
        tokens = rng.choice(list("abc"), rng.integers(2, 7)).tolist()
        split = "dev" if number % 4 == 0 else "train"
        lines.append(json.dumps({"tokens": tokens, "split": split, "good": rule(tokens, rng)}))
    path.write_text("\n".join(lines))
    return path


def test_a_classifier_gives_its_verdict_at_the_last_token(tmp_path):
    corpus = labelled(tmp_path / "c.jsonl", lambda tokens, rng: tokens[0] == "a")
    model = actstore.train(corpus, tmp_path / "m", label="good", steps=60, **SMALL)
    ds = actstore.from_corpus(corpus, tmp_path / "s", model=model, prediction=True)
    query = """SELECT avg((prediction = good)::INT) FROM sentences s
               JOIN tokens ON token_id = last_token WHERE s.split = 'dev'"""
    assert ds.sql(query).to_pandas().iloc[0, 0] == config(model)["training"]["dev_accuracy"] == 1
    with pytest.raises(ActstoreError, match="Leave --surprisal out"):
        ds.capture(model, prefix="x", surprisal=True)


def test_early_stopping_keeps_the_best_weights(tmp_path):
    corpus = labelled(
        tmp_path / "c.jsonl", lambda tokens, rng: tokens[-1] if rng.random() < 0.7 else "a"
    )
    options = {"steps": 5000, "validate_every": 5, "patience": 4, "save_every": 5}
    model = actstore.train(corpus, tmp_path / "m", label="good", **options, **SMALL)
    notes = config(model)["training"]
    best = min(notes["history"], key=lambda entry: entry["dev_loss"])
    assert notes["history"][-1]["step"] == best["step"] + 20 == notes["step"] + 20
    assert np.log(notes["dev_perplexity"]) == pytest.approx(best["dev_loss"], abs=1e-6)
    assert (
        config(model / f"step{best['step']}")["weights_sha256"] == config(model)["weights_sha256"]
    )
    actstore.train(corpus, model, steps=5, save_every=5, overwrite=True, **SMALL)
    assert {path.name for path in model.iterdir()} == {"config.json", "model.safetensors", "step5"}


def test_a_time_budget(corpus, tmp_path, monkeypatch):
    clock = iter(range(10**6))  # each step takes a second
    monkeypatch.setattr(loop, "time", type("Time", (), {"monotonic": lambda: next(clock)}))
    model = actstore.train(corpus, tmp_path / "m", steps=10**6, minutes=0.2, **SMALL)
    assert config(model)["training"]["step"] == 12


def test_how_weights_start_is_kept_with_the_model(corpus, tmp_path):
    for memory in (1, 10_000):
        folder = actstore.train(
            corpus,
            tmp_path / str(memory),
            **SMALL | {"steps": 0},
            longest_memory=memory,
            input_bias=-3,
            embedding_scale=0.1,
        )
        config, network, _ = saved_model.load(folder)
        for own in (network, config.network()):  # the second is what --untrained captures
            longest = own.lstm.bias_ih_l0.chunk(4)[1].exp().max().item()
            assert own.lstm.bias_ih_l0.chunk(4)[0].max() < -2.5
            assert own.embed.weight.std().item() == pytest.approx(0.1, rel=0.2)
            assert memory / 20 < longest <= memory


def test_an_interrupted_training_resumes_to_the_same_model(corpus, tmp_path, monkeypatch):
    options = {"steps": 30, "dropout": 0.3, "patience": 9, "validate_every": 4, **SMALL}
    expected = config(actstore.train(corpus, tmp_path / "whole", **options))
    made, step = [], loop.Fitting._step

    def interrupted(self, batch):
        made.append(self.progress.step)
        if len(made) == 18:
            raise KeyboardInterrupt
        step(self, batch)

    monkeypatch.setattr(train, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop.Fitting, "_step", interrupted)
    with pytest.raises(KeyboardInterrupt):
        actstore.train(corpus, tmp_path / "m", **options)
    with pytest.raises(ActstoreError, match=r"unfinished.*--seed was 0, and is 1"):
        actstore.train(corpus, tmp_path / "m", seed=1, **options)
    for _ in range(2):  # the second time there is nothing to do
        assert config(actstore.train(corpus, tmp_path / "m", **options)) == expected
    assert made == [*range(18), *range(17, 30)]
    with pytest.raises(ActstoreError, match="the sentences differ"):
        actstore.train(corpus, tmp_path / "m", where="sentence_id > 3", **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "sentiment"}, "Unknown column"),
        ({"label": "document_id"}, "from 2 to"),
        ({"patience": 2, "where": "split = 'train'"}, "dev split"),
        ({"minutes": 0}, "minutes"),
        ({"dropout": 1}, "less than 1"),
        ({"cell": "gru", "input_bias": -1}, "no input gate"),
        ({"longest_memory": 0}, "memory"),
    ],
)
def test_mistakes(corpus, tmp_path, options, message):
    with pytest.raises(ActstoreError, match=message):
        actstore.train(corpus, tmp_path / "m", **options)
    assert not (tmp_path / "m").exists()


def test_substitutions_follow_their_rule():
    found = actstore.substitutions(
        [list("ab"), list("cb"), list("ab")], reference=[list("aac"), list("bb")]
    )
    rows = {"".join(row["tokens"]): tuple(row.values())[1:] for row in found.to_arrow().to_pylist()}
    # "ac" is left out: c does end a sequence after a, but none starts with those two.
    assert rows == {
        "ab": (True, 0, None),
        "cb": (True, 1, None),
        "bb": (True, 0, 0),
        "aa": (False, 0, 1),
        "ca": (False, 1, 1),
        "cc": (False, 1, 1),
    }
    with pytest.raises(ActstoreError, match="Item 0 of `sequences`"):
        actstore.substitutions(["DT NN"])
