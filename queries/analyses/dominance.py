"""Noticing that a few very long vectors decide an analysis, as a model's first token often does.

An analysis of whole vectors measures all its tokens. One of single units looks at its first few.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError, warn
from actstore.queries.data import Data, only_held
from actstore.queries.engine.reductions import Reduction, values_of
from actstore.queries.engine.row_job import Units
from actstore.queries.engine.unit_job import UnitJob
from actstore.queries.selection.rows import SelectedRows
from actstore.queries.selection.tokens import Tokens

# Tokens dominate if they are FAR times as far from the middle as three quarters of all are, and
# hold this share of the variance. In fewer units, or fewer tokens, that is just a heavy tail.
FAR, SHARE = 6, 0.5
LEAST_UNITS, LEAST_TOKENS = 4, 20
SAMPLE_VALUES, LEAST_SAMPLE, MOST_SAMPLE = 1 << 20, 256, 1500
BINS = 2048  # of squared distances, four to a doubling


def lengths(squares: Array) -> Array:
    """The count and the sum [2, bin] of some squared distances. These add up over blocks."""
    squares = squares[np.isfinite(squares)].astype(np.float64)
    bins = np.clip(4 * np.log2(np.maximum(squares, 1e-300)) + BINS // 2, 0, BINS - 1).astype(int)
    return np.array([np.bincount(bins, weights, BINS) for weights in (None, squares)])


class Lengths(NamedTuple):
    source: Units
    histogram: Array
    is_sample: bool = False


class _Outliers(NamedTuple):
    share: float  # of the variance
    tokens: int
    n: int
    ratio: float  # of their distance to the median one


def _outliers(histogram: Array) -> _Outliers | None:
    counts, sums = histogram
    if (n := counts.sum()) < LEAST_TOKENS:
        return None
    means = sums / np.maximum(counts, 1)
    median, quartile = means[counts.cumsum().searchsorted([n / 2, 3 * n / 4])]
    is_far = means > FAR**2 * quartile
    if not (median > 0 and sums[is_far].sum() > SHARE * sums.sum()):
        return None
    far, squares = counts[is_far].sum(), sums[is_far].sum()
    return _Outliers(squares / sums.sum(), int(far), int(n), np.sqrt(squares / far / median))


def warn_if_dominated(data: Data, measured: Iterable[Lengths]) -> None:
    found = [
        (outliers, source.layer.name, is_sample)
        for source, histogram, is_sample in measured
        if len(source.units) >= LEAST_UNITS and (outliers := _outliers(histogram))
    ]
    if not found:
        return
    worst, name, is_sample = max(found)
    others = f" It is the same in {len(found) - 1} more of the layers." if found[1:] else ""
    usual = ", as with where='position > 0' if they start sentences" if data.has("position") else ""
    warn(
        f"A few tokens dominate {name}: {worst.tokens:,} of {'the first ' * is_sample}{worst.n:,} "
        f"are outliers, {worst.ratio:,.0f} times as far out as the rest, and hold "
        f"{worst.share:.0%} of the variance.{others} `outliers` lists them. Leave them out{usual}."
    )


@dataclass(frozen=True)
class _Squares(Reduction):
    """`squares` [row, 1]: each row's squared distance from the median, over the job's units."""

    def bytes_per_unit(self, groups: int, rows: int) -> int:
        return 8  # the sample is small, and one task holds it rather than each

    def start(self, groups: int, units: Array) -> tuple[int, list[Array]]:
        return len(units), []

    def step(self, state: Any, tile: Array, selected: SelectedRows) -> None:
        state[1].append(values_of(tile, selected, state[0]))

    def merge(self, earlier: Any, later: Any) -> tuple[int, list[Array]]:
        return earlier[0], earlier[1] + later[1]

    def finish(self, state: Any, statistic: str) -> Array:
        x = np.concatenate(state[1], dtype=np.float64)
        some = np.nan_to_num(x[np.random.default_rng(0).permutation(len(x))[:63]])
        x -= np.sort(some, axis=0)[len(some) // 2]
        return np.einsum("ru,ru->r", x, x)[:, None]


class Sample:
    """The first tokens of a selection. Run its `jobs`, which may share a pass, and then `warn`.

    Sparse layers are left out, since rare large values are what they are for.
    """

    def __init__(self, data: Data, sources: Sequence[Units], tokens: Tokens) -> None:
        self._data, self._size = data, tokens.coverage.size
        self.jobs: list[UnitJob] = []
        heads: dict[object, Array] = {}
        for source in sources:
            layer, width = source.layer, len(source.units)
            if layer.is_sparse or width < LEAST_UNITS:
                continue
            if layer.spec.held not in heads:
                heads[layer.spec.held] = only_held([source], tokens).first(MOST_SAMPLE)
            if len(rows := heads[layer.spec.held][: max(SAMPLE_VALUES // width, LEAST_SAMPLE)]):
                chosen = SelectedRows.of(rows)
                self.jobs.append(UnitJob(*source, chosen, 1, _Squares(), statistics={"squares"}))

    def warn(self) -> None:
        measured = (
            Lengths(
                Units(job.layer, job.units),
                lengths(job.result("squares").sum(axis=1)),
                job.selection.size < self._size,
            )
            for job in self.jobs
        )
        warn_if_dominated(self._data, measured)


def check(data: Data, sources: Sequence[Units], tokens: Tokens) -> None:
    sample = Sample(data, sources, tokens)
    data.run(*sample.jobs)
    sample.warn()


def check_where(data: Data, layer: str, where: str | None) -> None:
    """For an analysis that is a query, and has an answer even if no token fits."""
    source = Units.every(data.store.layer(layer))
    if not source.layer.is_sparse:
        with suppress(ActstoreError):
            check(data, [source], data.select(where))
