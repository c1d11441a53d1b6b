"""Which layer of distilgpt2 best encodes part of speech, and which the depth of verb phrases?

Usage: python examples/best_layer.py TREEBANK [FOLDER]

The treebank is any in Penn's format, such as the one that `actstore fetch gum` downloads.
"""

import sys
from pathlib import Path

import actstore

MODEL, LAYERS = "distilbert/distilgpt2", ["embed", "block*"]
SHOWN = ["layer", "dev", "test", "low", "high", "untrained", "word", "majority", "best"]

folder = Path(sys.argv[2] if len(sys.argv) > 2 else "best-layer")
ds = actstore.from_corpus(sys.argv[1], folder / "run.acts", overwrite=True)
# With a start token, GPT-2's huge first position falls on no word.
ds.capture(MODEL, LAYERS, bos=True)
ds.capture(MODEL, LAYERS, bos=True, untrained=True, prefix="untrained")

for target, alpha in {"pos": 100, "depth_vp": 1000}.items():
    probe = ds.probe(LAYERS, target, alpha=alpha)
    baseline = ds.probe("untrained_*", target, alpha=alpha)
    table = probe.to_pandas().assign(untrained=baseline.to_pandas().test)
    print(f"\n{target} ({table.metric[0]})", table[SHOWN].round(3).to_string(index=False), sep="\n")
    probe.plot(folder / f"{target}.png")
