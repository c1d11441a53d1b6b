"""Architectures, windows and options, on tiny random transformers that need no download."""

import json
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers

import actstore
from actstore import ActstoreError
from actstore.ingest.capture import jobs
from helpers.models import (
    assert_close,
    column,
    layer,
    pieces_of,
    plain_pass,
    pooled,
    spans_in,
    store_of,
)

TEXTS = [
    "The cat cannot sleep (really).",
    "Go",
    "Ünï 😀 says <s> and  </s>, twice.",
    "The dog sleeps, the cat sleeps.",
]
# The third text earns these warnings on purpose.
pytestmark = pytest.mark.filterwarnings("ignore:A special token", "ignore:Irregular spaces")
WORDS = [
    ["The", "cat", "can", "not", "sleep", "(", "really", ")", "."],
    ["Go"],
    ["Ünï", "😀", "says", "<s>", "and", "</s>", ",", "twice", "."],
    ["The", "dog", "sleeps", ",", "the", "cat", "sleeps", "."],
]
SIZES = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": 300}
WIDE = {**SIZES, "intermediate_size": 12}
# The configuration, whether it is causal, and a block's attention output and down projection.
ARCHITECTURES = {
    "gpt2": ({**SIZES, "n_inner": 12}, True, "h.1.attn", "h.1.mlp.c_proj"),
    "llama": (WIDE, True, "layers.1.self_attn", "layers.1.mlp.down_proj"),
    "gpt_neox": (WIDE, True, "layers.1.attention", "layers.1.mlp.dense_4h_to_h"),
    "opt": ({**SIZES, "ffn_dim": 12}, True, "decoder.layers.1.self_attn", "decoder.layers.1.fc2"),
    "bert": (WIDE, False, "encoder.layer.1.attention.output.dense", "encoder.layer.1.output.dense"),
    "t5": (
        {**SIZES, "d_ff": 12, "d_kv": 4},
        False,
        "block.1.layer.0.SelfAttention",
        "block.1.layer.1.DenseReluDense.wo",
    ),
    "bart": (
        {**SIZES, "encoder_layers": 2, "encoder_ffn_dim": 12, "decoder_attention_heads": 2},
        False,
        "layers.1.self_attn",
        "layers.1.fc2",
    ),
}


def make_tokenizer(wraps, size=290):
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=["<s>", "</s>"], initial_alphabet=alphabet
    )
    core.train_from_iterator([TEXTS[0], TEXTS[3], " cannot ). " * 9], trainer)
    if wraps:
        specials = [("<s>", 0), ("</s>", 1)]
        core.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=specials)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token="</s>"
    )


def make(name, **more):
    options, causal, *_ = ARCHITECTURES[name]
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name, **options, **more)
    kind = transformers.AutoModelForCausalLM if causal else transformers.AutoModel
    model = kind.from_config(config).eval()
    for weight in model.parameters():  # the default's are too small for context to matter
        torch.nn.init.normal_(weight, std=0.5)
    return model, make_tokenizer(wraps=not causal)


@pytest.fixture
def dataset(tmp_path):
    return store_of(tmp_path / "s", WORDS, TEXTS, documents=[0, 0, 0, 1])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "tiny"
    for part in make("gpt2"):
        part.save_pretrained(folder)
    return folder


def plain(model, tokenizer, pool="last"):
    sentences = zip(TEXTS, WORDS, strict=True)
    passes = [plain_pass(model, tokenizer, t, list(spans_in(t, w)), pool) for t, w in sentences]
    return np.concatenate(passes, axis=1)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_named_layers_of_each_architecture(dataset, name):
    model, tokenizer = make(name)
    dataset.capture(model, "embed,block*,final,attn1,mlp1", tokenizer=tokenizer, pool="mean")
    trunk = model.get_encoder() if model.config.is_encoder_decoder else model.base_model
    heard = {"attn1": [], "mlp1": []}
    attention, down = map(trunk.get_submodule, ARCHITECTURES[name][2:])
    attention.register_forward_hook(lambda m, x, y: heard["attn1"].append(y[0]))
    down.register_forward_hook(lambda m, x, y: heard["mlp1"].append(x[0]))
    states = plain(trunk, tokenizer, "mean")
    for stored, expected in zip(["embed", "block0", "final"], states, strict=True):
        assert_close(layer(dataset, stored), expected)
    # hidden_states ends after the last norm, where there is one.
    is_same = np.allclose(layer(dataset, "block1"), states[-1], atol=1e-4)
    assert is_same == (name in ("bert", "bart"))
    assert dataset.layers["mlp1"] == 12
    for stored, tensors in heard.items():
        rows = []
        for text, words, tensor in zip(TEXTS, WORDS, tensors, strict=True):
            encoded = tokenizer(text, return_offsets_mapping=True, split_special_tokens=True)
            pieces = pieces_of(encoded["offset_mapping"], spans_in(text, words))
            rows.append(pooled(tensor.reshape(-1, tensor.shape[-1]), pieces, "mean"))
        assert_close(layer(dataset, stored), np.concatenate(rows))


@pytest.mark.parametrize("pool", ["first", "last"])
@pytest.mark.parametrize("batch_tokens", [1, 40, None])
def test_pools_at_any_batch_size(dataset, monkeypatch, pool, batch_tokens):
    monkeypatch.setattr(jobs, "CHUNK_ROWS", 10)
    model, tokenizer = make("bert")
    tokenizer.padding_side = "left"
    dataset.capture(model, "block0", tokenizer=tokenizer, pool=pool, batch_tokens=batch_tokens)
    assert_close(layer(dataset, "block0"), plain(model, tokenizer, pool)[1])


def test_alignment_can_be_queried(dataset, folder, capsys):
    dataset.capture(folder, "embed")
    assert (
        column(dataset, "alignment")[:9]
        == ["exact"] * 2 + ["shared"] * 2 + ["exact"] * 3 + ["shared"] * 2
    )
    assert column(dataset, "n_pieces")[11] == 4  # the bytes of the emoji
    printed = capsys.readouterr().err
    assert "27 tokens x 8 units of float32, 0.9 kB" in printed
    assert "4 share a piece" in printed


@pytest.mark.parametrize("name", ["gpt2", "bert"])
@pytest.mark.parametrize("window", [6, 11, 400])
@pytest.mark.parametrize("pool", ["last", "mean"])
def test_windows_across_a_document(dataset, monkeypatch, name, window, pool):
    monkeypatch.setattr(jobs, "CHUNK_ROWS", 1)
    model, tokenizer = make(name)
    causal = name == "gpt2"
    options = {"window": window, "pool": pool, "context": "document", "surprisal": causal}
    dataset.capture(model, "final", tokenizer=tokenizer, **options)
    rows, losses = [], []
    for members in (slice(3), slice(3, 4)):
        text, words = " ".join(TEXTS[members]), [w for words in WORDS[members] for w in words]
        encoded = tokenizer(
            text, add_special_tokens=False, return_offsets_mapping=True, split_special_tokens=True
        )
        ids, size, states = encoded["input_ids"], window - 2 * (not causal), []
        starts = range(0, max(len(ids) - size // 2, 1), size - size // 2)
        for piece in range(len(ids)):
            reach = size if causal else size - size // 2 // 2
            start = next((start for start in starts if piece < start + reach), starts[-1])
            part = ids[start : start + size]
            with torch.no_grad():
                out = model(
                    torch.tensor([part if causal else [0, *part, 1]]), output_hidden_states=True
                )
            states.append(out.hidden_states[-1][0, piece - start + (not causal)])
            if causal and piece >= len(tokenizer(words[0])["input_ids"]):
                losses.append(-out.logits[0, piece - start - 1].log_softmax(0)[ids[piece]].item())
        pieces = pieces_of(encoded["offset_mapping"], spans_in(text, words))
        rows.append(pooled(torch.stack(states), pieces, pool))
    assert_close(layer(dataset, "final"), np.concatenate(rows))
    if causal:
        assert sum(filter(None, column(dataset, "surprisal"))) == pytest.approx(sum(losses))


def test_text_longer_than_the_model_is_windowed_unasked(tmp_path):
    model, tokenizer = make("gpt2", n_positions=16)
    dataset = store_of(tmp_path / "s", [["cat"] * 40 + ["x" * 50]])
    dataset.capture(model, "final", tokenizer=tokenizer, pool="mean")
    assert np.isfinite(layer(dataset, "final")).all()
    assert column(dataset, "n_pieces")[-1] == 50


def test_surprisal_of_each_word(dataset):
    model, tokenizer = make("llama")
    dataset.capture(model, [], tokenizer=tokenizer, surprisal=True, bos=True, prefix="lm")
    dataset.capture(model, [], tokenizer=tokenizer, surprisal=True)
    found = column(dataset, "lm_surprisal")
    assert found[3] is None  # its one piece has counted for "can"
    assert column(dataset, "surprisal")[0] is None  # nothing came before it
    encoded = tokenizer(TEXTS[3], return_offsets_mapping=True)
    ids = torch.tensor([0, *encoded["input_ids"]])
    losses = torch.nn.functional.cross_entropy(
        model(ids[None]).logits[0, :-1], ids[1:], reduction="none"
    )
    pieces = pieces_of(encoded["offset_mapping"], spans_in(TEXTS[3], WORDS[3]))
    assert found[-8:] == pytest.approx([losses[own].sum().item() for own in pieces], rel=1e-4)


def test_words_without_text_are_detokenised(tmp_path):
    model, tokenizer = make("gpt2")
    dataset = store_of(tmp_path / "s", [WORDS[3]]).capture(model, "final", tokenizer=tokenizer)
    assert_close(layer(dataset, "final"), plain(model, tokenizer)[-1, -8:])
    other = store_of(tmp_path / "other", [WORDS[3]], ["Something else."])
    with pytest.warns(actstore.ActstoreWarning, match="do not spell"):
        other.capture(model, "final", tokenizer=tokenizer)
    assert_close(layer(other, "final"), layer(dataset, "final"))


def test_paths_globs_and_names(dataset, folder):
    dataset.capture(folder, ["h.*.ln_1", "transformer.h.0.mlp.act", "mlp0"])
    dataset.capture(folder, {"logits": "lm_head"})
    assert dataset.layers == {
        "h_0_ln_1": 8,
        "h_1_ln_1": 8,
        "transformer_h_0_mlp_act": 12,
        "mlp0": 12,
        "logits": 300,
    }
    assert_close(layer(dataset, "mlp0"), layer(dataset, "transformer_h_0_mlp_act"))
    assert [*dataset.capture(folder, prefix="a").layers][5:] == [
        "a_embed",
        "a_block0",
        "a_block1",
        "a_final",
    ]
    listed = actstore.list_layers(folder, paths=True).to_pandas().set_index("layer")
    assert listed.units[["embed", "mlp1", "transformer.h.0.attn.c_attn"]].tolist() == [8, 12, 24]


def test_the_pass_ends_after_the_last_layer_needed(dataset, real_tiles):
    model, tokenizer = make("gpt2")
    calls = {"block0": 0, "block1": 0}
    for name, block in zip(calls, model.transformer.h, strict=True):
        block.register_forward_pre_hook(lambda *_, name=name: calls.update({name: calls[name] + 1}))
    dataset.capture(model, "block0", tokenizer=tokenizer, batch_tokens=1)
    assert calls["block0"] - calls["block1"] == len(TEXTS)


def test_a_second_tokenizer_gets_its_own_columns(dataset, folder):
    dataset.capture(folder, "block0").capture(folder, "block1")
    dataset.capture(folder, "final", tokenizer=make_tokenizer(False, size=258))
    columns = list(dataset.info()["tables"]["tokens"]["columns"])
    assert columns[-4:] == ["n_pieces", "alignment", "final_n_pieces", "final_alignment"]
    assert column(dataset, "final_n_pieces")[:2] == [3, 3]


def test_untrained_baselines_repeat(dataset, folder):
    state = torch.get_rng_state()
    for prefix, seed in {"a": 0, "b": 0, "c": 1}.items():
        dataset.capture(folder, "final", prefix=prefix, untrained=True, seed=seed)
    dataset.capture(folder, "final")
    a, b, c, trained = (layer(dataset, name) for name in dataset.layers)
    np.testing.assert_array_equal(a, b)
    assert not np.allclose(a, c, atol=0.1) and not np.allclose(a, trained, atol=0.1)
    assert "tiny (untrained)" in repr(dataset)
    assert str(folder.parent) not in (dataset.path / "manifest.json").read_text()
    assert torch.equal(torch.get_rng_state(), state)


def test_bfloat16(dataset, tmp_path):
    model, tokenizer = make("llama")
    model.bfloat16().save_pretrained(tmp_path / "m")
    tokenizer.save_pretrained(tmp_path / "m")
    dataset.capture(tmp_path / "m", "block0")
    dataset.capture(tmp_path / "m", "block0", prefix="b", compute_dtype="bfloat16")
    exact = transformers.AutoModel.from_pretrained(tmp_path / "m", dtype=torch.float32)
    assert_close(layer(dataset, "block0"), plain(exact, tokenizer)[1])
    assert_close(layer(dataset, "b_block0"), layer(dataset, "block0"), 0.1)
    assert not np.allclose(layer(dataset, "b_block0"), layer(dataset, "block0"), rtol=1e-4)


def test_pickles_and_code_load_only_when_asked(dataset, tmp_path):
    model, tokenizer = make("gpt2")
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path / "m")
    (tmp_path / "m" / "model.safetensors").unlink()
    torch.save(model.state_dict(), tmp_path / "m" / "pytorch_model.bin")
    with pytest.raises(ActstoreError, match="--allow-pickle"):
        dataset.capture(tmp_path / "m", "final")
    dataset.capture(tmp_path / "m", "final", allow_pickle=True)
    assert_close(layer(dataset, "final"), plain(model, tokenizer)[-1])
    (tmp_path / "m" / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    (tmp_path / "m" / "config.json").write_text(json.dumps(config))
    with pytest.raises(ActstoreError, match="--trust-remote-code"):
        dataset.capture(tmp_path / "m", "block0")
    assert not (tmp_path / "ran").exists()


def test_missing_weights_are_not_made_up(dataset, tmp_path):
    for part in make("gpt2"):
        part.save_pretrained(tmp_path / "m")
    weights = safetensors.torch.load_file(tmp_path / "m" / "model.safetensors")
    del weights["transformer.h.0.mlp.c_fc.weight"]
    safetensors.torch.save_file(weights, tmp_path / "m" / "model.safetensors")
    with pytest.raises(ActstoreError, match=r"lacks 1 of its weights, such as .*c_fc"):
        dataset.capture(tmp_path / "m")


def test_mistakes(dataset, folder, monkeypatch):
    bert, tokenizer = make("bert")
    mistakes = {
        "Did you mean 'block1'": {"layers": "blok1"},
        "no vector for each token": {"layers": "wpe"},
        "Did you mean 'surprisal'": {"surprise": True},
        "a row for each word": {"pool": "none"},
        "Unknown pool": {"pool": "max"},
        "--window from 2 to 1,024": {"window": 2000},
        "device 'abacus'": {"device": "abacus"},
        "Surprisal needs": {"model": bert, "tokenizer": tokenizer, "surprisal": True},
        "needs tokenizer=": {"model": bert},
        "no folder with a config.json": {"model": "./nowhere"},
    }
    for message, options in mistakes.items():
        with pytest.raises(ActstoreError, match=message):
            dataset.capture(**{"model": folder, **options})
    with monkeypatch.context() as patch:
        patch.setattr("shutil.disk_usage", lambda path: type("Usage", (), {"free": 1000}))
        with pytest.raises(ActstoreError, match=r"need 3\.5 kB, but .* has 1\.0 kB free"):
            dataset.capture(folder)
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ActstoreError, match=r"pip install .*\[hf\]"):
        dataset.capture(folder)
    assert not dataset.layers
    assert [path.name for path in (dataset.path / "tables").glob("tokens*")] == ["tokens"]


CONLLU = """\
# text = cannot  go).
1-2\tcannot\t_\t_\t_\t_\t_\t_\t_\t_
1\tcan\t_\tAUX\t_\t_\t3\taux\t_\t_
2\tnot\t_\tPART\t_\t_\t3\tadvmod\t_\t_
3\tgo\t_\tVERB\t_\t_\t0\troot\t_\t_
4\t)\t_\tPUNCT\t_\t_\t3\tpunct\t_\t_
5\t.\t_\tPUNCT\t_\t_\t4\tpunct\t_\t_

# text = The cat
1\tThe\t_\tDET\t_\t_\t2\tdet\t_\t_
2\tcat\t_\tNOUN\t_\t_\t0\troot\t_\t_
"""


@pytest.mark.parametrize("context", ["sentence", "document"])
def test_a_row_for_each_piece(tmp_path, monkeypatch, context):
    monkeypatch.setattr("actstore.ingest.corpus.corpus.BLOCK_WORDS", 1)
    (tmp_path / "a.conllu").write_text(CONLLU)
    model, tokenizer = make("gpt2")
    options = {"model": model, "tokenizer": tokenizer, "context": context}
    dataset = actstore.from_corpus(tmp_path / "a.conllu", tmp_path / "s", pool="none", **options)
    texts = ["cannot  go).", "The cat"] if context == "sentence" else ["cannot  go). The cat"]
    ids = [tokenizer(text)["input_ids"] for text in texts]
    with torch.no_grad():
        states = torch.cat([model.transformer(torch.tensor([own]))[0][0] for own in ids])
    assert_close(layer(dataset, "final"), states.numpy())
    tokens = dataset.sql("SELECT * EXCLUDE (embed, final) FROM tokens").to_pandas()
    assert tokens.piece_id.tolist() == [id for own in ids for id in own]
    by_piece = tokens.set_index("piece")
    assert by_piece.loc["Ġcat", ["word", "pos", "word_id"]].tolist() == ["cat", "NOUN", 6]
    assert by_piece.loc[").", ["word", "alignment"]].tolist() == [".", "shared"]
    assert tokens.piece[tokens.word.isna()].tolist() == ["Ġ"] * (2 + (context == "document"))
    assert set(tokens["head"][tokens.word == "The"]) == {len(tokens) - 1}
    assert (
        dataset.sql("SELECT max(last_token) FROM sentences").to_arrow()[0][0].as_py()
        == len(tokens) - 1
    )
    assert_close(
        layer(dataset.capture(**options, layers="final", prefix="b"), "b_final"), states.numpy()
    )
    with pytest.raises(ActstoreError, match="into other pieces"):
        dataset.capture(model, "mlp0", tokenizer=make_tokenizer(False, size=258))


def test_a_word_without_a_piece_keeps_its_row(tmp_path):
    (tmp_path / "a.mrg").write_text("(S (NP (NN a) (NN b)) (VP (VB b) (NN c)))")
    net, pieces = torch.nn.Sequential(torch.nn.Embedding(4, 2)), {"a": [1, 2], "b": [], "c": [3]}
    options = {"model": net, "layers": "0", "tokenizer": lambda words: map(pieces.get, words)}
    dataset = actstore.from_corpus(tmp_path / "a.mrg", tmp_path / "s", pool="none", **options)
    assert column(dataset, "word") == ["a", "a", "b", "b", "c"]
    assert column(dataset, "module_0[0] IS NULL") == [False, False, True, True, False]
    spans = dataset.sql("SELECT first_token, last_token FROM spans").to_pandas()
    assert spans.to_numpy().tolist() == [[0, 4], [0, 2], [3, 4]]


def test_a_literal_special_token_stays_text_in_a_unigram_vocabulary(tmp_path):
    vocabulary = [("<unk>", 0), ("</s>", 0), *((letter, -1.0) for letter in "▁a</s>")]
    core = Tokenizer(models.Unigram(vocabulary, unk_id=0))
    core.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="</s>")
    assert 1 in tokenizer("a</s>", split_special_tokens=True)["input_ids"]
    net = torch.nn.Sequential(torch.nn.Embedding.from_pretrained(torch.arange(8.0)[:, None]))
    dataset = store_of(tmp_path / "s", [["a", "<", "/s", ">"]], ["a</s>"])
    assert column(dataset.capture(net, "0", tokenizer=tokenizer), "module_0[0]") == [3, 4, 6, 7]
