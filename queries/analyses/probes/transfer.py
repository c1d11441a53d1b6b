"""Testing fitted probes on other tokens, such as those of another store."""

import itertools
from typing import Any

import numpy as np
import pyarrow as pa

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError, warn
from actstore.queries.analyses import resampling
from actstore.queries.analyses.probes import splits
from actstore.queries.analyses.probes.probe import held_tokens
from actstore.queries.analyses.probes.scoring import Scorer
from actstore.queries.analyses.probes.splits import TEST
from actstore.queries.analyses.probes.task import Task
from actstore.queries.analyses.probes.trained import Probes, Trained, tested
from actstore.queries.analyses.tables import stacked, table_of
from actstore.queries.data import Data, require_some
from actstore.queries.engine.row_job import Units
from actstore.queries.sql.parse.arguments import Expressions

CARRIED = ("layer", "k", "alpha", "units", "metric", "fpr")
# In a layer's provenance: what a probe's weights mean nothing without.
SAME_VECTORS = {
    "weights_crc32c": "model's weights",
    "tap": "module that they read",
    "per": "`per`",
    "pool": "`pool`",
    "context": "`context`",
    "special_ids": "start or end tokens (`bos`, `eos`)",
    "chat_template_sha256": "chat template",
    "original_units": "units that a copy kept",
}


def score(
    probes: Probes, data: Data, target: str | None, where: str | None, group: Expressions
) -> Probes:
    """The same probes, with all the tokens that fit `where` as their test."""
    given = probes.expression if target is None else target
    runs = [list(run) for _, run in itertools.groupby(probes.trained, lambda t: id(t.source))]
    sources = [_twin(data, run[0].source) for run in runs]
    _warn_of_mixups([run[0].source for run in runs], sources)
    name, wanted = data.expression(given, "target")
    tokens = data.select(where, {"target": wanted, **resampling.group_keys(data, group)})
    held, has_classes = held_tokens(sources, tokens), probes.settings.has_classes
    tasks = {some: Task.of(name, some, splits.all_test, has_classes, TEST) for some in set(held)}
    if any(map(_has_seen, (run[0] for run in runs), sources, map(tasks.__getitem__, held))):
        warn(
            "These tokens include some that the probe was trained on, so its scores are too good. "
            "Choose others (where=)."
        )
    tables, trained, strays = [], [], set()
    for run, source, task in zip(runs, sources, map(tasks.__getitem__, held), strict=True):
        centre, labels = run[0].centre, run[0].labels
        if labels is not None:
            centre, new = _codes(labels, task)
            strays |= new
        scorer, classes = Scorer(data, source, task, centre, probes.metric), len(labels or ())
        (sheets,) = scorer.sheets([each.fit for each in run], TEST, with_area=classes == 2)
        require_some([source], n := sheets[0].n, task.counts[TEST])
        used = task if n == task.counts[TEST] else task.without_gaps(source)
        tests, columns = tested(sheets, probes.metric, used.groups(data, TEST), classes)
        tables.append(table_of({**columns, "n_test": n}))
        trained += [each._replace(test=test) for each, test in zip(run, tests, strict=True)]
    if strays:
        warn(
            f"{name} has classes that the probe never saw, such as {min(strays)!r:.40}. Their "
            "tokens count as wrong."
        )
    old, new = probes.table, stacked(tables)
    carried = {name: old[name] for name in CARRIED if name in old.column_names}
    scores = dict(zip(new.column_names, new.columns, strict=True))
    table = pa.table({**carried, **scores, "best": old["best"]})
    return probes._replace(table=table, target=name, trained=trained)


def _twin(data: Data, source: Units) -> Units:
    """The same units of the store's layer of the same name."""
    name, width = source.layer.name, source.layer.spec.units
    layer = data.units(name).layer
    if layer.spec.units != width:
        raise ActstoreError(
            f"The probe was fitted to {width:,} units, and {name} has {layer.spec.units:,} in "
            f"{data.store.root}. Capture both stores with the same model."
        )
    return Units(layer, source.units)


def _has_seen(trained: Trained, source: Units, task: Task) -> bool:
    ours, theirs = trained.source.layer, source.layer
    if ours.spec.id != theirs.spec.id or ours.place.root != theirs.place.root:
        return False
    return any(np.isin(block.rows, trained.seen).any() for block in task.tokens)


def _warn_of_mixups(fitted: list[Units], sources: list[Units]) -> None:
    for ours, theirs in zip(fitted, sources, strict=True):
        one, other = ours.layer.spec, theirs.layer.spec
        are_captured = "tap" in one.provenance and "tap" in other.provenance
        keys = [key for key in SAME_VECTORS if one.provenance.get(key) != other.provenance.get(key)]
        if are_captured and keys:
            warn(
                f"The two captures of {ours.layer.name} differ in the {SAME_VECTORS[keys[0]]}, so "
                "the probe may not be reading what it was fitted to."
            )
            return


def _codes(labels: pa.Array, task: Task) -> tuple[Array, set[Any]]:
    """The place of each of a probe's labels among the task's, or after them; and the task's others.

    They are compared in Python, where True is 1.
    """
    assert task.labels is not None
    ours, theirs = labels.to_pylist(), task.labels.to_pylist()
    if not set(ours) & set(theirs):
        raise ActstoreError(
            f"The probe tells classes such as {ours[-1]!r:.40}, and {task.name} has only others "
            f"here, such as {theirs[-1]!r:.40}. Give a target with the probe's values (target=)."
        )
    codes = {label: code for code, label in enumerate(theirs)}
    found = np.array([codes.setdefault(label, len(codes)) for label in ours])
    return found, set(theirs) - set(ours)
