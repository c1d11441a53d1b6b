"""Hooks that report the values at chosen places in a forward pass."""

import functools
import inspect
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from actstore.ingest.models.recurrent import GATES, Gate, gate_values

WEIGHTS = "weights"  # of an attention module: [batch, head, query, key]

Receiver = Callable[[str, Tensor | None], None]


class Normalised(NamedTuple):
    """What a norm computes before its gain and bias. An RMS norm is not centred."""

    centred: bool
    epsilon: float

    def __call__(self, x: Tensor) -> Tensor:
        x = x.to(torch.promote_types(x.dtype, torch.float32))
        x = x - x.mean(dim=-1, keepdim=True) if self.centred else x
        return x * (x.square().mean(dim=-1, keepdim=True) + self.epsilon).rsqrt()


class Tap(NamedTuple):
    """A place in a model: a module's "output", "input" or WEIGHTS, or a gate of a recurrent one."""

    path: str
    part: str | Gate = "output"
    scale: float = 1.0  # what the model goes on to multiply it by
    turn: int = 0  # which call counts, of a module that is called `turns` times in a pass
    turns: int = 1
    padded: bool = False  # the model itself adds positions on the right
    normalised: Normalised | None = None

    def __str__(self) -> str:
        """The description stored with a layer. A capture is resumed only if it is the same."""
        if not isinstance(self.part, str):
            return f"{self.part[1]} in layer {self.part[0]} of {self.path}"
        turn = f" in call {self.turn + 1} of {self.turns}" if self.turns > 1 else ""
        scale = f" times {self.scale}" if self.scale != 1 else ""
        part = f"normalised {self.part}" if self.normalised else self.part
        return f"{part} of {self.path or 'the model'}{turn}{scale}"


class Enough(BaseException):
    """A receiver raises this to end the pass. No model's `except Exception` can catch it."""


def module_taps(root: nn.Module) -> dict[str, Tap]:
    """Each submodule's output by its dotted path, and gates as rnn.c, or rnn.l0.c in a stack."""
    taps = {}
    for path, module in list(root.named_modules(remove_duplicate=False))[1:]:
        taps[path] = Tap(path)
        if isinstance(module, nn.RNNBase):
            for layer in range(module.num_layers):
                stem = f"{path}.l{layer}" if module.num_layers > 1 else path
                taps |= {f"{stem}.{name}": Tap(path, (layer, name)) for name in GATES[module.mode]}
    return taps


@contextmanager
def evaluating(root: nn.Module) -> Iterator[None]:
    """Switch off dropout and gradients in the block, then restore each module's mode."""
    with ExitStack() as undo, torch.no_grad():
        for module in root.modules():
            undo.callback(setattr, module, "training", module.training)
        root.eval()
        yield


@contextmanager
def listening(root: nn.Module, taps: Mapping[str, Tap], receive: Receiver) -> Iterator[None]:
    """Call `receive` at each tap while `root` runs in the block, then remove the hooks.

    `receive` must copy what it keeps, since the model may go on to change it in place.
    """
    by_path: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for name, tap in taps.items():
        by_path[tap.path][name] = tap.part
    turns = {name: itertools.cycle(range(tap.turns)) for name, tap in taps.items()}

    def pass_on(name: str, values: Tensor | None) -> None:
        tap = taps[name]
        if next(turns[name]) == tap.turn:
            values = tap.normalised(values) if tap.normalised and values is not None else values
            receive(name, values if values is None or tap.scale == 1 else values * tap.scale)

    with evaluating(root), ExitStack() as undo, suppress(Enough):
        for path, parts in by_path.items():
            module = root.get_submodule(path)
            before = functools.partial(_before, parts, pass_on)
            after = functools.partial(_after, parts, pass_on)
            undo.enter_context(module.register_forward_pre_hook(before, with_kwargs=True))
            undo.enter_context(module.register_forward_hook(after))
        yield


def _before(parts: dict[str, Any], receive: Receiver, module: Any, args: Any, kwargs: Any) -> Any:
    gates = {name: part for name, part in parts.items() if not isinstance(part, str)}
    if gates:
        given = dict(zip(("input", "hx"), args, strict=False)) | kwargs
        values = gate_values(module, given["input"], given.get("hx"), gates.values())
        for name, gate in gates.items():
            receive(name, values[gate])
    for name, part in parts.items():
        if part == "input":
            receive(name, first_tensor(args or kwargs))
    return _asking_for_weights(module, args, kwargs) if WEIGHTS in parts.values() else None


def _asking_for_weights(module: nn.Module, args: Any, kwargs: Any) -> tuple[Any, Any]:
    """The arguments with which an attention module returns its weights. Most always do."""
    names, flag = [*inspect.signature(type(module).forward).parameters][1:], "output_attentions"
    if flag in names[: len(args)]:
        return (*args[: names.index(flag)], True, *args[names.index(flag) + 1 :]), kwargs
    return args, kwargs | ({flag: True} if flag in names else {})


def _after(parts: dict[str, Any], receive: Receiver, module: Any, args: Any, output: Any) -> None:
    for name, part in parts.items():
        if part == "output":
            receive(name, first_tensor(output))
        elif part == WEIGHTS:  # which follow the output, and any bias of positions
            items = reversed(output[1:]) if isinstance(output, tuple | list) else ()
            receive(name, next((x for x in items if isinstance(x, Tensor) and x.ndim == 4), None))


def first_tensor(value: Any) -> Tensor | None:
    """The tensor itself, or the first in a tuple or dict. Never item 0 of a batch."""
    if isinstance(value, PackedSequence):
        return pad_packed_sequence(value, padding_value=float("nan"))[0]
    if isinstance(value, Mapping | tuple | list):
        items = value.values() if isinstance(value, Mapping) else value
        return first_tensor(next((item for item in items if item is not None), None))
    return value if isinstance(value, Tensor) else None
