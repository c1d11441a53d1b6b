"""The lens, corrected surprisal and pseudo-log-likelihood, against plain forward passes."""

import functools
import pickle
import re

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

import actstore
from actstore import ActstoreError
from actstore._cli import main
from actstore.ingest.capture import capture
from actstore.ingest.capture.forward import Forward
from actstore.ingest.capture.jobs import Runner
from actstore.ingest.capture.outputs import lens
from actstore.ingest.models.options import Options
from actstore.ingest.models.tokenisers import TextTokeniser
from actstore.ingest.models.word_starts import word_ends
from actstore.store.write import segments
from helpers.docs import ROOT
from helpers.models import column, layer, spans_in, store_of

TEXTS = ["the cats sat, unhappily.", "dogs ran", "a café isn't far from the mats they sat on"]
WORDS = [re.findall(r"[\w']+|\S", text) for text in TEXTS]
SIZES = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "vocab_size": 80}
WIDE = {**SIZES, "intermediate_size": 12, "pad_token_id": 0}
LLAMA = {**WIDE, "num_key_value_heads": 2, "head_dim": 8}
# A configuration, the path of the blocks, and what the model does with their output.
CAUSAL = {
    "gpt2": (SIZES, "transformer.h", lambda m, x: m.lm_head(m.transformer.ln_f(x))),
    "bloom": (SIZES, "transformer.h", lambda m, x: m.lm_head(m.transformer.ln_f(x))),
    "gemma2": (
        {**LLAMA, "final_logit_softcapping": 1.5},
        "model.layers",
        lambda m, x: 1.5 * (m.lm_head(m.model.norm(x)) / 1.5).tanh(),
    ),
    "granite": (
        {**LLAMA, "logits_scaling": 4.0},
        "model.layers",
        lambda m, x: m.lm_head(m.model.norm(x)) / 4,
    ),
    "opt": (
        {**SIZES, "ffn_dim": 12, "word_embed_proj_dim": 8, "do_layer_norm_before": False},
        "model.decoder.layers",
        lambda m, x: m.lm_head(m.model.decoder.project_out(x)),
    ),
}
MASKED = {"bert": "wordpiece", "roberta": "bytes"}
EVERYTHING = {"lens": True, "surprisal": True, "surprisal_corrected": True}


@functools.cache
def tokenizer_of(kind, is_masked=False):
    """One that cuts most words into several pieces, and whose ids do not depend on chance."""
    pre, decoder = {
        "bytes": (pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()),
        "spaces": (pre_tokenizers.Metaspace(), decoders.Metaspace()),
        "wordpiece": (pre_tokenizers.BertPreTokenizer(), decoders.WordPiece()),
    }[kind]
    specials, mark = ["<s>", "<pad>", "</s>", "<mask>"], "##" * (kind == "wordpiece")
    letters = sorted({c for text in TEXTS for word, _ in pre.pre_tokenize_str(text) for c in word})
    if mark:
        pieces = [*specials, *letters, *(mark + c for c in letters), "the", "sat", "##at"]
        core = Tokenizer(models.WordPiece({p: n for n, p in enumerate(pieces)}, unk_token="<pad>"))
    else:
        core = Tokenizer(models.BPE())
    core.pre_tokenizer, core.decoder = pre, decoder
    if not mark:
        trainer = trainers.BpeTrainer(vocab_size=44, special_tokens=specials, show_progress=False)
        core.train_from_iterator(TEXTS, trainer)
    if is_masked:
        ends = [("<s>", 0), ("</s>", 2)]
        core.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=ends)
    names = dict(zip(["bos_token", "pad_token", "eos_token", "mask_token"], specials, strict=True))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, **names)


@functools.cache
def model_of(name):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name, **CAUSAL[name][0] if name in CAUSAL else WIDE)
    kind = "AutoModelForCausalLM" if name in CAUSAL else "AutoModelForMaskedLM"
    model = getattr(transformers, kind).from_config(config).eval()
    for path, weight in model.named_parameters():  # so that norms, biases and context all matter
        torch.nn.init.normal_(weight, mean=path.endswith("LayerNorm.weight") * 1.0, std=0.3)
    return model


def windows(count, size, margin):
    """(first piece read, pieces scored) of each window, which starts every half window."""
    start = done = 0
    while start + size < count:
        yield start, range(done, done := start + size - margin)
        start += size - size // 2
    yield start, range(done, count)


def by_word(score, tokenizer, is_document=False):
    """Add up [piece, ...] for each word. A piece counts for the first word that ends after it."""
    texts = [(" ".join(TEXTS), sum(WORDS, []))] if is_document else zip(TEXTS, WORDS, strict=True)  # noqa: RUF017
    rows = []
    for text, words in texts:
        cut = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
        ends = [end for _, end in spans_in(text, words)]
        owners, scores = (
            np.searchsorted(ends, np.array(cut.offset_mapping)[:, 0], "right"),
            score(cut),
        )
        rows += [
            scores[owners == n].sum(0) if n in owners else scores[0] * np.nan
            for n in range(len(words))
        ]
    return np.array(rows)


@torch.no_grad()
def plain_causal(name, tokenizer, cut, bos=True, size=999):
    """[piece, 5]: the surprisal from each block and from the model, and that corrected."""
    model, (_, path, tail), ids = model_of(name), CAUSAL[name], cut.input_ids
    spelled = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    spaced = [id for id, piece in enumerate(spelled) if piece[0] in "Ġ▁"]
    boundary, bare = [*spaced, 0, 1, 2, 3], [id for id in range(len(spelled)) if id not in spaced]
    rows, states = [], []
    blocks = model.get_submodule(path)
    hooks = [b.register_forward_hook(lambda _, a, out: states.append(out[0])) for b in blocks]
    for start, scored in windows(len(ids), size, 0):
        states.clear()
        logits = model(torch.tensor([[0] * bos + ids[start : start + size]])).logits[0]
        read = [tail(model, state.reshape(-1, 16)) for state in states]
        logs = torch.stack([*read, logits]).double().log_softmax(2)
        for piece in scored:
            at = piece - start + bos - 1
            row, before, after = (
                -logs[:, at, ids[piece]],
                logs[-1, at].exp(),
                logs[-1, at + 1].exp(),
            )
            chance = before[ids[piece]]
            if ids[piece] in spaced or piece == 0:
                chance = chance / before[boundary if ids[piece] in spaced else bare].sum()
            if piece == len(ids) - 1 or ids[piece + 1] in spaced:
                chance = chance * after[boundary].sum()
            rows.append([*row.tolist(), -float(chance.log())] if at >= 0 else [np.nan] * 5)
    for hook in hooks:
        hook.remove()
    return np.array(rows)


@torch.no_grad()
def plain_masked(model, cut, size=999):
    """[piece, 2]: the log probability with it masked, and with the rest of its word masked too."""
    ids, words, rows = cut.input_ids, np.array(cut.word_ids()), []
    for start, scored in windows(len(ids), size, size // 4):
        for piece in scored:
            places = np.arange(len(ids))
            masks = places == piece, (places >= piece) & (words == words[piece])
            batch = [[0, *np.where(mask, 3, ids)[start : start + size], 2] for mask in masks]
            logs = model(torch.tensor(batch)).logits.log_softmax(2)
            rows.append(logs[:, piece - start + 1, ids[piece]].tolist())
    return np.array(rows)


def columns(dataset, *names):
    return np.array([column(dataset, name) for name in names], float).T


def assert_causal(dataset, expected, prefix=""):
    names = prefix + "surprisal", prefix + "surprisal_corrected"
    found = np.c_[layer(dataset, prefix + "lens"), columns(dataset, *names)]
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)
    np.testing.assert_array_equal(found[:, 2], found[:, 3])


@pytest.fixture
def dataset(tmp_path):
    return store_of(tmp_path / "s", WORDS, TEXTS)


@pytest.mark.parametrize("name", CAUSAL)
def test_the_lens_and_the_correction(dataset, name, monkeypatch):
    tokenizer, bos = tokenizer_of("spaces" if name == "gemma2" else "bytes"), name != "bloom"
    held, losses = [], lens.losses
    monkeypatch.setattr(lens, "LOGITS_AT_ONCE", 7 * 80)
    monkeypatch.setattr(lens, "losses", lambda x, y: held.append(len(x)) or losses(x, y))
    dataset.capture(model_of(name), tokenizer=tokenizer, bos=bos, **EVERYTHING)
    assert_causal(dataset, by_word(lambda cut: plain_causal(name, tokenizer, cut, bos), tokenizer))
    assert max(held) == 7 and [*dataset.info()["layers"]] == ["lens"]
    assert not any("forward" in vars(module) for module in model_of(name).modules())


@pytest.mark.parametrize(
    "options", [{"window": 9, "eos": True}, {"window": 6}, {"batch_tokens": 1, "pool": "first"}]
)
def test_documents_in_windows_and_slices(dataset, options, monkeypatch):
    monkeypatch.setattr("actstore.ingest.capture.slices.SHORTEST_SLICE", 4)
    tokenizer, size = tokenizer_of("bytes"), options.get("window", 999) - 1 - ("eos" in options)
    options = {"tokenizer": tokenizer, "bos": True, "context": "document", **options}
    dataset.capture(model_of("gpt2"), prefix="a", **options, **EVERYTHING)
    expected = by_word(lambda cut: plain_causal("gpt2", tokenizer, cut, size=size), tokenizer, True)
    assert_causal(dataset, expected, "a_")


def test_the_lens_of_some_tokens(dataset):
    options = {"model": model_of("gpt2"), "tokenizer": tokenizer_of("bytes"), **EVERYTHING}
    dataset.capture(where="token_id IN (0, 2, 6, 14)", **options)
    cut = functools.partial(plain_causal, "gpt2", tokenizer_of("bytes"), bos=False)
    expected = by_word(cut, tokenizer_of("bytes"))
    expected[~np.isin(column(dataset, "token_id"), [0, 2, 6, 14]), :3] = np.nan
    names = "lens[0]", "lens[1]", "lens[2]", "surprisal", "surprisal_corrected"
    np.testing.assert_allclose(columns(dataset, *names), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("name", "window"), [("bert", None), ("roberta", None), ("bert", 10)])
def test_pseudo_log_likelihood(dataset, name, window):
    model, tokenizer = model_of(name), tokenizer_of(MASKED[name], True)
    options = {"window": window, "context": "document"} if window else {}
    dataset.capture(model, tokenizer=tokenizer, pll=True, pll_word_l2r=True, **options)
    size = window - 2 if window else 999
    expected = by_word(lambda cut: plain_masked(model, cut, size), tokenizer, bool(window))
    np.testing.assert_allclose(columns(dataset, "pll", "pll_word_l2r"), expected, rtol=1e-4)
    assert np.nanmax(np.abs(expected[:, 0] - expected[:, 1])) > 0.02


def test_with_edits(dataset):
    gpt2, bert, tokenizer = model_of("gpt2"), model_of("bert"), tokenizer_of("bytes")
    masking, vector = tokenizer_of("wordpiece", True), torch.linspace(-2, 2, 16)
    edit = {"steer": {"block2": vector.tolist()}, "prefix": "a"}
    dataset.capture(gpt2, tokenizer=tokenizer, bos=True, **edit, **EVERYTHING)
    with gpt2.transformer.h[2].register_forward_hook(lambda _, args, out: out + vector):
        expected = by_word(lambda cut: plain_causal("gpt2", tokenizer, cut), tokenizer)
    assert_causal(dataset, expected, "a_")
    dataset.capture(bert, tokenizer=masking, pll=True, **edit | {"prefix": "b"})
    with bert.bert.encoder.layer[2].register_forward_hook(lambda _, args, out: out + vector):
        expected = by_word(lambda cut: plain_masked(bert, cut), masking)
    np.testing.assert_allclose(columns(dataset, "b_pll"), expected[:, :1], rtol=1e-4)


def test_the_cookbook_scores_minimal_pairs(tmp_path, monkeypatch):
    section = (ROOT / "docs" / "cookbook.md").read_text().partition("## Minimal pairs")[2]
    code = re.search(r"(?ms)^```py\n(.*?)^```", section)[1]
    tokenizer, margins = tokenizer_of("bytes"), {}
    names = {"actstore": actstore, "tiny": {"model": model_of("gpt2"), "tokenizer": tokenizer}}
    monkeypatch.chdir(tmp_path)
    exec(code.replace('"distilbert/distilgpt2", []', "**tiny, layers=[]"), names)
    for uid, *pair in names["pairs"]:
        good, bad = (plain_causal("gpt2", tokenizer, tokenizer(text))[:, 3].sum() for text in pair)
        margins.setdefault(uid, []).append(bad - good)
    expected = [[len(m), np.mean(np.greater(m, 0)), np.mean(m)] for m in margins.values()]
    np.testing.assert_allclose(names["scores"].to_pandas().iloc[:, 1:], expected, atol=1e-3)


@pytest.mark.parametrize("kind", ["bytes", "spaces", "wordpiece"])
def test_words_are_the_tokenizers(kind):
    cut = tokenizer_of(kind)(" ".join(TEXTS))
    words = np.array(cut.word_ids())
    found = word_ends(TextTokeniser(tokenizer_of(kind), Options()), np.array(cut.input_ids))
    assert found.tolist() == [np.flatnonzero(words == word)[-1] + 1 for word in words]


def saved(name, folder):
    for part in (model_of(name), tokenizer_of(MASKED.get(name, "bytes"), name in MASKED)):
        part.save_pretrained(folder / name)
    return str(folder / name)


def ingest(folder, name, texts, *flags):
    (file := folder / f"{name}{len(texts)}.txt").write_text("\n".join(texts), "utf-8")
    assert main(["ingest", str(file), "--out", str(folder / name), *flags]) == 0
    return actstore.open(folder / name)


def test_pieces_from_the_command_line_and_appended(tmp_path):
    gpt2, bert = saved("gpt2", tmp_path), saved("bert", tmp_path)
    flags = "--pool", "none", "--bos", "--lens", "--surprisal", "--surprisal-corrected"
    dataset = ingest(tmp_path, "a", TEXTS[:2], "--model", gpt2, *flags)
    dataset.capture(gpt2, lens=True, bos=True, prefix="twin")
    dataset = ingest(tmp_path, "a", TEXTS[2:], "--append", "--model", gpt2, "--lens")
    tokenizer = tokenizer_of("bytes")
    expected = np.concatenate([plain_causal("gpt2", tokenizer, tokenizer(text)) for text in TEXTS])
    assert_causal(dataset, expected)
    np.testing.assert_allclose(layer(dataset, "twin_lens"), expected[:, :3], rtol=1e-4)

    dataset = ingest(tmp_path, "b", TEXTS[:2], "--model", bert, "--pool", "none", "--pll-word-l2r")
    dataset.capture(bert, pll=True)
    dataset = ingest(tmp_path, "b", TEXTS[2:], "--append", "--model", bert)
    cuts = [tokenizer_of("wordpiece")(text) for text in TEXTS]
    expected = np.concatenate([plain_masked(model_of("bert"), cut) for cut in cuts])
    np.testing.assert_allclose(columns(dataset, "pll", "pll_word_l2r"), expected, rtol=1e-4)


def test_an_append_does_not_mask_what_a_layer_reads(tmp_path):
    model, tokenizer = model_of("bert"), tokenizer_of("wordpiece", True)
    options = {"model": torch.nn.Sequential(model), "tokenizer": tokenizer, "progress": False}
    dataset = actstore.from_corpus(TEXTS[:1], tmp_path / "s", layers={"e": "0.bert"}, **options)
    dataset.capture(pll=True, **options)
    dataset = actstore.from_corpus(TEXTS[1:2], tmp_path / "s", append=True, **options)
    cut = tokenizer_of("wordpiece")(TEXTS[1])
    assert sum(column(dataset, "pll")[-2:]) == pytest.approx(plain_masked(model, cut)[:, 0].sum())
    states = model.bert(torch.tensor([tokenizer(TEXTS[1]).input_ids]))[0].detach()
    np.testing.assert_allclose(layer(dataset, "e")[-1], states[0, -2], atol=1e-5)


@pytest.mark.parametrize("name", ["gpt2", "bert"])
def test_resuming_with_outputs_that_were_sent_to_a_worker(tmp_path, name, monkeypatch):
    dataset = store_of(tmp_path / "s", WORDS * 2, TEXTS * 2)
    model, tokenizer = model_of(name), tokenizer_of(MASKED.get(name, "bytes"), name in MASKED)
    asked = {"pll": True, "pll_word_l2r": True} if name in MASKED else {"bos": True, **EVERYTHING}
    firsts, run = [], Forward.__call__

    def interrupted(forward, windows, first, held):
        firsts.append(first)
        if len(firsts) == 2:
            raise KeyboardInterrupt
        return run(forward, windows, first, held)

    monkeypatch.setattr(segments, "COMMIT_SECONDS", 0)
    monkeypatch.setattr(Forward, "__call__", interrupted)
    monkeypatch.setattr(capture, "Runner", lambda *a: pickle.loads(pickle.dumps(Runner(*a))))
    with pytest.raises(KeyboardInterrupt):
        dataset.capture(model, tokenizer=tokenizer, **asked)
    with pytest.raises(ActstoreError, match="unfinished capture that differs"):
        dataset.capture(model, tokenizer=tokenizer, **dict([*asked.items()][:-1]))
    for _ in range(2):
        dataset.capture(model, tokenizer=tokenizer, **asked)
    assert firsts.count(0) == 1
    if name in MASKED:
        expected = np.tile(by_word(lambda cut: plain_masked(model, cut), tokenizer), (2, 1))
        np.testing.assert_allclose(columns(dataset, *asked), expected, rtol=1e-4)
    else:
        expected = by_word(lambda cut: plain_causal(name, tokenizer, cut), tokenizer)
        assert_causal(dataset, np.tile(expected, (2, 1)))


@pytest.mark.parametrize(("shortest", "message"), [(2, "On a trial pass"), (9, "At token 1, ")])
def test_a_lens_whose_last_block_is_not_surprisal_is_refused(dataset, shortest, message):
    def sharpen(module, args, kwargs, output):
        output.logits *= 2 if kwargs["input_ids"].shape[1] >= shortest else 1

    model = model_of("gpt2")
    hook = model.register_forward_hook(sharpen, with_kwargs=True)
    with hook, pytest.raises(ActstoreError, match=message):
        dataset.capture(model, tokenizer=tokenizer_of("bytes"), lens=True, context="document")
    assert not dataset.info()["layers"]


def test_what_a_model_cannot_give_is_refused(dataset, tmp_path):
    gpt2 = {"model": model_of("gpt2"), "tokenizer": tokenizer_of("bytes")}
    bert = {"model": model_of("bert"), "tokenizer": tokenizer_of("wordpiece", True)}
    file = f"{saved('bert', tmp_path)}/model.safetensors"
    body = {k: v for k, v in safetensors.torch.load_file(file).items() if k.startswith("bert.")}
    safetensors.torch.save_file(body, file, {"format": "pt"})
    refused = {
        "Use --surprisal.": gpt2 | {"pll": True},
        "with its head": bert | {"model": model_of("bert").bert, "pll": True},
        "lacks . of its weights": {"model": tmp_path / "bert", "pll": True},
        "with a mask token": bert | {"tokenizer": lambda words: [5] * len(words), "pll": True},
        "in another call": bert | {"layers": "block0", "pll_word_l2r": True},
        "has --pll-word-l2r instead": bert | {"surprisal_corrected": True},
        "Lens needs a model that predicts": bert | {"lens": True},
        "Edit block2": gpt2 | {"lens": True, "ablate": {"final": [0]}, "prefix": "cut"},
        "Leave --per out": gpt2 | {"lens": True, "per": "sentence"},
        "hold the space": gpt2 | {"tokenizer": bert["tokenizer"], "surprisal_corrected": True},
    }
    for message, options in refused.items():
        with pytest.raises(ActstoreError, match=message):
            dataset.capture(**options)
    assert not dataset.info()["unfinished"]
