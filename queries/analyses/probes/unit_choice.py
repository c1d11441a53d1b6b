"""Choosing the units of a k-sparse probe, by the F statistic of each unit alone."""

from typing import Any

import numpy as np

from actstore.common.arrays import Array
from actstore.common.errors import whole_number
from actstore.queries.analyses.probes.task import Task
from actstore.queries.data import Data
from actstore.queries.engine.reductions import Moments
from actstore.queries.engine.row_job import Units
from actstore.queries.engine.unit_job import UnitJob
from actstore.queries.sql.parse.arguments import listed


def sizes(k: Any, source: Units) -> list[int]:
    """The numbers of units to probe with, ascending."""
    name = f"k for {source.layer.name}"
    return sorted({whole_number(name, size, 1, len(source.units)) for size in listed(k) or [k]})


def best_first(data: Data, source: Units, task: Task) -> Array:
    """The units, by the share of their variance that the target explains in training. Constant
    ones come last."""
    if task.labels is None:
        groups, wanted, summary = 1, {"corr"}, _squared
    else:
        groups, summary = len(task.labels), _between_classes
        wanted = {"regr_count", "regr_avgx", "regr_sxx"}
    job = UnitJob(*source, task.train, groups, Moments(), statistics=wanted, summary=summary)
    data.run(job)
    return source.units[np.argsort(-job.result("explained")[0], kind="stable")]


def _squared(statistics: dict[str, Array], units: Array) -> dict[str, Array]:
    return {"explained": statistics["corr"] ** 2}


def _between_classes(statistics: dict[str, Array], units: Array) -> dict[str, Array]:
    n, means, within = (statistics[name] for name in ("regr_count", "regr_avgx", "regr_sxx"))
    means = means - np.fmax.reduce(means)  # so that a constant stays exactly constant
    centre = np.nansum(n * means, axis=0) / n.sum(axis=0)
    between = np.nansum(n * (means - centre) ** 2, axis=0)
    return {"explained": (between / (between + np.nansum(within, axis=0)))[None]}
