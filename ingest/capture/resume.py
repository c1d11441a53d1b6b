"""Whether a capture is the one that a store has begun, or has finished already."""

import itertools
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from actstore.common.errors import ActstoreError
from actstore.ingest.capture.jobs import Job
from actstore.ingest.models.chats import CHAT_TEMPLATE
from actstore.ingest.models.options import EDIT_OPTIONS, EDITED, FROM_OUTPUT, TEXT_OPTIONS
from actstore.store.format.manifest import LayerSpec, Manifest, Segment, Unfinished

_OPTIONS = {
    "compute_dtype": "--compute-dtype",
    "pool": "--pool",
    "per": "--per",
    "context": "--context",
    "window": "--window",
    "special_ids": "the special tokens (--bos, --eos)",
    "untrained_seed": "--seed",
    "attention_top_k": "--attention-top-k",
    "attention_threshold": "--attention-threshold",
}


class DifferentCapture(ActstoreError):
    """The store's unfinished capture is not the one that was asked for."""

    def __init__(self, root: Path, begun: Unfinished, causes: list[str]) -> None:
        name = [*begun.layers, *_from_output(begun)][0]
        super().__init__(
            f"{root} has an unfinished capture that differs from this one: {'; '.join(causes)}. "
            f"Run it as it was begun to finish it, or give it up with `actstore drop STORE {name}` "
            f"(ds.drop({name!r}) in Python)."
        )


def differences(old: Mapping[str, Any], new: Mapping[str, Any], tolerance: float) -> list[str]:
    """How two provenances differ, apart from the model's folder, device and batch size."""
    found = [
        f"{option} was {old.get(key)}, and is {new.get(key)}"
        for key, option in _OPTIONS.items()
        if old.get(key) != new.get(key)
    ]
    found += [
        f"it was begun {'with' if old.get(key) else 'without'} --{key.replace('_', '-')}"
        for key in TEXT_OPTIONS
        if old.get(key) != new.get(key)
    ]
    if old.get(EDITED) != new.get(EDITED):
        flags = [
            f"--{key.replace('_', '-')}" for key in EDIT_OPTIONS if old.get(key) != new.get(key)
        ]
        found.append(f"it has other edits ({', '.join(flags) or 'their tokens, values or SAE'})")
    if old.get(CHAT_TEMPLATE) != new.get(CHAT_TEMPLATE):
        found.append("the chat template is another")
    if old.get("tokenizer") != new["tokenizer"]:
        found.append("the tokenizer is another")
    if old.get("weights_crc32c") != new["weights_crc32c"]:
        found.insert(0, f"the model was {old.get('model')}, and {new['model']} has other weights")
    sample = old.get("sample")
    if not found and not (
        isinstance(sample, float) and math.isclose(sample, new["sample"], rel_tol=tolerance)
    ):
        found.append("the model has the same weights, but computes other values")
    return found


def check_resumable(root: Path, begun: Unfinished, asked: Unfinished, tolerance: float) -> None:
    causes = differences(begun.provenance, asked.provenance, tolerance)
    old, new = (sorted([*plan.layers, *_from_output(plan)]) for plan in (begun, asked))
    if old != new:
        causes.append(
            f"it stores {', '.join(old)} (--layers, --sae, --prefix, --surprisal, --prediction), "
            f"not {', '.join(new)}"
        )
    else:
        causes += layer_differences(begun.layers, asked.layers)
    if causes:
        raise DifferentCapture(root, begun, causes)


def finished_inputs(manifest: Manifest, asked: Unfinished, tolerance: float) -> set[Any] | None:
    """If the store holds all that is asked for, made alike, the checksums of what was read."""
    if not asked.layers.keys() <= manifest.layers.keys():
        return None
    made = [manifest.layers[name].provenance for name in asked.layers]
    for name in _from_output(asked):
        made.append(next((g.provenance for g in manifest.columns if name in g.names), {}))
    if layer_differences(manifest.layers, asked.layers) or any(
        differences(stored, asked.provenance, tolerance) for stored in made
    ):
        return None
    return {stored.get("input_crc32c") for stored in made}


def remaining(
    root: Path, begun: Unfinished, done: Mapping[int, Segment], jobs: Iterator[Job]
) -> Iterator[Job]:
    """The jobs that are not done. All others are first checked to have had the same input.

    This is what notices a changed tokenizer that is a Python function.
    """
    gaps = []
    for job in itertools.islice(jobs, max(done, default=-1) + 1):
        if job.number not in done:
            gaps.append(job)
        elif job.input_crc32c != done[job.number].input_crc32c:
            cause = (
                f"the tokenizer gives other pieces before token {job.rows.stop:,}, or it was begun "
                "by a version of actstore that left out what follows a sentence's last word"
            )
            if job.held is not None:
                cause = f"other pieces are read or chosen (--where) before token {job.rows.stop:,}"
            raise DifferentCapture(root, begun, [cause])
    return itertools.chain(gaps, jobs)


def _from_output(capture: Unfinished) -> list[str]:
    return [name for role, name in capture.columns.items() if role in FROM_OUTPUT]


def layer_differences(old: Mapping[str, LayerSpec], new: Mapping[str, LayerSpec]) -> list[str]:
    found = []
    for name, spec in new.items():
        if old[name].units != spec.units:
            found.append(f"{name} had {old[name].units} units, and has {spec.units}")
        if old[name].held != spec.held:
            where = old[name].provenance.get("where")
            found.append(f"it is for other tokens (--where was {where})")
        if old[name].dtype != spec.dtype:
            found.append(f"--dtype was {old[name].dtype}, and is {spec.dtype}")
        if (tap := old[name].provenance.get("tap")) != spec.provenance.get("tap"):
            found.append(f"{name} was the {tap}, and is the {spec.provenance.get('tap')}")
        was, now = (layer.provenance.get("sae", {}) for layer in (old[name], spec))
        if any(was.get(key) != now.get(key) for key in ("crc32c", "target")):
            found.append(
                f"{name} was from {was.get('name', 'no SAE')}, and is from "
                f"{now.get('name', 'no SAE')} with other weights or settings"
            )
    return list(dict.fromkeys(found))
