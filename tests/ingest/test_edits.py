"""Edits during a capture, against hand-written hooks on plain passes over one text at a time."""

import copy

import numpy as np
import pytest
import torch
import transformers
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import actstore
from actstore import ActstoreError, ActstoreWarning
from actstore._cli import main
from actstore.ingest.capture import slices
from actstore.ingest.capture.forward import Forward
from actstore.ingest.models.network import Network
from actstore.store.write import segments
from helpers import saes
from helpers.faults import files
from helpers.models import assert_close, column, layer, store_of

SENTENCES = [list("31405"), list("7"), list("268"), list("95021743"), list("12")]
WORDS = [word for words in SENTENCES for word in words]
ODD = "word::INT % 2 = 1"
IS_ODD = np.array([int(word) % 2 == 1 for word in WORDS])
VECTOR = torch.linspace(-1, 2, 8)
SIZES = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": 40}
WIDE = {**SIZES, "intermediate_size": 8, "pad_token_id": 0}
LLAMA = {**WIDE, "num_key_value_heads": 2, "head_dim": 4}


def pieces(words):
    """One to three for each word."""
    return [[3 + 3 * int(word) + n for n in range(1 + int(word) % 3)] for word in words]


def make(name, options):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name, **copy.deepcopy(options))
    is_masked = name in ("bert", "albert")
    kind = transformers.AutoModel if is_masked else transformers.AutoModelForCausalLM
    model = kind.from_config(config).eval()
    for weight in model.parameters():
        nn.init.normal_(weight, std=0.4)
    return model


@pytest.fixture(scope="module")
def gpt2():
    return make("gpt2", SIZES)


@pytest.fixture
def dataset(tmp_path, real_tiles):
    return store_of(tmp_path / "s", SENTENCES)


def capture(dataset, model, layers=(), **options):
    return dataset.capture(model, list(layers), tokenizer=pieces, progress=False, **options)


def hooked(model, path, part, change, call=None):
    """`change` alters [position, unit] in place: a copy, unless the part is the shared "stream"."""
    calls = []

    def changed(value):
        calls.append(None)
        first = value[0] if isinstance(value, tuple) else value
        first = first if part == "stream" else first.clone()
        if call in (None, len(calls) - 1):
            change(first.view(-1, first.shape[-1]))
        return (first, *value[1:]) if isinstance(value, tuple) else first

    module = model.get_submodule(path)
    if part == "output":
        return module.register_forward_hook(lambda module, args, output: changed(output))
    return module.register_forward_pre_hook(lambda module, args: changed(args))


@torch.no_grad()
def plain(model, path, part, change, call=None, texts=SENTENCES, window=None):
    """Each word's last hidden state and its surprisal, if `change(values, token ids)` is hooked."""
    states, losses, first = [], np.zeros(sum(map(len, texts))), 0
    for words in texts:
        ids = torch.tensor([id for some in pieces(words) for id in some])
        owners = first + np.repeat(np.arange(len(words)), [*map(len, pieces(words))])
        size, first, rows = window or len(ids), first + len(words), []
        for start in range(0, max(len(ids) - size // 2, 1), size - size // 2):
            here = slice(start, start + size)
            with hooked(model, path, part, lambda x, at=owners[here]: change(x, at), call):
                output = model(ids[None, here], output_hidden_states=True)
            new = range(len(rows), min(start + size, len(ids)))
            rows += [output.hidden_states[-1][0, n - start] for n in new]
            for n in new if "logits" in output else ():
                scores = output.logits[0, n - start - 1].log_softmax(0)
                losses[owners[n]] -= scores[ids[n]] if n else np.nan
        states += [rows[n] for n in np.flatnonzero(np.diff(owners, append=-1))]
    return torch.stack(states).numpy(), losses


def assert_captured(dataset, prefix, expected, scores=True):
    assert_close(layer(dataset, f"{prefix}_final"), expected[0])
    if scores:
        found = np.array(column(dataset, f"{prefix}_surprisal"), float)
        np.testing.assert_allclose(found, expected[1], rtol=1e-4)


def cut(values, tokens):
    values[:, [1, 6]] = 0


def push(values, tokens):
    values[IS_ODD[tokens]] += VECTOR


# A configuration; a layer, and the module, part and call at which it lies; what scales it.
PLACES = [
    ("gpt2", SIZES, "block0", "transformer.h.0", "output", None, 1),
    ("gpt2", SIZES, "resid_mid0", "transformer.h.0.ln_2", "stream", None, 1),
    ("llama", LLAMA, "mlp1", "model.layers.1.mlp.down_proj", "input", None, 1),
    ("gpt_neox", WIDE, "embed", "gpt_neox.layers.0", "input", None, 1),
    ("opt", {**SIZES, "ffn_dim": 8}, "mlp0", "model.decoder.layers.0.fc2", "input", None, 1),
    ("gemma2", LLAMA, "final", "model.norm", "output", None, 1),
    ("bert", WIDE, "attn0", "encoder.layer.0.attention.output.dense", "output", None, 1),
    ("albert", WIDE, "block0", "encoder.albert_layer_groups.0", "output", 0, 1),
    (
        "granite",
        {**LLAMA, "residual_multiplier": 0.25},
        *("attn0", "model.layers.0.self_attn", "output", None, 0.25),
    ),
]


@pytest.mark.parametrize(("name", "config", "tap", "path", "part", "call", "scale"), PLACES)
def test_families_in_padded_batches(dataset, name, config, tap, path, part, call, scale):
    def both(values, tokens):
        values[np.ix_(IS_ODD[tokens], [1, 6])] = 0
        values[IS_ODD[tokens]] += VECTOR / scale

    model, scores = make(name, config), name not in ("bert", "albert")
    edits = {"ablate": {tap: [6, 1]}, "steer": {tap: VECTOR}, "edit_where": ODD}
    capture(dataset, model, ["final"], prefix="a", surprisal=scores, **edits)
    expected = plain(model, path, part, both, call)
    assert_captured(dataset, "a", expected, scores)
    assert not np.allclose(expected[0], plain(model, path, part, lambda *_: None)[0], atol=0.01)


def test_across_windows_segments_and_slices(tmp_path, gpt2, monkeypatch):
    dataset, hook = store_of(tmp_path / "s", SENTENCES * 2), (gpt2, "transformer.h.0", "output")
    options = {"context": "document", "surprisal": True, "steer": {"block0": VECTOR}}

    def twice(values, tokens):
        push(values, tokens % len(WORDS))

    capture(dataset, gpt2, ["final"], prefix="a", window=8, edit_where=ODD, **options)
    assert_captured(dataset, "a", plain(*hook, twice, texts=[WORDS * 2], window=8))
    monkeypatch.setattr(slices, "SHORTEST_SLICE", 16)
    for way in ("_with_cache", "_through_head"):
        monkeypatch.setattr(slices.Slicer, "_choose", lambda self, _, way=way: getattr(self, way))
        capture(dataset, gpt2, ["final"], prefix=way[1:], batch_tokens=8, edit_where=ODD, **options)
        assert_captured(dataset, way[1:], plain(*hook, twice, texts=[WORDS * 2]))


def test_an_edit_of_nothing_changes_no_bit_and_leaves_no_hook(dataset, gpt2):
    capture(dataset, gpt2, ["final"], surprisal=True, prefix="a", ablate={"block0": [1, 6]})
    assert_captured(dataset, "a", plain(gpt2, "transformer.h.0", "output", cut))
    capture(dataset, gpt2, ["block*"], surprisal=True)
    nothing = {"steer": {"block*": np.zeros(8)}, "patch": {"block0": "block0"}}
    capture(dataset, gpt2, ["block1"], surprisal=True, prefix="b", **nothing)
    np.testing.assert_array_equal(layer(dataset, "b_block1"), layer(dataset, "block1"))
    assert column(dataset, "b_surprisal") == column(dataset, "surprisal")
    made = dataset.info()["layers"]["a_final"]["provenance"]
    assert made["ablate"] == {"block0": [1, 6]}
    assert "ablate" not in dataset.info()["layers"]["block1"]["provenance"]


def test_means_patches_and_probes_come_from_the_store(dataset, gpt2):
    capture(dataset, gpt2, ["block0"], prefix="old")
    stored, hook = (
        torch.from_numpy(layer(dataset, "old_block0")),
        (gpt2, "transformer.h.0", "output"),
    )

    def to_mean(values, tokens):
        values[:, [1, 6]] = stored.mean(0)[[1, 6]]

    def patched(values, tokens):
        for position in np.flatnonzero(np.diff(tokens, append=-1)):  # the last piece of each word
            if IS_ODD[token := tokens[position]] and token >= 3:
                values[position, 2:5] = stored[token - 3, 2:5]

    def check(prefix, change, **edits):
        capture(dataset, gpt2, ["final"], surprisal=True, prefix=prefix, **edits)
        assert_captured(dataset, prefix, plain(*hook, change))

    check("a", to_mean, ablate={"block0": [1, 6]}, ablate_to="mean")
    capture(dataset, gpt2, ["block0"], where=ODD)  # which has other means
    check("b", to_mean, ablate={"old_block0": np.array([1, 6])}, ablate_to="mean")
    patch = {"block0": {"layer": "old_block0", "units": range(2, 5)}}
    check(
        "c",
        patched,
        patch=patch,
        patch_from="lag(token_id, 3) OVER (ORDER BY token_id)",
        edit_where=ODD,
    )
    probe = dataset.probe("old_block0", "word::INT", split="'train'")
    direction = torch.from_numpy(probe.direction()).float()
    check("d", lambda x, _: x.sub_(2 * direction), steer={"old_block0": probe}, steer_by=-2)


@pytest.mark.filterwarnings("ignore::actstore.ActstoreWarning")  # a random SAE fits badly
@pytest.mark.parametrize("normalization", ["none", "layer_norm"])
def test_features_are_edited_and_the_error_is_kept(dataset, gpt2, tmp_path, normalization):
    weights, settings = saes.random_weights(8, 12), {"normalize_activations": normalization}
    folder = saes.save(tmp_path / "sae", weights, hook_name="blocks.0.hook_resid_post", **settings)
    sae, hook = actstore.load_sae(folder), (gpt2, "transformer.h.0", "output")
    capture(dataset, gpt2, sae={"f": folder}, top_tokens=0)
    busiest = (layer(dataset, "f") > 0).sum(axis=0).argsort()[-3:]

    def edited(values, tokens):
        features = sae.encode(values)
        error = values - sae.decode(features, values)
        features[np.ix_(IS_ODD[tokens], busiest)] = 0
        values[:] = sae.decode(features, values) + error

    def pushed(values, tokens):
        features = sae.encode(values)
        values += sae.decode(features + 3 * torch.eye(12)[5], values) - sae(values)

    options = {"layers": ["final"], "surprisal": True}
    capture(dataset, gpt2, prefix="a", ablate={"f": busiest}, edit_where=ODD, **options)
    assert_captured(dataset, "a", plain(*hook, edited))
    capture(dataset, gpt2, prefix="b", steer={"f": {5: 3}}, sae={"f": sae}, top_tokens=0, **options)
    assert_captured(dataset, "b", plain(*hook, pushed))
    assert not np.allclose(layer(dataset, "a_final"), plain(*hook, lambda *_: None)[0], atol=0.01)


@pytest.mark.filterwarnings("ignore::actstore.ActstoreWarning")
def test_a_transcoders_feature_is_taken_out_of_what_it_predicts(dataset, gpt2, tmp_path):
    weights = saes.random_weights(8, 12)
    hooks = {"hook_name": "blocks.0.ln2.hook_normalized", "hook_name_out": "blocks.0.hook_mlp_out"}
    folder = saes.save(
        tmp_path / "t", weights, architecture="jumprelu_transcoder", d_out=8, **hooks
    )
    options = {"sae": {"t": folder}, "top_tokens": 0, "surprisal": True, "edit_where": ODD}
    capture(dataset, gpt2, ["final"], prefix="a", ablate={"t": [0, 4, 7]}, **options)
    read = []

    def edited(values, tokens):
        features = saes.jumprelu(nn.functional.layer_norm(read[-1], [8]).numpy(), weights)
        effect = features[:, [0, 4, 7]] @ weights["W_dec"][[0, 4, 7]]
        values -= torch.from_numpy(effect * IS_ODD[tokens, None])

    with hooked(gpt2, "transformer.h.0.ln_2", "input", read.append):
        assert_captured(dataset, "a", plain(gpt2, "transformer.h.0.mlp", "output", edited))


class Stack(nn.Module):
    """Its output holds the top layer's h and the final state, so both must be edited."""

    def __init__(self, rnn, packs):
        super().__init__()
        self.embed, self.rnn, self.packs, self.out = nn.Embedding(40, 4), rnn, packs, nn.Identity()

    def forward(self, ids):
        x = self.embed(ids)
        if self.packs:
            x = pack_padded_sequence(x, [ids.shape[1]] * len(ids), True, enforce_sorted=False)
        h, state = self.rnn(x)
        h = pad_packed_sequence(h, True)[0] if self.packs else h
        return self.out(h + (state[0] if isinstance(state, tuple) else state).sum(0)[:, None, :1])


@torch.no_grad()
def stepped(model, words, tokens, gate):
    """torch's own cells, with unit 1 of the first layer's state, and its twin, 0 at odd words."""
    rnn, counts = model.rnn, [*map(len, pieces(words))]
    x = model.embed(torch.tensor([id for some in pieces(words) for id in some]))
    is_odd, finals = np.repeat(IS_ODD[tokens], counts), 0
    for number in range(2):
        halves = []
        for suffix in ["", "_reverse"][: 1 + rnn.bidirectional]:
            cell = getattr(nn, f"{type(rnn).__name__}Cell")(x.shape[1], 3)
            cell.load_state_dict(
                {n: getattr(rnn, f"{n}_l{number}{suffix}") for n in cell.state_dict()}
            )
            state, half = None, torch.zeros(len(x), 3)
            for step in range(len(x))[:: -1 if suffix else 1]:
                state = cell(x[step], state)
                parts = state if isinstance(state, tuple) else [state]
                if number == 0 and is_odd[step]:
                    parts[0][1] = 0  # a cell at 0 gives an h of 0
                    parts[gate == "c"][1] = 0
                half[step] = parts[0]
            halves.append(half)
            finals = finals + parts[0][0]
        x = torch.cat(halves, dim=1)
    return (x + finals)[np.cumsum(counts) - 1].numpy()


@pytest.mark.parametrize(
    ("kind", "gate", "both_ways"),
    [("LSTM", "c", False), ("LSTM", "h", True), ("GRU", "h", False), ("RNN", "h", True)],
)
def test_a_recurrent_state_carries_its_edit_on(dataset, kind, gate, both_ways):
    torch.manual_seed(0)
    rnn = getattr(nn, kind)(4, 3, num_layers=2, batch_first=True, bidirectional=both_ways)
    model, name = Stack(rnn, packs=kind == "LSTM"), f"rnn.l0.{gate}"
    edits = {"ablate": {name: [1, 4][: 1 + both_ways]}, "edit_where": ODD}
    capture(dataset, model, ["out", name], **edits)
    starts = np.cumsum([0, *map(len, SENTENCES)])
    expected = [stepped(model, w, slice(*starts[n : n + 2]), gate) for n, w in enumerate(SENTENCES)]
    assert_close(layer(dataset, "out"), np.concatenate(expected))
    assert ((layer(dataset, f"rnn_l0_{gate}")[:, 1] == 0) == IS_ODD).all()
    capture(dataset, model, ["out"], prefix="plain")
    capture(dataset, model, ["out"], prefix="zero", steer={name: {1: 0}})
    np.testing.assert_array_equal(layer(dataset, "zero_out"), layer(dataset, "plain_out"))


@pytest.mark.parametrize("cell", ["lstm", "peephole"])
def test_each_gate_of_our_networks(dataset, cell):
    torch.manual_seed(0)
    model = Network(cell, 40, 4, 3, 40)
    weights = [weight.detach() for weight in model.get_submodule(cell).parameters()]
    w_ih, w_hh, *biases = weights if cell == "lstm" else weights[:3]  # its peepholes start shut
    amounts = dict(zip("ifgouch", np.linspace(0.1, 0.7, 7), strict=True))
    stem = "lstm" if cell == "lstm" else "peephole.gates"
    steer = {f"{stem}.{gate}": {2: amount} for gate, amount in amounts.items()}
    capture(dataset, model, ["output"], steer=steer, edit_where=ODD)
    expected = []
    for words in SENTENCES:
        h = c = torch.zeros(3)
        for word, some in zip(words, pieces(words), strict=True):
            add = {g: torch.tensor([0, 0, a * (int(word) % 2)]).float() for g, a in amounts.items()}
            for x in model.embed.weight.detach()[some]:
                i, f, g, o = (w_ih @ x + w_hh @ h + sum(biases)).chunk(4)
                u = (i.sigmoid() + add["i"]) * (g.tanh() + add["g"]) + add["u"]
                c = (f.sigmoid() + add["f"]) * c + u + add["c"]
                h = (o.sigmoid() + add["o"]) * c.tanh() + add["h"]
            expected.append(model.output(h).detach().numpy())
    assert_close(layer(dataset, "output"), np.stack(expected))


def test_mistakes_are_refused_before_the_model_runs(dataset, gpt2, monkeypatch):
    capture(dataset, gpt2, ["block0", "mlp0"])
    capture(dataset, gpt2, ["block1"], prefix="mean", pool="mean")
    capture(dataset, gpt2, ["block1"], prefix="other", untrained=True)
    dataset.rename("mlp0", "mlp1")
    before = files(dataset.path)
    monkeypatch.delattr(Forward, "_run")
    for message, edits in {
        "Unknown layer 'block7'": {"ablate": {"block7": [1]}},
        "A unit of block0 is 8. Give a whole number from 0 to 7": {"ablate": {"block0": [8]}},
        "A unit of block0 is -1": {"steer": {"block0": {-1: 2}}},
        "A unit of block0 is True": {"ablate": {"block0": np.ones(8, bool)}},
        r"shape \(7,\) for block0, which has 8": {"steer": {"block0": VECTOR[1:]}},
        "needs finite numbers": {"steer": {"block0": VECTOR / 0}},
        "needs a dict by layer": {"ablate": [1]},
        "names block0 twice": {"ablate": {"block*": [1], "block0": [2]}},
        "No layer holds embed": {"ablate": {"embed": [1]}, "ablate_to": "mean"},
        "Unknown value of `ablate_to`": {"ablate": {"embed": [1]}, "ablate_to": "median"},
        "other_block1 was not captured from": {"ablate": {"other_block1": [1]}},
        "The store's mlp1 is the input of": {"ablate": {"mlp1": [1]}},
        "inside a norm": {"ablate": {"mlp_norm0": [1]}},
        "mlp1 has 32 units": {"patch": {"block0": "mlp1"}},
        "with --pool mean": {"patch": {"block1": "mean_block1"}},
        "is -1 at token 0": {"patch": {"block0": "block0"}, "patch_from": "token_id - 1"},
        "has no value for any token": {"patch": {"block0": "block0"}, "patch_from": "NULL"},
        "nothing to edit": {"ablate": {"block0": [1]}, "edit_where": "word = 'x'"},
        "--edit-where is for": {"edit_where": ODD},
    }.items():
        with pytest.raises(ActstoreError, match=message):
            capture(dataset, gpt2, surprisal=True, prefix="cut", **edits)
    assert files(dataset.path) == before


def test_another_edit_is_not_resumed_or_taken_for_done(tmp_path, gpt2, monkeypatch):
    dataset, run = store_of(tmp_path / "s", SENTENCES * 2), Forward.__call__
    edits = {"surprisal": True, "ablate": {"block0": [1]}, "edit_where": ODD}
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(segments, "COMMIT_SECONDS", 0)
        patch.setattr(Forward, "__call__", lambda *given: 1 / (given[2] == 0) and run(*given))
        capture(dataset, gpt2, **edits)
    others = {"ablate": {"block0": [2]}}, {"edit_where": None}, {"ablate": None, "edit_where": None}
    for other in others:
        with pytest.raises(ActstoreError, match="it has other edits"):
            capture(dataset, gpt2, **edits | other)
    capture(capture(dataset, gpt2, **edits), gpt2, prefix="whole", **edits)
    assert column(dataset, "surprisal") == column(dataset, "whole_surprisal")
    with pytest.raises(ActstoreError, match="already has"):
        capture(dataset, gpt2, surprisal=True)


@pytest.mark.filterwarnings("ignore:.*outside the vocabulary")
def test_commands_and_appending(tmp_path, monkeypatch, real_tiles, request):
    monkeypatch.chdir(tmp_path)
    model = str(request.config.rootpath / "tests" / "fixtures" / "model")
    for name, text in {"a.txt": "a b c\nb a", "b.txt": "c a a"}.items():
        (tmp_path / name).write_text(text)
    dataset = actstore.from_corpus("a.txt", "s", model=model, layers="c", progress=False)
    np.save("v.npy", vector := np.linspace(1, 2, dataset.layers["c"]))
    for prefix, flags in {
        "cut": "--ablate c:0,1 --ablate-to mean --steer h=v.npy --steer u:1=-2 --steer-by 0.5",
        "some": "--patch c:1=c --patch-from 0 --edit-where position>0",
    }.items():
        command = ["capture", "s", "--model", model, "--layers", "c", "--surprisal"]
        assert main([*command, "--prefix", prefix, *flags.split()]) == 0
    old, patched = layer(dataset, "c"), layer(dataset, "some_c")
    assert (patched[[1, 2, 4], 1] == old[0, 1]).all()
    with pytest.warns(ActstoreWarning, match=r"some_c: .*a patch is not repeated"):
        actstore.from_corpus("b.txt", "s", model=model, append=True, progress=False)
    assert dataset.info()["stale"].keys() == {"some_c", "some_surprisal"}
    edits = {"ablate": {"c": [0, 1]}, "ablate_to": {"c": old.mean(axis=0)}}
    edits |= {"steer": {"h": vector / 2, "u": {1: -1}}}
    dataset.capture(model, "c", surprisal=True, prefix="anew", progress=False, **edits)
    assert_close(layer(dataset, "cut_c"), layer(dataset, "anew_c"))
    assert column(dataset, "cut_surprisal") == pytest.approx(column(dataset, "anew_surprisal"))
