"""A trained model on disk: weights as safetensors, all else as JSON."""

import hashlib
from pathlib import Path
from typing import Any, Literal

import msgspec
import safetensors.torch
import torch

from actstore.ingest.models.lstm import LanguageModel
from actstore.ingest.models.vocabulary import Vocabulary
from actstore.store.destination import write_errors
from actstore.store.errors import ActstoreError
from actstore.store.files import is_vacant, replace_file

FORMAT_VERSION = 1
CONFIG = "config.json"
WEIGHTS = "model.safetensors"


class _Header(msgspec.Struct, kw_only=True):
    format: Literal["actstore-model"]
    version: int


class Config(_Header, kw_only=True):
    cell: Literal["lstm"]
    view: str
    embedding: int
    units: int
    weights_sha256: str
    training: dict[str, Any]
    symbols: list[str]


def is_saved(folder: Path) -> bool:
    try:
        msgspec.json.decode((folder / CONFIG).read_bytes(), type=_Header)
    except (OSError, msgspec.DecodeError):
        return False
    return True


def check_destination(folder: Path, overwrite: bool) -> None:
    if is_vacant(folder):
        return
    if not is_saved(folder):
        raise ActstoreError(
            f"{folder} already exists and is not a model of `actstore train`, so it is never "
            "overwritten. Choose another path."
        )
    if not overwrite:
        raise ActstoreError(
            f"{folder} already holds a model. Choose another path, or replace it with --overwrite "
            "(overwrite=True in Python)."
        )


def save(
    folder: Path, module: LanguageModel, vocabulary: Vocabulary, view: str, training: dict[str, Any]
) -> None:
    weights = safetensors.torch.save(module.state_dict())
    config = Config(
        format="actstore-model",
        version=FORMAT_VERSION,
        cell="lstm",
        view=view,
        embedding=module.embed.embedding_dim,
        units=module.lstm.hidden_size,
        weights_sha256=hashlib.sha256(weights).hexdigest(),
        training=training,
        symbols=vocabulary.symbols,
    )
    described = msgspec.json.format(msgspec.json.encode(config)) + b"\n"
    with write_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
        replace_file(folder / WEIGHTS, weights)
        replace_file(folder / CONFIG, described)


def load(folder: Path) -> tuple[Config, LanguageModel, Vocabulary]:
    try:
        content = (folder / CONFIG).read_bytes()
        if msgspec.json.decode(content, type=_Header).version > FORMAT_VERSION:
            raise ActstoreError(f"The model {folder} has a newer format. Please upgrade actstore.")
        config = msgspec.json.decode(content, type=Config)
        weights = (folder / WEIGHTS).read_bytes()
        if hashlib.sha256(weights).hexdigest() != config.weights_sha256:
            raise ValueError(f"{WEIGHTS} fails its checksum")
        vocabulary = Vocabulary(config.symbols)
        with torch.random.fork_rng(devices=[]):  # leave the caller's random numbers alone
            module = LanguageModel(len(vocabulary), config.embedding, config.units)
        module.load_state_dict(safetensors.torch.load(weights))
    except (OSError, ValueError, RuntimeError, msgspec.DecodeError) as error:
        raise ActstoreError(
            f"Cannot load the model {folder}: {error}. Name a folder written by `actstore train`."
        ) from None
    return config, module, vocabulary
