"""Tiny transformers, and the table `attention` by loops over plain forward passes."""

import copy
import functools
from collections import defaultdict

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers

from helpers.models import pieces_of, spans_in

TEXTS = [
    "The cat cannot sleep (really).",
    "Go",
    "Ünï says so, twice.",
    "The dog sleeps, the cat sleeps.",
]
WORDS = [
    ["The", "cat", "can", "not", "sleep", "(", "really", ")", "."],
    ["Go"],
    ["Ünï", "says", "so", ",", "twice", "."],
    ["The", "dog", "sleeps", ",", "the", "cat", "sleeps", "."],
]
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 300}
WIDE = {**SIZES, "intermediate_size": 12}
GROUPED = {**WIDE, "num_key_value_heads": 2, "head_dim": 4}
FAMILIES = {
    "bert": WIDE,
    "gemma2": {**GROUPED, "sliding_window": 5, "attn_logit_softcapping": 0.5},
    "bloom": SIZES,
    "t5": {**SIZES, "d_ff": 12, "d_kv": 4},
}
MASKED = ("bert", "t5")


@functools.cache
def make_tokenizer(wraps):
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=280, special_tokens=["<s>", "</s>"], initial_alphabet=alphabet
    )
    core.train_from_iterator([TEXTS[0], TEXTS[3], " cannot ). " * 9], trainer)
    if wraps:
        specials = [("<s>", 0), ("</s>", 1)]
        core.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=specials)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core)


def make_model(family, options=None, **loading):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **copy.deepcopy(options or FAMILIES[family]))
    model = transformers.AutoModel.from_config(config, **loading).eval()
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.4)
    return model


@torch.no_grad()
def plain_attention(model, tokenizer, texts=TEXTS, words=WORDS, window=None, causal=True):
    """{(layer, head, token, key): weight} of an eager model. With no `words`, rows are pieces."""
    model = model.get_encoder() if model.config.is_encoder_decoder else model
    before, after = ([0], [1]) if tokenizer.num_special_tokens_to_add() else ([], [])
    found, first = defaultdict(float), 0
    for number, text in enumerate(texts):
        encoded = tokenizer(text, return_offsets_mapping=True, add_special_tokens=False)
        ids, offsets = encoded["input_ids"], encoded["offset_mapping"]
        own = [[piece] for piece in range(len(ids))]
        own = pieces_of(offsets, spans_in(text, words[number])) if words else own
        owners = [next(n for n, some in enumerate(own) if some[-1] >= p) for p in range(len(ids))]
        size = window - len(before + after) if window else len(ids)
        for start, served in windows(len(ids), size, causal):
            read = torch.tensor([before + ids[start : start + size] + after])
            keys = [first + owner for owner in owners[start : start + size]]
            keys = [None] * len(before) + keys + [None] * len(after)
            for block, heads in enumerate(model(read, output_attentions=True).attentions):
                for word, pieces in enumerate(own):
                    for piece in set(pieces) & set(served):
                        rows = heads[0, :, len(before) + piece - start] / len(pieces)
                        for head, row in enumerate(rows.tolist()):
                            for key, weight in zip(keys, row, strict=True):
                                found[f"block{block}", head, first + word, key] += weight
        first += len(own)
    return {pair: weight for pair, weight in found.items() if weight}


def windows(length, size, causal):
    """Where each starts, and the pieces that take their values from it, as docs/models.md says."""
    start = done = 0
    while start + size < length:
        stop = start + size - (0 if causal else size // 4)
        yield start, range(done, stop)
        start, done = start + size - size // 2, stop
    yield start, range(done, length)


def stored_attention(dataset):
    table = dataset.sql("SELECT layer, unit, token_id, key_id, value FROM attention").to_arrow()
    found = {tuple(row[:4]): row[4] for row in zip(*table.to_pydict().values(), strict=True)}
    assert len(found) == len(table)
    return found


def assert_attention(dataset, expected, tolerance=2e-6):
    found = stored_attention(dataset)
    assert expected and found.keys() == expected.keys(), found.keys() ^ expected.keys()
    np.testing.assert_allclose(
        [found[pair] for pair in expected], [*expected.values()], 0, tolerance
    )
