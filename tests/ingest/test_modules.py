"""Users' own torch modules, and the gates of their recurrent layers."""

import itertools

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import actstore
from actstore import ActstoreError, ActstoreWarning
from helpers.models import assert_close, column, layer, store_of

SENTENCES = [list(text) for text in ("abc", "c", "cab", "bbacab", "ca", "aab")]


def tokenize(words):
    return [" abc".index(word) for word in words]


@pytest.fixture
def dataset(tmp_path):
    torch.manual_seed(0)
    return store_of(tmp_path / "s", SENTENCES)


class Net(nn.Module):
    def __init__(self, rnn):
        super().__init__()
        self.embed, self.drop, self.rnn = nn.Embedding(5, 3), nn.Dropout(), rnn

    def forward(self, ids):
        return self.rnn(self.drop(self.embed(ids)))[0]


def textbook(rnn, xs, state=None):
    """{(layer, gate): [time, unit]} by the formulas of torch's manual, one step at a time."""
    found, sides = {}, ["", "_reverse"][: 1 + rnn.bidirectional]
    for number in range(rnn.num_layers):
        halves = []
        for side, suffix in enumerate(sides):
            names = "weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr"
            wi, wh, bi, bh, wr = (getattr(rnn, f"{n}_l{number}{suffix}", 0) for n in names)
            h, c = torch.zeros(rnn.proj_size or rnn.hidden_size), torch.zeros(rnn.hidden_size)
            h, c = [s[number * len(sides) + side] for s in state] if state else (h, c)
            steps = []
            for x in xs.flip(0) if side else xs:
                a, b, gates = wi @ x + bi, wh @ h + bh, {}
                if rnn.mode == "LSTM":
                    i, f, g, o = (a + b).chunk(4)
                    i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
                    c = f * c + i * g
                    h = wr @ (o * c.tanh()) if rnn.proj_size else o * c.tanh()
                    gates = {"i": i, "f": f, "g": g, "o": o, "c": c, "u": i * g}
                elif rnn.mode == "GRU":
                    r, z, _ = (a + b).sigmoid().chunk(3)
                    n = (a.chunk(3)[2] + r * b.chunk(3)[2]).tanh()
                    h, gates = (1 - z) * n + z * h, {"r": r, "z": z, "n": n}
                else:
                    h = (a + b).tanh() if rnn.mode == "RNN_TANH" else (a + b).relu()
                steps.append({"h": h, **gates})
            halves.append(steps[::-1] if side else steps)
        for gate in halves[0][0]:
            parts = [torch.stack([step[gate] for step in half]) for half in halves]
            found[number, gate] = torch.cat(parts, dim=1)
        xs = found[number, "h"]
    return found


def assert_gates(dataset, net, state=None):
    with torch.no_grad():
        passes = [textbook(net.rnn, net.embed(torch.tensor(tokenize(s))), state) for s in SENTENCES]
    for number, gate in passes[0]:
        name = f"rnn_l{number}_{gate}" if net.rnn.num_layers > 1 else f"rnn_{gate}"
        expected = torch.cat([values[number, gate] for values in passes])
        np.testing.assert_allclose(layer(dataset, name), expected, atol=1e-5, err_msg=name)
    assert_close(layer(dataset, "rnn"), layer(dataset, name[:-1] + "h"))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *(
            (kind, {"num_layers": 2, "bidirectional": True, "batch_first": first, "dropout": 0.5})
            for kind, first in itertools.product((nn.LSTM, nn.GRU, nn.RNN), (False, True))
        ),
        (nn.LSTM, {"proj_size": 2, "bias": False}),
        (nn.RNN, {"nonlinearity": "relu", "batch_first": True}),
    ],
)
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_gates_match_the_textbook(dataset, kind, options):
    net = Net(kind(3, 4, **options))
    gates = "rnn.l?.*" if net.rnn.num_layers > 1 else "rnn.*"
    assert_gates(dataset.capture(net, ["rnn", gates], tokenizer=tokenize), net)


def test_packed_input_and_a_learnt_first_state(dataset):
    class Packing(Net):
        def forward(self, ids, lengths):
            x = pack_padded_sequence(self.embed(ids), lengths, True, enforce_sorted=False)
            first = [part[:, None].repeat(1, len(ids), 1) for part in state]
            return pad_packed_sequence(self.rnn(x, hx=first)[0], True)[0]

    net, state = Packing(nn.LSTM(3, 4, bidirectional=True)), list(torch.randn(2, 2, 4))
    with pytest.raises(ActstoreError, match=r"lengths.*forward="):
        dataset.capture(net, "rnn", tokenizer=tokenize)

    def forward(model, ids):
        return model(ids, [ids.shape[1]] * len(ids))

    assert_gates(dataset.capture(net, "rnn,rnn.*", tokenizer=tokenize, forward=forward), net, state)


class Convolution(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.conv = nn.Embedding(5, 3), nn.Conv1d(3, 5, 3, padding=1)
        self.relu, self.pool, self.twice = nn.ReLU(True), nn.AdaptiveMaxPool1d(1), nn.Tanh()
        self.scale = nn.Parameter(torch.full((5, 1), 2.0))

    def forward(self, ids):
        x = self.relu(self.conv(self.embed(ids).transpose(1, 2)))
        return self.twice(self.twice(self.pool(x * self.scale)))


def test_channels_first_several_pieces_and_special_tokens(dataset):
    net, pieces = Convolution(), {"a": [1, 2], "b": [], "c": torch.tensor(3)}
    options = {"bos": 4, "eos": 0, "pool": "mean"}
    dataset.capture(net, "conv", tokenizer=lambda words: [pieces[w] for w in words], **options)
    with torch.no_grad():  # "abc"; the values are those before the ReLU that overwrites them
        x = net.conv(net.embed(torch.tensor([4, 1, 2, 3, 0])).T).T.numpy()
    assert_close(layer(dataset, "conv")[:3], np.stack([x[1:3].mean(0), x[0] * np.nan, x[3]]))
    assert column(dataset, "alignment")[:3] == ["exact", "missing", "exact"]
    assert column(dataset, "conv[0]")[1] is None


def test_positions_along_the_first_axis(dataset):
    class Positions(nn.Module):
        def forward(self, x):
            return x + torch.arange(len(x))[:, None, None]

    net = nn.Sequential(nn.Embedding(5, 3), Positions())
    dataset.capture(net, "*", tokenizer=tokenize)
    moved = layer(dataset, "module_1") - layer(dataset, "module_0")
    np.testing.assert_allclose(
        moved[:, 0], [n for s in SENTENCES for n in range(len(s))], atol=1e-5
    )


def test_surprisal_from_logits(dataset):
    net = Net(nn.GRU(3, 5)).eval()
    dataset.capture(net, [], tokenizer=tokenize, bos=4, surprisal=True)
    expected = -net(torch.tensor([4, 1, 2])).log_softmax(1)[[0, 1, 2], [1, 2, 3]]
    assert column(dataset, "surprisal")[:3] == pytest.approx(expected.tolist(), rel=1e-5)
    with pytest.raises(ActstoreError, match="Surprisal needs"):
        dataset.capture(Net(nn.GRU(3, 5, bidirectional=True)), [], tokenizer=tokenize, surprisal=1)


def test_the_module_is_left_as_it_was(dataset):
    net = Net(nn.LSTM(3, 4))
    net.embed.eval()

    def state():
        hooks = [(m.training, {**m._forward_hooks, **m._forward_pre_hooks}) for m in net.modules()]
        return hooks, [(p.dtype, p.tolist()) for p in net.parameters()]

    before = state()
    dataset.capture(net, "rnn", tokenizer=tokenize)
    dataset.capture(net, "rnn", tokenizer=tokenize, prefix="d", compute_dtype=torch.float64)
    dataset.capture(net, "rnn", tokenizer=tokenize, prefix="u", untrained=True, seed=3)
    assert_close(layer(dataset, "d_rnn"), layer(dataset, "rnn"))
    assert not np.allclose(layer(dataset, "u_rnn"), layer(dataset, "rnn"), atol=0.01)
    with pytest.raises(ActstoreError, match="Unknown layer"):
        dataset.capture(net, "embed,nope", tokenizer=tokenize)
    with pytest.raises(ActstoreError, match=r"failed on .* IndexError"):
        dataset.capture(net, "rnn.c", tokenizer=lambda words: [99] * len(words))
    assert state() == before


def test_mistakes(dataset):
    net = Convolution()
    mistakes = {
        "Name the layers.*embed, conv, relu": {},
        "no vector for each token": {"layers": "pool"},
        "runs more than once": {"layers": "twice"},
        "gave 1 items for 3 words": {"layers": "conv", "tokenizer": lambda words: [1]},
        "KeyError": {"layers": "conv", "tokenizer": lambda words: [{}[w] for w in words]},
        "names no bos token": {"layers": "conv", "bos": True},
    }
    for message, options in mistakes.items():
        with pytest.raises(ActstoreError, match=message):
            dataset.capture(net, **{"tokenizer": tokenize, **options})
    with pytest.warns(ActstoreWarning, match="covers scale"):
        dataset.capture(net, "conv", tokenizer=tokenize, untrained=True)
    with torch.no_grad():
        net.embed.weight[2] = torch.nan
    with pytest.raises(ActstoreError, match="NaN or infinity in embed at token"):
        dataset.capture(net, "embed", tokenizer=tokenize)
    assert actstore.list_layers(net).to_pandas().units.tolist() == [3, 5, 5]


def test_a_module_that_mixes_sentences_is_refused(dataset):
    class Centre(nn.Module):
        def forward(self, x):
            return x - x.mean((0, 1))

    with pytest.raises(ActstoreError, match="change with the other sentences"):
        dataset.capture(nn.Sequential(nn.Embedding(5, 3), Centre()), "1", tokenizer=tokenize)


class Backwards(Net):
    def forward(self, ids):
        return self.rnn(self.embed(ids).flip(0))[0].flip(0)


class Remembering(Net):
    state = None

    def forward(self, ids):
        fits = self.state is not None and self.state.shape[1] == ids.shape[1]
        output, self.state = self.rnn(self.embed(ids), self.state if fits else None)
        return output


class Doubling(nn.GRU):
    def forward(self, x):
        return super().forward(2 * x)


@pytest.mark.parametrize(
    ("kind", "rnn", "message"),
    [
        (Backwards, nn.GRU, "reverse"),
        (Remembering, nn.GRU, "before"),
        (Net, Doubling, "own forward"),
    ],
)
def test_values_that_would_land_on_other_words_are_refused(dataset, kind, rnn, message):
    with pytest.raises(ActstoreError, match=message):
        dataset.capture(kind(rnn(3, 4)), "rnn.z", tokenizer=tokenize)


def test_a_module_that_takes_one_sentence_at_a_time(dataset):
    class Tagger(Net):
        def forward(self, ids):
            return self.rnn(self.embed(ids).view(len(ids), 1, 3))[0].view(len(ids), -1)

    model = Tagger(nn.LSTM(3, 4))
    dataset.capture(model, {"h": "rnn.h"}, tokenizer=tokenize, prediction=True)
    expected = torch.cat([model(torch.tensor(tokenize(words))) for words in SENTENCES]).detach()
    assert_close(layer(dataset, "h"), expected.numpy())
    assert list(column(dataset, "prediction")) == expected.argmax(dim=1).tolist()


def test_outputs_that_are_no_logits_and_weights_that_are_narrow(dataset):
    options = {"layers": [], "tokenizer": tokenize, "surprisal": True}
    with pytest.raises(ActstoreError, match="not the size of its vocabulary"):
        dataset.capture(Net(nn.GRU(3, 4)), **options)
    with pytest.raises(ActstoreError, match="probabilities"):
        dataset.capture(Net(nn.GRU(3, 5)), forward=lambda m, ids: m(ids).softmax(2), **options)
    with pytest.raises(ActstoreError, match="lazy"):
        dataset.capture(Net(nn.LazyLinear(2)), **options)
    with pytest.warns(ActstoreWarning, match="computes in bfloat16"):
        actstore.list_layers(Net(nn.GRU(3, 4)).bfloat16())
