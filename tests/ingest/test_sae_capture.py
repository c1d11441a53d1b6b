"""Features of autoencoders in a store, against hooks written by hand and formulas in NumPy."""

import distributed
import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import actstore
from actstore import ActstoreError, ActstoreWarning
from actstore._cli import main
from actstore.ingest.capture.forward import Forward
from actstore.ingest.capture.outputs import features
from actstore.store.write import segments
from helpers.faults import files
from helpers.models import assert_close, layer, store_of
from helpers.saes import jumprelu, random_weights, save

# Random weights explain nothing. One test is about that warning.
pytestmark = pytest.mark.filterwarnings("ignore:The features in . are probably wrong")

PIECES = ["<s>", *"abcdef", *(f"##{letter}" for letter in "abcdef")]
# Each letter is a piece. The word that is None has none.
SENTENCES = [["ab", "c", None, "def", "a"], ["f", "eda"], ["b", "ca", "d", "e"] * 11, ["fe"]]
SIZES = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": 16}
LLAMA = {**SIZES, "intermediate_size": 12, "num_key_value_heads": 2, "head_dim": 6}
WEIGHTS = random_weights(8, 20)
HOOK = {"hook_name": "blocks.0.hook_resid_post"}


def make_tokenizer():
    vocabulary = {piece: id for id, piece in enumerate(PIECES)}
    core = Tokenizer(models.WordPiece(vocabulary, unk_token="<s>"))
    core.pre_tokenizer, core.decoder = pre_tokenizers.Whitespace(), decoders.WordPiece()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<s>")


def make(name, **options):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name, **options, pad_token_id=0)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for weight in model.parameters():  # so that norms and biases matter
        torch.nn.init.normal_(weight, std=0.5)
    return model


GPT2, TOKENIZER = make("gpt2", **SIZES, bos_token_id=0, eos_token_id=0), make_tokenizer()


@pytest.fixture
def dataset(tmp_path):
    texts = [" ".join(filter(None, words)) for words in SENTENCES]
    return store_of(tmp_path / "s", SENTENCES, texts)


@pytest.fixture
def folder(tmp_path):
    return save(tmp_path / "sae", WEIGHTS, **HOOK)


def capture(dataset, sae, layers=None, model=GPT2, **options):
    options = {"tokenizer": TOKENIZER, "bos": True, "sae": sae and {"f": sae}} | options
    return dataset.capture(model, layers, **options)


@torch.no_grad()
def heard(path, part="output", model=GPT2, start=(0,)):
    """For each word, [piece, unit] of a module's input or output."""
    words, seen = [], []

    def record(module, inputs, output):
        values = inputs if part == "input" else output
        seen.append((values[0] if isinstance(values, tuple) else values)[0, len(start) :].numpy())

    with model.get_submodule(path).register_forward_hook(record):
        for sentence in SENTENCES:
            model(torch.tensor([[*start, *TOKENIZER.encode(" ".join(filter(None, sentence)))]]))
            words += np.split(seen[-1], np.cumsum([len(word or "") for word in sentence])[:-1])
    return words


def last(words):
    return np.stack([word[-1] if len(word) else word.sum(0) * np.nan for word in words])


def assert_fit(dataset, x, target, weights=WEIGHTS):
    values = jumprelu(x, weights)
    error = np.square(values @ weights["W_dec"] + weights["b_dec"] - target).sum()
    found = dataset.info()["layers"]["f"]["provenance"]["sae"]
    assert found["measured_tokens"] == len(x)
    assert found["active_features"] == pytest.approx((values > 0).sum(1).mean())
    variance = np.square(target - target.mean(0)).sum()
    assert found["variance_explained"] == pytest.approx(1 - error / variance, rel=1e-4)


def test_pieces_are_encoded_and_then_pooled(dataset, folder, capsys):
    capture(dataset, folder, pool="mean", batch_tokens=8)  # the long sentence is read in slices
    words = heard("transformer.h.0")
    means = [jumprelu(x, WEIGHTS).mean(0) if len(x) else np.full(20, np.nan) for x in words]
    assert [*dataset.layers] == ["f"] and dataset._store().layer("f").is_sparse
    assert_close(layer(dataset, "f"), np.stack(means))
    assert_fit(dataset, np.concatenate(words), np.concatenate(words))
    assert "of 20 features active per token; " in capsys.readouterr().err


def test_the_first_position_is_not_measured(dataset, folder):
    with pytest.warns(ActstoreWarning, match="begin with a start token.* Capture with --bos"):
        capture(dataset, folder, "block0", bos=False)
    x = np.delete(last(heard("transformer.h.0", start=())), [2, 5, 7], axis=0)  # None, f and b
    assert_fit(dataset, x, x)


def test_derive_gives_what_a_capture_does(dataset, folder):
    capture(dataset, None, "block0,block1")
    sae, x = actstore.load_sae(folder), last(heard("transformer.h.0"))
    dataset.derive("f", sae, "block0").derive("g", sae.encode, "block0", dtype="float16")
    assert_close(layer(dataset, "f"), jumprelu(x, WEIGHTS))
    assert_close(layer(dataset, "g"), jumprelu(x, WEIGHTS), 1e-3)
    assert all(dataset._store().layer(name).is_sparse for name in "fg")
    assert_fit(dataset, np.delete(x, 2, axis=0), np.delete(x, 2, axis=0))
    with pytest.warns(ActstoreWarning, match=r"on block0, and block1 is the output of \S+h\.1"):
        dataset.derive("h", sae, "block1")
    with pytest.raises(ActstoreError, match="one layer of 8 units, and f has 20"):
        dataset.derive("i", sae, "f")
    capture(dataset, None, "block0", pool="mean", prefix="mean")
    with pytest.warns(ActstoreWarning, match="not the mean of the pieces' features"):
        dataset.derive("i", sae, "mean_block0")


def test_a_transcoder_is_measured_against_what_it_predicts(dataset, tmp_path):
    hooks = {"hf_hook_name": "h.1.mlp.input", "hf_hook_name_out": "h.1.mlp.output"}
    folder = save(tmp_path / "t", WEIGHTS, architecture="jumprelu_transcoder", **hooks)
    capture(dataset, folder, batch_tokens=8)
    x, y = (last(heard("transformer.h.1.mlp", part)) for part in ("input", "output"))
    assert_close(layer(dataset, "f"), jumprelu(x, WEIGHTS))
    assert_fit(dataset, np.delete(x, 2, axis=0), np.delete(y, 2, axis=0))
    assert dataset._store().unit_column("f", "promotes") is not None


def test_one_attention_head(dataset, tmp_path):
    weights, hook = random_weights(4, 20), {"hook_name": "blocks.1.attn.hook_z"}
    folder = save(tmp_path / "z", weights, **hook, hook_head_index=1)
    capture(dataset, folder, "attn_z1").derive("g", actstore.load_sae(folder), "attn_z1")
    z = last(heard("transformer.h.1.attn.c_proj", "input"))
    for name in "fg":
        assert_close(layer(dataset, name), jumprelu(z[:, 4:], weights))
    assert dataset._store().unit_column("f", "promotes") is None


def test_promoted_and_suppressed_tokens(dataset, folder):
    capture(dataset, folder, top_tokens=3)
    directions = WEIGHTS["W_dec"] - WEIGHTS["W_dec"].mean(1, keepdims=True)
    directions *= GPT2.transformer.ln_f.weight.detach().numpy() / directions.std(1, keepdims=True)
    logits = directions @ GPT2.lm_head.weight.detach().numpy()[: len(PIECES)].T
    logits -= logits.mean(1, keepdims=True)
    texts = np.array([piece[2:] if "#" in piece else f" {piece}" for piece in PIECES])
    for name, order in (("promotes", (-logits).argsort()), ("suppresses", logits.argsort())):
        columns = f"SELECT {name}, {name}_weights FROM units WHERE layer = 'f' ORDER BY unit"
        tokens, weights = (column.to_pylist() for column in dataset.sql(columns).to_arrow())
        assert tokens == texts[order[:, :3]].tolist()
        assert_close(np.array(weights), np.take_along_axis(logits, order[:, :3], 1))


@pytest.mark.filterwarnings("error::actstore.ActstoreWarning")
def test_only_an_implausible_fit_is_warned_of(dataset, tmp_path):
    both = np.hstack([np.eye(8), -np.eye(8)]).astype(np.float32)  # so nothing is lost
    exact = {"W_enc": both, "W_dec": both.T.copy(), "b_enc": both[0] * 0, "b_dec": both[:, 0] * 0}
    capture(dataset, save(tmp_path / "a", exact, **HOOK, architecture="topk", k=8))
    fit = dataset.info()["layers"]["f"]["provenance"]["sae"]
    assert (fit["active_features"], fit["variance_explained"]) == (8, pytest.approx(1))
    with pytest.warns(ActstoreWarning) as caught:
        folder = save(tmp_path / "b", WEIGHTS, **HOOK, context_size=50)
        capture(dataset, folder, prefix="b")
    wrong, long = (str(warning.message) for warning in caught)
    assert "are active per token, where" in wrong and "% of the variance, where" in wrong
    assert "contexts of 50 pieces, and 5 tokens lie further" in long


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "do not say what it reads. Name its layer with --sae-hook"),
        ({"hook_name": "blocks.0.mlp.hook_post"}, "of 8 units, and mlp0 of .* has 32"),
        ({"hook_name": "blocks.7.hook_resid_post"}, "needs block7. Unknown layer"),
    ],
)
def test_an_sae_that_does_not_fit_writes_nothing(dataset, tmp_path, settings, message):
    before = files(dataset.path)
    with pytest.raises(ActstoreError, match=message):
        capture(dataset, save(tmp_path / "a", WEIGHTS, **settings))
    assert files(dataset.path) == before


def test_features_that_would_fill_the_memory_are_refused(dataset, folder, monkeypatch):
    monkeypatch.setattr(features, "MOST_ENTRIES", 100)
    with pytest.raises(ActstoreError, match="active features per token, which is too many"):
        capture(dataset, folder, batch_tokens=1)


def test_resumed_on_a_cluster_it_measures_all_tokens(dataset, folder, tmp_path, monkeypatch):
    capture(dataset, None, "embed")  # so that the next capture has no columns to write
    run = Forward.__call__
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(segments, "COMMIT_SECONDS", 0)
        patch.setattr(Forward, "__call__", lambda f, *a: 1 / 0 if f._span.start else run(f, *a))
        capture(dataset, folder)
    assert dataset.info()["unfinished"]["rows_done"] == 24
    other = save(tmp_path / "other", random_weights(8, 20, seed=1), **HOOK)
    for sae in (other, actstore.load_sae(folder, center=True)):
        with pytest.raises(ActstoreError, match=r"f was from \S+sae, .* other weights or settings"):
            capture(dataset, sae)
    loopback = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(processes=False, n_workers=1, scheduler_port=0, **loopback):
        capture(dataset, folder)
    x = last(heard("transformer.h.0"))
    assert_close(layer(dataset, "f"), jumprelu(x, WEIGHTS))
    assert_fit(dataset, np.delete(x, 2, axis=0), np.delete(x, 2, axis=0))
    before = files(dataset.path)
    capture(dataset, actstore.load_sae(folder))
    assert files(dataset.path) == before


def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    GPT2.save_pretrained("m")
    TOKENIZER.save_pretrained("m")
    save(tmp_path / "sae", WEIGHTS)
    (tmp_path / "a.txt").write_text("f eda")
    command = "ingest a.txt --model m --bos --out s --sae f=sae --sae-hook f=block1"
    assert main(f"{command} --sae-center f --sae-scale f=2".split()) == 0
    x = last(heard("transformer.h.1"))[5:7]
    expected = jumprelu(2 * (x - x.mean(1, keepdims=True)), WEIGHTS)
    assert_close(layer(actstore.open("s"), "f"), expected)


# The second block, its attention's projection, the norm before its MLP, and whether that centres.
BLOCKS = {
    "gpt2": ("transformer.h.1", "attn.c_proj", "ln_2", True),
    "gemma2": ("model.layers.1", "self_attn.o_proj", "pre_feedforward_layernorm", False),
    "granite": ("model.layers.1", "self_attn.o_proj", "post_attention_layernorm", False),
}


@pytest.mark.parametrize("name", BLOCKS)
def test_the_layers_inside_a_block(dataset, name, real_tiles):
    block, projection, norm, centres = BLOCKS[name]
    model = GPT2 if name == "gpt2" else make(name, **LLAMA, residual_multiplier=0.22)
    capture(dataset, None, "attn_z1,resid_mid1,mlp_norm1,mlp_out*", model)
    mid = last(heard(f"{block}.{norm}", "input", model))
    assert_close(layer(dataset, "resid_mid1"), mid)
    assert_close(layer(dataset, "attn_z1"), last(heard(f"{block}.{projection}", "input", model)))
    assert_close(layer(dataset, "mlp_out1"), last(heard(block, model=model)) - mid)
    mid = mid - mid.mean(1, keepdims=True) if centres else mid
    assert_close(layer(dataset, "mlp_norm1"), mid / np.sqrt(np.square(mid).mean(1, keepdims=True)))


def test_globs_select_none_of_them(dataset, real_tiles):
    model = make("gpt_neox", **SIZES, intermediate_size=12)
    capture(dataset, None, "*,mlp*,attn*", model)
    names = [f"{stem}{number}" for stem in ("attn", "mlp", "block") for number in (0, 1)]
    assert {*dataset.layers} == {"embed", "final", *names}
    with pytest.raises(ActstoreError, match="'resid_mid0' cannot be captured: on a trial pass"):
        capture(dataset, None, "resid_mid0", model)  # its attention and MLP run side by side
