"""From what a user names as a model to a `Model` that is ready to run."""

import copy
import os
from pathlib import Path
from typing import Any

import crc32c
import torch
from torch import nn

from actstore.ingest.models import hub, saved
from actstore.ingest.models.model import Feeding, Model
from actstore.ingest.models.options import Options
from actstore.ingest.models.tokenisers import TextTokeniser, Tokeniser, WordTokeniser
from actstore.ingest.models.vocabulary import SPELLINGS, START, UNKNOWN
from actstore.store.errors import ActstoreError, warn
from actstore.store.files import local_path

_UNPADDED = Feeding(False), Feeding(False, batch_first=False), Feeding(False, alone=True)
_NO_LIMIT = 10**6  # tokenizers say so with a huge number


def load(source: Any, options: Options) -> Model:
    """A module of the caller's is never changed: to move or reset it, this makes a copy."""
    device = _device(options.device)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(options.seed)
        if isinstance(source, nn.Module):
            model = _from_module(getattr(source, "_orig_mod", source), options, device)
        else:
            model = _from_name(source, options)
            dtype = options.compute_dtype and getattr(torch, options.compute_dtype)
            device = device or torch.device("cuda" if torch.cuda.is_available() else "cpu")
            # transformers has set the types, and keeps some buffers in float32 on purpose.
            model.module.to(device, None if hub.is_transformer(model.module) else dtype)
    if options.forward is not None:
        forward = options.forward
        model.call = lambda module, ids, mask: forward(module, ids)
        model.feedings = _UNPADDED
    floats = (p.dtype for p in model.module.parameters() if p.is_floating_point())
    model.provenance |= {
        "model": model.name + " (untrained)" * options.untrained,
        "weights_crc32c": _checksum(model.module),
        "compute_dtype": str(next(floats, torch.float32)).removeprefix("torch."),
        **({"untrained_seed": options.seed} if options.untrained else {}),
    }
    return model


def _from_name(source: Any, options: Options) -> Model:
    if not isinstance(source, str | os.PathLike):
        raise ActstoreError(
            f"The model is a {type(source).__name__}. Pass a name on the Hugging Face Hub, a "
            "folder, or a torch.nn.Module."
        )
    folder, name = local_path(source), os.fspath(source)
    if saved.is_saved(folder):
        return _from_saved(folder, options)
    if (folder / saved.CHECKPOINT).is_file():
        raise ActstoreError(f"The training of {name} is unfinished. Run it again to finish it.")
    is_local = folder.exists() or not isinstance(source, str) or name.startswith(("/", ".", "~"))
    if is_local and not (folder / "config.json").is_file():
        raise ActstoreError(
            f"Cannot load the model {name}: it is no folder with a config.json. Name a folder "
            "written by save_pretrained or by `actstore train`."
        )
    module, commit = hub.load_module(str(folder) if is_local else name, options)
    model = _from_transformer(module, options, commit)
    model.provenance |= {"revision": commit} if commit else {}
    return model


def _from_saved(folder: Path, options: Options) -> Model:
    if options.tokenizer is not None:
        raise ActstoreError(f"The model {folder.name} has its own vocabulary. Give no tokenizer.")
    config, module, vocabulary = saved.load(folder)
    if options.untrained:
        module = config.network()
    tokeniser = WordTokeniser(vocabulary.ids, bos=START, eos=False)
    tokeniser.unknown = UNKNOWN
    training = {key: value for key, value in config.training.items() if key != "history"}
    return Model(
        name=folder.name,
        module=module,
        tokeniser=tokeniser,
        call=lambda module, ids, mask: module(ids),
        feedings=[Feeding(padded=True, batch_first=False)],
        sample_ids=range(len(vocabulary)),
        named=module.taps(),
        default_layers=list(module.taps()),
        predicts=config.classes is None,
        outputs=config.classes or [*SPELLINGS, *vocabulary.symbols],
        view=config.view,
        provenance={"cell": config.cell, "training": training},
    )


def _from_transformer(module: Any, options: Options, commit: str | None) -> Model:
    origin, tokenizer = module.name_or_path, options.tokenizer
    if tokenizer is None and origin:
        tokenizer = hub.load_tokenizer(origin, options, commit)
    tokeniser, limit = _tokeniser(tokenizer, options)
    is_path = Path(origin).exists() or Path(origin).is_absolute()
    name = (Path(origin).name if is_path else origin) or type(module).__name__
    return hub.describe(module, name, tokeniser, limit)


def _from_module(module: nn.Module, options: Options, device: torch.device | None) -> Model:
    if isinstance(module, torch.jit.ScriptModule):
        raise ActstoreError("A TorchScript module takes no hooks. Pass the original module.")
    dtype = options.compute_dtype and getattr(torch, options.compute_dtype)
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
    if options.untrained:
        module = _untrained(module).to(device, dtype or first.dtype)
    elif dtype or device != first.device:
        module = copy.deepcopy(module).to(device, dtype)
    if hub.is_transformer(module):
        return _from_transformer(module, options, None)
    tables = [m for m in module.modules() if isinstance(m, nn.Embedding)]
    ids = range(1, min(tables[0].num_embeddings, 1000)) if tables else range(2)
    tokeniser, limit = _tokeniser(options.tokenizer, options)
    return Model(
        name=type(module).__name__,
        module=module,
        tokeniser=tokeniser,
        call=lambda module, ids, mask: module(ids),
        feedings=_UNPADDED,
        vocabularies=[table.num_embeddings for table in tables],
        sample_ids=[id for id in ids if not tables or id != tables[0].padding_idx] or [0],
        max_length=limit if options.window is None else None,
    )


def _tokeniser(tokenizer: Any, options: Options) -> tuple[Tokeniser, int | None]:
    """And the length that it says its model can read."""
    if isinstance(tokenizer, str | os.PathLike):
        tokenizer = hub.load_tokenizer(os.fspath(tokenizer), options)
    if hub.is_transformer(tokenizer):
        limit = tokenizer.model_max_length
        return TextTokeniser(tokenizer, options), limit if limit < _NO_LIMIT else None
    if not callable(tokenizer):
        raise ActstoreError(
            "This model needs tokenizer=: a Hugging Face tokenizer, or a function from a "
            "sentence's words to their ids, such as lambda words: [vocabulary[w] for w in words]."
        )
    return WordTokeniser(tokenizer, options.bos, options.eos), None


def _untrained(trained: Any) -> nn.Module:
    if hub.is_transformer(trained):
        return type(trained)(copy.deepcopy(trained.config))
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
    return module


def _device(name: Any) -> torch.device | None:
    try:
        return None if name is None else torch.zeros(1, device=name).add(1).to(name).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise ActstoreError(
            f"The device {name!r} cannot be used ({cause}). Give one that torch has here, such "
            "as cpu."
        ) from None


def _checksum(module: nn.Module) -> int:
    value = 0
    for weight in module.parameters():
        if not weight.is_meta:  # offloaded to disk
            content = weight.detach().cpu().contiguous().view(-1).view(torch.uint8)
            value = crc32c.crc32c(content.numpy().data, value)
    return value
