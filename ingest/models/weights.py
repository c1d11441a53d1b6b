"""Casting, moving and resetting a module's weights, and taking their checksum."""

import copy
import re
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import crc32c
import torch
from torch import Tensor, nn

from actstore.common.errors import ActstoreError, warn
from actstore.ingest.models import huggingface


def prepare(module: nn.Module, device: Any, dtype: Any, untrained: bool) -> nn.Module:
    """A caller's module as it is, or a copy if it is to be moved, cast or untrained."""
    if isinstance(module, torch.jit.ScriptModule):
        raise ActstoreError("A TorchScript module takes no hooks. Pass the original module.")
    first = next(module.parameters(), torch.empty(0))
    if any(map(nn.parameter.is_lazy, module.state_dict(keep_vars=True).values())):
        raise ActstoreError("The module has lazy weights that are not made yet. Run it once first.")
    if not dtype and first.is_floating_point() and first.element_size() < 4:
        name = str(first.dtype).removeprefix("torch.")
        warn(
            f"This model computes in {name}, so its values may be off by some percent. Pass "
            f"compute_dtype='float32' to run a copy in that, or '{name}' if it is meant."
        )
    device, dtype = device or first.device, None if dtype == first.dtype else dtype
    if untrained:
        module = _untrained(module, dtype or first.dtype)
        module.to("cpu" if device.type == "meta" else device)
    elif dtype or device != first.device:
        if _is_offloaded(module):
            raise ActstoreError(
                "A model with offloaded weights cannot be moved or cast. Load it with the dtype "
                "and device_map that you want, and leave out device= and compute_dtype=."
            )
        module = (_cast_copy(module, dtype) if dtype else copy.deepcopy(module)).to(device)
    return module


def _untrained(trained: nn.Module, dtype: torch.dtype) -> nn.Module:
    """A copy with newly drawn weights."""
    if huggingface.is_transformer(base := huggingface.without_adapter(trained)):
        return type(base)._from_config(copy.deepcopy(base.config), dtype=dtype)
    module = copy.deepcopy(trained).cpu()
    with torch.no_grad():
        weights = {name: p for name, p in module.named_parameters() if p.is_floating_point()}
        spreads = {name: float(p.square().mean().sqrt()) for name, p in weights.items()}
        for weight in weights.values():
            weight.fill_(torch.nan)  # so that those which no module resets can be found
        for member in reversed(list(module.modules())):  # parts first, as when they were made
            for method in ("reset_parameters", "_reset_parameters"):
                getattr(member, method, lambda: None)()
        left = [name for name, weight in weights.items() if weight.isnan().any()]
        for name in left:
            weights[name].normal_(0, spreads[name])
    if left:
        warn(
            f"No reset_parameters() covers {', '.join(left[:5])}, so the untrained copy has "
            "normal random values of the same size there."
        )
    return _cast_copy(module, dtype)


def _cast_copy(module: nn.Module, dtype: torch.dtype) -> nn.Module:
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


def _is_offloaded(module: nn.Module) -> bool:
    """Whether accelerate keeps some of its weights elsewhere until they are needed."""
    return any(weight.is_meta for weight in module.parameters())


def checksum(module: nn.Module) -> int:
    """The CRC-32C of all weights, wherever they are kept."""
    # Offloading makes two parameters of a tied pair, which must count once.
    models = module.named_modules() if _is_offloaded(module) else ()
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
