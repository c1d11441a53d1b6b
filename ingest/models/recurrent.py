"""The values inside torch's LSTM, GRU and RNN, whose fused kernels give only the top layer's h.

Once h is known, one product gives the gates of all steps.
"""

from collections.abc import Collection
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


def gate_values(
    rnn: nn.RNNBase, inputs: Tensor | PackedSequence, state: Any, wanted: Collection[Gate]
) -> dict[Gate, Tensor]:
    """Compute the wanted gates of one call, each [time, batch, unit] with forward units first."""
    if isinstance(inputs, PackedSequence):
        x, lengths = pad_packed_sequence(inputs)
    else:
        x = inputs[:, None] if inputs.ndim == 2 else inputs.transpose(0, int(rnn.batch_first))
        lengths = torch.full(x.shape[1:2], len(x))
    directions = ("", "_reverse") if rnn.bidirectional else ("",)
    states = _initial_states(rnn, x, state)
    found = {}
    for layer in range(max(layer for layer, _ in wanted) + 1):
        names = {"h", *(name for number, name in wanted if number == layer)}
        halves = []
        for side, suffix in enumerate(directions):
            weights = {name: getattr(rnn, f"{name}_l{layer}{suffix}", None) for name in _WEIGHTS}
            first = [part[layer * len(directions) + side][None] for part in states]
            values = _one_direction(
                str(rnn.mode), weights, _reversed(x, lengths) if side else x, first, names
            )
            halves.append({n: _reversed(values[n], lengths) if side else values[n] for n in names})
        for name in names:
            parts = [half[name] for half in halves]
            found[layer, name] = torch.cat(parts, dim=2) if parts[1:] else parts[0]
        x = found[layer, "h"]
    return found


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
