"""Small stores and models, and what a plain forward pass makes of them."""

import numpy as np
import torch

import actstore


def store_of(path, sentences, texts=None, documents=None):
    """A store of lists of words."""
    with actstore.create(path) as writer:
        for number, words in enumerate(sentences):
            keys = {"document_id": documents[number] if documents else 0, "sentence_id": number}
            tokens = {**{key: [value] * len(words) for key, value in keys.items()}, "word": words}
            known = texts and {"sentence_id": [number], "text": [texts[number]]}
            writer.append(tokens, sentences=known)
    return actstore.open(path)


def column(dataset, name):
    return dataset.sql(f"SELECT {name} FROM tokens ORDER BY token_id").to_arrow()[0].to_pylist()


def layer(dataset, name):
    """All its values, in one read: `to_xarray` would run a dask task for every tiny shard."""
    stored = dataset._store().layers[name]
    return stored.read(np.arange(stored.spec.rows), np.arange(stored.spec.units))


def spans_in(text, words):
    end = 0
    for word in words:
        start = text.index(word, end)
        yield start, (end := start + len(word))


def pieces_of(offsets, spans):
    """For each word, the pieces that overlap it, by comparing every pair."""
    return [
        [n for n, (a, b) in enumerate(offsets) if a < end and b > start] for start, end in spans
    ]


def pooled(states, pieces, pool):
    choose = {"last": slice(-1, None), "first": slice(1), "mean": slice(None)}[pool]
    return np.stack([states[own[choose]].mean(0).numpy() for own in pieces])  # of none, NaN


@torch.no_grad()
def plain_pass(model, tokenizer, text, spans, pool="last"):
    """[hidden state, word, unit] of one sentence."""
    encoded = tokenizer(text, return_offsets_mapping=True, split_special_tokens=True)
    states = model(torch.tensor([encoded["input_ids"]]), output_hidden_states=True).hidden_states
    pieces = pieces_of(encoded["offset_mapping"], spans)
    return np.stack([pooled(state[0], pieces, pool) for state in states])


def assert_close(actual, expected, relative=1e-4):
    """Each row, relative to its own length."""
    np.testing.assert_array_equal(np.isnan(actual), np.isnan(expected))
    error, size = (np.linalg.norm(np.nan_to_num(x), axis=1) for x in (actual - expected, expected))
    assert (error <= relative * size).all(), np.max(error / np.maximum(size, 1e-30))
