"""Without its depth counter, does an LSTM lose the closing brackets, and only those?

Usage: python examples/ablate_counter.py TREEBANK [FOLDER]

The network is the study's "Paren" with seed 0. docs/lstm-syntax.md has the results.
"""

import sys
from pathlib import Path

import numpy as np
from lstm_syntax import RUNS, SOME, TRAINING

import actstore

TEST = "split = 'test'"
ENDS = """
    SELECT count(*) FILTER (nesting = 0) AS ends, count(*) FILTER (nesting = 0 AND guess) AS found,
           count(*) FILTER (nesting > 0 AND guess) AS too_early
    FROM (SELECT nesting, {}prediction = '</s>' AS guess FROM tokens WHERE split = 'test')"""

corpus, folder = sys.argv[1], Path(sys.argv[2] if len(sys.argv) > 2 else "ablate-counter")
model = actstore.train(corpus, folder / "paren.model", skip_bad=True, **TRAINING | RUNS["Paren"][0])
stored = {"layers": "c", "prediction": True, "where": f"split <> 'train' AND {SOME}"}
ds = actstore.from_corpus(corpus, folder / "paren.acts", model=model, skip_bad=True, **stored)
counters = ds.rank("c", "nesting", held_out=TEST)
print(counters.to_pandas()[["unit", "score", "held_out_score"]].head())

for to in "mean", "zero":
    changes = ds.ablate(model, counters, k=[1, 3], by="kind", where=TEST, ablate_to=to)
    print(f"\nAblated to {to}", changes, sep="\n")
    changes.plot(folder / f"{to}.png")

# The end of a sentence is no token, so it has no surprisal. The network's guesses show it.
units, rng = counters.to_pandas().unit.to_numpy(), np.random.default_rng(0)
ablations = {"best": units[:1], "best3": units[:3]}
ablations |= {f"random{n}": rng.choice(units[3:], 3, replace=False) for n in range(5)}
print("\nunedited", ds.sql(ENDS.format("")).to_arrow().to_pylist()[0])
for name, some in ablations.items():
    ds.capture(model, [], prediction=True, prefix=name, ablate={"c": some}, ablate_to="mean")
    print(name, some, ds.sql(ENDS.format(f"{name}_")).to_arrow().to_pylist()[0])
