"""Real models on real and awkward text, against a plain forward pass of each sentence."""

import functools
import re

import numpy as np
import pytest
import transformers

import actstore
from helpers.models import assert_close, column, layer, plain_pass, spans_in, store_of

GPT2, BERT = "distilbert/distilgpt2", "distilbert/distilbert-base-uncased"
AWKWARD = {
    "I cannot,  won't\tgo (ever).": "I can not , wo n't go ( ever ) .",
    "A \u200b soft \u00ad or lost \ufffd mark": "A \u200b soft \u00ad or lost \ufffd mark",
    "Say [SEP] or <|endoftext|> now": "Say [SEP] or <|endoftext|> now",
    " 👩‍🔬 a cafe\u0301, 東京タワー İ": "👩‍🔬 a cafe\u0301 , 東京 タワー İ",
    "\u200b": "\u200b",
}
pytestmark = pytest.mark.filterwarnings(
    "ignore:In .* the first piece", "ignore:Mean of empty", "ignore:.* is named like a"
)


@functools.cache
def pretrained(name):
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        return transformers.AutoModel.from_pretrained(name), tokenizer
    except OSError as error:
        pytest.skip(f"cannot download {name}: {error}")


def awkward(path):
    return store_of(path, [words.split(" ") for words in AWKWARD.values()], list(AWKWARD))


@pytest.mark.filterwarnings("ignore:A special token", "ignore:Irregular spaces")
@pytest.mark.parametrize(("name", "pool"), [(GPT2, "last"), (BERT, "mean")])
def test_awkward_text_by_name(tmp_path, real_tiles, name, pool):
    model, tokenizer = pretrained(name)
    dataset = awkward(tmp_path / "s").capture(name, pool=pool)
    passes = [
        plain_pass(model, tokenizer, text, list(spans_in(text, words.split(" "))), pool)
        for text, words in AWKWARD.items()
    ]
    names = ["embed", *(f"block{number}" for number in range(5)), "final"]
    for stored, expected in zip(names, np.concatenate(passes, axis=1), strict=True):
        assert_close(layer(dataset, stored), expected)
    query = "SELECT word FROM tokens WHERE final IS NULL OR final[0] IS NULL ORDER BY token_id"
    lost = ["\u200b", "\u00ad", "\ufffd", "\u200b"] * (name == BERT)
    assert dataset.sql(query).to_arrow()[0].to_pylist() == lost
    assert column(dataset, "alignment").count("missing") == len(lost)
    assert len(dataset.info()["layers"]["final"]["provenance"]["revision"]) == 40


@pytest.mark.parametrize("name", [GPT2, BERT])
@pytest.mark.parametrize("file", ["en_ewt-ud-dev", "fr_gsd-ud-test", "vi_vtb-ud-test"])
def test_real_sentences(corpora, tmp_path, real_tiles, name, file):
    model, tokenizer = pretrained(name)
    path = corpora / "ud" / f"{file}.conllu"
    dataset = actstore.from_corpus(path, tmp_path / "s", where="sentence_id < 5")
    for budget in (1, 2000):
        dataset.capture(
            model, "block1", tokenizer=tokenizer, prefix=f"b{budget}", batch_tokens=budget
        )
    texts = re.findall(r"(?m)^# text ?= ?(.*)$", path.read_text())
    tokens = dataset.sql("SELECT sentence_id, char_start, char_end FROM tokens").to_pandas()
    passes = [
        plain_pass(model, tokenizer, texts[number], own.to_numpy()[:, 1:].tolist())[2]
        for number, own in tokens.groupby("sentence_id")
    ]
    for stored in dataset.layers:
        assert_close(layer(dataset, stored), np.concatenate(passes))


@pytest.mark.filterwarnings("error::actstore.ActstoreWarning")
def test_the_huge_first_position_is_pointed_out(tmp_path, real_tiles):
    model, tokenizer = pretrained(GPT2)
    dataset = store_of(tmp_path / "s", [["The", "cat", "sat", "down", "."]])
    with pytest.warns(actstore.ActstoreWarning, match="In block2, the first piece .* --bos"):
        dataset.capture(model, "block2", tokenizer=tokenizer)
    dataset.capture(model, "block2", tokenizer=tokenizer, bos=True, prefix="bos")
    assert np.abs(layer(dataset, "bos_block2")).max() < 100 < layer(dataset, "block2").max()
