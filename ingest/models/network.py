"""The one-layer recurrent networks that `train` makes."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, one_hot

from actstore.ingest.models.recurrent import GATES, step_editor
from actstore.ingest.models.taps import Tap


class Peephole(nn.Module):
    """An LSTM whose gates also see the cell. Its weights are in torch's order: i, f, g, o.

    With diagonal peepholes, i and f see the same unit's last c, and o its new c. With `full`
    ones, all four see all of the last c.
    """

    def __init__(self, inputs: int, units: int, full: bool) -> None:
        super().__init__()

        def drawn(*shape: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(shape).uniform_(-(units**-0.5), units**-0.5))

        self.weight_ih, self.weight_hh = drawn(4 * units, inputs), drawn(4 * units, units)
        self.bias = drawn(4 * units)
        # They start closed: c grows with the sentence, and would saturate every gate.
        self.weight_ch = nn.Parameter(torch.zeros((4 * units, units) if full else (3, 1, units)))
        self.gates = nn.ModuleDict({name: nn.Identity() for name in GATES["LSTM"]})  # to tap

    def forward(self, x: Tensor) -> tuple[Tensor, None]:
        is_full = self.weight_ch.ndim == 2
        recurrent = torch.cat([self.weight_hh, self.weight_ch], 1) if is_full else self.weight_hh
        h = c = x.new_zeros(x.shape[1], self.weight_hh.shape[1])
        steps, editor = [], step_editor(self)
        for step, from_input in enumerate(linear(x, self.weight_ih, self.bias).unbind()):
            edit = functools.partial(editor, step)
            state = torch.cat([h, c], 1) if is_full else h
            i, f, g, o = torch.addmm(from_input, state, recurrent.T).chunk(4, dim=1)
            if not is_full:
                i, f = i + self.weight_ch[0] * c, f + self.weight_ch[1] * c
            i, f, g = edit("i", i.sigmoid()), edit("f", f.sigmoid()), edit("g", g.tanh())
            u = edit("u", i * g)
            c = edit("c", f * c + u)
            o = edit("o", (o if is_full else o + self.weight_ch[2] * c).sigmoid())
            h = edit("h", o * c.tanh())
            steps.append({"h": h, "c": c, "u": u, "f": f, "i": i, "o": o, "g": g})
        names = ["h"] if self.training else self.gates
        shown = {name: self.gates[name](torch.stack([s[name] for s in steps])) for name in names}
        return shown["h"], None


CELLS: dict[str, Callable[[int, int], nn.Module]] = {
    "lstm": nn.LSTM,
    "gru": nn.GRU,
    "elman": nn.RNN,
    "peephole": lambda inputs, units: Peephole(inputs, units, full=False),
    "peephole-full": lambda inputs, units: Peephole(inputs, units, full=True),
}


class Network(nn.Module):
    """An embedding (one-hot if 0 wide), a recurrent layer, and a linear layer of `outputs`."""

    def __init__(self, cell: str, symbols: int, embedding: int, units: int, outputs: int) -> None:
        super().__init__()
        self._symbols, self._name = symbols, cell.removesuffix("-full")
        self.embed = nn.Embedding(symbols, embedding) if embedding else None
        recurrent = CELLS[cell](embedding or symbols, units)
        self.add_module(self._name, recurrent)
        self.output = nn.Linear(units, outputs)

    @torch.no_grad()
    def adjust(self, embedding_scale: float, memory: int, input_bias: float) -> None:
        """Scale the embedding, and bias the gates to keep the state for 1 to `memory` steps.

        From torch's default they forget within a few, and take many times longer to learn to count.
        """
        if self.embed:
            self.embed.weight.mul_(embedding_scale)
        if self._name == "elman":
            return
        units, named = self.output.in_features, self.get_submodule(self._name).named_parameters()
        first, *others = (weight for name, weight in named if "bias" in name)
        first[:units] += input_bias
        first[units : 2 * units] = torch.empty(units).uniform_(1, memory).log()
        for bias in others:
            bias[units : 2 * units] = 0

    def taps(self) -> dict[str, Tap]:
        recurrent = self.get_submodule(self._name)
        if isinstance(recurrent, nn.RNNBase):
            return {gate: Tap(self._name, (0, gate)) for gate in GATES[recurrent.mode]}
        return {gate: Tap(f"{self._name}.gates.{gate}") for gate in GATES["LSTM"]}

    def states(self, ids: Tensor) -> Tensor:
        """h [time, batch, unit] for ids [time, batch]."""
        x = self.embed(ids) if self.embed else one_hot(ids, self._symbols).to(self.output.weight)
        return self.get_submodule(self._name)(x)[0]

    def forward(self, ids: Tensor) -> Tensor:
        return self.output(self.states(ids))
