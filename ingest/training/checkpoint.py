"""The file that lets an interrupted training go on."""

from pathlib import Path
from typing import Any

import msgspec
import safetensors
import safetensors.torch

from actstore.common.disk import write_errors
from actstore.common.errors import ActstoreError
from actstore.common.files import replace_file
from actstore.ingest.models.saved_model import CHECKPOINT
from actstore.ingest.training.loop import Fitting, Progress

Recipe = dict[str, Any]  # all that decides a training's result


def save(folder: Path, recipe: Recipe, fitting: Fitting) -> None:
    notes = {"recipe": recipe, "progress": fitting.progress}
    texts = {name: msgspec.json.encode(note).decode() for name, note in notes.items()}
    with write_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
        replace_file(folder / CHECKPOINT, safetensors.torch.save(fitting.tensors(), texts))


def resume(folder: Path, recipe: Recipe, fitting: Fitting, overwrite: bool) -> None:
    """Restore the folder's checkpoint, if any. Another training's is an error or is overwritten."""
    if not (path := folder / CHECKPOINT).exists():
        return
    try:
        with safetensors.safe_open(path, "pt") as file:
            notes = file.metadata()
        if causes := differences(msgspec.json.decode(notes["recipe"]), recipe):
            raise ValueError(causes)
        progress = msgspec.json.decode(notes["progress"], type=Progress)
        fitting.restore(progress, safetensors.torch.load(path.read_bytes()))
    except (
        ValueError,
        KeyError,
        TypeError,
        msgspec.DecodeError,
        safetensors.SafetensorError,
    ) as error:
        if not overwrite:
            raise ActstoreError(
                f"{folder} holds an unfinished training that this cannot go on with: {error}. Run "
                "it as it was begun, or start anew with --overwrite (overwrite=True in Python)."
            ) from None


def differences(old: Recipe, new: Recipe) -> str:
    found = [
        f"--{name.replace('_', '-')} was {old.get(name)}, and is {value}"
        for name, value in new.items()
        if old.get(name) != value and name != "data_sha256"
    ]
    if not found and old.get("data_sha256") != new["data_sha256"]:
        return "the sentences differ"
    return "; ".join(found)
