"""Reading a store and running a trained network without actstore, for reference."""

import json

import numpy as np
import pandas as pd
import safetensors.numpy
import zarr
from scipy.special import expit

START, UNKNOWN, FIRST_SYMBOL = 0, 2, 3


class PlainStore:
    """`tokens` and `sentences` are frames, and `store[name]` is a layer [token, unit]."""

    def __init__(self, path):
        self._path, self._manifest = path, json.loads((path / "manifest.json").read_text())
        tables = self._manifest["tables"]
        self.tokens, self.sentences = (self._table(n, tables[n]) for n in ("tokens", "sentences"))
        for added in self._manifest["columns"]:
            self.tokens[added["names"]] = self._table(
                added["folder"], added["parts"], added["names"]
            )

    def _table(self, folder, parts, columns=None):
        paths = [self._path / "tables" / folder / part["file"] for part in parts]
        return pd.concat([pd.read_parquet(p, columns=columns) for p in paths], ignore_index=True)

    def __getitem__(self, name):
        folder = self._path / "layers.zarr" / self._manifest["layers"][name]["folder"]
        return zarr.open_array(folder, mode="r")[:].astype(float)


class PlainNetwork:
    """A folder of `actstore train` with an LSTM, a peephole LSTM or an Elman network."""

    def __init__(self, folder):
        self.config = json.loads((folder / "config.json").read_text())
        weights = safetensors.numpy.load_file(folder / "model.safetensors")
        prefix = f"{self.config['cell']}."
        self.weights = {
            name.removeprefix(prefix).removesuffix("_l0"): values.astype(float)
            for name, values in weights.items()
        }
        self._ids = {symbol: n for n, symbol in enumerate(self.config["symbols"], FIRST_SYMBOL)}

    def run(self, symbols):
        """h, c, u and the output's logits after each symbol, each as [symbol, unit]."""
        weights, steps = self.weights, []
        embedding = weights.get("embed.weight", np.eye(weights["weight_ih"].shape[1]))
        bias = sum(values for name, values in weights.items() if name.startswith("bias"))
        h = c = u = np.zeros(self.config["units"])
        peepholes = weights.get("weight_ch", np.zeros((3, 1, len(h))))[:, 0]
        for id in [START, *(self._ids.get(symbol, UNKNOWN) for symbol in symbols)]:
            total = weights["weight_ih"] @ embedding[id] + weights["weight_hh"] @ h + bias
            if self.config["cell"] == "elman":
                h = np.tanh(total)
            else:
                i, f, g, o = total.reshape(4, -1)
                u = expit(i + peepholes[0] * c) * np.tanh(g)
                c = expit(f + peepholes[1] * c) * c + u
                h = expit(o + peepholes[2] * c) * np.tanh(c)
            logits = weights["output.weight"] @ h + weights["output.bias"]
            steps.append({"h": h, "c": c, "u": u, "logits": logits})
        return {name: np.array([step[name] for step in steps[1:]]) for name in steps[0]}


def correlations(values, target):
    """Pearson's r of each unit with the target."""
    return np.corrcoef(values.T, np.asarray(target, float))[-1, :-1]
