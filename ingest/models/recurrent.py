"""The values inside torch's LSTM, GRU and RNN, whose fused kernels give only the top layer's h.

Once h is known, one product gives the gates of all steps. Only an edited layer is run step by step.
"""

import functools
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

GATES = {
    "LSTM": ("h", "c", "u", "f", "i", "o", "g"),
    "GRU": ("h", "r", "z", "n"),
    "RNN_TANH": ("h",),
    "RNN_RELU": ("h",),
}
_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")

Gate = tuple[int, str]  # a layer of the stack, and one of GATES
# While a recurrent module is edited, this attribute of it has a list of functions for each `Gate`.
# Each changes one step's values [batch, unit] in place, given the position of each member.
STEP_EDITS = "_actstore_step_edits"


def gate_values(
    rnn: nn.RNNBase, inputs: Tensor | PackedSequence, state: Any, wanted: Collection[Gate]
) -> dict[Gate, Tensor]:
    """Compute the wanted gates of one call, each [time, batch, unit] with forward units first."""
    x, lengths = _by_time(rnn, inputs)
    directions = ("", "_reverse") if rnn.bidirectional else ("",)
    states = _initial_states(rnn, x, state)
    found = {}
    for layer in range(max(layer for layer, _ in wanted) + 1):
        names = {"h", *(name for number, name in wanted if number == layer)}
        halves = []
        for side, suffix in enumerate(directions):
            weights = {name: getattr(rnn, f"{name}_l{layer}{suffix}", None) for name in _WEIGHTS}
            first = [part[layer * len(directions) + side][None] for part in states]
            given = str(rnn.mode), weights, _reversed(x, lengths) if side else x, first
            if any(number == layer for number, _ in getattr(rnn, STEP_EDITS, ())):
                values = _by_step(*given, step_editor(rnn, layer, lengths if side else None))
            else:
                values = _one_direction(*given, names)
            halves.append({n: _reversed(values[n], lengths) if side else values[n] for n in names})
        for name in names:
            parts = [half[name] for half in halves]
            found[layer, name] = torch.cat(parts, dim=2) if parts[1:] else parts[0]
        x = found[layer, "h"]
    return found


def edited_outputs(rnn: nn.RNNBase, inputs: Any, state: Any) -> tuple[Tensor, Any]:
    """The top layer's h [time, batch, unit] with the module's edits, and its final state."""
    names, layers = "hc" if rnn.mode == "LSTM" else "h", range(rnn.num_layers)
    found = gate_values(rnn, inputs, state, [(layer, name) for layer in layers for name in names])
    lengths = _by_time(rnn, inputs)[1]
    ends = (lengths - 1, torch.arange(len(lengths))), 0  # of the forward and the backward direction
    finals = []
    for name in names:
        halves = (found[layer, name].chunk(1 + rnn.bidirectional, dim=2) for layer in layers)
        final = torch.stack([half[ends[side]] for both in halves for side, half in enumerate(both)])
        finals.append(final[:, 0] if isinstance(inputs, Tensor) and inputs.ndim == 2 else final)
    return found[layers[-1], "h"], tuple(finals) if finals[1:] else finals[0]


def step_editor(
    rnn: nn.Module, layer: int = 0, backward_from: Tensor | None = None
) -> Callable[[int, str, Tensor], Tensor]:
    """A function from a step, a gate's name and its values to the edited values.

    The backward direction gives the lengths of the sequences.
    """
    edits, sides = getattr(rnn, STEP_EDITS, {}), 1 + getattr(rnn, "bidirectional", False)

    def edited(step: int, name: str, values: Tensor) -> Tensor:
        if (layer, name) not in edits:
            return values
        both, positions = values.repeat(1, sides), torch.full((len(values),), step)
        if backward_from is not None:
            positions = (backward_from - 1 - step).clamp(min=0)
        for change in edits[layer, name]:
            change(both, positions)
        return both.chunk(sides, dim=1)[backward_from is not None]

    return edited


def _by_time(rnn: nn.RNNBase, inputs: Tensor | PackedSequence) -> tuple[Tensor, Tensor]:
    """The input as [time, batch, unit], and the length of each sequence."""
    if isinstance(inputs, PackedSequence):
        return pad_packed_sequence(inputs)
    x = inputs[:, None] if inputs.ndim == 2 else inputs.transpose(0, int(rnn.batch_first))
    return x, torch.full(x.shape[1:2], len(x))


def _initial_states(rnn: nn.RNNBase, x: Tensor, state: Any) -> list[Tensor]:
    count, batch = rnn.num_layers * (1 + rnn.bidirectional), x.shape[1]
    if state is None:
        h, c = rnn.proj_size or rnn.hidden_size, rnn.hidden_size
        widths = [h, c] if rnn.mode == "LSTM" else [h]
        return [x.new_zeros(count, batch, width) for width in widths]
    return [part.reshape(count, batch, -1) for part in (state if rnn.mode == "LSTM" else [state])]


def _reversed(x: Tensor, lengths: Tensor) -> Tensor:
    """Each sequence backwards, with its padding still at the end."""
    steps = (lengths[None] - 1 - torch.arange(len(x))[:, None]) % len(x)
    return x[steps.to(x.device), torch.arange(x.shape[1], device=x.device)]


def _one_direction(
    mode: str, weights: dict[str, Any], x: Tensor, first: list[Tensor], names: Collection[str]
) -> dict[str, Tensor]:
    fused = getattr(torch, mode.lower())
    flat = [weight for weight in weights.values() if weight is not None]
    state, has_bias = (first if mode == "LSTM" else first[0]), weights["bias_ih"] is not None
    h = fused(x, state, flat, has_bias, 1, 0.0, False, False, False)[0]
    if set(names) == {"h"}:
        return {"h": h}
    from_input = linear(x, weights["weight_ih"], weights["bias_ih"])
    from_state = linear(torch.cat([first[0], h[:-1]]), weights["weight_hh"], weights["bias_hh"])
    if mode == "GRU":
        (xr, xz, xn), (hr, hz, hn) = from_input.chunk(3, dim=2), from_state.chunk(3, dim=2)
        r = (xr + hr).sigmoid()
        return {"h": h, "r": r, "z": (xz + hz).sigmoid(), "n": (xn + r * hn).tanh()}
    i, f, g, o = from_input.add_(from_state).chunk(4, dim=2)
    values = {"h": h, "i": i.sigmoid(), "f": f.sigmoid(), "g": g.tanh(), "o": o.sigmoid()}
    values["u"] = values["i"] * values["g"]
    if "c" in names:
        values["c"] = c = values["u"].clone()
        for step in range(len(c)):
            c[step].addcmul_(values["f"][step], c[step - 1] if step else first[1][0])
    return values


def _by_step(
    mode: str,
    weights: dict[str, Any],
    x: Tensor,
    first: list[Tensor],
    editor: Callable[[int, str, Tensor], Tensor],
) -> dict[str, Tensor]:
    """All gates, each of which is edited before anything is computed from it."""
    steps = [dict(zip("hc", (state[0] for state in first), strict=False))]
    for step, from_input in enumerate(linear(x, weights["weight_ih"], weights["bias_ih"])):
        last, edit = steps[-1], functools.partial(editor, step)
        from_state = linear(last["h"], weights["weight_hh"], weights["bias_hh"])
        if mode == "GRU":
            (xr, xz, xn), (hr, hz, hn) = from_input.chunk(3, dim=1), from_state.chunk(3, dim=1)
            r, z = edit("r", (xr + hr).sigmoid()), edit("z", (xz + hz).sigmoid())
            n = edit("n", (xn + r * hn).tanh())
            gates, h = {"r": r, "z": z, "n": n}, (1 - z) * n + z * last["h"]
        elif mode == "LSTM":
            i, f, g, o = (from_input + from_state).chunk(4, dim=1)
            i, f, o = edit("i", i.sigmoid()), edit("f", f.sigmoid()), edit("o", o.sigmoid())
            u = edit("u", i * (g := edit("g", g.tanh())))
            c = edit("c", f * last["c"] + u)
            gates, h = {"c": c, "u": u, "f": f, "i": i, "o": o, "g": g}, o * c.tanh()
            h = h if weights["weight_hr"] is None else linear(h, weights["weight_hr"])
        else:
            gates, h = (
                {},
                (torch.tanh if mode == "RNN_TANH" else torch.relu)(from_input + from_state),
            )
        steps.append({"h": edit("h", h), **gates})
    return {name: torch.stack([gates[name] for gates in steps[1:]]) for name in GATES[mode]}
