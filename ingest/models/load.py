"""From what a user names as a model to a `Model` that is ready to run."""

import copy
import os
from pathlib import Path
from typing import Any

import torch
from torch import nn

from actstore.common.errors import ActstoreError, warn
from actstore.common.files import local_path
from actstore.ingest.models import adapters, huggingface, saved_model
from actstore.ingest.models.model import Feeding, Model
from actstore.ingest.models.options import Options
from actstore.ingest.models.tokenisers import TextTokeniser, Tokeniser, WordTokeniser
from actstore.ingest.models.vocabulary import SPELLINGS, START, UNKNOWN
from actstore.ingest.models.weights import cast_copy, checksum, is_offloaded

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
            is_cast = any(map(huggingface.is_transformer, model.module.modules()))
            model.module.to(device, None if is_cast else dtype)
    if options.forward is not None:
        forward = options.forward
        model.call = lambda module, ids, mask: forward(module, ids)
        model.feedings = _UNPADDED
    floats = (p.dtype for p in model.module.parameters() if p.is_floating_point())
    model.provenance |= {
        "model": model.name + " (untrained)" * options.untrained,
        "weights_crc32c": checksum(model.module),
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
    if saved_model.is_saved(folder):
        return _from_saved(folder, options)
    if (folder / saved_model.CHECKPOINT).is_file():
        raise ActstoreError(f"The training of {name} is unfinished. Run it again to finish it.")
    is_local = folder.exists() or not isinstance(source, str) or name.startswith(("/", ".", "~"))
    if is_local and not any((folder / file).is_file() for file in ("config.json", adapters.CONFIG)):
        raise ActstoreError(
            f"Cannot load the model {name}: it is no folder with a config.json. Name a folder "
            "written by save_pretrained or by `actstore train`."
        )
    name = str(folder) if is_local else name
    if file := adapters.find(name, options):
        return _from_adapter(name, file, options)
    module, commit = huggingface.load_module(name, options)
    model = _from_transformer(module, options, str(module.name_or_path), commit)
    model.provenance |= {"revision": commit} if commit else {}
    return model


def _from_adapter(name: str, file: Path, options: Options) -> Model:
    module, commit, base_commit = adapters.load(name, file, options)
    base = str(module.name_or_path)
    has_tokenizer = adapters.has_file(name, "tokenizer_config.json", commit)
    origin = (name, commit) if has_tokenizer else (base, base_commit)
    model = _from_transformer(module, options, *origin)
    model.name = _short_name(name)
    known = {"revision": commit, "base_model": _short_name(base), "base_revision": base_commit}
    model.provenance |= {key: value for key, value in known.items() if value}
    return model


def _from_saved(folder: Path, options: Options) -> Model:
    if options.tokenizer is not None:
        raise ActstoreError(f"The model {folder.name} has its own vocabulary. Give no tokenizer.")
    config, module, vocabulary = saved_model.load(folder)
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


def _from_transformer(module: Any, options: Options, origin: str, commit: str | None) -> Model:
    """`origin` and `commit` say where its tokenizer is."""
    tokenizer = options.tokenizer
    if tokenizer is None and origin:
        tokenizer = huggingface.load_tokenizer(origin, options, commit)
    tokeniser, limit = _tokeniser(tokenizer, options)
    return huggingface.describe(
        module, _short_name(origin) or type(module).__name__, tokeniser, limit
    )


def _short_name(origin: str) -> str:
    """A name on the Hub, or the last part of a path."""
    return Path(origin).name if Path(origin).exists() or Path(origin).is_absolute() else origin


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
        module = _untrained(module, dtype or first.dtype)
        module.to("cpu" if device.type == "meta" else device)
    elif dtype or device != first.device:
        if is_offloaded(module):
            raise ActstoreError(
                "A model with offloaded weights cannot be moved or cast. Load it with the dtype "
                "and device_map that you want, and leave out device= and compute_dtype=."
            )
        module = (cast_copy(module, dtype) if dtype else copy.deepcopy(module)).to(device)
    if huggingface.is_transformer(_without_wrapper(module)):
        if huggingface.is_peft(module):
            adapters.check(module)
        return _from_transformer(module, options, str(module.name_or_path), None)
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
        tokenizer = huggingface.load_tokenizer(os.fspath(tokenizer), options)
    if type(tokenizer).__name__ == "MistralCommonBackend":
        raise ActstoreError(
            "A tokenizer of mistral-common gives no character offsets, so its pieces cannot be "
            "aligned with words. Pass its name or folder as tokenizer= instead."
        )
    if huggingface.is_transformer(tokenizer):
        limit = tokenizer.model_max_length
        return TextTokeniser(tokenizer, options), limit if limit < _NO_LIMIT else None
    if not callable(tokenizer):
        raise ActstoreError(
            "This model needs tokenizer=: a Hugging Face tokenizer, or a function from a "
            "sentence's words to their ids, such as lambda words: [vocabulary[w] for w in words]."
        )
    return WordTokeniser(tokenizer, options.bos, options.eos), None


def _without_wrapper(module: Any) -> Any:
    return module.get_base_model() if huggingface.is_peft(module) else module


def _untrained(trained: nn.Module, dtype: torch.dtype) -> nn.Module:
    if huggingface.is_transformer(base := _without_wrapper(trained)):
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
    return cast_copy(module, dtype)


def _device(name: Any) -> torch.device | None:
    try:
        return None if name is None else torch.zeros(1, device=name).add(1).to(name).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise ActstoreError(
            f"The device {name!r} cannot be used ({cause}). Give one that torch has here, such "
            "as cpu."
        ) from None
