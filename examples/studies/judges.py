"""Training networks to judge sequences, and reading their verdicts."""

import json

import pandas as pd
from matplotlib.figure import Figure

import actstore

CELLS = {"Elman": "elman", "LSTM": "peephole"}
COLOURS = {"Elman": "#0072B2", "LSTM": "#D55E00", "naive Bayes": "#666666"}

# A network's verdict is its prediction after a sequence's last symbol.
VERDICTS = """
    SELECT s.*, last_token - first_token + 1 AS length, {right}
    FROM sentences s JOIN tokens t ON t.token_id = s.last_token ORDER BY s.sentence_id"""


def train(records, stem, units, **options):
    """A store with both networks' states, and a table of which verdicts are right."""
    corpus = stem.with_suffix(".jsonl")
    records.to_json(corpus, orient="records", lines=True)
    ds, notes = actstore.from_corpus(corpus, stem.with_suffix(".acts"), overwrite=True), {}
    for name, cell in CELLS.items():
        shape = {"cell": cell, "units": units[name], "embedding": 0, "label": "grammatical"}
        model = actstore.train(corpus, f"{stem}-{cell}.model", **shape, **options)
        notes[name] = json.loads((model / "config.json").read_text())["training"]
        for prefix in (name, f"untrained_{name}"):
            blank = {"untrained": prefix != name, "seed": options["seed"]}
            ds.capture(
                model, "h" if cell == "elman" else "c", prefix=prefix, prediction=True, **blank
            )
    names = [prefix + name for name in CELLS for prefix in ("", "untrained_")]
    right = ", ".join(f"{name}_prediction = grammatical AS {name}" for name in names)
    plot_learning(notes, f"{stem}-learning.png")
    return ds, ds.sql(VERDICTS.format(right=right)).to_pandas(), notes


def accuracy(verdicts, name):
    """Of the trained and the untrained network."""
    return verdicts[name].mean(), verdicts[f"untrained_{name}"].mean()


def plot_learning(notes, path):
    figure = Figure(figsize=(6.5, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, training in notes.items():
        history = pd.DataFrame(training["history"]).set_index("step")
        for split, dashes in ("train", "-"), ("dev", "--"):
            errors = 1 - history[f"{split}_accuracy"]
            axes.plot(errors, dashes, color=COLOURS[name], label=f"{name}, {split}")
    axes.set(xlabel="step", ylabel="share misclassified")
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def plot_lengths(verdicts, path, scale="linear"):
    figure = Figure(figsize=(6.5, 3.6), layout="constrained")
    axes = figure.subplots()
    for name in filter(verdicts.__contains__, COLOURS):
        axes.plot(verdicts.groupby("length")[name].mean(), "o-", color=COLOURS[name], label=name)
    axes.axhline(0.5, color="black", linestyle=":", label="chance")
    axes.set(xlabel="length", ylabel="accuracy", xscale=scale)
    if scale == "linear":
        axes.locator_params(axis="x", integer=True)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)
