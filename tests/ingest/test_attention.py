"""Capturing attention, against plain forward passes, and what then happens to it in a store."""

import pickle
import re
import shutil
from collections import defaultdict

import numpy as np
import pytest
import torch

import actstore
from actstore import ActstoreError, ActstoreWarning
from actstore._explorer.handlers import sentences
from actstore._explorer.handlers.shape import Asked, Shape
from actstore.ingest.capture import slices
from actstore.store.format import layout
from actstore.store.write import ledger
from helpers.attention import (
    MASKED,
    SIZES,
    TEXTS,
    WORDS,
    assert_attention,
    make_model,
    make_tokenizer,
    plain_attention,
    stored_attention,
)
from helpers.chats import chat, chat_tokenizer
from helpers.docs import ROOT
from helpers.models import layer, store_of
from helpers.stores import flip


class Family:
    def __init__(self, name):
        self.causal = name not in MASKED
        self.model, self.tokenizer = make_model(name), make_tokenizer(not self.causal)
        self.eager = make_model(name, attn_implementation="eager")

    def capture(self, dataset, attention="block*", **options):
        given = {"tokenizer": self.tokenizer, "progress": False} | options
        return dataset.capture(self.model, attention=attention, **given)

    def expected(self, *texts, **options):
        return plain_attention(self.eager, self.tokenizer, *texts, causal=self.causal, **options)


@pytest.fixture(scope="module")
def bert():
    return Family("bert")


@pytest.fixture(scope="module")
def gemma():
    """It has grouped queries, a sliding window in one block, and a soft cap."""
    return Family("gemma2")


@pytest.fixture
def dataset(tmp_path):
    return store_of(tmp_path / "s", WORDS, TEXTS)


@pytest.fixture(scope="module")
def whole(bert, tmp_path_factory):
    dataset = store_of(tmp_path_factory.mktemp("attention") / "s", WORDS * 2, TEXTS * 2)
    return bert.capture(dataset, layers="block1")


@pytest.fixture
def own(whole, tmp_path):
    return actstore.open(shutil.copytree(whole.path, tmp_path / "own"))


def read_plainly(dataset):
    page = (ROOT / "docs" / "format.md").read_text()
    (code,) = [c for c in re.findall(r"(?s)```python\n(.*?)```", page) if "read_attention" in c]
    exec(code, names := {})
    found = {}
    for block, known in dataset.info()["attention"].items():
        frame = names["read_attention"](dataset.path, known["name"]).astype(object)
        for token, unit, key, value in frame.where(frame.notna(), None).itertuples(index=False):
            found[block, unit, token, key] = value
    return found


@pytest.mark.parametrize("name", ["gemma2", "bloom", "t5"])
def test_families_in_padded_batches(name, dataset):
    family = Family(name)
    kernel = family.model.config._attn_implementation
    assert_attention(family.capture(dataset), family.expected())
    assert dataset.layers == {} and family.model.config._attn_implementation == kernel
    assert not any(m._forward_hooks or m._forward_pre_hooks for m in family.model.modules())
    pickle.dumps(family.model)


def test_a_masked_model_beside_its_layers(bert, whole):
    assert_attention(whole, bert.expected(TEXTS * 2, WORDS * 2))
    assert whole.layers == {"block1": 16} and whole.info()["format_version"] == 2
    assert read_plainly(whole) == stored_attention(whole)
    assert re.search(r"block0_attention +4 ", repr(whole))


@pytest.mark.parametrize("name", ["bert", "gemma"])
def test_windows_across_sentences_and_segments(name, request, tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "TILE_WEIGHTS", 100)
    family, dataset = request.getfixturevalue(name), store_of(tmp_path / "s", WORDS * 2, TEXTS * 2)
    family.capture(dataset, context="document", window=11, pool="first")
    words = [word for some in WORDS * 2 for word in some]
    assert_attention(dataset, family.expected([" ".join(TEXTS * 2)], [words], window=11))
    assert dataset._store().attention["block0"].spec.tile_rows < 8


@pytest.mark.parametrize("name", ["bert", "gemma"])
def test_a_long_text_in_slices(name, request, dataset, monkeypatch):
    monkeypatch.setattr(slices, "SHORTEST_SLICE", 7)
    family, ways, choose = request.getfixturevalue(name), [], slices.Slicer._choose
    monkeypatch.setattr(slices.Slicer, "_choose", lambda *a: ways.append(choose(*a)) or ways[-1])
    family.capture(dataset, context="document", batch_tokens=7)
    words = [word for some in WORDS for word in some]
    assert_attention(dataset, family.expected([" ".join(TEXTS)], [words]))
    assert {way.__name__ for way in ways} == {"_with_cache" if family.causal else "_whole"}


def test_a_row_for_each_piece(bert, tmp_path):
    given = {"model": bert.model, "tokenizer": bert.tokenizer, "progress": False}
    dataset = actstore.from_corpus(TEXTS, tmp_path / "s", attention=True, pool="none", **given)
    assert_attention(dataset, bert.expected(TEXTS, None))


def test_a_chats_template_counts_as_special_tokens(tmp_path):
    tokenizer, messages = chat_tokenizer("llama3"), chat("It is so", "Is")
    model = make_model("gpt2", {**SIZES, "vocab_size": 320}, attn_implementation="eager")
    given = {"model": model, "tokenizer": tokenizer, "attention": "block1", "progress": False}
    dataset = actstore.from_corpus([{"messages": messages}], tmp_path / "s", **given)
    ids = tokenizer.apply_chat_template(messages, return_dict=True)["input_ids"]
    pieces = [tokenizer.decode(id).lstrip("Ġ") for id in ids]
    places = [pieces.index(word) for word in ("It", "is", "so", "Is")]
    with torch.no_grad():
        rows = model(torch.tensor([ids]), output_attentions=True).attentions[1][0, :, places]
    expected = {}
    for head, token in np.ndindex(rows.shape[:2]):
        weights = rows[head, token, places[: token + 1]].tolist()
        keyed = {None: 1 - sum(weights), **dict(enumerate(weights))}
        expected |= {("block1", head, token, key): weight for key, weight in keyed.items()}
    assert_attention(dataset, expected)


@pytest.mark.parametrize(("top_k", "threshold"), [(2, None), (None, 0.2), (3, 0.12)])
def test_only_the_heaviest_weights(top_k, threshold, bert, dataset, capsys):
    options = {"attention_top_k": top_k, "attention_threshold": threshold, "window": 12}
    bert.capture(dataset, progress=True, **options)
    rows, expected = defaultdict(list), {}
    for pair, weight in bert.expected(window=12).items():
        if pair[3] is None:
            expected[pair] = weight
        else:
            rows[pair[:3]].append((weight, pair))
    for row in rows.values():
        best, *others = sorted(row, reverse=True)[:top_k]
        expected |= {p: w for w, p in [best, *(o for o in others if o[0] >= (threshold or 0))]}
    assert_attention(dataset, expected)
    assert read_plainly(dataset) == stored_attention(dataset)
    kept = (
        sum(weight for pair, weight in expected.items() if pair[0] == "block1") / len(dataset) / 4
    )
    recorded = dataset.info()["attention"]["block1"]["provenance"]["dropped_weight"]
    assert 0.05 < recorded == pytest.approx(1 - kept, abs=1e-5)
    assert re.search(
        r"(?s)24 tokens x 8 heads of float32, up to about .* was dropped", capsys.readouterr().err
    )


def test_some_tokens_and_their_copy(gemma, dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "TILE_WEIGHTS", 40)
    gemma.capture(dataset, "block1", layers="block0", where="token_id % 3 > 0", dtype="float16")
    expected = {p: w for p, w in gemma.expected().items() if p[0] == "block1" and p[2] % 3}
    assert_attention(dataset, expected, 5e-4)
    assert read_plainly(dataset) == stored_attention(dataset)
    copy = actstore.copy(dataset, tmp_path / "copy", where="sentence_id > 1", progress=False)
    later = {(b, h, t - 10, k - 10): w for (b, h, t, k), w in expected.items() if t >= 10}
    assert_attention(copy, later, 5e-4)
    assert actstore.verify(copy, progress=False)


def test_a_stopped_capture_resumes(bert, whole, tmp_path, monkeypatch):
    dataset, add = store_of(tmp_path / "s", WORDS * 2, TEXTS * 2), ledger.Ledger.add

    def stopping(self, drafts, *rest):
        if drafts.number:
            raise KeyboardInterrupt
        add(self, drafts, *rest)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ledger.Ledger, "add", stopping)
        bert.capture(dataset, layers="block1")
    assert dataset.info()["unfinished"]["rows_done"] == 24
    with pytest.raises(ActstoreError, match="does not exist"):
        stored_attention(dataset)
    with pytest.raises(ActstoreError, match="--attention-top-k was None, and is 2"):
        bert.capture(dataset, layers="block1", attention_top_k=2)
    assert stored_attention(bert.capture(dataset, layers="block1")) == stored_attention(whole)


def test_copies_renumber_keys(whole, tmp_path):
    with pytest.warns(ActstoreWarning, match="add up to less than 1"):
        options = {"units": {"block1_attention": [1, 3]}, "compress": True, "progress": False}
        copy = actstore.copy(
            whole, tmp_path / "c", where="sentence_id <> 2 AND token_id <> 4", **options
        )
    kept = (
        copy.sql("SELECT original_token_id FROM tokens ORDER BY token_id").to_arrow()[0].to_pylist()
    )
    ids = {old: new for new, old in enumerate(kept)} | {None: None}
    heads = {"block0": range(4), "block1": [1, 3]}
    expected = {
        (block, heads[block].index(head), ids[token], ids[key]): weight
        for (block, head, token, key), weight in stored_attention(whole).items()
        if token in ids and key in ids and head in heads[block]
    }
    assert stored_attention(copy) == expected == read_plainly(copy)
    assert actstore.verify(copy, progress=False)


def test_by_url_and_damaged(own, whole, web):
    assert stored_attention(actstore.open(f"{web.url}/own")) == stored_attention(whole)
    flip(own.path / "layers.zarr/block0_attention/c/1/0", 200)
    (damage,) = actstore.verify(own, progress=False).damage
    assert damage == ("layers.zarr/block0_attention/c/1/0", 24, 31, "fails its checksum")
    with pytest.raises(ActstoreError, match="fails its checksum in tokens 24 to 31"):
        stored_attention(own)


def test_renamed_and_dropped(own, whole):
    with pytest.raises(ActstoreError, match="Rename it to first_attention"):
        own.rename("block0_attention", "first")
    with pytest.raises(ActstoreError, match="already has the layers block1_attention"):
        own.add_layer("block1_attention", np.ones((len(own), 1)))
    own.rename("block0_attention", "first_attention").drop("block1_attention", progress=False)
    first = {("first", *p[1:]): w for p, w in stored_attention(whole).items() if p[0] == "block0"}
    assert stored_attention(own) == first and actstore.verify(own, progress=False)
    assert own.drop("first_attention", progress=False).info()["format_version"] == 1


def test_an_append_repeats_the_capture(gemma, tmp_path):
    given = {"model": gemma.model, "tokenizer": gemma.tokenizer, "progress": False}
    asked = {"attention": "block*", "attention_top_k": 3, "layers": "block1"}
    once = actstore.from_corpus(TEXTS, tmp_path / "once", **asked, **given)
    grown = actstore.from_corpus(TEXTS[:1], tmp_path / "grown", **asked, **given)
    actstore.from_corpus(TEXTS[1:3], grown.path, append=True, **asked, **given)
    for dataset in (once, grown):
        dataset.rename("block1_attention", "last_attention")
    actstore.from_corpus(TEXTS[3:], grown.path, append=True, **given)
    assert_attention(grown, stored_attention(once))
    np.testing.assert_allclose(layer(grown, "block1"), layer(once, "block1"), atol=1e-5)
    assert actstore.verify(grown, progress=False) and not grown.info()["stale"]
    with pytest.raises(ActstoreError, match="only a capture can continue"):
        actstore.create(grown.path, append=True)


def test_an_append_that_cannot_repeat_it_leaves_it_stale(bert, tmp_path):
    given = {"model": bert.model, "tokenizer": bert.tokenizer, "progress": False}
    where = "token_id = (SELECT max(token_id) FROM tokens)"
    dataset = actstore.from_corpus(
        TEXTS[:1], tmp_path / "s", attention="block0", capture_where=where, **given
    )
    before = stored_attention(dataset)
    with pytest.warns(ActstoreWarning, match="block0_attention"):
        actstore.from_corpus(TEXTS[1:], dataset.path, append=True, **given)
    with pytest.warns(ActstoreWarning, match="'block0_attention' is stale: it has no rows"):
        assert stored_attention(dataset) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"attention": "block7"}, "Unknown block with attention 'block7'.*block0, block1"),
        ({"attention_top_k": 0}, "attention_top_k is 0"),
        ({"attention_threshold": 1}, "threshold below"),
        ({"attention": None, "attention_top_k": 2}, "Name the blocks"),
        ({"per": "sentence"}, "without --per"),
    ],
)
def test_refusals(options, message, bert, dataset):
    with pytest.raises(ActstoreError, match=message):
        bert.capture(dataset, **options)
    assert not dataset.info()["unfinished"]


def test_the_explorer_gets_each_words_heaviest_key(bert, whole):
    rows = sentences.sentence(Shape(whole), Asked(token="11", head="block1[2]"))["attention"][
        "rows"
    ]
    weights = {p[2:]: w for p, w in bert.expected().items() if p[:2] == ("block1", 2)}
    assert [row["token_id"] for row in rows] == [*range(10, 16)]
    for token, *found in map(dict.values, rows):
        weight, key = max(
            (w, k) for (t, k), w in weights.items() if t == token and k not in (t, None)
        )
        assert found == pytest.approx([key, weight, weights[token, None]], abs=1e-5)
    with pytest.raises(ActstoreError, match=r"This store has block0\[0\] to \[3\]"):
        sentences.sentence(Shape(whole), Asked(head="block1[4]"))
