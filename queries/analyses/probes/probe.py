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
from actstore.queries.analyses.classes import MAX_CLASSES, check_count
from actstore.queries.analyses.probes import scoring, splits, unit_choice
from actstore.queries.analyses.probes.fit import PATH_STEPS, Fit, Settings
from actstore.queries.analyses.probes.logistic import classify
from actstore.queries.analyses.probes.regression import regress
from actstore.queries.analyses.probes.splits import SPLITS, TEST
from actstore.queries.analyses.probes.task import Task
from actstore.queries.analyses.scatter import scatter
from actstore.queries.analyses.tables import stacked, table_of
from actstore.queries.data import Data, without_gaps
from actstore.queries.engine.row_job import Units
from actstore.queries.selection.targets import is_number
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


class _Outcome(NamedTuple):
    fits: list[Fit]
    labels: pa.Array | None
    columns: dict[str, Any]
    counts: list[int]  # of the tokens in each split that lack no value
    centre: float | None  # the mean target in training, unless it has classes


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
    model = model or ("ridge" if is_number(tokens.empty.values["target"]) else "logistic")
    settings = settings_for(model)
    seed = whole_number("seed", seed, 0)
    parts = splits.given(data, tokens) if "split" in chosen else splits.drawn(data, tokens, seed)
    task = Task.of(name, tokens, parts, model == "logistic")
    if split is None and not task.counts[TEST]:
        warn("None of the selected tokens is in the test split, so there are no test scores.")
    control = task.control(data, seed) if control_task else None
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


def _sweep(
    data: Data, source: Units, task: Task, control: Task | None, settings: Settings, k: Any
) -> Iterator[tuple[pa.Table, list[Trained]]]:
    """The probes of a layer: on all units, or for each `k` on the best k of the training split."""
    if k is None:
        yield _on_layer(data, source, task, control, settings, source)
        return
    sizes = unit_choice.sizes(k, source)
    orders = [unit_choice.best_first(data, source, one) for one in (task, control) if one]
    for size in sizes:
        best = [Units(source.layer, np.sort(order[:size])) for order in orders]
        table, trained = _on_layer(data, best[0], task, control, settings, best[-1])
        table = table.add_column(1, "k", [[size] * len(table)])
        yield table.append_column("chosen", [[orders[0][:size].tolist()] * len(table)]), trained


def _on_layer(
    data: Data,
    source: Units,
    task: Task,
    control: Task | None,
    settings: Settings,
    for_control: Units,
) -> tuple[pa.Table, list[Trained]]:
    fits, labels, scores, counts, centre = _outcome(data, source, task, settings)
    columns = {
        "layer": source.layer.name,
        "alpha": [fit.alpha for fit in fits],
        "units": [int(fit.weights.any(axis=0).sum()) for fit in fits],
        "metric": "r2" if labels is None else "accuracy",
        **scores,
    }
    if sum(counts) < task.counts.sum():
        baselines = scoring.baselines(task, without_gaps([source], task.tokens), centre)
    else:
        baselines = task.baselines or scoring.baselines(task, task.tokens, centre)
        task.baselines.update(baselines)
    columns |= {name: np.full(len(fits), score) for name, score in baselines.items()}
    converged = np.array([fit.converged for fit in fits])
    if control is not None:
        same = settings._replace(alphas=tuple(columns["alpha"]))
        other = _outcome(data, for_control, control, same)
        columns["control"] = other.columns["test"]
        columns["selectivity"] = scores["test"] - other.columns["test"]
        converged &= [fit.converged for fit in other.fits]
    columns |= {f"n_{name}": count for name, count in zip(SPLITS, counts, strict=True)}
    table = table_of({**columns, "converged": converged})
    return table, [Trained(source, fit, labels) for fit in fits]


def _outcome(data: Data, source: Units, task: Task, settings: Settings) -> _Outcome:
    data.check_products(source, source)
    labels, centre = task.labels, None
    if labels is None:
        sums = scatter(data, source, task.train)
        fits, trained, centre = regress(sums, settings), sums.n, sums.mean_y
        held = scoring.held_out(data, source, task.held_out, fits, centre)
    else:
        counts = scoring.class_counts(data, source, task.train, len(labels))
        # A class that training lacks is never predicted, and so always counts as wrong.
        labels, trained = labels.filter(counts > 0), int(counts.sum())
        check_count(labels, MAX_CLASSES, f"In training, {task.name}", "a probe")
        fits = classify(data, source, task.train, counts, settings)
        held = scoring.held_out(data, source, task.held_out, fits, np.flatnonzero(counts))
    dev, test = map(scoring.scores, held)
    columns = {"train": np.array([fit.train for fit in fits]), "dev": dev["score"]}
    columns |= {"test": test.pop("score"), **test}
    return _Outcome(
        fits, labels, columns, [trained, *map(int, held[:, :, 0, 0].sum(axis=1))], centre
    )


def best_row(table: pa.Table) -> int:
    """The row with the best dev score, or else training score. The first of equals wins."""
    basis = np.asarray(table["dev" if table["dev"].null_count < len(table) else "train"])
    return int(np.nan_to_num(basis, nan=-np.inf).argmax())
