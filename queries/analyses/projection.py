"""Principal components, and tokens or groups as points."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import scipy.linalg

from actstore.common.aliases import UnitNumbers
from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError, positive, whole_number
from actstore.queries.analyses import dominance
from actstore.queries.analyses.classes import classes, commonest
from actstore.queries.analyses.scatter import Scatter, scatter
from actstore.queries.analyses.tables import table_of
from actstore.queries.analyses.tally import totals
from actstore.queries.data import Data
from actstore.queries.engine.executor import on_rows
from actstore.queries.engine.reductions import Sums
from actstore.queries.engine.row_job import Units
from actstore.queries.engine.unit_job import UnitJob
from actstore.queries.selection.labels import decoded
from actstore.queries.selection.rows import SelectedRows
from actstore.queries.selection.shuffle import Shuffle
from actstore.queries.selection.targets import as_numbers
from actstore.queries.selection.tokens import Block, Tokens
from actstore.queries.sql.parse.arguments import Expressions, named
from actstore.store.tokens.sentence_columns import sentence_columns

MAX_TSNE = 50_000

Place = Callable[[Array], dict[str, Array]]  # from vectors to named coordinates


class Groups(NamedTuple):
    """The groups that have enough tokens, and their mean vectors."""

    every: Tokens  # the tokens of all groups, however small
    whole: Tokens  # those that lack no value
    codes: Array  # for each group of those, its place here, or -1
    n: Array
    keys: dict[str, pa.Array]
    means: Array


class Components(NamedTuple):
    source: Units
    mean: Array
    axes: Array  # [component, unit], orthonormal
    variances: Array
    total: float  # the variance in all directions
    n: int
    groups: Groups | None = None

    def project(self, vectors: Array) -> Array:
        """The coordinates [row, component] of vectors of the source's units."""
        return (vectors - self.mean) @ self.axes.T

    def coordinates(self, vectors: Array) -> dict[str, Array]:
        return {f"pc{number}": column for number, column in enumerate(self.project(vectors).T)}

    def table(self) -> pa.Table:
        fractions = self.variances / self.total
        columns = {"component": np.arange(len(self.axes)), "variance": self.variances}
        columns |= {"share": fractions, "cumulative": fractions.cumsum()}
        return table_of({**columns, "axis": self.axes})


def pca(
    data: Data,
    layer: str,
    components: int | None,
    units: UnitNumbers,
    by: Expressions,
    min_count: int,
    first: int | None,
    where: str | None,
) -> Components:
    source = data.units(layer, units)
    width = len(source.units)
    first = None if first is None else whole_number("first", first, 1, width)
    most = first or width
    count = min(most, 10) if components is None else whole_number("components", components, 1, most)
    if (groups := group_means(data, source, by, min_count, where)) is None:
        if first is not None:
            raise _needs_groups("first")
        sums = scatter(data, source, data.select(where).rows())
        found = _of_tokens(source, sums, count)
        dominance.warn_if_dominated(data, [dominance.Lengths(source, sums.lengths)])
        return found
    mean = groups.means.mean(axis=0)
    basis = None
    if first is not None:
        basis = _of_tokens(source, scatter(data, source, groups.every.rows()), first).axes
    centred = groups.means - mean if basis is None else (groups.means - mean) @ basis.T
    variances, axes, total = _largest(centred.T @ centred, len(centred), count, basis)
    return Components(source, mean, axes, variances, total, len(centred), groups)


def _of_tokens(source: Units, sums: Scatter, count: int) -> Components:
    variances, axes, total = _largest(sums.xx, sums.n, count)
    return Components(source, sums.mean, axes, variances, total, sums.n)


def _largest(
    xx: Array, n: int, count: int, basis: Array | None = None
) -> tuple[Array, Array, float]:
    """The top variances, their axes with scikit-learn's signs, and the total variance."""
    if not xx.trace() > 0:
        raise ActstoreError(f"The {n:,} vectors do not vary, so they have no components.")
    sizes, axes = scipy.linalg.eigh(xx, subset_by_index=(len(xx) - count, len(xx) - 1))
    axes = axes.T[::-1] if basis is None else axes.T[::-1] @ basis
    signs = np.sign(axes[range(count), np.abs(axes).argmax(axis=1)])
    return np.maximum(sizes[::-1], 0) / (n - 1), axes * signs[:, None], xx.trace() / (n - 1)


def _needs_groups(argument: str) -> ActstoreError:
    return ActstoreError(f"`{argument}` is for groups. Give by='word', for example.")


def group_means(
    data: Data, source: Units, by: Expressions, min_count: int, where: str | None
) -> Groups | None:
    """Each group's mean over the tokens that lack no value, or None if there are no keys."""
    min_count = whole_number("min_count", min_count, 0)
    if not (wanted := named(data.store, by, "by", ("n",))):
        if min_count != 1:
            raise _needs_groups("min_count")
        return None
    tokens = data.select(where, keys=wanted)
    whole, n = data.complete([source], tokens), np.zeros(tokens.groups, np.int64)
    for block in whole:
        n += np.bincount(block.groups, minlength=len(n))
    is_common = n >= max(min_count, 1)
    if (count := int(is_common.sum())) < 2:
        raise ActstoreError(
            f"{count} of the groups have {min_count:,} tokens or more, and two are needed. Lower "
            "min_count, or group by something else."
        )
    codes = np.where(is_common, is_common.cumsum() - 1, -1)
    rows = whole.rows(functools.partial(_regrouped, codes))
    sample = dominance.Sample(data, [source], tokens)
    data.run(job := UnitJob(*source, rows, count, Sums(), statistics={"mean"}), *sample.jobs)
    sample.warn()
    keys = {name: key.filter(is_common) for name, key in tokens.keys.items()}
    return Groups(tokens, whole, codes, n[is_common], keys, job.result("mean"))


def _regrouped(codes: Array, block: Block) -> SelectedRows:
    groups = codes[block.groups]
    return SelectedRows.of(block.rows[groups >= 0], groups[groups >= 0])


class Points(NamedTuple):
    table: pa.Table
    # The names of its columns.
    coordinates: list[str]
    label: str | None
    colour: str | None


def group_points(data: Data, groups: Groups, place: Place, colour: str | None) -> Points:
    """A point for each group, coloured by its mean of a float, or else by its commonest value."""
    coordinates = place(groups.means)
    columns, shown = {**groups.keys, "n": groups.n}, None
    for shown, sql in named(data.store, colour, "colour", ("n",)).items():
        columns[shown] = _colours(groups, data.select(None, {shown: sql}), shown)
    return _points(columns, coordinates, next(iter(groups.keys)), shown)


def _colours(groups: Groups, colours: Tokens, name: str) -> Array | pa.Array:
    """`colours` has the column `name` for every token of the store."""
    count, is_float = len(groups.n), pa.types.is_floating(colours.empty.values[name].type)

    def terms(block: Block) -> pa.Table:
        rows, codes, _ = _regrouped(groups.codes, block)
        first = int(block.rows[0])
        column = colours.between(first, int(block.rows[-1]) + 1).values[name].take(rows - first)
        values = as_numbers(column, name, rows) if is_float else decoded(column)
        table = pa.table({"group": codes, "value": values, "n": np.ones(len(rows))})
        return table.filter(column.is_valid())

    sums = totals(map(terms, groups.whole), ["group"] if is_float else ["group", "value"])
    group, n = np.asarray(sums["group"]), np.asarray(sums["n"])
    if is_float:
        means = np.full(count, np.nan)
        means[group] = np.asarray(sums["value"]) / n
        return means
    codes, labels = classes(sums["value"].combine_chunks())
    modes = commonest(group, codes, n, count)
    return labels.take(pa.array(modes, mask=modes < 0))


def _points(
    columns: dict[str, Any], coordinates: dict[str, Array], label: str | None, colour: str | None
) -> Points:
    if name := min(columns.keys() & coordinates.keys(), default=None):
        raise ActstoreError(f"{name} is a coordinate here. Rename yours: '{name} AS other'.")
    return Points(table_of(columns | coordinates), list(coordinates), label, colour)


def token_points(
    data: Data,
    source: Units,
    place: Place,
    where: str | None,
    label: str | None,
    colour: str | None,
    sample: int,
    seed: int,
) -> Points:
    """A sample of the tokens that lack no value, at the coordinates that `place` gives."""
    sample, seed = whole_number("sample", sample, 1), whole_number("seed", seed, 0, 2**32 - 1)
    label = label or _default_label(data, source)
    shown = [named(data.store, text, "label or colour", ("n",)) for text in (label, colour)]
    tokens = data.complete([source], data.select(where, shown[0] | shown[1]))
    rows, columns, _ = tokens.take(np.sort(Shuffle(tokens.size, seed)[:sample]))
    coordinates = on_rows(source, rows, place)
    label, colour = (next(iter(names), None) for names in shown)
    return _points({"token_id": rows, **columns}, coordinates, label, colour)


def _default_label(data: Data, source: Units) -> str | None:
    """The text of what a vector stands for: its sentence, or its word."""
    if source.layer.spec.provenance.get("per") and "text" in sentence_columns(data.store):
        return "text"
    return f"{word} AS word" if (word := data.word()) else None


def tsne(perplexity: float, seed: int, vectors: Array) -> dict[str, Array]:
    from sklearn.manifold import TSNE

    if not positive("perplexity", perplexity) < len(vectors) <= MAX_TSNE:
        raise ActstoreError(
            f"t-SNE takes more points than its perplexity of {perplexity:g}, and at most "
            f"{MAX_TSNE:,}. There are {len(vectors):,}. Change `sample`, `min_count` or "
            "`perplexity`."
        )
    if vectors.shape[1] < 2 or not np.ptp(vectors, axis=0).any():
        raise ActstoreError("t-SNE needs two or more units, and vectors that differ.")
    x, y = TSNE(perplexity=perplexity, random_state=seed).fit_transform(vectors).T
    return {"x": x, "y": y}
