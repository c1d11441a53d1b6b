"""How surprisal changes when the best units of a ranking are ablated, and when random ones are."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.special import stdtrit

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError, whole_number
from actstore.queries.analyses import resampling
from actstore.queries.analyses.tables import stacked, table_of
from actstore.queries.data import Data
from actstore.queries.sql.parse.arguments import Expressions, listed, named

SIZES = (1, 4, 16)
COLUMNS = ("k", "n", "surprisal", "change", "low", "high")
CONTROL_COLUMNS = ("random", "random_low", "random_high", "random_max")

Ablation = dict[str, list[int]]  # units, by layer
# From ascending token ids and some ablations to the surprisal of those tokens under each.
Surprisals = Callable[[Array, Sequence[Ablation]], Iterator[Array]]


def ablation(
    data: Data,
    ranking: pa.Table,
    model_of: Callable[[list[str]], Surprisals],
    k: Any,
    draws: int,
    seed: int,
    by: Expressions,
    where: str | None,
    group: Expressions,
) -> pa.Table:
    """`model_of` loads the model that made the named layers, once all else is checked."""
    ranked = _ranked(data, ranking)
    draws, seed = whole_number("draws", draws, 0, 1000), whole_number("seed", seed, 0, 2**63)
    widths = {name: data.store.layers[name].spec.units for name, _ in ranked}
    tops = {size: _by_layer(ranked[:size]) for size in _sizes(k, len(ranked), min(widths.values()))}
    ablations: list[Ablation] = [{}]
    for size, top in tops.items():
        rng = np.random.default_rng([seed, size])
        ablations += [top, *(_drawn(top, widths, rng) for _ in range(draws))]
    keys = named(data.store, by, "by", taken=(*COLUMNS, *CONTROL_COLUMNS))
    tokens = data.select(where, resampling.group_keys(data, group), keys)
    block = tokens.all()
    cells = resampling.folds_of(block) * tokens.groups + block.groups
    found = model_of([*tops[max(tops)]])(block.rows, ablations)
    is_scored = ~np.isnan(before := next(found))

    def sums(values: Array) -> Array:
        """[fold, group]"""
        totals = np.bincount(cells[is_scored], values[is_scored], resampling.FOLDS * tokens.groups)
        return totals.reshape(resampling.FOLDS, -1)

    counts = sums(np.ones(len(cells)))
    with np.errstate(invalid="ignore"):
        base, *changes = (
            resampling.leaving_out(totals) / resampling.leaving_out(counts)
            for totals in [sums(before), *(sums(after - before) for after in found)]
        )
    tables = []
    for number, size in enumerate(tops):
        change, *controls = changes[number * (1 + draws) :][: 1 + draws]
        own = size, counts.sum(axis=0).astype(np.int64), base[0], change[0]
        columns = dict(zip(COLUMNS, [*own, *resampling.interval(change, counts)], strict=True))
        tables.append(table_of(tokens.keys | columns | _control(controls, counts)))
    order = np.arange(len(tops) * tokens.groups).reshape(len(tops), -1).T.ravel()
    return stacked(tables).take(order)


def _control(draws: list[Array], counts: Array) -> dict[str, Array]:
    """From each draw's estimates [1 + fold, group]. Both texts and draws widen the interval."""
    if not draws:
        return {}
    mean, each = np.mean(draws, axis=0), np.array([draw[0] for draw in draws])
    of_draws = np.full(len(mean[0]), np.nan)
    if (n := len(draws)) > 1:
        quantile = stdtrit(n - 1, (1 + resampling.CONFIDENCE) / 2)
        of_draws = quantile * each.std(axis=0, ddof=1) / np.sqrt(n)
    margin = np.hypot(resampling.interval(mean, counts)[1] - mean[0], of_draws)
    found = mean[0], mean[0] - margin, mean[0] + margin, each.max(axis=0)
    return dict(zip(CONTROL_COLUMNS, found, strict=True))


def _ranked(data: Data, ranking: pa.Table) -> list[tuple[str, int]]:
    if not ({"layer", "unit"} <= {*ranking.column_names} and len(ranking)):
        raise ActstoreError(
            "The ranking needs the columns layer and unit, and a row for each unit, best first. "
            "Give what `rank` returns."
        )
    ranked = []
    for name, unit in zip(*ranking.select(["layer", "unit"]).to_pydict().values(), strict=True):
        layer = data.store.layer(name)
        ranked.append(
            (layer.name, whole_number(f"A unit of {name}", unit, 0, layer.spec.units - 1))
        )
    has_targets = "target" in ranking.column_names and len(ranking["target"].unique()) > 1
    if has_targets or len(set(ranked)) < len(ranked):
        raise ActstoreError(
            "The ranking has several targets, or has a unit twice. Rank against one, such as "
            "\"pos = 'NN'\", or keep only one target's rows."
        )
    return ranked


def _sizes(k: Any, ranked: int, width: int) -> list[int]:
    if k is None:
        return [size for size in SIZES if size <= min(ranked, max(width // 2, 1))]
    name = f"k, for a ranking of {ranked:,} units,"
    return sorted({whole_number(name, size, 1, ranked) for size in listed(k) or [k]})


def _by_layer(units: list[tuple[str, int]]) -> Ablation:
    found: Ablation = {}
    for name, unit in units:
        found.setdefault(name, []).append(unit)
    return found


def _drawn(top: Ablation, widths: dict[str, int], rng: np.random.Generator) -> Ablation:
    """As many other units of each layer."""
    drawn = {}
    for name, units in top.items():
        if len(others := np.setdiff1d(np.arange(widths[name]), units)) < len(units):
            raise ActstoreError(
                f"{name} has {widths[name]:,} units, too few for {len(units):,} from the ranking "
                "and as many others at random. Give a smaller k, or draws=0 (--draws 0)."
            )
        drawn[name] = rng.choice(others, len(units), replace=False).tolist()
    return drawn
