"""Finding out by trial what can be captured from a model, and how to feed it.

Nothing says which axis of a module's output is time, or whether padding leaks into it. So the model
reads a few tiny batches, and a place counts as a layer only if it gives each token the same values
whatever else is in the batch.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError
from actstore.ingest.models.inner_layers import inner_taps
from actstore.ingest.models.model import Feeding, Model
from actstore.ingest.models.residual import check_named_layers
from actstore.ingest.models.taps import WEIGHTS, Tap, listening, module_taps

OUTPUT = ""  # the name of what a call returns
INPUT = ".input"  # after a module's path
_MIXES = "its values change with the other sentences in a batch, or with those before"
_MIRRORED = "its rows are in reverse order; take the layer after they are turned back"
_ALTERED = "the module's own forward does not give what its weights do"


class Site(NamedTuple):
    """A tap, and where the tokens lie in its tensor. Flat tensors have both on one axis."""

    tap: Tap
    batch_axis: int
    time_axis: int
    units: int
    time_first: bool = False  # of a flat one

    def arrange(self, values: Tensor, batch: int, time: int) -> Tensor:
        """View the tap's tensor as [batch, time, ...]."""
        b, t = self.batch_axis, self.time_axis
        if b == t:
            values = values.unflatten(b, (time, batch) if self.time_first else (batch, time))
            b, t = (b + 1, b) if self.time_first else (b, b + 1)
        values = values.movedim((b, t), (0, 1))
        values = values[:, :time] if self.tap.padded else values
        units = values.shape[2] if self.tap.part == WEIGHTS else math.prod(values.shape[2:])
        if values.shape[:2] != (batch, time) or units != self.units:
            raise ValueError(f"the {self.tap} has the unexpected shape {tuple(values.shape)}")
        return values


@dataclass
class Survey:
    feeding: Feeding
    sites: dict[str, Site]
    unusable: dict[str, str]  # the reasons
    causal: bool = True
    sample: float = 0.0  # the size of its values in a trial, which tells models apart
    tolerance: float = 0.0  # of rounding, relative
    inner: "Survey | None" = None  # from `survey_inner`, once it is needed


class _Trial(NamedTuple):
    batch: int
    time: int
    heard: dict[str, list[Tensor | None]]


def survey(model: Model) -> Survey:
    surveys: list[Survey] = []
    errors = []
    for feeding in model.feedings:
        if feeding.alone and any(found.sites for found in surveys):
            break
        batches = _batches(model, feeding)
        try:
            _trial(model, {}, feeding, batches[0])  # so that any state that it keeps will show
            named, refused = check_named_layers(model, feeding, batches[0][0])
            taps = {**module_taps(model.module), **named, OUTPUT: Tap("")}
            trials = [_trial(model, taps, feeding, batch) for batch in batches]
        except Exception as error:
            errors.append(error)
            continue
        surveys.append(_judge(model, taps, feeding, trials))
        surveys[-1].unusable |= refused
        if _MIXES not in surveys[-1].unusable.values():
            return surveys[-1]
    if not surveys:
        raise ActstoreError(
            f"{model.name} fails on a batch of token ids: {errors[0]!r}. If it needs other "
            "arguments, pass forward=lambda model, ids: model(ids, ...) in Python."
        ) from errors[0]
    return max(surveys, key=lambda found: len(found.sites))


def survey_inner(model: Model, feeding: Feeding) -> Survey:
    """The layers inside blocks, and each module's input as PATH.input. Few captures need them."""
    batches = _batches(model, feeding)
    taps = inner_taps(model, feeding, batches[0][0])
    for path, tap in module_taps(model.module).items():
        if tap.part == "output":
            taps[path + INPUT] = Tap(path, "input")
    return _judge(model, taps, feeding, [_trial(model, taps, feeding, batch) for batch in batches])


def _batches(model: Model, feeding: Feeding) -> list[list[Array]]:
    """The trial batches: `a`; `a` beside copies with another end and start; longer sequences."""
    ids, tokeniser = np.array(model.sample_ids), model.tokeniser
    picks = np.random.default_rng(0).integers(len(ids), size=(3, 7))
    picks[1:, 0] = picks[0, 0] + 1
    a, b, long = ids[picks[0, :5]], ids[picks[1, :5] % len(ids)], ids[picks[2] % len(ids)]
    twin = np.append(a[:-1], ids[(picks[0, 4] + 1) % len(ids)])
    batches = [
        [a, b],
        [long if feeding.padded else b, a, twin, np.append(b[0], a[1:])],
        [long, long],
    ]
    batches = [[one] for batch in batches for one in batch] if feeding.alone else batches
    return [[np.array([*tokeniser.prefix, *s, *tokeniser.suffix]) for s in b] for b in batches]


def _trial(model: Model, taps: dict[str, Tap], feeding: Feeding, batch: list[Array]) -> _Trial:
    heard: defaultdict[str, list[Tensor | None]] = defaultdict(list)

    def receive(name: str, values: Tensor | None) -> None:
        if values is None or values.is_complex():
            heard[name].append(None)
        else:
            heard[name].append(values.to("cpu", torch.float32, copy=True))

    with listening(model.module, {name: taps[name] for name in taps if name != OUTPUT}, receive):
        receive(OUTPUT, model.run(batch, feeding))
    return _Trial(len(batch), max(map(len, batch)), heard)


def _judge(model: Model, taps: dict[str, Tap], feeding: Feeding, trials: list[_Trial]) -> Survey:
    """Sort the taps into usable and unusable ones, by what they gave in the trials."""
    tokeniser, tolerance = model.tokeniser, 0.1 if model.is_half_precision else 1e-3
    found = Survey(feeding, {}, {}, tolerance=tolerance)
    length, sizes, firsts = trials[0].time, {}, {}
    start, shared = len(tokeniser.prefix), length - len(tokeniser.suffix) - 1
    for name, tap in taps.items():
        calls = [trial.heard[name] for trial in trials]
        if {len(heard) for heard in calls} != {1}:
            found.unusable[name] = "it runs more than once" if any(calls) else "it never runs"
            continue
        tensors = [heard[0] for heard in calls if heard[0] is not None]
        sites = _possible_sites(tap, tensors, trials) if len(tensors) == len(trials) else []
        found.unusable[name] = _MIXES if sites else "it has no vector for each token"
        for site in sites:
            arranged = (site.arrange(v, *t[:2]) for v, t in zip(tensors, trials, strict=True))
            a, b, _, again, other_end, other_start, *_ = (s[:length] for v in arranged for s in v)
            if not rows_agree(a, again, tolerance):
                continue
            ignores_start = rows_agree(again[: start + 1], other_start[: start + 1], 1e-6)
            if ignores_start and not rows_agree(
                again[: start + 1], other_end[: start + 1], tolerance
            ):
                found.unusable[name] = _MIRRORED
                break
            found.sites[name], firsts[name] = site, a
            del found.unusable[name]
            found.causal &= rows_agree(again[:shared], other_end[:shared], tolerance / 10)
            sizes[name] = float(torch.stack([a, b]).nan_to_num(0, 0, 0).double().abs().mean())
            break
    _drop_false_gates(found, firsts)
    found.sample = sizes.get(OUTPUT, math.fsum(sizes.values()))
    return found


def _drop_false_gates(found: Survey, values: dict[str, Tensor]) -> None:
    """Refuse the gates of a recurrent module whose output is not the h that its weights give."""
    gates = {name: s.tap for name, s in found.sites.items() if not isinstance(s.tap.part, str)}
    tops = {tap.path: values[name] for name, tap in gates.items() if tap.part[1] == "h"}
    for name, tap in gates.items():
        top, output = tops.get(tap.path), values.get(tap.path)
        is_comparable = top is not None and output is not None and top.shape == output.shape
        if is_comparable and not rows_agree(tops[tap.path], values[tap.path], found.tolerance):
            found.unusable[name] = _ALTERED
            del found.sites[name]


def _possible_sites(tap: Tap, tensors: list[Tensor], trials: list[_Trial]) -> list[Site]:
    if len({tensor.ndim for tensor in tensors}) > 1:
        return []
    if tap.padded:
        return [Site(tap, 0, 1, tensors[0].shape[2])] if tensors[0].ndim == 3 else []
    sizes = list(zip(*(tensor.shape for tensor in tensors), strict=True))  # by axis, then trial
    varying = [size for size in sizes if len(set(size)) > 1]
    units = math.prod(size[0] for size in sizes if size not in varying)
    batch, time = tuple(t.batch for t in trials), tuple(t.time for t in trials)
    if sorted(varying) == sorted([batch, time]) and units:
        return [Site(tap, sizes.index(batch), sizes.index(time), units)]
    if varying == [tuple(t.batch * t.time for t in trials)] and units:
        axis = sizes.index(varying[0])
        return [Site(tap, axis, axis, units, time_first) for time_first in (False, True)]
    return []


def rows_agree(a: Tensor, b: Tensor, tolerance: float) -> bool:
    """Whether each row agrees relative to its size, so that no huge row hides a fault."""
    if a.equal(b):
        return True
    a, b = (x.nan_to_num(0, 0, 0).reshape(len(x), -1) for x in (a, b))
    error, size = (torch.linalg.vector_norm(x, dim=1) for x in (a - b, a))
    return bool((error <= tolerance * size + 1e-6).all())
