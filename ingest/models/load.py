"""From what a user names as a model to a `Model` that is ready to run."""

import os
from typing import Any

import torch
from torch import nn

from actstore.common.errors import ActstoreError
from actstore.ingest.models.attention import Eager
from actstore.ingest.models.families import torch_module, trained, transformer
from actstore.ingest.models.huggingface import is_transformer
from actstore.ingest.models.model import UNPADDED, Model
from actstore.ingest.models.options import Options
from actstore.ingest.models.weights import checksum, prepare

# Each takes a name or a module and the options, and returns None for a model of another family.
# They are asked in order. The last two take all names and all modules that are left.
FAMILIES = (trained.load, transformer.load, torch_module.load)


def load(source: Any, options: Options) -> Model:
    """Load a model by its name, its folder or its module. A caller's module is never changed."""
    device = _device(options.device)
    dtype = options.compute_dtype and getattr(torch, options.compute_dtype)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(options.seed)
        if isinstance(source, nn.Module):
            source = prepare(getattr(source, "_orig_mod", source), device, dtype, options.untrained)
        elif not isinstance(source, str | os.PathLike):
            raise ActstoreError(
                f"The model is a {type(source).__name__}. Pass a name on the Hugging Face Hub, a "
                "folder, or a torch.nn.Module."
            )
        model = next(found for family in FAMILIES if (found := family(source, options)))
    if not isinstance(source, nn.Module):
        device = device or torch.device("cuda" if torch.cuda.is_available() else "cpu")
        # transformers has set the types, and keeps some buffers in float32 on purpose.
        is_cast = any(map(is_transformer, model.module.modules()))
        model.module.to(device, None if is_cast else dtype)
    if (forward := options.forward) is not None:
        model.call, model.feedings = lambda module, ids, mask: forward(module, ids), UNPADDED
    if options.attention is not None:
        model.call = Eager(model)
    floats = (p.dtype for p in model.module.parameters() if p.is_floating_point())
    model.provenance |= {
        "model": f"{model.name} (untrained)" if options.untrained else model.name,
        "weights_crc32c": checksum(model.module),
        "compute_dtype": str(next(floats, torch.float32)).removeprefix("torch."),
        **({"untrained_seed": options.seed} if options.untrained else {}),
    }
    return model


def _device(name: Any) -> torch.device | None:
    try:
        return None if name is None else torch.zeros(1, device=name).add(1).to(name).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise ActstoreError(
            f"The device {name!r} cannot be used ({cause}). Give one that torch has here, such "
            "as cpu."
        ) from None
