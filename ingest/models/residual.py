"""Checking on a trial pass that a transformer's named layers are what their names say.

Names in a model's code suggest where its blocks and attention outputs are, but what a block adds
to the residual stream is decided in its `forward`. So the sum is redone here from recorded values.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from actstore.common.arrays import Array
from actstore.ingest.models.model import Feeding, Model
from actstore.ingest.models.taps import Tap, listening

NOT_ADDED = (
    "on a trial pass, no module's output was what attention adds to the residual stream; "
    "take a module by its dotted path"
)
NOT_BLOCKS = (
    "on a trial pass, the modules that look like blocks did not pass the residual stream on to "
    "each other; take a module by its dotted path"
)
_TINY = torch.finfo(torch.float16).tiny  # below this, rounding is not relative
_SCREENED = 64  # values on which all possible sums are tried, before the few that fit get the rest


class Event(NamedTuple):
    """A tensor that entered or left a module."""

    path: str
    part: str
    values: Tensor  # flat, in float64
    epsilon: float  # of the type that it had
    width: int  # of its last axis


class Sum(NamedTuple):
    """Where a block adds `term` to the stream, and where the `total` is first seen."""

    term: Tap
    total: Event
    has_branch: bool  # whether the total holds what another branch adds as well


def check_named_layers(
    model: Model, feeding: Feeding, ids: Array
) -> tuple[dict[str, Tap], dict[str, str]]:
    """The named taps, with each `attnN` moved to what its block adds; and why any are refused."""
    taps, refused = dict(model.named), {}
    blocks, runs = _blocks(model), record_blocks(model, feeding, ids)
    links = [a[-1].values.equal(b[0].values) for a, b in itertools.pairwise(runs.values())]
    if links and not any(links):  # some models rescale the stream between a few of their blocks
        refused = dict.fromkeys(["embed", *blocks], NOT_BLOCKS)
    for name, run in runs.items():
        attention = name.replace("block", "attn")
        if attention in taps:
            block = model.module.get_submodule(blocks[name].path)
            if added := find_sum(taps[attention], block, run):
                taps[attention] = added.term
            else:
                refused[attention] = NOT_ADDED
    return {name: tap for name, tap in taps.items() if name not in refused}, refused


def record_blocks(model: Model, feeding: Feeding, ids: Array) -> dict[str, list[Event]]:
    """The events in each block that runs, by the name of its layer."""
    blocks = _blocks(model)
    events = _record(model, feeding, ids, {tap.path for tap in blocks.values()}) if blocks else []
    return {name: run for name, tap in blocks.items() if (run := _run_of(tap, events))}


def _blocks(model: Model) -> dict[str, Tap]:
    return {name: tap for name, tap in model.named.items() if name.startswith("block")}


def _record(model: Model, feeding: Feeding, ids: Array, blocks: set[str]) -> list[Event]:
    """The inputs and outputs of the blocks and of all modules in them, in order of time."""
    taps = {
        f"{part} {path}": Tap(path, part)
        for block in blocks
        for path, _ in model.module.get_submodule(block).named_modules(prefix=block)
        for part in ("input", "output")
    }
    events = []

    def receive(name: str, tensor: Tensor | None) -> None:
        if tensor is not None and tensor.is_floating_point():
            values = tensor.cpu().double().nan_to_num(0, 0, 0).flatten()
            part, path = name.split(" ", 1)
            width = tensor.shape[-1] if tensor.ndim else 1
            events.append(Event(path, part, values, torch.finfo(tensor.dtype).eps, width))

    with listening(model.module, taps, receive):
        model.run([ids], feeding)
    return events


def _run_of(block: Tap, events: list[Event]) -> list[Event]:
    """The events from a block's input to its output; none if it did not run."""
    edges = [n for n, event in enumerate(events) if event.path == block.path]
    if len(edges) != 2 * block.turns:
        return []
    return events[edges[2 * block.turn] : edges[2 * block.turn + 1] + 1]


def find_sum(projection: Tap, block: nn.Module, run: list[Event]) -> Sum | None:
    """Find the term, made of a projection, for which `stream + term (+ a branch)` is a later value.

    The stream is the block's input, or the first thing made of it, such as its norm. Each term
    may be multiplied by one of the block's constants.
    """
    run = [event for event in run if len(event.values) == len(run[0].values)]
    outputs = [event for event in run if event.part == "output"]
    places = [(event.path, event.part) for event in run]
    if (projection.path, "output") not in places:
        return None
    after = run[places.index((projection.path, "output")) :]
    candidates = _candidates(after)
    others = [e for e in outputs[:-1] if not any(e.values.equal(c.values) for c in candidates)]
    scales = [1.0, *sorted({v for v in vars(block).values() if isinstance(v, float)} - {0, 1})]
    totals = [e for e in after if e.part == "input" or e is run[-1]]
    sums = torch.stack([e.values for e in totals])
    streams = torch.stack([e.values * scale for e in (run[0], outputs[0]) for scale in scales])
    parallel = [e.values * scale for e in others for scale in scales]
    branches = torch.stack([torch.zeros_like(run[0].values), *parallel])
    epsilon = max(event.epsilon for event in run)
    fits = [
        (error, Sum(projection._replace(path=candidate.path, scale=scale), totals[s], b > 0))
        for candidate, scale in itertools.product(candidates, scales)
        for error, s, b in _errors(sums, streams, branches, candidate.values * scale, epsilon)
    ]
    return min(fits, key=lambda fit: fit[0])[1] if fits else None


def _candidates(events: list[Event]) -> list[Event]:
    """Outputs of the projection (the first event), the modules around it, and their readers."""
    outputs = [event for event in events[:-1] if event.part == "output"]
    around = [e for e in outputs if f"{events[0].path}.".startswith(f"{e.path}.")]
    readers, inputs = [], {}
    for event in events[:-1]:  # call by call, since one dropout may serve the MLP as well
        if event.part == "input":
            inputs[event.path] = event.values
        elif event.path in inputs and any(inputs[event.path].equal(a.values) for a in around):
            readers.append(event)
    return around + readers


def _errors(
    sums: Tensor, streams: Tensor, branches: Tensor, added: Tensor, epsilon: float
) -> Iterator[tuple[float, int, int]]:
    """Each `sum = stream + branch + added` that holds and needs `added`: error, sum and branch."""

    def holds(total: Tensor, *terms: Tensor) -> Tensor:
        # Value by value, so that a few huge units cannot hide an error in the others.
        rounding = 2 * epsilon * sum(term.abs() + _TINY for term in terms)
        return ((total - sum(terms)).abs() <= rounding).all(dim=-1)

    grid = sums[:, None, None], streams[:, None], branches, added
    for s, x, b in holds(*(values[..., :_SCREENED] for values in grid)).nonzero().tolist():
        is_needed = not holds(sums[s], streams[x], branches[b]) or not added.any()
        if is_needed and holds(sums[s], streams[x], branches[b], added):
            yield float((sums[s] - streams[x] - branches[b] - added).norm()), s, b
