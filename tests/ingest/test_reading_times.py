"""The page on reading times prints what it shows, and its numbers are those of a plain pass."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
import transformers

import actstore
from helpers.docs import ROOT, assert_output

GPT2 = "distilbert/distilgpt2"
TABLE = ROOT / "examples" / "reading-times.csv"


def plain_surprisals(model, tokenizer, words):
    pieces = [tokenizer.encode(" " + word if n else word) for n, word in enumerate(words)]
    ids = torch.tensor([tokenizer.bos_token_id, *sum(pieces, [])])  # noqa: RUF017
    with torch.no_grad():
        logits = model(ids[None]).logits[0, :-1]
    losses = torch.nn.functional.cross_entropy(logits, ids[1:], reduction="none")
    return [float(part.sum()) for part in losses.split(list(map(len, pieces)))]


def test_the_page(tmp_path, monkeypatch, capsys, real_tiles):
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(GPT2)
        model = transformers.AutoModelForCausalLM.from_pretrained(GPT2)
    except OSError:
        pytest.skip(f"{GPT2} cannot be downloaded")
    page = (ROOT / "docs" / "reading-times.md").read_text()
    recipe, reduce, join = re.findall(r"(?ms)^```py\n(.*?)^```", page)
    table = pd.read_csv(TABLE)
    trials = pd.concat([table.assign(subject=n, rt=table.rt + n) for n in (-5, 5)])
    monkeypatch.chdir(tmp_path)
    trials.to_csv("trials.csv", index=False)
    exec(reduce + recipe + join, {})
    shown = re.search(r"(?ms)^```text\n(.*?)^```", page)[1]
    assert_output(re.sub(r"(\d{3})\.0\b", r"\1", capsys.readouterr().out), shown)

    stories = table.groupby("item").word
    table["surprisal"] = stories.transform(lambda words: plain_surprisals(model, tokenizer, words))
    found = pd.read_csv("regression.csv")
    assert list(found.word) == list(table.word) and list(found.rt) == list(table.rt)
    for lag, name in enumerate(["surprisal", "surprisal_1", "surprisal_2"]):
        expected = table.groupby("item").surprisal.shift(lag)
        np.testing.assert_allclose(found[name], expected, atol=1e-3)
    assert list(pd.read_csv("by-trial.csv").rt) == list(trials.rt)


def test_the_preview_in_the_manual():
    shown = re.search(r"(?ms)--dry-run\n(format.*?)^\.\.\.", (ROOT / "docs/corpora.md").read_text())
    assert actstore.preview_corpus(TABLE).startswith(shown[1])
