"""Making a transformer compute its attention weights, and finding the modules that return them."""

import re
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor, nn

from actstore.common.errors import ActstoreError
from actstore.ingest.models.model import Model
from actstore.ingest.models.survey import Site, Survey, rows_agree
from actstore.ingest.models.taps import WEIGHTS, Tap, listening

KERNEL = "_attn_implementation_internal"  # in a configuration of transformers
TRIAL_LENGTH = 11
_BLOCK = re.compile(r"block\d+")
_ATTENTION = re.compile(r"att(n|ention)", re.IGNORECASE)


class Eager:
    """A model's call with the plain attention kernel. The faster ones never form the weights.

    The kernel is changed only during a call, so a caller's module stays as it was.
    """

    def __init__(self, model: Model) -> None:
        self.plain: Callable[[nn.Module, Tensor, Tensor], Any] = model.call
        configs = (getattr(module, "config", None) for module in model.module.modules())
        self.configs = [*{id(c): c for c in configs if hasattr(c, KERNEL)}.values()]

    def __call__(self, module: nn.Module, ids: Tensor, mask: Tensor) -> Any:
        with ExitStack() as undo:
            for config in self.configs:
                undo.callback(setattr, config, KERNEL, getattr(config, KERNEL))
                setattr(config, KERNEL, "eager")
            return self.plain(module, ids, mask)


def attention_sites(model: Model, survey: Survey) -> dict[str, Site]:
    """The attention weights of each block that gives them on a trial pass. Units are heads."""
    blocks = {name: tap for name, tap in model.named.items() if _BLOCK.fullmatch(name)}
    candidates = {
        f"{name} {path}": block._replace(path=f"{block.path}.{path}", part=WEIGHTS)
        for name, block in blocks.items()
        for path, module in model.module.get_submodule(block.path).named_modules()
        if path and _ATTENTION.search(type(module).__name__)
    }
    sites: dict[str, Site] = {}
    for key, weights in _trial(model, survey, candidates).items():  # inner modules end first
        if _are_weights(weights, has_sink(model, tap := candidates[key])):
            sites.setdefault(key.partition(" ")[0], Site(tap, 0, 2, weights.shape[1]))
    if sites:
        _check_kernel(model, survey, [*blocks.values()][-1], sites)
    return sites


def has_sink(model: Model, tap: Tap) -> bool:
    """Whether the heads can put weight on no token at all, as those of gpt-oss do."""
    module = model.module.get_submodule(tap.path)
    return any("sink" in name for name, _ in module.named_parameters(recurse=False))


def _are_weights(values: Tensor, may_lack: bool) -> bool:
    if values.ndim != 4 or values.shape[2:] != (TRIAL_LENGTH, TRIAL_LENGTH) or values.min() < 0:
        return False
    excess = values.sum(dim=3) - 1
    return bool((excess if may_lack else excess.abs()).max() < 0.05)


def _check_kernel(model: Model, survey: Survey, last: Tap, sites: dict[str, Site]) -> None:
    """Refuse a model that has fixed a part of its kernel, such as its mask, when it was loaded."""
    eager = model.call
    assert isinstance(eager, Eager)
    is_capped = any(getattr(c, "attn_logit_softcapping", None) for c in eager.configs)
    if is_capped or all(getattr(c, KERNEL) != "sdpa" for c in eager.configs):
        return  # sdpa leaves a soft cap out, and the other kernels may not run here
    ours = _trial(model, survey, {"": last} | {name: site.tap for name, site in sites.items()})
    theirs = _trial(replace(model, call=eager.plain), survey, {"": last})
    if not rows_agree(ours[""].flatten(0, -2), theirs[""].flatten(0, -2), survey.tolerance):
        raise ActstoreError(
            f"{model.name} computes other values once it is made to give its attention. Load it "
            'in Python with attn_implementation="eager", and pass that model.'
        )


def _trial(model: Model, survey: Survey, taps: dict[str, Tap]) -> dict[str, Tensor]:
    heard: dict[str, Tensor] = {}

    def receive(name: str, values: Tensor | None) -> None:
        if values is not None:
            heard[name] = values.detach().cpu().float().clone()

    ids = np.random.default_rng(0).choice(model.sample_ids, TRIAL_LENGTH)
    try:
        with listening(model.module, taps, receive):
            model.run([ids], survey.feeding)
    except Exception as error:
        raise ActstoreError(
            f"{model.name} fails when it is asked for its attention: {error!r}. Load it in Python "
            'with attn_implementation="eager", or leave --attention out.'
        ) from error
    return heard
