"""Where and how precisely a model computes, whatever its caller has set up."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from torch import backends, nn

from actstore import ActstoreError
from actstore.ingest.models.array_function import on_arrays
from actstore.ingest.models.model import input_device
from actstore.ingest.models.precision import full_precision
from helpers.models import assert_close, layer, store_of

pytestmark = pytest.mark.skipif(torch.__version__ < "2.9", reason="reads fp32_precision")

SETTINGS = {
    "default": lambda: None,
    "allow_tf32": lambda: setattr(backends.cuda.matmul, "allow_tf32", True),
    "medium": lambda: torch.set_float32_matmul_precision("medium"),
    "all": lambda: setattr(backends, "fp32_precision", "tf32"),
    "cudnn": lambda: setattr(backends.cudnn, "fp32_precision", "tf32"),
    "matmul": lambda: setattr(backends.cuda.matmul, "fp32_precision", "tf32"),
    "conv": lambda: setattr(backends.cudnn.conv, "fp32_precision", "ieee"),
    "mkldnn": lambda: setattr(backends.mkldnn.rnn, "fp32_precision", "bf16"),
}


def operations():
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    return backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv, mkldnn.rnn


def precisions():
    return [operation.fp32_precision for operation in operations()]


def older_settings():
    try:
        return backends.cudnn.allow_tf32, backends.cuda.matmul.allow_tf32
    except RuntimeError:
        return "unreadable"


@pytest.fixture(autouse=True)
def default_settings():
    yield
    torch.set_float32_matmul_precision("highest")
    for setting in (backends, backends.cudnn, *operations()):
        setting.fp32_precision = "none"
    backends.cudnn.allow_tf32 = True


def capture(path, net):
    dataset = store_of(path / "s", [["1", "2", "3"]])
    return dataset.capture(net, "1", tokenizer=lambda words: map(int, words))


def network():
    return nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 4))


@pytest.mark.parametrize("setting", SETTINGS)
def test_a_capture_computes_in_float32_and_restores_the_settings(tmp_path, setting):
    SETTINGS[setting]()
    before, net, inside, older = (precisions(), older_settings()), network(), set(), set()
    net.register_forward_pre_hook(lambda *_: inside.update(precisions()))
    net.register_forward_pre_hook(lambda *_: older.add(older_settings()))
    capture(tmp_path, net)
    assert inside in ({"ieee"}, {"none"}, {"ieee", "none"})
    assert (precisions(), older_settings()) == before
    if setting in ("default", "allow_tf32", "medium"):
        assert older == {(False, False)}


def test_an_inherited_setting_is_still_inherited(tmp_path):
    backends.fp32_precision = "tf32"
    capture(tmp_path, network())
    backends.fp32_precision = "none"
    assert backends.cuda.matmul.fp32_precision == "none"


def test_settings_are_restored_after_a_failure(tmp_path):
    before, net = precisions(), network()
    net.register_forward_pre_hook(lambda *_: 1 / 0)
    with pytest.raises(ActstoreError, match="ZeroDivisionError"):
        capture(tmp_path, net)
    assert precisions() == before


def test_overlapping_passes_keep_float32_until_the_last_ends():
    first, second = (full_precision(torch.device("meta")) for _ in range(2))
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert "tf32" not in precisions()
    assert backends.cudnn.rnn.fp32_precision == "tf32"


def test_autocast_does_not_reach_a_capture_or_a_derived_layer(tmp_path):
    net, rows = network().requires_grad_(False), np.float32([[0.1, 0.2, 0.3, 0.4]])
    with torch.autocast("cpu"), on_arrays(net[1]) as function:
        dataset, derived = capture(tmp_path, net), function(rows)
        assert torch.is_autocast_enabled("cpu")
    assert_close(layer(dataset, "module_1"), net(torch.tensor([1, 2, 3])).numpy(), 1e-6)
    assert torch.equal(derived, net[1](torch.from_numpy(rows)))


def test_offloaded_weights_are_used_on_the_device_that_their_hook_names():
    net = network()
    net[0].to("meta")
    assert input_device(net) == torch.device("cpu")
    hook = SimpleNamespace(execution_device="cuda:1")  # as accelerate attaches it
    for attached in (hook, SimpleNamespace(hooks=[SimpleNamespace(), hook])):
        net[0]._hf_hook = attached
        assert input_device(net) == torch.device("cuda:1")


def test_xlnet_is_cast_whole_though_it_builds_some_weights_in_float32(tmp_path):
    torch.manual_seed(0)
    config = transformers.XLNetConfig(vocab_size=40, d_model=16, n_layer=2, n_head=2, d_inner=16)
    model, dataset = transformers.XLNetModel(config).eval(), store_of(tmp_path / "s", [[*"789"]])
    dataset.capture(model, "final", tokenizer=lambda w: map(int, w), compute_dtype="bfloat16")
    expected = copy.deepcopy(model).bfloat16()(torch.tensor([[7, 8, 9]])).last_hidden_state[0]
    assert_close(layer(dataset, "final"), expected.detach().float().numpy())
