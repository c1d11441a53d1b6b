"""Grammatical sequences of tags, against those in which one tag was changed."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import BernoulliNB

import actstore
from studies import judges, susanne

UNITS = {"Elman": 23, "LSTM": 7}
LONGEST = 14
TRAINING = 6000  # of each class
PER_LENGTH = 500
PAPER = {
    "Elman": ("0.98", "0.78", "no better than naive Bayes"),
    "LSTM": ("less than Elman", "0.77", "no better than naive Bayes"),
    "naive Bayes": ("less than Elman", "", "about 0.5"),
    "seen bigrams only": ("", "", ""),
}

# Does a sequence have two tags in a row, or a first or last, that no grammatical training one has?
UNSEEN = """
    WITH steps AS (
      SELECT sentence_id, t.split, grammatical,
             [[lag(word, 1, '') OVER w, word], [word, lead(word, 1, '') OVER w]] AS pairs
      FROM tokens t JOIN sentences USING (sentence_id)
      WINDOW w AS (PARTITION BY sentence_id ORDER BY position)
    ), pairs AS (SELECT *, unnest(pairs) AS pair FROM steps)
    SELECT bool_or(pair NOT IN (SELECT pair FROM pairs WHERE split = 'train' AND grammatical))
    FROM pairs GROUP BY sentence_id ORDER BY sentence_id"""


def sequences(reference, plain, seed, quick):
    """Balanced classes, each sequence in one split: lengths 2 to 4 train, and 5 is halved."""
    short = [tags for tags in plain if len(tags) <= (7 if quick else LONGEST)]
    every = actstore.substitutions(short, reference=reference).to_pandas()
    length = every.tokens.map(len)
    every["split"] = np.select(
        [length < 5, (length == 5) & (every.origin % 2 == 0)], ["train", "dev"], "test"
    )
    parts = []
    for (split, _), part in every.groupby(["split", np.maximum(length, 4)]):
        by_class = part.groupby("grammatical")
        classes = [rows.sample(frac=1, random_state=seed) for _, rows in by_class]
        if split == "train":  # grammatical sequences are few, and are repeated
            size = min(TRAINING, len(classes[0]))
        else:
            size = min(PER_LENGTH, *map(len, classes))
        parts += [rows.iloc[np.arange(size) % len(rows)] for rows in classes]
    return pd.concat(parts, ignore_index=True)[["tokens", "grammatical", "split"]]


def false_alarms(reference):
    """The share of real trigrams that occur once. The rule would reject each, were it new."""
    counts = Counter(
        gram for tags in reference for gram in zip(["", *tags], tags, [*tags[1:], ""], strict=False)
    )
    return sum(count == 1 for count in counts.values()) / counts.total()


def naive_bayes(records):
    """Its verdicts, with the smoothing that is best on dev."""
    bigrams = CountVectorizer(analyzer=lambda tags: list(pairwise(["", *tags, ""])), binary=True)
    train, dev = ((records.split == split).to_numpy() for split in ("train", "dev"))
    x, y = bigrams.fit(records.tokens[train]).transform(records.tokens), records.grammatical
    models = [
        BernoulliNB(alpha=alpha).fit(x[train], y[train]) for alpha in np.geomspace(1, 1e-4, 5)
    ]
    return max(models, key=lambda model: model.score(x[dev], y[dev])).predict(x)


def unseen_patterns(long, name):
    """Longer sequences have more unseen bigrams, so each length counts alike on both sides."""
    by_length = long.groupby(["length", "unseen"])[name].mean().unstack().dropna()
    for claim, unseen in ("with", True), ("without", False):
        accepted = by_length[unseen].mean() if unseen in by_length else np.nan
        yield f"long grammatical sequences accepted, {claim} an unseen bigram", accepted
    yield "share with an unseen bigram, of those wrongly rejected", long.unseen[~long[name]].mean()


def study(path, folder, seed, quick):
    reference, plain = susanne.declaratives(path, folder / "susanne.acts")
    records = sequences(reference, plain, seed, quick)
    options = {"steps": 10 if quick else 6000, "batch_tokens": 256, "learning_rate": 0.01}
    ds, verdicts, notes = judges.train(
        records, folder / "english", UNITS, seed=seed, validate_every=50, patience=60, **options
    )
    is_train = records.split == "train"
    verdicts["unseen"] = ds.sql(UNSEEN).to_arrow()[0].to_numpy()
    verdicts["naive Bayes"] = naive_bayes(records) == records.grammatical
    verdicts["seen bigrams only"] = ~verdicts.unseen == records.grammatical
    verdicts[["untrained_naive Bayes", "untrained_seen bigrams only"]] = np.nan
    judges.plot_lengths(
        verdicts[verdicts.split != "dev"].assign(length=lambda v: v.length.clip(4)),
        folder / "english-lengths.png",
    )

    yield (
        "English: real sentences of length 2 to 4, distinct",
        "",
        len({tuple(t) for t in plain if len(t) < 5}),
        np.nan,
    )
    yield (
        "English: training sequences, distinct",
        "12,000",
        records.tokens[is_train].map(tuple).nunique(),
        np.nan,
    )
    yield (
        "English: share of real trigrams that the rule would reject",
        "",
        false_alarms(reference),
        np.nan,
    )
    test = verdicts[verdicts.split == "test"]
    parts = {
        "training accuracy": verdicts[is_train],
        "accuracy at length 5": test[test.length == 5],
        "accuracy from length 6": test[test.length > 5],
    }
    long = test[test.grammatical & (test.length > 5)]
    for name, paper in PAPER.items():
        if name in notes:
            yield f"English, {name}: parameters", "", notes[name]["parameters"], np.nan
        for (claim, rows), theirs in zip(parts.items(), paper, strict=True):
            yield f"English, {name}: {claim}", theirs, *judges.accuracy(rows, name)
        if name in notes:
            both = (unseen_patterns(long, layer) for layer in (name, f"untrained_{name}"))
            for (claim, ours), (_, untrained) in zip(*both, strict=True):
                yield f"English, {name}: {claim}", "", ours, untrained
    yield (
        "English: share of long grammatical sequences with an unseen bigram",
        "",
        long.unseen.mean(),
        np.nan,
    )
