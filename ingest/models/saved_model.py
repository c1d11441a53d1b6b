"""A trained model on disk: weights as safetensors, all else as JSON."""

import hashlib
import re
import shutil
from collections.abc import Container
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import safetensors.torch
import torch

from actstore.common.disk import write_errors
from actstore.common.errors import ActstoreError
from actstore.common.files import is_vacant, replace_file
from actstore.ingest.models.network import Network
from actstore.ingest.models.vocabulary import FIRST_SYMBOL, Vocabulary

FORMAT_VERSION = 1
MAX_MEMORY = 10**6
CONFIG = "config.json"
WEIGHTS = "model.safetensors"
CHECKPOINT = "checkpoint.safetensors"


class _Header(msgspec.Struct, kw_only=True):
    format: Literal["actstore-model"]
    version: int


class Config(_Header, kw_only=True):
    cell: Literal["lstm", "gru", "elman", "peephole", "peephole-full"]
    view: str
    embedding: Annotated[int, msgspec.Meta(ge=0, le=16_384)]
    units: Annotated[int, msgspec.Meta(ge=1, le=16_384)]
    embedding_scale: float = 1.0
    longest_memory: Annotated[int, msgspec.Meta(ge=1, le=MAX_MEMORY)] = 250
    input_bias: float = 0.0
    weights_sha256: str
    training: dict[str, Any]
    symbols: list[str]
    classes: list[str | int | bool] | None = None  # None for a language model

    def network(self) -> Network:
        """Build the network, with newly drawn weights."""
        symbols = FIRST_SYMBOL + len(self.symbols)
        outputs = symbols if self.classes is None else len(self.classes)
        network = Network(self.cell, symbols, self.embedding, self.units, outputs)
        network.adjust(self.embedding_scale, self.longest_memory, self.input_bias)
        return network


def is_saved(folder: Path) -> bool:
    try:
        msgspec.json.decode((folder / CONFIG).read_bytes(), type=_Header)
    except (OSError, msgspec.DecodeError):
        return False
    return True


def check_destination(folder: Path) -> None:
    is_begun = any((folder / name).is_file() for name in (CHECKPOINT, f".{CHECKPOINT}.draft"))
    if not (is_vacant(folder) or is_saved(folder) or is_begun):
        raise ActstoreError(
            f"{folder} already exists and is not a model of `actstore train`, so it is never "
            "overwritten. Choose another path."
        )


def tidy(folder: Path, steps: Container[int]) -> None:
    """Remove the checkpoint, and the models that an earlier training saved at other steps."""
    with write_errors(folder):
        for path in folder.iterdir():
            found = re.fullmatch(r"step([0-9]+)", path.name)
            if found and int(found[1]) not in steps and is_saved(path):
                for name in (CONFIG, WEIGHTS):
                    (path / name).unlink(missing_ok=True)
                if is_vacant(path):
                    shutil.rmtree(path)
        (folder / CHECKPOINT).unlink(missing_ok=True)


def save(folder: Path, module: Network, config: Config) -> None:
    weights = safetensors.torch.save(module.state_dict())
    config = msgspec.structs.replace(config, weights_sha256=hashlib.sha256(weights).hexdigest())
    described = msgspec.json.format(msgspec.json.encode(config)) + b"\n"
    with write_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
        replace_file(folder / WEIGHTS, weights)
        replace_file(folder / CONFIG, described)


def load(folder: Path) -> tuple[Config, Network, Vocabulary]:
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
            module = config.network()
        module.load_state_dict(safetensors.torch.load(weights))
    except (OSError, ValueError, RuntimeError, msgspec.DecodeError) as error:
        raise ActstoreError(
            f"Cannot load the model {folder}: {error}. Name a folder written by `actstore train`."
        ) from None
    return config, module, vocabulary
