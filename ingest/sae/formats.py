"""What the files of SAELens, sparsify and Gemma Scope mean, in the terms of `SAE`."""

import dataclasses
import re
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import msgspec
from torch import Tensor

from actstore.ingest.sae.hooks import from_transformer_lens
from actstore.ingest.sae.sae import Config

Size = Annotated[int, msgspec.Meta(ge=1)]
Tensors = dict[str, Tensor]

_SAELENS_ACTIVATIONS = {
    "standard": "relu",
    "jumprelu": "jumprelu",
    "gated": "gated",
    "topk": "topk",
    "batchtopk": "jumprelu",
    "matryoshka_batchtopk": "jumprelu",
    "transcoder": "relu",
    "skip_transcoder": "relu",
    "jumprelu_transcoder": "jumprelu",
    "jumprelu_skip_transcoder": "jumprelu",
}
_SCALED = "expected_average_only_in"
_NORMALIZATIONS = ("none", "constant_norm_rescale", "layer_norm", _SCALED)
# These were trained with center_writing_weights, which only SAELens's list of releases says.
_CENTERED_RELEASES = re.compile(
    "GPT2-Small-SAEs-Reformatted|GPT2-Small-Feature-Splitting-Experiment|gpt2-small-mlp-out-saes"
)
_CENTERED_HOOKS = re.compile(r"(embed|(block|resid_mid|attn|mlp_out|mlp_norm)\d+)")
_GEMMA_LAYERS = {"res": "block", "mlp": "mlp_out", "att": "attn_z", "transcoders": "mlp_norm"}


class Files(NamedTuple):
    """What a folder holds. Some formats say where an SAE reads only in the folder's `path`."""

    path: str
    settings: dict[str, Any]
    tensors: Tensors


class _SAELens(msgspec.Struct):
    d_in: Size
    d_sae: Size | None = None
    d_out: Size | None = None
    architecture: str = "standard"
    activation_fn: str | None = None
    activation_fn_kwargs: dict[str, Any] | None = None
    k: float | None = None
    apply_b_dec_to_input: bool = True
    normalize_activations: str | bool | None = None
    rescale_acts_by_decoder_norm: bool = False
    model_name: str | None = None
    hook_name: str | None = None
    hook_name_out: str | None = None
    hf_hook_name: str | None = None
    hf_hook_name_out: str | None = None
    hook_head_index: Annotated[int, msgspec.Meta(ge=0)] | None = None
    context_size: Size | None = None
    prepend_bos: bool | None = None
    model_from_pretrained_kwargs: dict[str, Any] | None = None


class _Sparsify(msgspec.Struct):
    d_in: Size
    k: Size = 32
    num_latents: int = 0
    expansion_factor: Size = 32
    activation: str = "topk"
    transcode: bool = False
    skip_connection: bool = False
    signed: bool = False


class _GemmaScope(msgspec.Struct):
    architecture: str = "jump_relu"
    model_name: str | None = None
    hf_hook_point_in: str | None = None
    hf_hook_point_out: str | None = None
    affine_connection: bool = False


def read_saelens(files: Files, hook: str | None) -> tuple[Config, Tensors]:
    renamed = {
        "hook_point": "hook_name",
        "hook_point_head_index": "hook_head_index",
        "activation_fn_str": "activation_fn",
    }
    given = {renamed.get(key, key): value for key, value in files.settings.items()}
    metadata = given.get("metadata", {"prepend_bos": given.get("prepend_bos", True)})
    cfg = msgspec.convert(given | msgspec.convert(metadata or {}, dict), _SAELens)
    _check("architecture", cfg.architecture, _SAELENS_ACTIVATIONS)
    _check("activation_fn", cfg.activation_fn or "relu", ("relu", "topk"))
    activation = "topk" if cfg.activation_fn == "topk" else _SAELENS_ACTIVATIONS[cfg.architecture]
    normalization = _SCALED if cfg.normalize_activations is True else cfg.normalize_activations
    _check("normalize_activations", normalization or "none", _NORMALIZATIONS)
    hook_in = _saelens_hook(cfg.hf_hook_name, cfg.hook_name)
    is_centered = (cfg.model_from_pretrained_kwargs or {}).get("center_writing_weights")
    is_centered = is_centered or _CENTERED_RELEASES.search(files.path)
    k = (cfg.activation_fn_kwargs or {}).get("k", cfg.k)
    config = Config(
        activation=activation,
        k=msgspec.convert(k, Size, strict=False) if activation == "topk" and k else None,
        subtracts_bias=cfg.apply_b_dec_to_input and "transcoder" not in cfg.architecture,
        normalization="none" if normalization == _SCALED else normalization or "none",
        is_transcoder="transcoder" in cfg.architecture,
        center=bool(is_centered and _CENTERED_HOOKS.fullmatch(hook or hook_in or "embed")),
        scale=None if normalization == _SCALED else 1.0,
        head=cfg.hook_head_index,
        hook=hook_in,
        target=_saelens_hook(cfg.hf_hook_name_out, cfg.hook_name_out),
        model=cfg.model_name,
        context=cfg.context_size,
        bos=cfg.prepend_bos,
    )
    return _with_hook(config, hook), _saelens_tensors(files.tensors, cfg, config)


def _saelens_hook(module: str | None, name: str | None) -> str | None:
    if module:
        return module.removesuffix(".output")
    return name and from_transformer_lens(name)


def _saelens_tensors(tensors: Tensors, cfg: _SAELens, config: Config) -> Tensors:
    if "scaling_factor" in tensors and (tensors["scaling_factor"] - 1).abs().le(1e-5).all():
        del tensors["scaling_factor"]
    features = cfg.d_sae or _width(tensors, "W_dec", 0)
    if "log_threshold" in tensors:
        tensors["threshold"] = tensors.pop("log_threshold").exp()
    if "topk_threshold" in tensors:
        tensors["threshold"] = tensors.pop("topk_threshold").flatten().repeat(features)
    vectors = {"gated": ["b_gate", "b_mag", "r_mag"], "jumprelu": ["b_enc", "threshold"]}
    names = vectors.get(config.activation, ["b_enc"])
    d_out = (cfg.d_out or _width(tensors, "W_dec", 1)) if config.is_transcoder else cfg.d_in
    shapes = _shapes(cfg.d_in, features, d_out, names)
    if config.activation == "gated":
        tensors.pop("b_enc", None)  # which some versions save and none uses
    _check_shapes(
        tensors, shapes | ({"W_skip": (d_out, cfg.d_in)} if "skip" in cfg.architecture else {})
    )
    if config.activation == "gated":
        tensors["b_enc"] = tensors.pop("b_gate")
    if cfg.rescale_acts_by_decoder_norm:
        norms = tensors["W_dec"].norm(dim=1)
        tensors |= {name: tensors[name] * norms for name in ("W_enc", "b_enc")}
        tensors["W_dec"] = tensors["W_dec"] / norms.clamp(min=1e-8)[:, None]
    return tensors


def read_sparsify(files: Files, hook: str | None) -> tuple[Config, Tensors]:
    cfg, tensors = msgspec.convert(files.settings, _Sparsify), files.tensors
    _check("activation", cfg.activation, ("topk", "groupmax"))
    _check("signed", cfg.signed, (False,))
    width, features = cfg.d_in, cfg.num_latents or cfg.d_in * cfg.expansion_factor
    shapes = {"encoder.weight": (features, width), "encoder.bias": (features,)}
    shapes |= {"W_dec": (features, width), "b_dec": (width,)}
    _check_shapes(tensors, shapes | ({"W_skip": (width, width)} if cfg.skip_connection else {}))
    tensors["W_enc"], tensors["b_enc"] = (
        tensors.pop("encoder.weight").T,
        tensors.pop("encoder.bias"),
    )
    # The folder is named after a module, or lies in one that is if several seeds were trained.
    named = re.search(r"/([\w.]+\.\d+(\.[\w.]+)?|embed_\w+|wte)(/seed\d+)?$", files.path)
    module = hook or (named and named[1])
    target = module.removesuffix(".input") if module and cfg.transcode else None
    config = Config(
        activation=cfg.activation,
        k=cfg.k,
        subtracts_bias=not cfg.transcode,
        is_transcoder=cfg.transcode,
        hook=f"{target}.input" if target else module,
        target=target,
    )
    return config, tensors


def read_gemma_scope(files: Files, hook: str | None) -> tuple[Config, Tensors]:
    cfg = msgspec.convert(files.settings, _GemmaScope)
    _check("architecture", cfg.architecture, ("jump_relu",))
    spelled = {re.sub("^w_", "W_", name): tensor for name, tensor in files.tensors.items()}
    width, features = _width(spelled, "W_enc", 0), _width(spelled, "W_enc", -1)
    shapes = _shapes(width, features, width, ["b_enc", "threshold"])
    if cfg.affine_connection or "affine_skip_connection" in spelled:
        shapes["affine_skip_connection"] = width, width
    tensors = {name: tensor for name, tensor in spelled.items() if name in shapes}
    _check_shapes(tensors, shapes)
    if "affine_skip_connection" in tensors:
        tensors["W_skip"] = tensors.pop("affine_skip_connection").T
    named = re.search(
        r"gemma-scope-\w+-(?:pt|it)-(res|mlp|att|transcoders).*/layer_(\d+)/", f"{files.path}/"
    )
    hook_in = _saelens_hook(cfg.hf_hook_point_in, None) or (
        named and _GEMMA_LAYERS[named[1]] + named[2]
    )
    target = _saelens_hook(cfg.hf_hook_point_out, None)
    is_transcoder = target not in (None, hook_in) or "W_skip" in tensors
    active = re.search(r"average_l0_(\d+)$", files.path)
    config = Config(
        activation="jumprelu",
        is_transcoder=is_transcoder or (hook or hook_in or "").startswith("mlp_norm"),
        hook=hook_in,
        target=target,
        model=cfg.model_name,
        context=1024,
        bos=True,
        published_active=active and int(active[1]),
    )
    return _with_hook(config, hook), tensors


def _with_hook(config: Config, hook: str | None) -> Config:
    """Apply the user's hook. A transcoder of an MLP predicts the output of that same MLP."""
    reads, target = hook or config.hook, config.target if config.is_transcoder else None
    block = re.fullmatch(r"(?:mlp_norm|resid_mid)(\d+)", reads or "")
    if config.is_transcoder and block and (hook or target is None):
        target = f"mlp_out{block[1]}"
    return dataclasses.replace(config, hook=reads, target=target)


def _check(key: str, value: object, known: Any) -> None:
    if value not in known:
        raise ValueError(
            f"its {key} is {value!r}, and only these are read: {', '.join(map(str, known))}"
        )


def _width(tensors: Tensors, name: str, axis: int) -> int:
    if name not in tensors or tensors[name].ndim != 2:
        raise ValueError(f"it lacks the matrix {name}")
    return tensors[name].shape[axis]


def _shapes(d_in: int, features: int, d_out: int, vectors: list[str]) -> dict[str, tuple[int, ...]]:
    shapes = {"W_enc": (d_in, features), "W_dec": (features, d_out), "b_dec": (d_out,)}
    return shapes | dict.fromkeys(vectors, (features,))


def _check_shapes(tensors: Tensors, shapes: dict[str, tuple[int, ...]]) -> None:
    for name, shape in shapes.items():
        if name not in tensors:
            raise ValueError(f"it lacks the tensor {name}")
        if tensors[name].shape != shape:
            raise ValueError(f"{name} has the shape {tuple(tensors[name].shape)}, not {shape}")
        if tensors[name].sum().isnan():
            raise ValueError(f"{name} holds NaN")
    if extra := tensors.keys() - shapes.keys():
        raise ValueError(f"its architecture has no place for the tensor {min(extra)}")


class Format(NamedTuple):
    weights: str
    settings: str | None
    read: Callable[[Files, str | None], tuple[Config, Tensors]]  # given the user's hook


FORMATS = (
    Format("sae_weights.safetensors", "cfg.json", read_saelens),
    Format("sae.safetensors", "cfg.json", read_sparsify),
    Format("params.npz", None, read_gemma_scope),
    Format("params.safetensors", "config.json", read_gemma_scope),
)
