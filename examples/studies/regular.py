"""a(c|d)*e and b(c|d)*f are grammatical; a(c|d)*f and b(c|d)*e are not."""

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from studies import judges

UNITS = {"Elman": 10, "LSTM": 4}
TEST_LENGTHS = [50, 100, 300, 1000, 3000, 10_000]
PAPER = {"Elman": ("1.0", "1.0"), "LSTM": ("0.8", "about 0.5")}


def strings(lengths, split, rng):
    """All four pairs of ends in turn, so that the classes are balanced."""
    for number, length in enumerate(lengths):
        first, last = ("ae", "af", "bf", "be")[number % 4]
        tokens = [first, *rng.choice(["c", "d"], length - 2).tolist(), last]
        yield {"tokens": tokens, "grammatical": number % 2 == 0, "split": split}


def study(folder, seed, quick):
    rng, lengths = np.random.default_rng(seed), [50] if quick else TEST_LENGTHS
    records = [
        *strings(rng.integers(2, 16, 1000), "train", rng),
        *strings(rng.integers(16, 31, 200), "dev", rng),
        *strings(np.repeat(lengths, 20), "test", rng),
    ]
    options = {"steps": 10 if quick else 3000, "batch_tokens": 256, "learning_rate": 0.01}
    ds, verdicts, notes = judges.train(
        pd.DataFrame(records), folder / "regular", UNITS, seed=seed, validate_every=50, **options
    )
    train, test = (verdicts[verdicts.split == split] for split in ("train", "test"))
    judges.plot_lengths(test, folder / "regular-lengths.png", "log")
    for name, (on_train, on_test) in PAPER.items():
        longest = test[test.length == lengths[-1]]
        yield f"Regular, {name}: parameters", "", notes[name]["parameters"], np.nan
        yield f"Regular, {name}: training accuracy", on_train, *judges.accuracy(train, name)
        yield f"Regular, {name}: accuracy from length 50", on_test, *judges.accuracy(test, name)
        yield (
            f"Regular, {name}: accuracy at length {lengths[-1]:,}",
            on_test,
            *judges.accuracy(longest, name),
        )
        yield the_bit(ds, name, folder)


def the_bit(ds, name, folder):
    """Which unit remembers the first symbol among the distractors, and does it in long strings?"""
    layer = f"{name}_{'h' if name == 'Elman' else 'c'}"
    began_with_a = "first(word) OVER (PARTITION BY sentence_id ORDER BY position) = 'a'"
    distractors, scores = "word IN ('c', 'd')", []
    for ranked in (f"untrained_{layer}", layer):
        # Many units tie for AUROC on short strings, so r chooses.
        best = ds.rank(
            ranked, began_with_a, method="pearson", where=f"{distractors} AND split = 'dev'"
        )
        unit, r = best.to_pandas().loc[0, ["unit", "score"]]
        found = ds.sql(f"""
            SELECT * FROM (SELECT {began_with_a} AS a, {ranked}[{int(unit)}] AS x, word FROM tokens
                           WHERE split = 'test')
            WHERE {distractors}""").to_pandas()
        scores.insert(0, roc_auc_score(found.a, np.sign(r) * found.x))
    shown = "sentence_id IN (SELECT sentence_id FROM tokens WHERE split = 'test' AND position = 0)"
    ds.trace(f"{layer}[{int(unit)}]", where=shown, sentences=20).plot(
        folder / f"regular-{layer}.png"
    )
    return f"Regular, {name}: AUROC of one unit for the first symbol", "", *scores
