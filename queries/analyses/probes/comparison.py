"""Whether two probes differ on the test tokens that they share."""

import itertools
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from actstore.common.errors import ActstoreError
from actstore.queries.analyses import resampling
from actstore.queries.analyses.probes.trained import Probes, Trained
from actstore.queries.analyses.tables import stacked, table_of


def compare(ours: Probes, theirs: Probes, others: Iterable[int]) -> pa.Table:
    """The best row of each of our layers against each of these rows of theirs."""
    if ours.metric != theirs.metric:
        raise ActstoreError(
            f"These probes are scored in different ways: {ours.metric.name} and "
            f"{theirs.metric.name}. Give both the same `metric` and `fpr`."
        )
    pairs = itertools.product(ours.best_of_layers().values(), others)
    chosen = [(ours.trained[one], theirs.trained[other]) for one, other in pairs]
    rows = [_row(ours.metric.name, one, other) for one, other in chosen if one is not other]
    if not rows:
        raise ActstoreError("There is one layer only. Probe several, or give another probe.")
    return stacked(rows)


def _row(metric: str, one: Trained, other: Trained) -> pa.Table:
    names = one.source.layer.name, other.source.layer.name
    ours, theirs = one.test.score, other.test.score
    if np.isnan([ours.value, theirs.value]).any():
        raise ActstoreError(f"{' or '.join(names)} has no test score. Select more test tokens.")
    if not np.allclose(one.test.marks, other.test.marks, rtol=1e-9, atol=0):
        raise ActstoreError(
            f"A paired test needs the same test tokens, targets and groups, and those of "
            f"{' and '.join(names)} differ. Give both probes the same split, group and seed, and "
            "a `where` that keeps the tokens that both layers have."
        )
    differences = ours.estimates - theirs.estimates
    value, (_, high) = differences[0], resampling.interval(differences, ours.counts)
    margin = high - value
    if ours.variance is not None:  # where the two never disagree, a few unseen groups might
        n = ours.counts.sum() if differences.any() else one.test.groups
        margin = np.maximum(margin, resampling.Z**2 / (n + resampling.Z**2))
    columns = {"layer": names[0], "other": names[1], "metric": metric, "test": ours.value}
    columns |= {"other_test": theirs.value, "difference": value}
    numbers = value - margin, value + margin, resampling.sign_flip_p(differences, ours.counts)
    columns |= {name: np.array([n]) for name, n in zip(("low", "high", "p"), numbers, strict=True)}
    return table_of({**columns, "n_test": int(ours.counts.sum())})
