"""Loading autoencoders, against the libraries that wrote them and against their formulas."""

import json
import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy
import torch

from actstore import ActstoreError, load_sae
from actstore.ingest.sae import sae as module
from helpers.models import assert_close
from helpers.saes import jumprelu, random_weights, save

SAVED = Path(__file__).with_name("saes")
OUTPUTS = safetensors.numpy.load_file(SAVED / "outputs.safetensors")
X, WEIGHTS = OUTPUTS["x"], random_weights(4, 9)
LAYERS = {
    "saelens/standard": ("block0", None),
    "saelens/jumprelu": ("block0", None),
    "saelens/gated": ("block0", None),
    "saelens/topk": ("block0", None),
    "saelens/skip_transcoder": ("mlp_norm1", "mlp_out1"),
    "sparsify/h.1": ("h.1", None),
    "sparsify/h.1.mlp": ("h.1.mlp.input", "h.1.mlp"),
}


@pytest.mark.parametrize("name", LAYERS)
def test_values_are_those_of_the_library_that_saved_it(name, monkeypatch):
    monkeypatch.setattr(module, "BLOCK_VALUES", 36)  # four of the six rows
    monkeypatch.setattr(module, "FEWEST_ROWS", 1)
    sae, x = load_sae(SAVED / name), torch.from_numpy(X)
    features = sae.encode(x.reshape(2, 3, 4)).reshape(6, 9)
    assert_close(features.numpy(), OUTPUTS[f"{name} features"], 1e-5)
    for output in (sae.decode(features, x), sae(x), sae.reconstruct(sae.active(x), x)):
        assert_close(output.numpy(), OUTPUTS[f"{name} output"], 1e-5)
    assert (sae.config.hook, sae.config.target) == LAYERS[name]
    assert sae.encode(x * torch.nan).isnan().any(dim=1).all()


def test_only_a_block_of_rows_is_ever_dense(monkeypatch):
    monkeypatch.setattr(module, "BLOCK_VALUES", 900)
    sizes, addmm = [], torch.addmm
    monkeypatch.setattr(torch, "addmm", lambda *a: sizes.append(len(a[1])) or addmm(*a))
    assert len(load_sae(SAVED / "sparsify/h.1").active(torch.ones(250, 4)).rows) <= 750
    assert sizes == [100, 100, 50]


def test_gemma_scope(tmp_path):
    first = tmp_path / "gemma-scope-2b-pt-mlp/layer_20/width_16k/average_l0_71"
    first.mkdir(parents=True)
    np.savez(first / "params.npz", **WEIGHTS)
    sae, features = load_sae(first / "params.npz"), jumprelu(X, WEIGHTS)
    assert_close(sae.encode(X).numpy(), features)
    assert_close(sae.decode(features).numpy(), features @ WEIGHTS["W_dec"] + WEIGHTS["b_dec"])
    assert (sae.config.hook, sae.config.published_active, sae.config.bos) == ("mlp_out20", 71, True)

    tensors = {name.lower(): values for name, values in WEIGHTS.items()}
    tensors["affine_skip_connection"] = skip = random_weights(4, 4)["W_enc"]
    safetensors.numpy.save_file(tensors, tmp_path / "params.safetensors")
    hooks = {"hf_hook_point_in": "model.layers.3.a.output", "hf_hook_point_out": "b.output"}
    (tmp_path / "config.json").write_text(json.dumps(hooks))
    sae = load_sae(tmp_path)
    assert_close(sae(X).numpy(), features @ WEIGHTS["W_dec"] + WEIGHTS["b_dec"] + X @ skip)
    assert (sae.config.hook, sae.config.target) == ("model.layers.3.a", "b")
    with pytest.raises(ActstoreError, match=r"skip connection. Call decode\(features, x\)"):
        sae.decode(features)


def test_older_files_and_what_they_do_not_say(tmp_path):
    weights = {**WEIGHTS, "scaling_factor": np.ones(9, np.float32)}
    del weights["threshold"]
    old = {"d_in": 4, "hook_point": "blocks.0.hook_resid_pre", "normalize_activations": True}
    old |= {"activation_fn_str": "topk", "activation_fn_kwargs": {"k": 2}}
    folder = save(tmp_path / "GPT2-Small-SAEs-Reformatted" / "a", weights)
    (folder / "cfg.json").write_text(json.dumps(old | {"limit": np.inf}), "utf-8-sig")
    with pytest.raises(ActstoreError, match=r"not in its files .* --sae-scale"):
        load_sae(folder)
    for center, x in ((None, X - X.mean(1, keepdims=True)), (False, X)):
        sae = load_sae(folder, scale=0.5, center=center)
        before = (x * 0.5 - WEIGHTS["b_dec"]) @ WEIGHTS["W_enc"] + WEIGHTS["b_enc"]
        features = np.maximum(before, 0) * (before >= np.sort(before)[:, -2:-1])
        assert_close(sae.encode(X).numpy(), features)
        assert_close(sae(X).numpy(), (features @ WEIGHTS["W_dec"] + WEIGHTS["b_dec"]) / 0.5)
    assert (sae.config.hook, sae.config.bos) == ("embed", True)
    assert load_sae(folder, scale=1, hook="blocks.2.attn.hook_z").config.hook == "attn_z2"


@pytest.mark.parametrize("name", ["log_threshold", "topk_threshold"])
def test_other_ways_to_store_a_threshold(tmp_path, name):
    stored = np.zeros(9, np.float32) if name == "log_threshold" else np.array(1, np.float32)
    weights = {key: values for key, values in WEIGHTS.items() if key != "threshold"}
    architecture = "jumprelu" if name == "log_threshold" else "batchtopk"
    sae = load_sae(save(tmp_path, weights | {name: stored}, architecture=architecture))
    assert_close(sae.encode(X).numpy(), jumprelu(X, weights | {"threshold": 1}))


def test_no_feature_is_negative_under_a_negative_threshold(tmp_path):
    sae = load_sae(save(tmp_path, WEIGHTS | {"threshold": np.full(9, -9, np.float32)}))
    assert_close(sae.encode(X).numpy(), jumprelu(X, WEIGHTS | {"threshold": 0}))


@pytest.mark.parametrize(
    ("tensors", "settings", "message"),
    [
        ({}, {"architecture": "abstopk"}, "its architecture is 'abstopk'"),
        ({}, {"activation_fn": "tanh-relu"}, "its activation_fn is 'tanh-relu'"),
        ({}, {"normalize_activations": "covariance_whitening"}, "is 'covariance_whitening'"),
        ({}, {"d_in": 5}, r"W_enc has the shape \(4, 9\), not \(5, 9\)"),
        ({}, {"d_in": "wide"}, r"Expected `int`, got `str` - at `\$.d_in`"),
        ({"threshold": None}, {}, "it lacks the tensor threshold"),
        ({"threshold": None}, {"architecture": "topk", "k": 10}, "its k is 10, and it has 9"),
        ({"scaling_factor": np.full(9, 2.0)}, {}, "no place for the tensor scaling_factor"),
        ({"b_dec": np.full(4, np.nan)}, {}, "b_dec holds NaN"),
    ],
)
def test_what_is_not_understood_is_refused_by_name(tmp_path, tensors, settings, message):
    weights = {name: values for name, values in (WEIGHTS | tensors).items() if values is not None}
    with pytest.raises(ActstoreError, match=message):
        load_sae(save(tmp_path, weights, **settings))


def test_damaged_files_and_pickles_are_refused(tmp_path):
    with pytest.raises(ActstoreError, match=r"These subfolders do: h\.1, h\.1\.mlp\."):
        load_sae(SAVED / "sparsify")
    np.savez(tmp_path / "params.npz", **WEIGHTS | {"b_dec": np.array([{}])})
    with pytest.raises(ActstoreError, match="Object arrays cannot be loaded"):
        load_sae(tmp_path)
    file = shutil.copytree(SAVED / "sparsify/h.1", tmp_path / "a") / "sae.safetensors"
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(ActstoreError, match="Check that its files are whole"):
        load_sae(tmp_path / "a")


def test_from_the_hub(tmp_path, monkeypatch):
    """The real client, offline, on a cache that holds the repository."""
    repository, commit = tmp_path / "models--owner--saes", "a" * 40
    shutil.copytree(SAVED / "sparsify", repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "v2").write_text(commit)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    sae = load_sae("owner/saes@v2/h.1")
    assert sae.config.hook == "h.1"
    assert_close(sae.encode(X).numpy(), OUTPUTS["sparsify/h.1 features"], 1e-5)
    with pytest.raises(ActstoreError, match=r"Found no SAE at owner/saes/h\.1\."):
        load_sae("owner/saes/h.1")
