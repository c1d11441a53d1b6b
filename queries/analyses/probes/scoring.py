"""How well fits and baselines do on held-out tokens."""

import functools
from collections.abc import Sequence

import numpy as np

from actstore.common.arrays import Array
from actstore.queries.analyses.classes import add_up, commonest
from actstore.queries.analyses.probes.fit import Fit
from actstore.queries.analyses.probes.likelihood import predicted
from actstore.queries.analyses.resampling import FOLDS, interval, leaving_out, uniform
from actstore.queries.data import Data
from actstore.queries.engine.row_job import Arrays, RowJob, Units
from actstore.queries.selection.rows import SelectedRows


def held_out(
    data: Data, source: Units, selected: SelectedRows, fits: Sequence[Fit], centre: float | None
) -> tuple[Array, Array]:
    """Sums [dev or test, fold, fit, item] for `scores`, and which rows lack no value.

    The groups of `selected` are those first two indices. `centre` is None for classes.
    """
    weights = np.array([fit.weights for fit in fits])
    intercepts = np.array([fit.intercept for fit in fits])
    job = RowJob([source], selected, functools.partial(_step, weights, intercepts, centre))
    data.run(job)
    return job.results[0].reshape(2, FOLDS, len(fits), -1), job.whole


def _step(
    weights: Array, intercepts: Array, centre: float | None, block: Array, selected: SelectedRows
) -> Arrays:
    outputs = block @ weights.reshape(-1, block.shape[1]).T
    outputs = outputs.reshape(len(block), *intercepts.shape) + intercepts
    guesses = predicted(outputs) if centre is None else outputs[:, :, 0]
    items = _items(guesses, selected.targets, centre)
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
    n, *totals = np.moveaxis(leaving_out(sums), 2, 0)
    more = {}
    with np.errstate(divide="ignore", invalid="ignore"):
        if len(totals) == 1:
            score, least = totals[0] / n, 0.0
        else:
            errors, y, yy, g, gg, gy = totals
            yy, gg = (
                np.where(s - t * t / n > 1e-12 * s, s - t * t / n, np.nan)
                for t, s in ((y, yy), (g, gg))
            )
            score, least = 1 - errors / yy, -np.inf
            r = np.clip((gy - g * y / n) / np.sqrt(yy) / np.sqrt(gg), -1, 1)
            more["r"] = np.where(gg > 1e-20 * yy, r, np.nan)[0]
    low, high = np.clip(interval(score, sums[:, :, 0]), least, 1)
    return {"score": score[0], "low": low, "high": high, **more}


def baseline(keys: Array, y: Array, train: Array, test: Array, centre: float | None) -> float:
    """The score of the commonest class, or the mean, of the training tokens with the same key.

    A key that is new gets that of all training tokens.
    """
    seen, known, size = keys[train], y[train], keys.max() + 1
    if centre is None:
        guesses = commonest(seen, known, size)
        guesses[guesses < 0] = np.bincount(known).argmax()
    else:
        counts = np.bincount(seen, minlength=size)
        guesses = centre + np.bincount(seen, known - centre, size) / np.maximum(counts, 1)
    sums = _items(guesses[keys[test], None], y[test], centre).sum(axis=0, keepdims=True)
    return float(scores(sums)["score"][0])


def control_task(words: Array, y: Array, train: Array, seed: int) -> Array:
    """Each word, given as a hash, gets the target of a random training token."""
    pool = np.sort(y[train])
    return pool[(uniform(words, seed) * len(pool)).astype(np.int64)]
