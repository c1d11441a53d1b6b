"""Hugging Face models and PEFT adapters, by name, folder or object."""

from pathlib import Path
from typing import Any

from torch import nn

from actstore.common.errors import ActstoreError
from actstore.common.files import local_path
from actstore.ingest.models import adapters, architectures, huggingface
from actstore.ingest.models.model import Model
from actstore.ingest.models.options import Options
from actstore.ingest.models.tokenisers import make_tokeniser


def load(source: Any, options: Options) -> Model | None:
    if not isinstance(source, nn.Module):
        return _from_name(source, options)
    if not huggingface.is_transformer(base := huggingface.without_adapter(source)):
        return None
    if base is not source:
        adapters.check(source)
    return _describe(source, options, str(source.name_or_path), None)


def _from_name(source: Any, options: Options) -> Model:
    folder = local_path(source)
    is_local = folder.exists() or not isinstance(source, str) or source.startswith(("/", ".", "~"))
    if is_local and not any((folder / file).is_file() for file in ("config.json", adapters.CONFIG)):
        raise ActstoreError(
            f"Cannot load the model {source}: it is no folder with a config.json. Name a folder "
            "written by save_pretrained or by `actstore train`."
        )
    name = str(folder) if is_local else source
    if file := adapters.find(name, options):
        module, commit, base_commit = adapters.load(name, file, options)
        base = str(module.name_or_path)
        has_tokenizer = adapters.has_file(name, "tokenizer_config.json", commit)
        origin = (name, commit) if has_tokenizer else (base, base_commit)
        model = _describe(module, options, *origin)
        model.name = _short_name(name)
        known = {"revision": commit, "base_model": _short_name(base), "base_revision": base_commit}
    else:
        module, commit = huggingface.load_module(name, options)
        model = _describe(module, options, str(module.name_or_path), commit)
        known = {"revision": commit}
    model.provenance |= {key: value for key, value in known.items() if value}
    return model


def _describe(module: Any, options: Options, origin: str, commit: str | None) -> Model:
    """Describe the module, with the tokenizer at `origin` and `commit` unless one is given."""
    tokenizer = options.tokenizer
    if tokenizer is None and origin:
        tokenizer = huggingface.load_tokenizer(origin, options, commit)
    name = _short_name(origin) or type(module).__name__
    return architectures.describe(module, name, make_tokeniser(tokenizer, options), options)


def _short_name(origin: str) -> str:
    """A name on the Hub, or the last part of a path."""
    return Path(origin).name if Path(origin).exists() or Path(origin).is_absolute() else origin
