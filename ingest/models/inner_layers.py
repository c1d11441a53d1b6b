"""The layers inside a transformer's block that autoencoders read, found on a trial pass.

They are looked for only when asked for, and no glob such as `mlp*` or `*` selects them.
"""

import re

import torch
from torch import nn

from actstore.common.arrays import Array
from actstore.ingest.models.model import Feeding, Model
from actstore.ingest.models.residual import Event, find_sum, record_blocks
from actstore.ingest.models.taps import Normalised, Tap

STEMS = ("attn_z", "resid_mid", "mlp_norm", "mlp_out")


def inner_taps(model: Model, feeding: Feeding, ids: Array) -> dict[str, Tap]:
    """attn_z0, resid_mid0, mlp_norm0, mlp_out0 and so on, where a block has such a value."""
    taps: dict[str, Tap] = {}
    for name, run in record_blocks(model, feeding, ids).items():
        number = name.removeprefix("block")
        found = _in_block(model, number, run)
        taps |= {stem + number: tap for stem, tap in found.items() if tap is not None}
    return taps


def is_norm(module: nn.Module) -> bool:
    return bool(re.search("(Layer|RMS)Norm", type(module).__name__))


def _in_block(model: Model, number: str, run: list[Event]) -> dict[str, Tap | None]:
    whole = model.named[f"block{number}"]
    block = model.module.get_submodule(whole.path)
    # A mixture of experts has no one down projection, so the whole MLP stands in for it.
    mlp = model.named.get(f"mlp{number}", whole._replace(path=f"{whole.path}.mlp"))
    added = find_sum(mlp._replace(part="output"), block, run)
    found = {"mlp_out": added and added.term}
    places = [(event.path, event.part) for event in run]
    attention = model.named.get(f"attn{number}")
    if attention and (attention.path, "output") in places:
        found["attn_z"] = attention._replace(part="input")
        added = find_sum(attention, block, run)
        if added and added.total.part == "input" and not added.has_branch:
            found["resid_mid"] = whole._replace(path=added.total.path, part="input")
        if (mlp.path, "output") in places:
            start, stop = (places.index((tap.path, "output")) for tap in (attention, mlp))
            found["mlp_norm"] = _mlp_norm(model, whole, run[:stop], start)
    return found


def _mlp_norm(model: Model, block: Tap, run: list[Event], attention_end: int) -> Tap | None:
    """The input of the norm whose output is read after attention, normalised as that norm does."""
    read = [event.values for event in run[attention_end:] if event.part == "input"]
    inputs = {event.path: event for event in run if event.part == "input"}
    for event in reversed(run):
        norm = model.module.get_submodule(event.path)
        if event.part == "output" and is_norm(norm) and any(map(event.values.equal, read)):
            formula = _formula(norm, inputs[event.path], event)
            return formula and block._replace(path=event.path, part="input", normalised=formula)
    return None


def _formula(norm: nn.Module, before: Event, after: Event) -> Normalised | None:
    """How a norm works, if the usual formulas give its output. Gemma's gain is 1 + weight."""
    epsilon = getattr(norm, "eps", None) or getattr(norm, "variance_epsilon", None)
    weight, bias = (getattr(norm, name, None) for name in ("weight", "bias"))
    if epsilon is None or (weight is not None and (weight.ndim != 1 or weight.is_meta)):
        return None
    gain = torch.ones(()) if weight is None else weight.detach().cpu().double()
    offset = 0 if bias is None else bias.detach().cpu().double()
    x, y = (event.values.reshape(-1, before.width) for event in (before, after))
    errors = {
        formula: min(float((formula(x) * g + offset - y).norm()) for g in (gain, 1 + gain))
        for formula in (Normalised(centred, float(epsilon)) for centred in (True, False))
    }
    best = min(errors, key=lambda formula: errors[formula])
    return best if errors[best] <= 10 * max(after.epsilon, 1e-6) * y.norm() else None
