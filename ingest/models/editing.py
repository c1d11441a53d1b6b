"""Hooks that change the values at chosen places in a forward pass."""

import functools
import itertools
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from actstore.ingest.models.network import Peephole
from actstore.ingest.models.recurrent import STEP_EDITS, Gate, edited_outputs
from actstore.ingest.models.survey import Site
from actstore.ingest.models.taps import Tap, first_tensor

Index = tuple[Any, Any]  # of a table [member, position], for the vectors that a change is given


class Change(NamedTuple):
    site: Site
    apply: Callable[[Tensor, Index], None]  # which changes vectors [..., unit] in place
    # Whether the model's own tensor is changed, for all that read it, and not just one module's.
    is_shared: bool = False


@contextmanager
def changing(
    root: nn.Module, changes: Sequence[Change], batch: int, time: int, start: int = 0
) -> Iterator[None]:
    """Make the changes, in order and before any other hook, in a pass over a batch of this shape.

    The pass reads the positions from `start` on.
    """
    by_step: dict[nn.Module, dict[Gate, list[Callable[[Tensor, Tensor], None]]]] = {}
    with ExitStack() as undo:
        for change in reversed(changes):
            tap = change.site.tap
            if found := gate_of(root, tap):
                step = functools.partial(_change_step, change, start)
                by_step.setdefault(found[0], {}).setdefault(found[1], []).insert(0, step)
                continue
            module, turns = root.get_submodule(tap.path), itertools.cycle(range(tap.turns))
            changed = functools.partial(_changed, change, turns, batch, range(start, start + time))
            if tap.part == "input":
                register, hook = module.register_forward_pre_hook, _before
            else:
                register, hook = module.register_forward_hook, _after  # type: ignore[assignment]
            handle = register(functools.partial(hook, changed), prepend=True, with_kwargs=True)
            undo.enter_context(handle)
        for module, edits in by_step.items():
            setattr(module, STEP_EDITS, edits)
            undo.callback(delattr, module, STEP_EDITS)
            if isinstance(module, nn.RNNBase):
                handle = module.register_forward_hook(_rerun, prepend=True, with_kwargs=True)
                undo.enter_context(handle)
        yield


def gate_of(root: nn.Module, tap: Tap) -> tuple[nn.Module, Gate] | None:
    """The recurrent module and its gate, if the tap is one. A change there carries on in time."""
    if not isinstance(tap.part, str):
        return root.get_submodule(tap.path), tap.part
    owner, found, name = tap.path.rpartition(".gates.")
    if found and isinstance(module := root.get_submodule(owner), Peephole):
        return module, (0, name)
    return None


def as_vectors(site: Site, values: Tensor, batch: int, time: int) -> Tensor:
    """A site's tensor as [batch, time, unit], which may be a copy."""
    return site.arrange(values, batch, time).reshape(batch, time, site.units)


def _change_step(change: Change, start: int, values: Tensor, positions: Tensor) -> None:
    change.apply(values, (torch.arange(len(values)), start + positions))


def _before(changed: Callable[[Any], Any], module: nn.Module, args: Any, kwargs: Any) -> Any:
    return (changed(args), kwargs) if args else (args, changed(kwargs))


def _after(changed: Callable[[Any], Any], module: Any, args: Any, kwargs: Any, output: Any) -> Any:
    return changed(output)


def _changed(change: Change, turns: Iterator[int], batch: int, positions: range, value: Any) -> Any:
    """A module's arguments or its output, with the first tensor changed."""
    site, tap = change.site, change.site.tap
    if next(turns) != tap.turn:
        return value
    old = first_tensor(value)
    assert old is not None
    new = old if change.is_shared else old.clone() if tap.scale == 1 else old * tap.scale
    view = site.arrange(new, batch, len(positions))
    vectors = view.reshape(batch, len(positions), site.units)
    change.apply(vectors, (slice(None), slice(positions.start, positions.stop)))
    if vectors.data_ptr() != view.data_ptr():
        view.copy_(vectors.view(view.shape))
    if tap.scale != 1:  # what is not changed is spared the rounding
        new = torch.where(new == old * tap.scale, old, new / tap.scale)
    return _with_first(value, new)


def _rerun(rnn: Any, args: Any, kwargs: Any, output: Any) -> Any:
    """Replace what the fused kernel computed, which knows of no edits."""
    given = dict(zip(("input", "hx"), args, strict=False)) | kwargs
    inputs = given["input"]
    h, state = edited_outputs(rnn, inputs, given.get("hx"))
    if not isinstance(inputs, PackedSequence):
        h = h[:, 0] if inputs.ndim == 2 else h.transpose(0, int(rnn.batch_first)).contiguous()
    return _with_first(output[0], h), state


def _with_first(value: Any, tensor: Tensor) -> Any:
    """The value with another tensor in the place where `first_tensor` finds one."""
    if isinstance(value, PackedSequence):
        padded = tensor if value.sorted_indices is None else tensor[:, value.sorted_indices]
        is_held = torch.arange(padded.shape[1]) < value.batch_sizes[:, None]
        return value._replace(data=padded[is_held])
    if isinstance(value, MutableMapping):
        key = next(key for key, item in value.items() if item is not None)
        value[key] = _with_first(value[key], tensor)
        return value
    if isinstance(value, tuple | list):
        place = next(place for place, item in enumerate(value) if item is not None)
        items = [*value[:place], _with_first(value[place], tensor), *value[place + 1 :]]
        return getattr(value, "_make", type(value))(items)
    return tensor
