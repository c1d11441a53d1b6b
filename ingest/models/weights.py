"""Casting a model's weights, and taking their checksum."""

import copy
import re
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import crc32c
import torch
from torch import Tensor, nn

from actstore.ingest.models import huggingface


def cast_copy(module: nn.Module, dtype: torch.dtype) -> nn.Module:
    """A copy that computes in `dtype`, with what transformers would keep in float32 kept so."""
    module = copy.deepcopy(module)
    kept = _as_if_loaded(module, dtype)
    module.to(dtype)
    for name, values in kept.items():
        path, _, attribute = name.rpartition(".")
        getattr(module.get_submodule(path), attribute).data = values
    return module


def _as_if_loaded(module: Any, dtype: torch.dtype, prefix: str = "") -> dict[str, Tensor]:
    """The tensors that `from_pretrained(dtype=dtype)` would make otherwise than a cast does."""
    skeleton = _skeleton(module, dtype) if huggingface.is_transformer(module) else None
    if skeleton is not None and module.config.model_type == "xlnet":
        return {}  # it always builds its attention in float32, and then fails in any other type
    if skeleton is None:
        parts = (_as_if_loaded(m, dtype, f"{prefix}{name}.") for name, m in module.named_children())
        return {name: values for part in parts for name, values in part.items()}
    patterns = [glob.replace("*", ".*") for glob in skeleton._get_dtype_plan(dtype)]
    loaded, stored, kept = _tensors(skeleton), module.state_dict().keys(), {}
    for name, tensor in _tensors(module).items():
        like = loaded.get(name)
        if name in stored and any(re.search(pattern, name) for pattern in patterns):
            kept[prefix + name] = tensor.data.float()
        elif like is not None and not like.is_meta and like.to(tensor).equal(tensor):
            kept[prefix + name] = like.to(tensor.device)  # without any earlier cast's rounding
        elif like is not None and like.dtype != dtype:
            kept[prefix + name] = tensor.data.to(like.dtype)
    return kept


def _skeleton(module: Any, dtype: torch.dtype) -> Any:
    """The architecture without weights, but with computed buffers such as rotary frequencies."""
    try:
        with torch.device("meta"):
            skeleton = type(module)._from_config(copy.deepcopy(module.config), dtype=dtype)
    except TypeError:  # a subclass that takes more than a configuration
        return None
    for name, buffer in list(skeleton.named_non_persistent_buffers()):
        path, _, attribute = name.rpartition(".")
        setattr(skeleton.get_submodule(path), attribute, torch.zeros_like(buffer, device="cpu"))
    skeleton.initialize_weights()
    return skeleton


def _tensors(module: nn.Module) -> dict[str, Tensor]:
    tensors = (*module.named_parameters(), *module.named_buffers())
    return {name: tensor for name, tensor in tensors if tensor.is_floating_point()}


def is_offloaded(module: nn.Module) -> bool:
    """Whether accelerate keeps some of its weights elsewhere until they are needed."""
    return any(weight.is_meta for weight in module.parameters())


def checksum(module: nn.Module) -> int:
    """The CRC-32C of all weights, wherever they are kept."""
    # Offloading makes two parameters of a tied pair, which must count once.
    models = module.named_modules() if is_offloaded(module) else ()
    tied = {
        f"{path}.{name}".lstrip(".")
        for path, model in models
        for name in getattr(model, "all_tied_weights_keys", ())
    }
    value = 0
    for name, weight in list(module.named_parameters()):
        path, _, attribute = name.rpartition(".")
        owner = module.get_submodule(path)
        if name not in tied:
            with _fetched(owner) if weight.is_meta else nullcontext():
                weight = owner.get_parameter(attribute)
                if not weight.is_meta:
                    content = weight.detach().cpu().contiguous().view(-1).view(torch.uint8)
                    value = crc32c.crc32c(content.numpy().data, value)
    return value


def _fetched(owner: nn.Module) -> AbstractContextManager[Any]:
    if not hasattr(owner, "_hf_hook"):
        return nullcontext()
    from accelerate.utils import align_module_device

    return align_module_device(owner, "cpu")
