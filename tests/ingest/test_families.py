"""Model families whose blocks, heads or files differ from GPT-2's, against plain forward passes."""

import base64
import copy
import json

import accelerate
import numpy as np
import peft
import pytest
import safetensors.torch
import torch
import transformers
from tokenizers import Regex, Tokenizer, models, pre_tokenizers
from transformers.models.auto.tokenization_auto import TOKENIZER_MAPPING_NAMES

import actstore
from actstore import ActstoreError, ActstoreWarning
from actstore.ingest.models import huggingface, survey
from actstore.ingest.models.options import Options
from actstore.store.write.ledger import Ledger
from helpers.models import assert_close, column, layer, store_of

SENTENCES = [["a", "b", "c", "d", "e"], ["f", "a", "c"]]
VOCABULARY = {word: number for number, word in enumerate(["<unk>", "x", "y", *"abcdef"])}
IDS = [torch.tensor([[VOCABULARY[word] for word in words]]) for words in SENTENCES]
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": 40}
WIDE = {**SIZES, "intermediate_size": 12}
LLAMA = {**WIDE, "num_key_value_heads": 2, "head_dim": 8, "pad_token_id": 0}
T5 = {**SIZES, "d_ff": 12, "d_kv": 4}


@pytest.fixture
def dataset(tmp_path):
    return store_of(tmp_path / "s", SENTENCES, [" ".join(words) for words in SENTENCES])


def make_tokenizer():
    core = Tokenizer(models.WordLevel(VOCABULARY, unk_token="<unk>"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core)


def make(name, options, kind="AutoModelForCausalLM"):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name, **copy.deepcopy(options))
    model = getattr(transformers, kind).from_config(config).eval()
    for weight in model.parameters():  # so that norms, biases and context all matter
        torch.nn.init.normal_(weight, std=0.3)
    return model


def save(model, folder):
    for part in (model, make_tokenizer()):
        part.save_pretrained(folder)
    return folder


def capture(dataset, model, layers, **options):
    return dataset.capture(model, layers, tokenizer=make_tokenizer(), **options)


@torch.no_grad()
def hidden_states(model):
    """[hidden state, word, unit]"""
    passes = [model(input_ids=ids, output_hidden_states=True).hidden_states for ids in IDS]
    return torch.cat([torch.cat(states) for states in passes], dim=1).float().numpy()


@torch.no_grad()
def heard(model, path, part):
    """[word, unit] of a module's input or output."""
    rows = []

    def record(module, inputs, output):
        values = inputs if part == "input" else output
        rows.append((values[0] if isinstance(values, tuple) else values).flatten(0, -2).clone())

    with model.get_submodule(path).register_forward_hook(record):
        for ids in IDS:
            model(input_ids=ids)
    return torch.cat(rows).numpy()


@torch.no_grad()
def assert_surprisal(dataset, model, name="surprisal"):
    expected = []
    for ids in IDS:
        logits = model(input_ids=ids).logits[0, :-1]
        losses = torch.nn.functional.cross_entropy(logits, ids[0, 1:], reduction="none")
        expected += [np.nan, *losses.tolist()]
    np.testing.assert_allclose(np.array(column(dataset, name), float), expected, rtol=1e-4)


# A configuration, the second block, and its module that reads the stream once attention is added.
SEQUENTIAL = {
    "gemma2": (LLAMA, "model.layers.1", "pre_feedforward_layernorm"),
    "gemma3_text": (LLAMA, "model.layers.1", "pre_feedforward_layernorm"),
    "olmo2": (LLAMA, "model.layers.1", "mlp"),
    "granite": (
        {**LLAMA, "residual_multiplier": 0.22},
        "model.layers.1",
        "post_attention_layernorm",
    ),
    "bloom": (SIZES, "transformer.h.1", "post_attention_layernorm"),
    "bert": ({**WIDE, "is_decoder": True}, "bert.encoder.layer.1", "attention.output.LayerNorm"),
}


@pytest.mark.parametrize("name", SEQUENTIAL)
def test_attention_is_what_the_block_adds(dataset, name):
    options, block, reader = SEQUENTIAL[name]
    model = make(name, options)
    capture(dataset, model, "attn1")
    added = heard(model, f"{block}.{reader}", "input") - heard(model, block, "input")
    assert_close(layer(dataset, "attn1"), added)
    exact, narrow = (
        actstore.list_layers(model, compute_dtype=dtype).to_arrow() for dtype in (None, "bfloat16")
    )
    assert exact == narrow


@pytest.mark.parametrize("name", ["gemma2", "olmo2", "granite"])
def test_mlp_neurons_are_what_the_down_projection_reads(dataset, name):
    model = make(name, SEQUENTIAL[name][0])
    capture(dataset, model, "mlp1")
    down = model.model.layers[1].mlp.down_proj.weight.detach().numpy()
    assert_close(layer(dataset, "mlp1") @ down.T, heard(model, "model.layers.1.mlp", "output"))


PARALLEL = {"gpt_neox": "gpt_neox.layers", "falcon": "transformer.h", "phi": "model.layers"}


@pytest.mark.parametrize("name", PARALLEL)
def test_attention_beside_a_parallel_mlp(dataset, name):
    model = make(name, WIDE)
    capture(dataset, model, "embed,attn0,block0")
    mlp = heard(model, f"{PARALLEL[name]}.0.mlp", "output")
    assert_close(layer(dataset, "attn0"), layer(dataset, "block0") - layer(dataset, "embed") - mlp)


def test_a_bias_added_after_the_projection_counts(dataset):
    model = make("llama", LLAMA)
    attention = model.model.layers[0].self_attn
    attention.register_forward_hook(lambda module, inputs, output: (output[0] + 0.5, output[1]))
    capture(dataset, model, "attn0")
    projected = heard(model, "model.layers.0.self_attn.o_proj", "output")
    assert_close(layer(dataset, "attn0"), projected + 0.5)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_attention_that_no_module_gives_is_refused_by_name(dataset, dtype):
    model = make("granite", LLAMA)
    model.model.layers[1].residual_multiplier = torch.linspace(0.5, 1, 16).bfloat16()
    for layers in ("attn1", "attn*"):
        with pytest.raises(ActstoreError, match=r"'attn1' cannot be captured.*residual stream"):
            capture(dataset, model, layers, compute_dtype=dtype)
    assert [*capture(dataset, model, "attn0,block1", compute_dtype=dtype).layers] == [
        "attn0",
        "block1",
    ]


def test_a_list_of_mlps_is_not_taken_for_the_blocks(dataset):
    model = make("xlm", SIZES, "AutoModel")
    with pytest.raises(ActstoreError, match="'block0' cannot be captured"):
        capture(dataset, model, "block0")
    assert [*capture(dataset, model, None).layers] == ["final"]


@pytest.mark.parametrize("name", ["olmo2", "granite"])
def test_a_capture_begun_at_the_projection_is_not_resumed(dataset, monkeypatch, name):
    model = make(name, SEQUENTIAL[name][0])

    def interrupt(ledger, *given):
        ledger.save()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(survey, "check_named_layers", lambda model, *_: (model.named, {}))
        patch.setattr(Ledger, "finish", interrupt)
        capture(dataset, model, "attn1")
    with pytest.raises(ActstoreError, match=r"attn1 was the output of \S+o_proj, and is"):
        capture(actstore.open(dataset.path), model, "attn1")


# Each vision tower has as many layers as its text model, and more weights.
VISION = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
VISION |= {"intermediate_size": 64, "image_size": 28, "patch_size": 14}
MULTIMODAL = {
    "gemma3": {"text_config": LLAMA, "vision_config": VISION, "mm_tokens_per_image": 4},
    "mistral3": {"text_config": LLAMA, "vision_config": VISION, "tie_word_embeddings": False},
    "qwen3_5": {
        "text_config": {
            **LLAMA,
            "layer_types": ["linear_attention", "full_attention"],
            **dict.fromkeys(["linear_key_head_dim", "linear_value_head_dim"], 4),
            **dict.fromkeys(["linear_num_key_heads", "linear_num_value_heads"], 2),
        },
        "vision_config": {**VISION, "depth": 2, "num_heads": 2, "out_hidden_size": 16},
    },
    "llama4": {
        "text_config": {**LLAMA, "intermediate_size_mlp": 12, "num_local_experts": 2},
        "vision_config": {
            **VISION,
            **dict.fromkeys(["vision_output_dim", "projector_input_dim"], 8),
            "projector_output_dim": 8,
        },
    },
}


@pytest.mark.parametrize("name", MULTIMODAL)
def test_multimodal_models_keep_their_head(dataset, tmp_path, name):
    model = make(name, MULTIMODAL[name], "AutoModelForImageTextToText")
    states = hidden_states(model)
    for prefix, source in {"object": model, "named": save(model, tmp_path / "m")}.items():
        capture(dataset, source, "embed,block0,final", surprisal=True, prefix=prefix)
        for stored, expected in zip(["embed", "block0", "final"], states, strict=True):
            assert_close(layer(dataset, f"{prefix}_{stored}"), expected)
        assert_surprisal(dataset, model, f"{prefix}_surprisal")


@pytest.mark.parametrize(
    ("name", "options", "kind", "dtype", "untrained"),
    [
        ("gemma2", LLAMA, "AutoModelForCausalLM", "bfloat16", False),
        ("gemma2", LLAMA, "AutoModelForCausalLM", "bfloat16", True),
        ("t5", T5, "AutoModel", "float16", False),  # keeps its down projections in float32
    ],
)
def test_an_object_is_cast_as_it_would_be_loaded(
    dataset, tmp_path, name, options, kind, dtype, untrained
):
    model = make(name, options, kind)
    for prefix, source in {"object": model, "named": save(model, tmp_path / "m")}.items():
        capture(dataset, source, "final", prefix=prefix, compute_dtype=dtype, untrained=untrained)
    np.testing.assert_array_equal(layer(dataset, "object_final"), layer(dataset, "named_final"))
    assert {tensor.dtype for tensor in (*model.parameters(), *model.buffers())} == {torch.float32}


def test_widening_restores_rounded_frequencies_but_not_edited_ones(dataset, tmp_path):
    model = make("llama", LLAMA).bfloat16()
    exact = transformers.AutoModel.from_pretrained(save(model, tmp_path / "m"), dtype="float32")
    capture(dataset, model, "final", compute_dtype="float32")
    assert_close(layer(dataset, "final"), hidden_states(exact)[-1], 1e-5)
    model.model.rotary_emb.inv_freq /= 2
    capture(dataset, model, "final", compute_dtype="float32", prefix="edited")
    assert_close(layer(dataset, "edited_final"), hidden_states(model.float())[-1], 1e-5)


def adapt(tmp_path, config):
    base = save(make("llama", LLAMA), tmp_path / "base")
    model = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(base), config)
    model.save_pretrained(tmp_path / "adapter")
    return model.eval()


def lora():
    targets = ["q_proj", "o_proj", "down_proj"]
    return peft.LoraConfig(task_type="CAUSAL_LM", target_modules=targets, init_lora_weights=False)


def test_an_adapter_as_a_folder_and_as_an_object(dataset, tmp_path):
    model = adapt(tmp_path, lora())
    merged = copy.deepcopy(model).merge_and_unload()
    for prefix, source in {"object": model, "named": tmp_path / "adapter"}.items():
        dataset.capture(source, "attn1,final", surprisal=True, prefix=prefix)
        assert_close(layer(dataset, f"{prefix}_final"), hidden_states(merged)[-1])
        attention = heard(merged, "model.layers.1.self_attn", "output")
        assert_close(layer(dataset, f"{prefix}_attn1"), attention)
        assert_surprisal(dataset, merged, f"{prefix}_surprisal")
        dataset.capture(source, "final", prefix=f"{prefix}_random", untrained=True)
    np.testing.assert_array_equal(
        *(layer(dataset, f"{p}_random_final") for p in ("object", "named"))
    )
    dataset.capture(model, {"by_path": "base_model.model.model.norm"})
    assert_close(layer(dataset, "by_path"), layer(dataset, "object_final"))
    assert str(tmp_path) not in (dataset.path / "manifest.json").read_text()


def test_an_adapter_of_a_classifier(dataset, tmp_path):
    base = save(make("bert", WIDE, "AutoModelForMaskedLM"), tmp_path / "base")
    model = transformers.AutoModelForSequenceClassification.from_pretrained(base)
    model = peft.get_peft_model(
        model, peft.LoraConfig(task_type="SEQ_CLS", init_lora_weights=False)
    )
    model.save_pretrained(tmp_path / "adapter")
    dataset.capture(tmp_path / "adapter", "final")
    assert_close(layer(dataset, "final"), hidden_states(model.eval())[-1])


@pytest.mark.filterwarnings("ignore:Found missing adapter keys")
def test_adapters_that_are_refused(dataset, tmp_path):
    adapt(tmp_path, lora())
    file = tmp_path / "adapter" / "adapter_model.safetensors"
    weights = safetensors.torch.load_file(file)
    safetensors.torch.save_file(dict([*weights.items()][1:]), file)
    with pytest.raises(ActstoreError, match="does not fit"):
        dataset.capture(tmp_path / "adapter")
    file.unlink()
    torch.save(weights, file.with_suffix(".bin"))
    with pytest.raises(ActstoreError, match="--allow-pickle"):
        dataset.capture(tmp_path / "adapter")
    dataset.capture(tmp_path / "adapter", "final", allow_pickle=True)
    model = adapt(tmp_path, peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2))
    for source in (model, tmp_path / "adapter"):
        with pytest.raises(ActstoreError, match="virtual tokens"):
            dataset.capture(source, "block0")


def test_prefix_tuning(dataset, tmp_path):
    model = adapt(tmp_path, peft.PrefixTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2))
    dataset.capture(tmp_path / "adapter", "final", surprisal=True)
    assert_close(layer(dataset, "final"), hidden_states(model)[-1])
    assert_surprisal(dataset, model)


def save_tekken(folder):
    """Mistral's own format of tokenizer. A piece's id is its byte plus 20."""
    special = ["<unk>", "<s>", "</s>", "<pad>", "[TOOL_CALLS]", "[PREFIX]", "[MIDDLE]", "[SUFFIX]"]
    for name in ("INST", "AVAILABLE_TOOLS", "TOOL_RESULTS"):
        special += [f"[{name}]", f"[/{name}]"]
    config = {"pattern": r" ?\p{L}+|\s+", "version": "v3", "num_vocab_tokens": 256}
    tekken = {
        "config": {**config, "default_vocab_size": 276, "default_num_special_tokens": 20},
        "vocab": [
            {"rank": n, "token_bytes": base64.b64encode(bytes([n])).decode(), "token_str": None}
            for n in range(256)
        ],
        "special_tokens": [
            {"rank": n, "token_str": token, "is_control": True} for n, token in enumerate(special)
        ],
    }
    (folder / "tekken.json").write_text(json.dumps(tekken))


def test_mistral_where_mistral_common_is_installed(dataset, tmp_path, monkeypatch):
    # That library holds NumPy back, so transformers is only told that it is there.
    monkeypatch.setattr(
        "transformers.integrations.mistral.tokenizer.is_mistral_common_available", lambda: True
    )
    monkeypatch.setitem(TOKENIZER_MAPPING_NAMES, "mistral", "MistralCommonBackend")
    model = make("mistral", {**LLAMA, "vocab_size": 276})
    model.save_pretrained(tmp_path / "m")
    save_tekken(tmp_path / "m")
    dataset.capture(tmp_path / "m", "final")
    texts = [[1, *(byte + 20 for byte in " ".join(words).encode())] for words in SENTENCES]
    expected = [model.model(torch.tensor([ids]))[0][0, 1::2] for ids in texts]
    assert_close(layer(dataset, "final"), torch.cat(expected).detach().numpy())


def test_a_mistral_tokenizer_with_the_wrong_pattern(tmp_path):
    vocabulary = {str(number): number for number in range(100_001)}  # smaller ones are not marked
    core = Tokenizer(models.WordLevel(vocabulary, unk_token="0"))
    core.pre_tokenizer = pre_tokenizers.Split(Regex(r"\p{L}+"), "isolated")
    core.save(str(tmp_path / "tokenizer.json"))
    config = {"model_type": "mistral", "transformers_version": "4.50.0"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.warns(ActstoreWarning, match="fix_mistral_regex=True"):
        huggingface.load_tokenizer(str(tmp_path), Options())
    core.pre_tokenizer = pre_tokenizers.Split(Regex(r"\p{Lu}*\p{Ll}+"), "isolated")
    core.save(str(tmp_path / "tokenizer.json"))
    huggingface.load_tokenizer(str(tmp_path), Options())  # a warning would be an error


def test_a_saved_t5_encoder(dataset, tmp_path):
    model = make("t5", T5, "AutoModelForTextEncoding")
    dataset.capture(save(model, tmp_path / "m"), "embed,block0,final")
    for stored, expected in zip(dataset.layers, hidden_states(model), strict=True):
        assert_close(layer(dataset, stored), expected)


@pytest.mark.parametrize("tied", [False, True])
def test_offloaded_weights(dataset, tmp_path, tied):
    model = make("llama", {**LLAMA, "tie_word_embeddings": tied})
    places = dict.fromkeys(["model.embed_tokens", "model.layers.1", "lm_head"], "disk")
    places |= dict.fromkeys(["model.layers.0", "model.norm", "model.rotary_emb"], "cpu")
    on_disk = transformers.AutoModelForCausalLM.from_pretrained(
        save(model, tmp_path / "m"), device_map=places, offload_folder=tmp_path / "offload"
    )
    all_offloaded = accelerate.cpu_offload(copy.deepcopy(model), torch.device("cpu"))
    for prefix, source in {"a": model, "b": on_disk, "c": on_disk, "d": all_offloaded}.items():
        capture(dataset, source, "final", surprisal=True, prefix=prefix)
        assert_close(layer(dataset, f"{prefix}_final"), hidden_states(model)[-1])
        assert_surprisal(dataset, model, f"{prefix}_surprisal")
    layers = json.loads((dataset.path / "manifest.json").read_text())["layers"].values()
    assert len({spec["provenance"]["weights_crc32c"] for spec in layers}) == 1
    with pytest.raises(ActstoreError, match="offloaded weights cannot be moved or cast"):
        capture(dataset, on_disk, "final", compute_dtype="bfloat16")


def test_the_context_length_of_mpt(tmp_path):
    model = make("mpt", {**SIZES, "max_seq_len": 8})
    dataset = store_of(tmp_path / "s", [list("abcdef" * 3)])
    capture(dataset, model, "final")
    capture(dataset, model, "final", window=8, prefix="asked")
    np.testing.assert_array_equal(layer(dataset, "final"), layer(dataset, "asked_final"))
    first_window = model.transformer(torch.tensor([[VOCABULARY[word] for word in "abcdefab"]]))
    assert_close(layer(dataset, "final")[:8], first_window[0][0].detach().numpy())
    with pytest.raises(ActstoreError, match="--window from 2 to 8"):
        capture(dataset, model, "block0", window=9)


ALBERT = {**WIDE, "embedding_size": 8, "num_hidden_layers": 4}
ENCODERS = [
    ("albert", ALBERT),
    ("albert", {**ALBERT, "num_hidden_groups": 2}),
    ("longformer", {**WIDE, "attention_window": 4}),
    ("longformer", {**WIDE, "attention_window": 16}),
    ("t5gemma", {"encoder": LLAMA, "decoder": {**LLAMA, "num_hidden_layers": 1}, "vocab_size": 40}),
]


@pytest.mark.parametrize(("name", "options"), ENCODERS)
def test_encoders_offer_their_blocks(dataset, name, options):
    model = make(name, options, "AutoModel")
    capture(dataset, model, "embed,block*,final,attn1,mlp1")
    states = hidden_states(model.get_encoder() if name == "t5gemma" else model)
    last = "final" if name == "t5gemma" else f"block{len(states) - 2}"
    names = ["embed", *(f"block{number}" for number in range(len(states) - 2)), last]
    for stored, expected in zip(names, states, strict=True):
        assert_close(layer(dataset, stored), expected)
    assert dataset.layers["mlp1"] == 12


def test_each_run_of_a_shared_block_has_its_own_attention_and_mlp(dataset):
    model = make("albert", ALBERT, "AutoModel")
    capture(dataset, model, "attn2,mlp2")
    block = "encoder.albert_layer_groups.0.albert_layers.0"
    calls = np.concatenate([np.repeat(range(4), len(words)) for words in SENTENCES])
    added = heard(model, f"{block}.attention.LayerNorm", "input") - heard(model, block, "input")
    assert_close(layer(dataset, "attn2"), added[calls == 2])
    assert_close(layer(dataset, "mlp2"), heard(model, f"{block}.ffn_output", "input")[calls == 2])
