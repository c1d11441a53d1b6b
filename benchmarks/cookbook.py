"""The time and peak memory of each cookbook query, on a store much larger than its memory.

The metadata is the demo's synthetic treebank, and the three layers are random.
"""

import argparse
import re
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from measuring import Process

import actstore
from actstore._demo.grammar import generate

PAGE = Path(__file__).parents[1] / "docs" / "cookbook.md"
LAYERS = ("c", "u", "untrained_c")


class Asking:
    def __init__(self, path: Path) -> None:
        self.ds = actstore.open(path)

    def ask(self, query: str) -> None:
        self.ds.sql(query).to_arrow()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sentences", type=int, default=150_000)
    parser.add_argument("--units", type=int, default=256)
    parser.add_argument("--store", type=Path, help="keep the store here, and use it if it exists")
    options = parser.parse_args()
    queries = re.findall(r"(?ms)^```sql\n(.*?)^```", PAGE.read_text())
    with tempfile.TemporaryDirectory() as folder:
        path = options.store or Path(folder, "big.acts")
        if not path.exists():
            build(Path(folder), path, options.sentences, options.units)
        info = actstore.open(path).info()
        size = sum(layer["bytes"] for layer in info["layers"].values())
        print(
            f"{info['tables']['tokens']['rows']:,} tokens, {size / 1e9:.1f} GB\n\nseconds  peak MB"
        )
        for query in queries:
            with Process(Asking, path) as process:
                seconds, peak, _ = process.run("ask", query)
            print(f"{seconds:7.1f}  {peak / 1e6:7.0f}  {' '.join(query.split())[:80]}", flush=True)


def build(folder: Path, path: Path, sentences: int, units: int) -> None:
    (folder / "trees.mrg").write_text("".join(generate(sentences, seed=0)))
    tables = actstore.from_corpus(folder / "trees.mrg", folder / "tables.acts")
    rng = np.random.default_rng(0)
    with actstore.create(path) as writer:
        writer.append(sentences=tables.sql("FROM sentences"), spans=tables.sql("FROM spans"))
        for batch in tables.sql("FROM tokens").to_arrow().to_batches(16_384):
            values = {name: rng.standard_normal((len(batch), units), np.float32) for name in LAYERS}
            values["u"] = np.tanh(3 * values["u"])
            writer.append(pa.table(batch), values)


if __name__ == "__main__":
    main()
