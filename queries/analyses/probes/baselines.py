"""The test scores of guessing without the layer: from nothing, or from the word."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from actstore.common.arrays import Array
from actstore.queries.analyses.classes import commonest
from actstore.queries.analyses.probes import metrics
from actstore.queries.analyses.probes.metrics import Metric
from actstore.queries.analyses.probes.roc import Curve
from actstore.queries.analyses.probes.splits import TEST, TRAIN
from actstore.queries.analyses.probes.task import Task
from actstore.queries.analyses.resampling import FOLDS
from actstore.queries.analyses.tally import totals
from actstore.queries.selection.labels import decoded, places
from actstore.queries.selection.tokens import Block


def baselines(task: Task, centre: float | Array, metric: Metric) -> dict[str, float]:
    """The test scores of guessing the commonest class, or the mean, of the training tokens: of
    all (`majority`), or of those with the same `word`. A new word gets the guess for all."""
    has_words, has_classes = "word" in task.tokens.names, task.labels is not None

    def terms(block: Block) -> pa.Table:
        parts, y = task.split(block), task.target(block)
        train, test = parts == TRAIN, parts == TEST
        columns = {"train": train.astype(float), "test": test.astype(float)}
        if has_classes:
            columns["y"] = y
        else:
            y = y - centre
            columns |= {"train_y": train * y, "test_y": test * y, "test_yy": test * y * y}
        word = decoded(block.values["word"]) if has_words else np.zeros(len(y), np.int8)
        return pa.table({"word": word, **columns})

    def score(keys: Array) -> float:
        if metric.is_ranked:
            return metrics.of_curves(metric, _curves(metric, keys, **columns), np.ones(FOLDS)).value
        of_sums = metrics.of_guesses if has_classes else metrics.of_numbers
        sums = (_class_terms if has_classes else _number_terms)(keys, **columns)
        return of_sums(metric.name, sums[None]).value

    found = totals(map(terms, task.tokens), ["word", "y"] if has_classes else ["word"])
    words = places(found["word"], found["word"].unique())
    columns = {name: np.asarray(found[name]) for name in found.column_names[1:]}
    return {"majority": score(np.zeros_like(words)), "word": score(words) if has_words else np.nan}


def _class_terms(keys: Array, y: Array, train: Array, test: Array) -> Array:
    width = y.max() + 1
    pairs, place = np.unique(keys * width + y, return_inverse=True)
    counts = np.bincount(place, train)
    guesses = commonest(*np.divmod(pairs[counts > 0], width), counts[counts > 0], keys.max() + 1)
    guesses[guesses < 0] = np.bincount(y, train).argmax()
    return metrics.class_terms(guesses[keys], y, width, test)


def _curves(metric: Metric, keys: Array, y: Array, train: Array, test: Array) -> Iterator[Curve]:
    """A token's score for a class is the share of that class among its key's training tokens."""
    seen = np.bincount(keys, train)
    for code in [y[train > 0].max()] if metric.name == "recall" else np.unique(y[test > 0]):
        is_true = y == code
        hits = np.bincount(keys, train * is_true)
        shares = np.where(seen > 0, hits / np.maximum(seen, 1), hits.sum() / seen.sum())
        yield Curve(shares[keys], test * is_true, test * ~is_true, np.zeros_like(keys))


def _number_terms(keys: Array, **sums: Array) -> Array:
    """The targets are less their mean in training."""
    g = (np.bincount(keys, sums["train_y"]) / np.maximum(np.bincount(keys, sums["train"]), 1))[keys]
    test, y = sums["test"], sums["test_y"]
    yy, gg, gy = sums["test_yy"].sum(), test @ g**2, g @ y
    return np.array([test.sum(), max(yy - 2 * gy + gg, 0), y.sum(), yy, test @ g, gg, gy])
