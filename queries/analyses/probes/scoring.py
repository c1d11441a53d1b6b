"""How well fits and baselines do on held-out tokens."""

import functools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from actstore.common.arrays import Array
from actstore.queries.analyses.classes import add_up, commonest
from actstore.queries.analyses.probes.fit import Fit
from actstore.queries.analyses.probes.likelihood import predicted
from actstore.queries.analyses.probes.splits import TEST, TRAIN
from actstore.queries.analyses.probes.task import Task
from actstore.queries.analyses.resampling import FOLDS, interval, leaving_out
from actstore.queries.analyses.tally import totals
from actstore.queries.data import Data, require_some
from actstore.queries.engine.row_job import Arrays, RowJob, Units
from actstore.queries.selection.labels import decoded, places
from actstore.queries.selection.rows import Rows, SelectedRows
from actstore.queries.selection.tokens import Block, Tokens


def class_counts(data: Data, source: Units, rows: Rows, size: int) -> Array:
    """How many of the rows that lack no value are in each of `size` groups."""
    data.run(job := RowJob([source], rows, functools.partial(_counts, size)))
    require_some([source], job.used, rows.size)
    return job.results[0]


def _counts(size: int, block: Array, selected: SelectedRows) -> Arrays:
    return (np.bincount(selected.groups, minlength=size),)


def held_out(
    data: Data, source: Units, rows: Rows, fits: Sequence[Fit], centre: float | Array
) -> Array:
    """Sums [dev or test, fold, fit, item] for `scores`. The groups of `rows` are those first two.

    `centre` is the mean target in training, or for classes the target that each stands for.
    """
    weights = np.array([fit.weights for fit in fits])
    intercepts = np.array([fit.intercept for fit in fits])
    job = RowJob([source], rows, functools.partial(_step, weights, intercepts, centre))
    data.run(job)
    return job.results[0].reshape(2, FOLDS, len(fits), -1)


def _step(
    weights: Array, intercepts: Array, centre: float | Array, block: Array, selected: SelectedRows
) -> Arrays:
    outputs = block @ weights.reshape(-1, block.shape[1]).T
    outputs = outputs.reshape(len(block), *intercepts.shape) + intercepts
    if isinstance(centre, np.ndarray):
        items = _items(centre[predicted(outputs).astype(np.int64)], selected.targets, None)
    else:
        items = _items(outputs[:, :, 0], selected.targets, centre)
    flat = items.reshape(len(items), items.shape[1] * items.shape[2])
    return (add_up(flat, selected.groups, 2 * FOLDS),)


def _items(guesses: Array, y: Array, centre: float | None) -> Array:
    """The terms [row, fit, item] whose sums `scores` takes."""
    y = y[:, None]
    if centre is None:
        return np.stack(np.broadcast_arrays(1.0, guesses == y), axis=2)
    g, y = guesses - centre, y - centre
    return np.stack(np.broadcast_arrays(1.0, (g - y) ** 2, y, y * y, g, g * g, g * y), axis=2)


def scores(sums: Array) -> dict[str, Array]:
    """Accuracy or R squared, its interval, and for numbers r, from sums [fold, fit, item]."""
    n, *items = np.moveaxis(leaving_out(sums), 2, 0)
    more = {}
    with np.errstate(divide="ignore", invalid="ignore"):
        if len(items) == 1:
            score, least = items[0] / n, 0.0
        else:
            errors, y, yy, g, gg, gy = items
            yy, gg = (
                np.where(s - t * t / n > 1e-12 * s, s - t * t / n, np.nan)
                for t, s in ((y, yy), (g, gg))
            )
            score, least = 1 - errors / yy, -np.inf
            r = np.clip((gy - g * y / n) / np.sqrt(yy) / np.sqrt(gg), -1, 1)
            more["r"] = np.where(gg > 1e-20 * yy, r, np.nan)[0]
    low, high = np.clip(interval(score, sums[:, :, 0]), least, 1)
    return {"score": score[0], "low": low, "high": high, **more}


def baselines(task: Task, tokens: Tokens, centre: float | None) -> dict[str, float]:
    """The test scores of guessing the commonest class, or the mean, of the training tokens: of
    all (`majority`), or of those with the same `word`. A new word gets the guess for all."""
    has_words = "word" in tokens.names

    def terms(block: Block) -> pa.Table:
        parts, y = task.split(block), task.target(block)
        train, test = parts == TRAIN, parts == TEST
        columns = {"train": train.astype(float), "test": test.astype(float)}
        if centre is None:
            columns["y"] = y
        else:
            y = y - centre
            columns |= {"train_y": train * y, "test_y": test * y, "test_yy": test * y * y}
        word = decoded(block.values["word"]) if has_words else np.zeros(len(y), np.int8)
        return pa.table({"word": word, **columns})

    sums = totals(map(terms, tokens), ["word"] if centre is not None else ["word", "y"])
    words = places(sums["word"], sums["word"].unique())
    columns = {name: np.asarray(sums[name]) for name in sums.column_names[1:]}
    score = _class_baseline if centre is None else _mean_baseline
    by_word = score(words, **columns) if has_words else np.nan
    return {"majority": score(np.zeros_like(words), **columns), "word": by_word}


def _class_baseline(keys: Array, y: Array, train: Array, test: Array) -> float:
    width = y.max() + 1
    pairs, place = np.unique(keys * width + y, return_inverse=True)
    counts = np.bincount(place, train)
    guesses = commonest(*np.divmod(pairs[counts > 0], width), counts[counts > 0], keys.max() + 1)
    guesses[guesses < 0] = np.bincount(y, train).argmax()
    return _score(test.sum(), test @ (guesses[keys] == y))


def _mean_baseline(
    keys: Array, train: Array, test: Array, train_y: Array, test_y: Array, test_yy: Array
) -> float:
    """The targets are less their mean in training."""
    g = (np.bincount(keys, train_y) / np.maximum(np.bincount(keys, train), 1))[keys]
    yy, gg, gy = test_yy.sum(), test @ g**2, g @ test_y
    return _score(test.sum(), max(yy - 2 * gy + gg, 0), test_y.sum(), yy, test @ g, gg, gy)


def _score(*sums: float | Array) -> float:
    return float(scores(np.array([[sums]], np.float64))["score"][0])
