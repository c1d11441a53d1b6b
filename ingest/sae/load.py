"""Loading an SAE from a folder or the Hugging Face Hub. Nothing is unpickled."""

import dataclasses
import json
import os
import re
import zipfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors.torch
import torch

from actstore.common.errors import ActstoreError, positive
from actstore.common.files import PathLike, local_path
from actstore.ingest.sae.formats import FORMATS, Files, Tensors
from actstore.ingest.sae.hooks import from_transformer_lens
from actstore.ingest.sae.sae import SAE, Config

_ON_HUB = re.compile(r"(?P<repo>\w[\w.-]*/[\w.-]+)(?:@(?P<revision>[^/]+))?(?:/(?P<folder>.+))?")
_WEIGHTS = [format.weights for format in FORMATS]
_UNREADABLE = OSError, EOFError, TypeError, ValueError, msgspec.MsgspecError, zipfile.BadZipFile


def load_sae(
    path: PathLike,
    *,
    hook: str | None = None,
    center: bool | None = None,
    scale: float | None = None,
) -> SAE:
    """Load [a sparse autoencoder or transcoder](features.md#formats) as a torch module.

    `hook`, `center` and `scale` supply [what its files do not
    say](features.md#what-the-files-do-not-say).

    Args:
        path: A folder in the format of SAELens, sparsify or Gemma Scope, or
            `OWNER/NAME[@REVISION]/FOLDER` on the Hugging Face Hub.
        hook: The layer that the SAE reads.
        center: Whether to subtract each input vector's own mean from it.
        scale: A factor to multiply the input by.

    Returns:
        A module for `capture` and `derive`. `encode(x)` turns activations `[..., d_in]` into
        features `[..., d_sae]`, and `decode(features, x)` gives the reconstruction. Only an SAE
        that normalises its input or has a skip connection needs that `x`. Calling the module does
        both steps. Its `config` holds what was read from the files.

    Example:
        sae = actstore.load_sae("jbloom/GPT2-Small-SAEs-Reformatted/blocks.8.hook_resid_pre")
    """
    name, place, find = _locate(path)
    hook = None if hook is None else from_transformer_lens(str(hook))
    for format in FORMATS:
        if weights := find(format.weights):
            break
    else:
        raise ActstoreError(
            f"Found no SAE at {path}. Name the folder of one SAE, here or as OWNER/NAME/FOLDER on "
            f"the Hugging Face Hub. It holds one of {', '.join(_WEIGHTS)}.{_subfolders(place)}"
        )
    try:
        settings = format.settings and find(format.settings)
        if settings is None and format.settings == "cfg.json":
            raise ValueError("it has no cfg.json")
        given = msgspec.convert(json.loads(settings.read_bytes()), dict) if settings else {}
        config, tensors = format.read(Files(place, given, _read_tensors(weights)), hook)
        _check_k(config, len(tensors["W_dec"]))
    except (*_UNREADABLE, safetensors.SafetensorError) as error:
        raise ActstoreError(
            f"Cannot load the SAE {path}: {str(error).rstrip('.')}. Check that its files are whole "
            "and belong together. For another architecture, pass its encoder to `derive`."
        ) from error
    return SAE(name, _with_options(config, path, center, scale), tensors).eval()


def as_sae(source: Any) -> SAE:
    """An SAE, given as itself, as a path, or as a dict of the arguments of `load_sae`."""
    if isinstance(source, SAE):
        return source
    return load_sae(**source) if isinstance(source, Mapping) else load_sae(source)


def _locate(path: PathLike) -> tuple[str, str, Callable[[str], Path | None]]:
    """The SAE's name, its whole path, and a function that gives a file of its folder or None."""
    if not isinstance(path, str | os.PathLike):
        raise ActstoreError(
            f"The SAE is a {type(path).__name__}. Give its folder, its place on the Hugging Face "
            "Hub, or what actstore.load_sae returns."
        )
    text = os.fspath(path).removeprefix("hf://").rstrip("/") or "/"
    if text.rpartition("/")[2] in _WEIGHTS:
        text = text.rpartition("/")[0] or "."
    folder, on_hub = local_path(text), _ON_HUB.fullmatch(text)
    if on_hub and isinstance(path, str) and not folder.exists():
        return text, text, partial(_download, **on_hub.groupdict())
    name = "/".join(folder.parts[1:][-2:])
    return name, folder.as_posix(), lambda file: next(folder.glob(file), None)


def _download(file: str, repo: str, revision: str | None, folder: str | None) -> Path | None:
    try:
        import huggingface_hub as hub
    except ImportError:
        raise ActstoreError(
            f"{repo} is no folder, and the Hub needs a library. Run pip install huggingface_hub."
        ) from None
    try:
        return Path(hub.hf_hub_download(repo, file, subfolder=folder, revision=revision))
    except hub.errors.EntryNotFoundError:  # also if the Hub cannot be reached, and none is cached
        return None
    except Exception as error:
        cause = " ".join(str(error).split())[:300].rstrip(".")
        raise ActstoreError(
            f"Cannot fetch the SAE from {repo}, which is no folder here either: {cause}. Check "
            "its name. If it is private or gated, run `hf auth login`."
        ) from error


def _subfolders(place: str) -> str:
    """A hint, if the folder holds SAEs one level down, or is not on this machine."""
    if not Path(place).is_absolute():
        return " Or else the Hub cannot be reached."
    inside = sorted(file.parent.name for name in _WEIGHTS for file in Path(place).glob(f"*/{name}"))
    return f" These subfolders do: {', '.join(inside[:8])}." if inside else ""


def _read_tensors(file: Path) -> Tensors:
    if file.suffix == ".npz":
        if not zipfile.is_zipfile(file):
            raise ValueError(f"{file.name} is no archive of NumPy arrays")
        with np.load(file, allow_pickle=False) as arrays:
            return {name: torch.from_numpy(arrays[name]).float() for name in arrays}
    return {name: tensor.float() for name, tensor in safetensors.torch.load_file(file).items()}


def _check_k(config: Config, features: int) -> None:
    if config.activation in ("topk", "groupmax") and not (config.k and config.k <= features):
        raise ValueError(f"its k is {config.k}, and it has {features:,} features")
    if config.activation == "groupmax" and config.k and features % config.k:
        raise ValueError(f"its {features:,} features make no {config.k} equal groups")


def _with_options(config: Config, path: PathLike, center: Any, scale: Any) -> Config:
    if scale is None and config.scale is None:
        raise ActstoreError(
            f"The SAE {path} multiplies its input by a factor that is not in its files "
            "(expected_average_only_in). Give it with --sae-scale (load_sae's scale= in Python): "
            "the norm_scaling_factor in SAELens's list of releases, or 1 if the weights hold it."
        )
    if scale is not None and config.normalization != "none":
        raise ActstoreError(f"The SAE {path} normalises by {config.normalization}. Give no scale.")
    return dataclasses.replace(
        config,
        center=config.center if center is None else bool(center),
        scale=config.scale if scale is None else positive("scale", scale),
    )
