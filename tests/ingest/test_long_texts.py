"""Long texts are read in slices, and each text gets the values of a plain pass over it alone."""

import copy

import numpy as np
import pytest
import torch
import transformers
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from actstore import ActstoreWarning
from actstore.ingest.capture import slices
from actstore.store.write.segments import SegmentWriter
from helpers import tiles
from helpers.models import assert_close, column, layer, store_of

VOCABULARY, SLICE = 301, 64
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 16,
    "intermediate_size": 24,
    "head_dim": 8,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "pad_token_id": 0,
}
# Options, and whether a single pass over a long text builds a square mask or matrix.
FAMILIES = {
    "llama": ({}, False),
    "granite": ({"logits_scaling": 3.0}, False),
    "cohere": ({"logit_scale": 0.25}, False),
    "gemma2": ({"sliding_window": 50, "final_logit_softcapping": 2.0}, True),
    "mistral": ({"sliding_window": 100}, True),
    "gpt2": ({"attn_implementation": "eager"}, True),
}
LONGROPE = {
    "rope_type": "longrope",
    "short_factor": [1.0] * 4,
    "long_factor": [4.0] * 4,
    "original_max_position_embeddings": 20,
}


def make(name, **options):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name, **SIZES, **options)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for weight in model.parameters():  # the default's are too small for context to matter
        nn.init.normal_(weight, std=0.3, mean=weight.ndim == 1)
    return model


def texts_of(*lengths):
    rng = np.random.default_rng(0)
    return [rng.integers(1, VOCABULARY, length).tolist() for length in lengths]


def capture(path, model, texts, layers="final", **options):
    """Each word is one id."""
    dataset = store_of(path / "s", [list(map(str, ids)) for ids in texts])
    return dataset.capture(model, layers, tokenizer=lambda words: map(int, words), **options)


@torch.no_grad()
def plain(model, texts):
    """The last hidden states, surprisals and predictions, each text by a fresh copy."""
    states, losses, guesses = [], [], []
    for ids in map(torch.tensor, texts):
        output = copy.deepcopy(model)(ids[None], output_hidden_states=True)
        scores = output.logits[0].log_softmax(1)
        states.append(output.hidden_states[-1][0])
        losses += [np.nan, *(-scores[range(len(ids) - 1), ids[1:]]).tolist()]
        guesses += scores.argmax(1).tolist()
    return torch.cat(states).numpy(), losses, guesses


def assert_surprisals(dataset, expected):
    np.testing.assert_allclose(np.array(column(dataset, "surprisal"), float), expected, rtol=1e-4)


class Shapes(TorchDispatchMode):
    """Records the shape of every tensor that is made."""

    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        if isinstance(result, torch.Tensor):
            self.seen.add(tuple(result.shape))
        return result

    def most_logits(self):
        return max(shape[1] for shape in self.seen if shape[2:] == (VOCABULARY,))


@pytest.mark.parametrize("option", ["sliding_window", "attention_chunk_size"])
def test_a_local_window_that_the_architecture_ignores(tmp_path, real_tiles, option):
    """A checkpoint that was converted to Llama may keep such a key in its configuration."""
    model, texts = make("llama", attn_implementation="eager", **{option: 50}), texts_of(193)
    states, losses, _ = plain(model, texts)
    dataset = capture(tmp_path, model, texts, surprisal=True, batch_tokens=SLICE)
    assert_close(layer(dataset, "final"), states)
    assert_surprisals(dataset, losses)


@pytest.mark.parametrize("name", FAMILIES)
def test_logits_and_masks_follow_batch_tokens(tmp_path, real_tiles, name):
    options, is_square = FAMILIES[name]
    model, texts = make(name, **options), texts_of(193, 5)
    with Shapes() as whole:
        states, losses, guesses = plain(model, texts)
    with Shapes() as sliced:
        dataset = capture(
            tmp_path, model, texts, surprisal=True, prediction=True, batch_tokens=SLICE
        )
    assert_close(layer(dataset, "final"), states)
    assert_surprisals(dataset, losses)
    assert column(dataset, "prediction") == guesses
    assert (whole.most_logits(), sliced.most_logits()) == (193, SLICE)
    assert any(shape.count(193) > 1 for shape in whole.seen) == is_square
    assert not any(shape.count(193) > 1 for shape in sliced.seen)
    # A cache would cost more than the hidden states of the whole text.
    assert ((1, 193, 16) in sliced.seen) != is_square


@pytest.mark.parametrize("name", ["llama", "mistral"])
def test_only_the_rows_of_one_segment_are_held(tmp_path, monkeypatch, name):
    held, write = [], SegmentWriter.write

    def record(writer, rows, layers, *others):
        held.append(len(layers["final"]))
        write(writer, rows, layers, *others)

    monkeypatch.setattr(SegmentWriter, "write", record)
    tiles.change(monkeypatch, tile_rows=16)
    model, (ids,) = make(name, **FAMILIES[name][0]), texts_of(210)
    words = [" ".join(map(str, ids[start : start + 3])) for start in range(0, 210, 3)]
    options = {"pool": "mean", "surprisal": True, "batch_tokens": SLICE}
    dataset = store_of(tmp_path / "s", [words]).capture(
        model, "final", tokenizer=lambda words: [[*map(int, w.split())] for w in words], **options
    )
    states, losses, _ = plain(model, [ids])
    sums = np.reshape(losses[3:], (-1, 3)).sum(1)
    assert held == [48, 22]
    assert_close(layer(dataset, "final"), states.reshape(70, 3, -1).mean(1))
    assert_surprisals(dataset, [np.nan, *sums])


@pytest.mark.parametrize("name", ["embed", "block0"])
def test_a_pass_that_ends_early_keeps_its_positions(tmp_path, real_tiles, name):
    model, texts = make("gpt2", attn_implementation="eager"), texts_of(150)
    with torch.no_grad():
        states = model(torch.tensor(texts), output_hidden_states=True).hidden_states
    dataset = capture(tmp_path, model, texts, name, batch_tokens=SLICE)
    assert_close(layer(dataset, name), states[name == "block0"][0].numpy())


def test_a_model_that_looks_ahead_is_read_whole(tmp_path, real_tiles):
    model = make("gemma3_text", use_bidirectional_attention=True, sliding_window=50).model
    texts = texts_of(150)
    dataset = capture(tmp_path, model, texts, batch_tokens=SLICE)
    assert_close(layer(dataset, "final"), model(torch.tensor(texts))[0][0].detach().numpy())


class Recurrent(nn.Module):
    def __init__(self, after):
        super().__init__()
        self.embed, self.rnn = nn.Embedding(VOCABULARY, 4), nn.GRU(4, 4, batch_first=True)
        self.head, self.after = nn.Linear(4, VOCABULARY), after

    def forward(self, ids):
        return self.after(self.head(self.rnn(self.embed(ids))[0]))


def losses_of(model, ids):
    logits = model(torch.tensor([ids]))[0, :-1]
    losses = nn.functional.cross_entropy(logits, torch.tensor(ids[1:]), reduction="none")
    return [np.nan, *losses.tolist()]


def test_the_logits_of_any_module_come_in_slices(tmp_path, real_tiles):
    model, texts = Recurrent(torch.tanh), texts_of(150)
    with Shapes() as shapes:
        dataset = capture(tmp_path, model, texts, [], surprisal=True, batch_tokens=SLICE)
    assert_surprisals(dataset, losses_of(model, texts[0]))
    assert shapes.most_logits() == SLICE


def test_logits_that_mix_positions_are_not_sliced(tmp_path, real_tiles, monkeypatch):
    monkeypatch.setattr(slices, "WARN_LENGTH", 100)
    model, texts = Recurrent(lambda logits: logits.cumsum(1) / 10), texts_of(150)
    with pytest.warns(ActstoreWarning, match="cannot read a long text in slices.*--window"):
        dataset = capture(tmp_path, model, texts, [], surprisal=True, batch_tokens=SLICE)
    assert_surprisals(dataset, losses_of(model, texts[0]))


@pytest.mark.parametrize("batch_tokens", [SLICE, None])
@pytest.mark.parametrize("limit", [20, 100])
def test_longrope_follows_the_length_of_each_text(tmp_path, real_tiles, limit, batch_tokens):
    model = make(
        "phi3",
        rope_parameters=LONGROPE | {"original_max_position_embeddings": limit},
        original_max_position_embeddings=limit,
        sliding_window=50,
    )
    texts = texts_of(limit + 1, limit - 1, limit, 150, 9)
    states, losses, _ = plain(model, texts)
    dataset = capture(tmp_path, model, texts, surprisal=True, batch_tokens=batch_tokens)
    assert_close(layer(dataset, "final"), states)
    assert_surprisals(dataset, losses)


class Wrapper(nn.Module):
    """It hides the model's limit, so that texts can be longer."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, ids):
        return self.inner(ids, use_cache=False).logits


def test_dynamic_rope_keeps_nothing_from_another_text(tmp_path, monkeypatch, real_tiles):
    monkeypatch.setattr("actstore.ingest.capture.jobs.CHUNK_ROWS", 4)
    rope = {"rope_type": "dynamic", "factor": 4.0}
    model = make("llama", rope_parameters=rope, max_position_embeddings=20)
    texts, frequencies = texts_of(90, 30, 60, 20, 40), model.model.rotary_emb.inv_freq.clone()
    states, losses, _ = plain(model, texts)
    model(torch.ones(1, 200, dtype=torch.long))
    options = {"surprisal": True, "batch_tokens": SLICE}
    dataset = capture(tmp_path, Wrapper(model), texts, {"final": "inner.model.norm"}, **options)
    assert_close(layer(dataset, "final"), states)
    assert_surprisals(dataset, losses)
    assert torch.equal(model.model.rotary_emb.inv_freq, frequencies)
