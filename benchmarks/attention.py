"""Capturing attention against a bare forward pass, and finding the best head for each relation.

Usage: python benchmarks/attention.py TREEBANK.conllu [--store PATH] [--model NAME] [--only PART]

The queries need all of the treebank. With --store, that capture is kept there and used again.
"""

import argparse
import tempfile
import warnings
from functools import partial
from pathlib import Path
from statistics import median

from measuring import Process, in_turns, seconds, show, target

import actstore

BEST_OF = "QUALIFY row_number() OVER (PARTITION BY deprel ORDER BY score DESC) = 1 ORDER BY deprel"
QUERIES = {
    "weight on the syntactic head": f"""
        SELECT deprel, layer, unit, avg(value) AS score FROM attention WHERE key_id = head
        GROUP BY deprel, layer, unit {BEST_OF}""",
    "most attended word": f"""
        WITH best AS (
            SELECT token_id, deprel, head, layer, unit, arg_max(key_id, value) AS attended
            FROM attention WHERE key_id <> token_id GROUP BY ALL
        )
        SELECT deprel, layer, unit, avg((attended = head)::INT) AS score FROM best
        GROUP BY deprel, layer, unit {BEST_OF}""",
}


class Queries:
    def __init__(self, path):
        self._dataset = actstore.open(path)

    def answer(self, name):
        return self._dataset.sql(QUERIES[name]).to_pandas()


def query_speed(corpus, name, path):
    if not path.exists():
        actstore.from_corpus(corpus, path, model=name, attention="block*")
    blocks = actstore.open(path).info()["attention"].values()
    weights = sum(block["pairs"] * block["heads"] for block in blocks)
    size = sum(block["bytes"] for block in blocks)
    print(f"{weights:,} weights of {sum(b['heads'] for b in blocks)} heads, {size / 1e6:,.0f} MB")
    with Process(Queries, path) as process:
        runners = {query: partial(process.run, "answer", query) for query in QUERIES}
        show("The first time in a process", in_turns(runners, 1))
        show("The best head for each relation", runs := in_turns(runners, 5))
    for query, run in runs.items():
        target(f"{query}, seconds", run.seconds, 2)
        target(f"{query}, GB", run.peak / 1e9, 1.5)
        print(run.answer[run.answer.deprel.isin(["obj", "det"])].to_string(index=False))


def capture_speed(corpus, name, folder, sentences, rounds):
    import transformers
    from capture import batched, best_budget, prepared

    where = f"sentence_id < {sentences}"
    model, tokenizer, dataset, texts = prepared(
        transformers.AutoModel, name, corpus, folder / "some", where
    )
    kernel = model.config._attn_implementation
    eager = transformers.AutoModel.from_pretrained(name, attn_implementation="eager")
    bare = partial(eager, output_attentions=True)
    budget = best_budget(bare, tokenizer, texts, 40)
    print(f"\n{len(dataset):,} words; the bare pass has batches of {budget} pieces")
    theirs, ours = [], []
    for number in range(rounds):
        theirs.append(seconds(batched, bare, tokenizer, texts, budget))
        options = {"tokenizer": tokenizer, "prefix": f"r{number}", "progress": False}
        ours.append(seconds(dataset.capture, model, attention="block*", **options))
        print(f"bare {theirs[-1]:.1f} s, capture of a model loaded with {kernel} {ours[-1]:.1f} s")
    target("capture's time over the bare pass's", median(ours) / median(theirs), 1 / 0.8)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--store", type=Path)
    parser.add_argument("--model", default="google-bert/bert-base-uncased")
    parser.add_argument("--sentences", type=int, default=400, help="to time the capture on")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--only", choices=["capture", "queries"])
    given = parser.parse_args()
    warnings.simplefilter("ignore", actstore.ActstoreWarning)
    with tempfile.TemporaryDirectory() as folder:
        if given.only != "capture":
            query_speed(given.corpus, given.model, given.store or Path(folder, "all"))
        if given.only != "queries":
            capture_speed(given.corpus, given.model, Path(folder), given.sentences, given.rounds)


if __name__ == "__main__":
    main()
