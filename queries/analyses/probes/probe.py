"""Training a probe on each of some layers, and tabulating how it does."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy.special import expit, softmax

from actstore.common.aliases import Names, UnitNumbers
from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError, positive, unknown, warn, whole_number
from actstore.queries.analyses import resampling
from actstore.queries.analyses.classes import MAX_CLASSES, check_count, classes
from actstore.queries.analyses.probes import scoring, splits, unit_choice
from actstore.queries.analyses.probes.fit import PATH_STEPS, Fit, Settings
from actstore.queries.analyses.probes.logistic import classify
from actstore.queries.analyses.probes.regression import regress
from actstore.queries.analyses.probes.splits import DEV, SPLITS, TEST, TRAIN
from actstore.queries.analyses.tables import stacked, table_of
from actstore.queries.data import Data
from actstore.queries.engine.row_job import Units
from actstore.queries.selection.rows import SelectedRows
from actstore.queries.selection.targets import as_numbers, is_number
from actstore.queries.sql.parse.arguments import Expressions, listed

PENALTIES: dict[str, list[str | None]] = {
    "linear": [None],
    "ridge": ["l2"],
    "lasso": ["l1"],
    "logistic": ["l2", "l1"],
}
MAX_ITER = {"lasso": 10_000, "logistic": 300}


class Trained(NamedTuple):
    """One fitted probe, which is one row of the table."""

    source: Units
    fit: Fit
    labels: pa.Array | None

    def predict(self, vectors: Array) -> Array:
        """The predicted number, or the probability of the second class, or of each of more."""
        outputs = vectors @ self.fit.weights.T + self.fit.intercept
        if outputs.shape[1] > 1:
            return softmax(outputs, axis=1)
        return outputs[:, 0] if self.labels is None else expit(outputs[:, 0])


class Probes(NamedTuple):
    table: pa.Table
    target: str
    settings: Settings
    trained: list[Trained]


class _Task(NamedTuple):
    """The tokens that have a target and a split."""

    name: str
    rows: Array
    y: Array  # numbers, or places in `labels`
    labels: pa.Array | None
    parts: Array
    folds: Array
    words: Array | None


class _Outcome(NamedTuple):
    fits: list[Fit]
    labels: pa.Array | None
    columns: dict[str, Any]
    parts: Array  # -1 where the layer lacks a value


def probe(
    data: Data,
    layers: Names,
    target: str,
    model: str | None,
    units: UnitNumbers,
    where: str | None,
    split: str | None,
    group: Expressions,
    word: str | None,
    control_task: bool,
    seed: int,
    settings_for: Callable[[str], Settings],
    k: Any = None,
) -> Probes:
    sources = data.sources(layers, units)
    name, wanted = data.expression(target, "target")
    keys = resampling.group_keys(data, group)
    chosen: dict[Any, str] = {"target": wanted, **keys}
    if split is not None or (not listed(group) and data.has("split")):
        chosen["split"] = data.expression("split" if split is None else split, "split")[1]
    if identity := data.symbol() if word is None else data.expression(word, "word")[1]:
        chosen["word"] = identity
    elif control_task:
        raise ActstoreError("A control task labels words. Say which column has them (word=).")
    tokens = data.select(where, chosen)
    rows, columns = tokens.rows, tokens.values
    hashes = resampling.hashed(columns[key] for key in keys)
    model = model or ("ridge" if is_number(columns["target"]) else "logistic")
    settings = settings_for(model)
    seed = whole_number("seed", seed, 0)
    task, kept = _task(name, rows, columns, hashes, model, seed)
    if split is None and not (task.parts == TEST).any():
        warn("None of the selected tokens is in the test split, so there are no test scores.")
    control = None
    if control_task:
        words = resampling.hashed([columns["word"]])[kept]
        y = scoring.control_task(words, task.y, task.parts == TRAIN, seed)
        control = task._replace(name=f"the control task for {name}", y=y)
    swept = [found for one in sources for found in _sweep(data, one, task, control, settings, k)]
    table = stacked([table for table, _ in swept])
    table = table.append_column("best", [np.arange(len(table)) == best_row(table)])
    if split is None and len(table) > 1 and table["dev"].null_count == len(table):
        warn("There are no dev scores, so `best` goes by training scores and may have overfitted.")
    if stopped := table["converged"].to_pylist().count(False):
        warn(
            f"{stopped} of {len(table)} fits did not converge; see the column `converged`. Raise "
            "max_iter (--max-iter) or alpha, or leave out outlier tokens."
        )
    return Probes(table, name, settings, [row for _, rows in swept for row in rows])


def solver_settings(
    penalty: str | None,
    alpha: Any,
    path: int | None,
    standardise: bool,
    tolerance: float,
    max_iter: int | None,
    model: str,
) -> Settings:
    if model not in PENALTIES:
        raise unknown("model", model, PENALTIES)
    if penalty not in (None, *PENALTIES[model]):
        raise ActstoreError(
            f"The model {model} has no penalty {penalty!r}. Regressions are linear, ridge (l2) and "
            "lasso (l1), and logistic takes l1 or l2."
        )
    penalty = penalty or PENALTIES[model][0]
    if (alpha is not None) + (path is not None) > (penalty is not None):
        raise ActstoreError("Give either `alpha` or `path`, and neither for the model linear.")
    if alpha is not None:
        alphas = sorted({positive("alpha", a) for a in listed(alpha) or [alpha]}, reverse=True)
    else:
        alphas = [0.0] if penalty is None else [1.0] if penalty == "l2" and path is None else []
    return Settings(
        model,
        penalty,
        tuple(alphas),
        PATH_STEPS if path is None else whole_number("path", path, 2, 1000),
        bool(standardise),
        positive("tolerance", tolerance),
        MAX_ITER.get(model, 1) if max_iter is None else whole_number("max_iter", max_iter, 1),
    )


def _task(
    name: str, rows: Array, columns: dict[Any, pa.Array], hashes: Array, model: str, seed: int
) -> tuple[_Task, Array]:
    parts = (
        splits.given(columns["split"], hashes) if "split" in columns else splits.drawn(hashes, seed)
    )
    kept = (parts >= 0) & np.asarray(columns["target"].is_valid())
    if not (kept & (parts == TRAIN)).any():
        raise ActstoreError(
            f"None of the {len(rows):,} selected tokens is in the split 'train' and has a value "
            f"of {name}. Change the filter, or give a split of your own (split=, --split)."
        )
    column, labels = columns["target"].filter(kept), None
    if model == "logistic":
        y, labels = classes(column)
    else:
        y = as_numbers(column, f"The target {name}", rows[kept])
    words = classes(columns["word"]).codes[kept] + 1 if "word" in columns else None
    folds = resampling.folds(hashes[kept])
    return _Task(name, rows[kept], y, labels, parts[kept], folds, words), kept


def _sweep(
    data: Data, source: Units, task: _Task, control: _Task | None, settings: Settings, k: Any
) -> Iterator[tuple[pa.Table, list[Trained]]]:
    """The probes of a layer: on all units, or for each `k` on the best k of the training split."""
    if k is None:
        yield _on_layer(data, source, task, control, settings, source)
        return
    sizes, train = unit_choice.sizes(k, source), task.parts == TRAIN
    orders = [
        unit_choice.best_first(data, source, one.rows[train], one.y[train], one.labels is not None)
        for one in ([task] if control is None else [task, control])
    ]
    for size in sizes:
        best = [Units(source.layer, np.sort(order[:size])) for order in orders]
        table, trained = _on_layer(data, best[0], task, control, settings, best[-1])
        table = table.add_column(1, "k", [[size] * len(table)])
        yield table.append_column("chosen", [[orders[0][:size].tolist()] * len(table)]), trained


def _on_layer(
    data: Data,
    source: Units,
    task: _Task,
    control: _Task | None,
    settings: Settings,
    for_control: Units,
) -> tuple[pa.Table, list[Trained]]:
    fits, labels, scores, parts = _outcome(data, source, task, settings)
    columns = {
        "layer": source.layer.name,
        "alpha": [fit.alpha for fit in fits],
        "units": [int(fit.weights.any(axis=0).sum()) for fit in fits],
        "metric": "r2" if labels is None else "accuracy",
        **scores,
    }
    train, test = parts == TRAIN, parts == TEST
    centre = float(task.y[train].mean()) if labels is None else None
    for name, keys in ("majority", np.zeros(len(parts), np.int64)), ("word", task.words):
        found = np.nan if keys is None else scoring.baseline(keys, task.y, train, test, centre)
        columns[name] = np.full(len(fits), found)
    converged = np.array([fit.converged for fit in fits])
    if control is not None:
        same = settings._replace(alphas=tuple(columns["alpha"]))
        other = _outcome(data, for_control, control, same)
        columns["control"] = other.columns["test"]
        columns["selectivity"] = scores["test"] - other.columns["test"]
        converged &= [fit.converged for fit in other.fits]
    columns |= {f"n_{name}": int((parts == part).sum()) for part, name in enumerate(SPLITS)}
    table = table_of({**columns, "converged": converged})
    return table, [Trained(source, fit, labels) for fit in fits]


def _outcome(data: Data, source: Units, task: _Task, settings: Settings) -> _Outcome:
    y, labels, centre = task.y, task.labels, None
    parts, train = task.parts.copy(), np.flatnonzero(task.parts == TRAIN)
    if labels is None:
        fits, whole = regress(data, source, task.rows[train], y[train], settings)
        centre = float(y[train[whole]].mean())
    else:
        whole = data.complete([source], task.rows[train])
        # A class that training lacks is never predicted, and so always counts as wrong.
        seen = np.unique(y[train[whole]])
        y = np.where(np.isin(y, seen), np.searchsorted(seen, y), -1)
        labels = labels.take(seen)
        check_count(labels, MAX_CLASSES, f"In training, {task.name}", "a probe")
        fits = classify(data, source, task.rows[train[whole]], y[train[whole]], settings)
    parts[train[~whole]] = -1
    held = np.flatnonzero(parts > TRAIN)
    groups = (parts[held] - DEV) * resampling.FOLDS + task.folds[held]
    selected = SelectedRows(task.rows[held], groups, y[held])
    sums, whole = scoring.held_out(data, source, selected, fits, centre)
    parts[held[~whole]] = -1
    dev, test = map(scoring.scores, sums)
    columns = {"train": np.array([fit.train for fit in fits]), "dev": dev["score"]}
    return _Outcome(fits, labels, {**columns, "test": test.pop("score"), **test}, parts)


def best_row(table: pa.Table) -> int:
    """The row with the best dev score, or else training score. The first of equals wins."""
    basis = np.asarray(table["dev" if table["dev"].null_count < len(table) else "train"])
    return int(np.nan_to_num(basis, nan=-np.inf).argmax())
