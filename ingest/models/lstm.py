"""A one-layer LSTM language model."""

import torch
from torch import Tensor, nn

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

    def forward(self, ids: Tensor) -> Tensor:
        """Logits [time, batch, symbol] for ids [time, batch]."""
        return self.output(self.lstm(self.embed(ids))[0])
