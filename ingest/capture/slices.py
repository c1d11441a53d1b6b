"""Reading one long sequence in slices, with the values of a single pass over all of it.

There are two ways, and a model must pass a trial of either before it is used:

- With the cache: each slice is a separate pass, which sees the keys and values of those before.
  Attention masks and matrices then have a row for each piece of a slice, not of the sequence.
- Through the head: one pass computes the hidden states, and the logits follow slice by slice.

A cache holds every layer's keys and values, which is often more than a single pass needs. So it
is used only for a model that would otherwise build a square mask or matrix.
"""

import inspect
import math
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from actstore.common.arrays import Array
from actstore.common.errors import warn
from actstore.ingest.capture.passes import Passes, Receiver
from actstore.ingest.models.model import Model
from actstore.ingest.models.survey import OUTPUT, rows_agree
from actstore.ingest.models.taps import WEIGHTS, Enough

SHORTEST_SLICE = 64
WARN_LENGTH = 8192  # beyond which a sequence that cannot be sliced is worth a warning
TRIAL_LENGTH, TRIAL_SLICE = 37, 13  # primes, unlike the other sizes of a tensor

Way = Callable[[Array, Sequence[range], Receiver], None]


class Slicer:
    """Reads sequences that are longer than `size` pieces."""

    def __init__(self, passes: Passes, size: int) -> None:
        self.size = max(size, SHORTEST_SLICE)
        self._passes, self._model = passes, passes.model
        self._verdicts: dict[str, bool] = {}
        self._trial_ids = np.random.default_rng(0).choice(self._model.sample_ids, TRIAL_LENGTH)

    def read(self, ids: Array, needed: range, receive: Receiver) -> None:
        """Give `receive` the values of every site, at least for the positions `needed`."""
        self._choose(len(ids))(ids, _slices(needed, self.size), receive)

    def _choose(self, length: int) -> Way:
        is_square = self._takes_cache and (length > _local_span(self._model) or self._is_square)
        has_logits = OUTPUT in self._passes.sites
        # A slice would get the rotary frequencies of a shorter sequence.
        may_cache = self._takes_cache and length < self._passes.rescaling_length
        if is_square and may_cache and self._passes_trial(self._with_cache):
            return self._with_cache
        way: Way = self._whole
        if has_logits and self._passes_trial(self._through_head):
            way = self._through_head
        elif has_logits and may_cache and self._passes_trial(self._with_cache):
            return self._with_cache
        if length > WARN_LENGTH and (is_square or (has_logits and way == self._whole)):
            warn(
                f"{self._model.name} cannot read a long text in slices, so its memory follows the "
                "length of the text and not --batch-tokens. If memory runs out, set --window."
            )
        return way

    def _whole(self, ids: Array, slices: Sequence[range], receive: Receiver) -> None:
        self._passes.run([ids], _in_slices(slices, receive))

    def _with_cache(self, ids: Array, slices: Sequence[range], receive: Receiver) -> None:
        from transformers import cache_utils

        module = self._model.module
        memory = cache_utils.DynamicCache(config=module.config)
        plain = cache_utils.DynamicLayer, cache_utils.DynamicSlidingWindowLayer
        if any(type(layer) not in plain for layer in memory.layers):
            raise ValueError("its cache holds more than keys and values")
        if not _masks_distant_keys(module):
            memory = cache_utils.DynamicCache()  # which keeps all keys, whatever the config says
        extra = {_cache_argument(module): memory, "use_cache": True, "attention_mask": None}
        before = _slices(range(slices[0].start), self.size)
        with module.register_forward_pre_hook(lambda _, a, k: (a, k | extra), with_kwargs=True):
            for part in (*before, *slices):
                self._passes.run([ids[part.start : part.stop]], receive, start=part.start)
                if memory.get_seq_length() != part.stop:
                    raise ValueError("it did not fill its cache")

    def _through_head(self, ids: Array, slices: Sequence[range], receive: Receiver) -> None:
        """Compute the hidden states in one pass, and then the logits slice by slice.

        Each slice replaces the head's input in a pass over one piece, so that whatever the model
        does after its head, such as a soft cap, is done as usual.
        """
        passes, site = self._passes, self._passes.sites[OUTPUT]
        head, saved = _head(self._model.module, site.units), []

        def save(module: nn.Module, args: tuple[Tensor, ...]) -> None:
            saved.append(args[0])
            raise Enough

        layers = [name for name in passes.sites if name != OUTPUT]
        with head.register_forward_pre_hook(save):
            passes.run([ids], _in_slices(slices, receive), names=layers, stops=False)
        for part in slices:
            states = saved[0].narrow(site.time_axis, part.start, len(part))
            with head.register_forward_pre_hook(lambda _, a, states=states: (states, *a[1:])):
                passes.run([ids[:1]], receive, [OUTPUT], start=part.start, length=len(part))

    def _passes_trial(self, way: Way) -> bool:
        if way.__name__ not in self._verdicts:
            self._verdicts[way.__name__] = self._try(way)
        return self._verdicts[way.__name__]

    def _try(self, way: Way) -> bool:
        """Whether this way runs, and gives what a single pass gives."""
        ids = self._trial_ids
        tolerance, strict = (0.1, 0.01) if self._model.is_half_precision else (1e-4, 1e-4)
        square = [name for name, site in self._passes.sites.items() if site.tap.part == WEIGHTS]
        with suppress(Exception):
            whole = _collect(self._whole, ids, square)
            # Rounding could hide that a model looks ahead, but not in passes of the same shape.
            changed = np.append(ids[:TRIAL_SLICE], ids[: TRIAL_SLICE - 1 : -1])
            is_causal = _agree(whole, _collect(self._whole, changed, square), strict, TRIAL_SLICE)
            return is_causal and _agree(whole, _collect(way, ids, square), tolerance, len(ids))
        return False

    @cached_property
    def _takes_cache(self) -> bool:
        """Whether we can pass a cache. A caller's `forward=`, which is never padded, gets none."""
        is_standard = any(feeding.padded for feeding in self._model.feedings)
        return is_standard and _cache_argument(self._model.module) is not None

    @cached_property
    def _is_square(self) -> bool:
        """Whether a pass makes a tensor with two time axes, which depends on the device too."""
        from torch.utils._python_dispatch import TorchDispatchMode

        found = []

        class Watcher(TorchDispatchMode):
            def __torch_dispatch__(
                self, func: Any, types: Any, args: Any = (), kwargs: Any = None
            ) -> Any:
                result = func(*args, **kwargs or {})
                found.append(isinstance(result, Tensor) and result.shape.count(TRIAL_LENGTH) > 1)
                return result

        with suppress(Exception), Watcher():  # compiled code may refuse to be watched
            self._passes.run([self._trial_ids], lambda name, values, start: None)
        return any(found)


def _slices(positions: range, size: int) -> list[range]:
    return [positions[start : start + size] for start in range(0, len(positions), size)]


def _in_slices(slices: Iterable[range], receive: Receiver) -> Receiver:
    """A receiver of whole sequences that hands them on in slices."""

    def cut(name: str, values: Tensor, start: int) -> None:
        for part in slices:
            receive(name, values[:, part.start : part.stop], part.start)

    return cut


def _cache_argument(module: nn.Module) -> str | None:
    parameters = inspect.signature(module.forward).parameters
    return next((name for name in ("cache", "past_key_values") if name in parameters), None)


def _local_span(model: Model) -> float:
    """How far local attention reaches. A longer sequence needs a mask."""
    config = model.module.config.get_text_config()  # type: ignore[operator, union-attr]
    spans = (getattr(config, name, None) for name in ("sliding_window", "attention_chunk_size"))
    return min((span - 1 for span in spans if isinstance(span, int) and span > 0), default=math.inf)


def _masks_distant_keys(module: nn.Module) -> bool:
    """Whether the model's code has local attention. A config may name a window that is unused."""
    files = {sys.modules.get(type(member).__module__) for member in module.modules()}
    makers = "create_sliding_window_causal_mask", "create_chunked_causal_mask"
    return any(hasattr(file, name) for file in files for name in makers)


def _head(module: nn.Module, units: int) -> nn.Module:
    """The module that turns hidden states into logits."""
    head: nn.Module | None = getattr(module, "get_output_embeddings", lambda: None)()
    if head is not None:
        return head
    return [m for m in module.modules() if isinstance(m, nn.Linear) and m.out_features == units][-1]


def _collect(way: Way, ids: Array, square: Sequence[str]) -> dict[str, Tensor]:
    """Read `ids` in this way, and return [position, unit] for each site.

    The `square` sites are attention, which gets a zero for each key that a cache does not hold.
    """
    parts: defaultdict[str, list[Tensor]] = defaultdict(list)

    def receive(name: str, values: Tensor, start: int) -> None:
        if name in square:
            before = max(start + values.shape[1] - values.shape[3], 0)
            values = nn.functional.pad(values, (before, len(ids) - before - values.shape[3]))
        rows = values.reshape(values.shape[1], -1)
        parts[name].append(rows.to("cpu", torch.float32, copy=True))

    way(ids, _slices(range(len(ids)), TRIAL_SLICE), receive)
    return {name: torch.cat(tensors) for name, tensors in parts.items()}


def _agree(a: dict[str, Tensor], b: dict[str, Tensor], tolerance: float, length: int) -> bool:
    """Whether the first `length` rows of each site agree."""
    return all(rows_agree(a[name][:length], b[name][:length], tolerance) for name in a)
