import json

import numpy as np
import pytest
import safetensors.torch
import torch

import actstore
from actstore import ActstoreError, ActstoreWarning
from actstore._demo import grammar
from actstore.ingest.capture import jobs
from actstore.store.write.segments import SegmentWriter

OPTIONS = {"units": np.int64(8), "vocabulary": 100, "learning_rate": np.float64(0.01)}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    path = tmp_path_factory.mktemp("corpus") / "trees.mrg"
    path.write_text("".join(grammar.generate(60, seed=1)))
    return path


@pytest.fixture(scope="module")
def model(corpus):
    return actstore.train(corpus, corpus.with_name("model"), steps=30, **OPTIONS)


def config(model):
    return json.loads((model / "config.json").read_text())


def step_by_step(model, sentences):
    """Every layer by nn.LSTMCell and the textbook formulas, from the saved files alone."""
    weights = safetensors.torch.load_file(model / "model.safetensors")
    ids = {symbol: number + 3 for number, symbol in enumerate(config(model)["symbols"])}
    cell = torch.nn.LSTMCell(config(model)["embedding"], config(model)["units"])
    cell.load_state_dict({name: weights[f"lstm.{name}_l0"] for name in cell.state_dict()})
    rows = []
    with torch.no_grad():
        for sentence in sentences:
            h, c = cell(weights["embed.weight"][0])
            for symbol in sentence:
                x = weights["embed.weight"][ids.get(symbol, 2)]
                z = cell.weight_ih @ x + cell.bias_ih + cell.weight_hh @ h + cell.bias_hh
                i, f, g, o = z.chunk(4)
                h, c = cell(x, (h, c))
                gates = {"i": i.sigmoid(), "f": f.sigmoid(), "g": g.tanh(), "o": o.sigmoid()}
                rows.append({"h": h, "c": c, "u": gates["i"] * gates["g"], **gates})
    return {name: torch.stack([row[name] for row in rows]).numpy() for name in rows[0]}


def assert_matches_cell(dataset, model, column):
    query = f"SELECT list({column} ORDER BY token_id) FROM tokens GROUP BY sentence_id"
    sentences = dataset.sql(f"{query} ORDER BY sentence_id").to_arrow()[0].to_pylist()
    expected, arrays = step_by_step(model, sentences), dataset.to_xarray()
    assert set(arrays) == set("hcufiog")
    for name, values in expected.items():
        # c is unbounded, and at 20 two float32 values are already 2e-6 apart.
        relative = 1e-6 if name == "c" else 0
        np.testing.assert_allclose(arrays[name], values, atol=1e-5, rtol=relative, err_msg=name)


@pytest.mark.parametrize("rows", [1, 40, 1 << 14])
def test_layers_match_an_lstm_cell_at_any_batching(corpus, model, tmp_path, monkeypatch, rows):
    monkeypatch.setattr(jobs, "CHUNK_ROWS", rows)
    assert_matches_cell(actstore.from_corpus(corpus, tmp_path / "s", model=model), model, "word")


def test_a_tree_view_reads_symbols(corpus, tmp_path, real_tiles):
    model = actstore.train(corpus, tmp_path / "m", view="tag+w", units=8, steps=3)
    assert_matches_cell(actstore.from_corpus(corpus, tmp_path / "s", model=model), model, "symbol")


def test_training_learns_and_repeats(corpus, model, tmp_path):
    state = torch.get_rng_state()
    again = actstore.train(corpus, tmp_path / "again", steps=np.int64(30), **OPTIONS)
    other = actstore.train(corpus, tmp_path / "other", steps=30, seed=1, **OPTIONS)
    untrained = actstore.train(corpus, tmp_path / "untrained", steps=0, **OPTIONS)
    assert config(again) == config(model)
    assert config(other)["weights_sha256"] != config(model)["weights_sha256"]
    before, after = (config(m)["training"]["dev_perplexity"] for m in (untrained, model))
    assert after < before / 1.5
    assert torch.equal(torch.get_rng_state(), state)


def test_training_sees_only_the_train_split(tmp_path):
    (tmp_path / "train.mrg").write_text("(S (NN seen))")
    (tmp_path / "test.mrg").write_text("(S (NN secret))")
    files = [tmp_path / "train.mrg", tmp_path / "test.mrg"]
    both = config(actstore.train(files, tmp_path / "both", units=2, steps=2))
    (tmp_path / "test.mrg").write_text("(S (NN seen) (NN seen))")
    changed = config(actstore.train(files, tmp_path / "changed", units=2, steps=2))
    assert both["symbols"] == ["seen"]
    assert both["weights_sha256"] == changed["weights_sha256"]


def test_several_captures_share_a_store(corpus, model, tmp_path):
    dataset = actstore.from_corpus(corpus, tmp_path / "s").capture(model, ["c"])
    with pytest.raises(ActstoreError, match="already has the layers c"):
        dataset.capture(model, "h, c")
    with pytest.raises(ActstoreError, match="bare SQL identifier"):
        dataset.capture(model, "h", prefix="../")
    dataset.capture(model, "c", prefix="half", dtype="float16")
    arrays = dataset.to_xarray()
    assert dataset.layers == {"c": 8, "half_c": 8}
    np.testing.assert_array_equal(arrays["half_c"], arrays["c"].values.astype(np.float16))


def test_a_capture_stopped_at_once_leaves_no_trace(corpus, model, tmp_path, monkeypatch):
    dataset = actstore.from_corpus(corpus, tmp_path / "s", model=model, layers="h")
    before = {path: path.stat().st_size for path in (tmp_path / "s").rglob("*") if path.is_file()}
    run, calls = SegmentWriter.write, iter(range(10**6))

    def failing(*arguments):
        if next(calls) % 2:
            raise KeyboardInterrupt
        return run(*arguments)

    monkeypatch.setattr(jobs, "CHUNK_ROWS", 1)
    monkeypatch.setattr(SegmentWriter, "write", failing)
    with pytest.raises(KeyboardInterrupt):
        dataset.capture(model, "c")
    with pytest.raises(KeyboardInterrupt):
        actstore.from_corpus(corpus, tmp_path / "s", model=model, overwrite=True)
    assert {p: p.stat().st_size for p in tmp_path.rglob("*") if p.is_file()} == before
    monkeypatch.undo()
    assert dataset.capture(model, "c").layers == {"h": 8, "c": 8}


def test_capture_warns_of_a_foreign_vocabulary(model, tmp_path):
    with actstore.create(tmp_path / "s") as writer:
        writer.append({"sentence_id": [0, 0, 1], "word": ["le", "chat", "the"]})
    with pytest.warns(ActstoreWarning, match="67% of the tokens"):
        actstore.open(tmp_path / "s").capture(model)


def test_sentences_of_ones_own_store(model, tmp_path):
    with actstore.create(tmp_path / "documents") as writer:
        writer.append({"document_id": [0, 1], "sentence_id": [0, 0], "word": ["the", "the"]})
    h = actstore.open(tmp_path / "documents").capture(model).to_xarray()["h"]
    np.testing.assert_allclose(h, step_by_step(model, [["the"], ["the"]])["h"], atol=1e-5)
    with actstore.create(tmp_path / "interleaved") as writer:
        writer.append({"sentence_id": [0, 1, 0], "word": ["the"] * 3})
    with pytest.raises(ActstoreError, match=r"Token 2 .* used before"):
        actstore.open(tmp_path / "interleaved").capture(model)


def test_mistakes(corpus, model, tmp_path):
    paren = actstore.from_corpus(corpus, tmp_path / "paren", view="paren")
    with actstore.create(tmp_path / "bare") as writer:
        writer.append({"word": ["a"]})
    out = tmp_path / "out"
    mistakes = {
        "reads the 'words' view, not 'paren'": lambda: paren.capture(model),
        "one sentence_id at a time": lambda: actstore.open(tmp_path / "bare").capture(model),
        "Unknown layer 'x'": lambda: actstore.from_corpus(corpus, out, model=model, layers="x"),
        "Name one with --model": lambda: actstore.from_corpus(corpus, out, layers="h"),
        "Cannot load the model": lambda: actstore.from_corpus(corpus, out, model=tmp_path),
        "Did you mean 'paren'": lambda: actstore.train(corpus, out, view="parens"),
        "Unknown cell": lambda: actstore.train(corpus, out, cell="clockwork"),
        "units is 0": lambda: actstore.train(corpus, out, units=0),
        "already holds a model": lambda: actstore.train(corpus, model),
        "never overwritten": lambda: actstore.train(corpus, paren.path, overwrite=True),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(ActstoreError, match=message):
            mistake()
    assert not out.exists()


def test_damaged_weights(corpus, tmp_path):
    model = actstore.train(corpus, tmp_path / "m", units=2, steps=0)
    content = (model / "model.safetensors").read_bytes()
    (model / "model.safetensors").write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    with pytest.raises(ActstoreError, match="fails its checksum"):
        actstore.from_corpus(corpus, tmp_path / "s", model=model)


def test_a_unit_counts_brackets_in_a_real_treebank(corpora, tmp_path, real_tiles):
    model = actstore.train(corpora / "gum", tmp_path / "m", view="paren")
    dataset = actstore.from_corpus(corpora / "gum", tmp_path / "s", model=model, layers="c")
    assert (
        dataset.correlate("c", "nesting", where="split = 'test'").to_pandas().r.abs().max() > 0.99
    )
