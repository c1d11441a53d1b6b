"""Training a probe on each of some layers, and tabulating how it does."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from actstore.common.aliases import Names, UnitNumbers
from actstore.common.errors import ActstoreError, warn, whole_number
from actstore.queries.analyses import dominance, resampling
from actstore.queries.analyses.probes import splits, unit_choice
from actstore.queries.analyses.probes.baselines import baselines
from actstore.queries.analyses.probes.options import Options
from actstore.queries.analyses.probes.scoring import Scorer
from actstore.queries.analyses.probes.splits import DEV, SPLITS, TEST, TRAIN
from actstore.queries.analyses.probes.task import Task
from actstore.queries.analyses.probes.trained import Probes, Trained, best_of, tested
from actstore.queries.analyses.probes.tuning import Trainer, UnitsFor
from actstore.queries.analyses.tables import stacked, table_of
from actstore.queries.data import Data, only_held, require_some
from actstore.queries.engine.row_job import Units
from actstore.queries.selection.tokens import Tokens
from actstore.queries.sql.parse.arguments import Expressions, listed
from actstore.store.reader import Store
from actstore.store.tokens.sentence_columns import sentence_columns

# Ridge at its default alpha gets a warning if it has so many units, and this gap in R squared.
OVERFITTED = 100, 0.05
LAST_COLUMNS = "cv", "macro_f1", "auroc"  # so that programs find the others by position


class _Sweep(NamedTuple):
    """What all the probes of one layer share."""

    trainer: Trainer
    task: Task
    control: Task | None
    is_compared: bool  # whether the table has several rows


def probe(
    data: Data,
    layers: Names,
    target: str,
    units: UnitNumbers,
    where: str | None,
    split: str | None,
    group: Expressions,
    word: str | None,
    control_task: bool,
    seed: int,
    k: Any,
    options: Options,
) -> Probes:
    sources, seed = data.sources(layers, units), whole_number("seed", seed, 0)
    name, wanted = data.expression(target, "target")
    chosen: dict[Any, str] = {"target": wanted, **resampling.group_keys(data, group)}
    if split is not None or (not listed(group) and data.has("split")):
        chosen["split"] = data.expression("split" if split is None else split, "split")[1]
    if identity := data.symbol() if word is None else data.expression(word, "word")[1]:
        chosen["word"] = identity
    are_pooled = all(source.layer.spec.provenance.get("per") for source in sources)
    if control_task and word is None and are_pooled and "text" in sentence_columns(data.store):
        chosen["type"] = "text"  # the last word is mostly a full stop
    elif control_task and not identity:
        raise ActstoreError("A control task labels words. Say which column has them (word=).")
    tokens = data.select(where, chosen)
    held = held_tokens(sources, tokens)
    settings = options.settings(options.model_for(name, held[0], _is_label(data.store, wanted)))
    trainer = Trainer(data, settings, options.metric_for(settings), seed)

    if split is not None:
        parts = splits.given(data, tokens)
    else:
        parts = (splits.stored if "split" in chosen else splits.drawn)(data, tokens, seed)
    task_of = functools.cache(lambda some: Task.of(name, some, parts, settings.has_classes))
    if split is None and not any(task_of(some).counts[TEST] for some in held):
        warn("None of the selected tokens is in the test split, so there are no test scores.")
    control = task_of(tokens).control(data, seed) if control_task else None
    control_for = functools.cache(lambda task: control and control.on(task))
    is_path = len(settings.alphas) != 1 and not settings.is_tuned
    is_compared = len(sources) > 1 or len(listed(k)) > 1 or is_path
    swept = [
        found
        for source, task in zip(sources, map(task_of, held), strict=True)
        for found in _sweep(_Sweep(trainer, task, control_for(task), is_compared), source, k)
    ]

    table = stacked([table for table, _ in swept])
    is_cv = table["dev"].null_count == len(table) and "cv" in table.column_names
    merits = np.asarray(table["cv" if is_cv else "dev"])
    table = table.append_column("best", [np.arange(len(table)) == best_of(merits)])
    table = table.select(sorted(table.column_names, key=LAST_COLUMNS.__contains__))
    trained = [row for _, rows in swept for row in rows]
    found = Probes(table, name, settings, trainer.metric, trained, merits, target)
    _warn_of_doubts(found)
    if settings.model == "mean_difference":  # the others learn to give outlying units no weight
        dominance.check(data, sources, tokens)
    return found


def _is_label(store: Store, sql: str) -> bool:
    """Whether a target is a column of `sentences`, or any column of the store of a result."""
    names = {*sentence_columns(store)}
    made = store.manifest.provenance.get("query")
    if isinstance(made, dict) and {"sql", "store"} <= made.keys():
        names |= {*map(str.lower, store.schema("tokens").names)}
    return sql.strip('()"').lower() in names


def held_tokens(sources: list[Units], tokens: Tokens) -> list[Tokens]:
    """The tokens that each layer holds. Layers for the same tokens get the same object."""
    found: dict[Any, Tokens] = {}
    for source in sources:
        if (key := source.layer.spec.held) not in found:
            found[key] = only_held([source], tokens)
            require_some([source], found[key].size, tokens.size)
    return [found[source.layer.spec.held] for source in sources]


def _warn_of_doubts(probes: Probes) -> None:
    table, settings = probes.table, probes.settings
    if len(table) > 1 and np.isnan(probes.merits).all():
        warn(
            "There are no scores on dev or in cross-validation to choose by, so `best` is merely "
            "the first row. Select more tokens, or name smaller groups (group=, --group)."
        )
    if stopped := table["converged"].to_pylist().count(False):
        warn(
            f"{stopped} of {len(table)} fits did not converge; see the column `converged`. Raise "
            "max_iter (--max-iter) or alpha, or leave out outlier tokens."
        )
    for row in table.to_pylist() if settings.model == "ridge" and settings.is_default else []:
        held_out = row["test"] if row["dev"] is None else row["dev"]
        gap = 0 if None in (held_out, row["train"]) else row["train"] - held_out
        if row["units"] >= OVERFITTED[0] and gap > OVERFITTED[1]:
            warn(
                f"At the default alpha of 1, ridge overfits {row['layer']}: R² is "
                f"{row['train']:.2f} in training and {held_out:.2f} held out. That understates "
                "what a layer holds. Give alpha='auto' (--alpha auto) to tune it."
            )
            break


def _sweep(sweep: _Sweep, source: Units, k: Any) -> Iterator[tuple[pa.Table, list[Trained]]]:
    """The probes of a layer: on all units, or for each `k` on the best k of the training split."""
    if k is None:
        yield _on_units(sweep, lambda task: source)
        return
    order = functools.cache(functools.partial(unit_choice.best_first, sweep.trainer.data, source))
    for size in unit_choice.sizes(k, source):
        table, trained = _on_units(sweep, functools.partial(_first, source, order, size))
        table = table.add_column(1, "k", [[size] * len(table)])
        chosen = order(sweep.task)[:size].tolist()
        yield table.append_column("chosen", [[chosen] * len(table)]), trained


def _first(source: Units, order: Callable[[Task], Any], size: int, task: Task) -> Units:
    return Units(source.layer, np.sort(order(task)[:size]))


def _on_units(sweep: _Sweep, units: UnitsFor) -> tuple[pa.Table, list[Trained]]:
    trainer, task, control, is_compared = sweep
    data, metric, source = trainer.data, trainer.metric, units(task)
    fits, n, centre, cv = trainer.fit(units, task, is_compared)
    # A class that training lacks is never predicted, and so always counts as wrong.
    labels = None if task.labels is None else task.labels.take(centre)
    classes = len(labels or ())
    if metric.name == "recall" and classes > 2:
        raise ActstoreError(
            f"Recall at a false-positive rate is for two classes, and {task.name} has {classes}. "
            "Test for one of them, as in pos = 'NN'."
        )
    scorer, train = Scorer(data, source, task, centre, metric), [fit.train for fit in fits]
    dev, test = scorer.sheets(fits, DEV, TEST, with_area=classes == 2)
    if classes and (metric.name != "accuracy" or np.isnan(train).any()):
        train = [sheet.score(metric).value for sheet in scorer.sheets(fits, TRAIN)[0]]
    counts = n, dev[0].n, test[0].n
    used = task if sum(counts) == task.counts.sum() else task.without_gaps(source)
    tests, scores = tested(test, metric, used.groups(data, TEST), classes)
    columns: dict[str, Any] = {
        "layer": source.layer.name,
        "alpha": [fit.alpha for fit in fits],
        "units": [int(fit.weights.any(axis=0).sum()) for fit in fits],
        "metric": metric.name,
        **({"fpr": metric.fpr} if metric.name == "recall" else {}),
        "train": np.array(train),
        "dev": np.array([sheet.score(metric).value for sheet in dev]),
        **({} if cv is None else {"cv": cv}),
        **scores,
    }
    guessed = used.remembered("baselines", lambda: baselines(used, centre, metric))
    columns |= {name: np.full(len(fits), score) for name, score in guessed.items()}
    converged = np.array([fit.converged for fit in fits])
    if control is not None:
        same = trainer.settings._replace(alphas=tuple(columns["alpha"]), is_tuned=False)
        other = trainer._replace(settings=same).fit(units, control, False)
        (sheets,) = Scorer(data, units(control), control, other.centre, metric).sheets(
            other.fits, TEST
        )
        columns["control"] = np.array([sheet.score(metric).value for sheet in sheets])
        columns["selectivity"] = scores["test"] - columns["control"]
        converged &= [fit.converged for fit in other.fits]
    columns |= {f"n_{name}": count for name, count in zip(SPLITS, counts, strict=True)}
    trained = [
        Trained(source, fit, labels, centre, task.seen, test)
        for fit, test in zip(fits, tests, strict=True)
    ]
    return table_of({**columns, "converged": converged}), trained
