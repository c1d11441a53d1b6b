"""A one-layer LSTM language model, and the values inside its cells."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

LAYERS = ("h", "c", "u", "f", "i", "o", "g")
LONGEST_MEMORY = 250.0


class LanguageModel(nn.Module):
    def __init__(self, symbols: int, embedding: int, units: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(symbols, embedding)
        self.lstm = nn.LSTM(embedding, units)
        self.output = nn.Linear(units, symbols)
        # Forget gates start with memories of 1 to 250 steps. From torch's default they forget
        # within a few steps, and take many times longer to learn to count.
        with torch.no_grad():
            forget = slice(units, 2 * units)
            _, _, input_bias, state_bias = self.lstm.parameters()
            input_bias[forget] = torch.empty(units).uniform_(1, LONGEST_MEMORY).log()
            state_bias[forget] = 0


def lstm_values(lstm: nn.LSTM, inputs: Tensor, layers: Sequence[str]) -> dict[str, Tensor]:
    """Each of `layers` [time, batch, unit] for inputs [time, batch, feature], padded at the end.

    The fused kernel gives only h. With h known, one product gives the gates of all steps.
    """
    h, _ = lstm(inputs)
    values = {"h": h}
    if set(layers) != {"h"}:
        before = torch.cat([torch.zeros_like(h[:1]), h[:-1]])
        input_weight, state_weight, input_bias, state_bias = lstm.parameters()
        weight = torch.cat([input_weight, state_weight], dim=1)
        gates = nn.functional.linear(
            torch.cat([inputs, before], dim=2), weight, input_bias + state_bias
        )
        i, f, g, o = gates.chunk(4, dim=2)
        values |= {"i": i.sigmoid(), "f": f.sigmoid(), "g": g.tanh(), "o": o.sigmoid()}
        values["u"] = values["i"] * values["g"]
    if "c" in layers:
        values["c"] = c = values["u"].clone()
        for step in range(1, len(c)):
            c[step].addcmul_(values["f"][step], c[step - 1])
    return {name: values[name] for name in layers}
