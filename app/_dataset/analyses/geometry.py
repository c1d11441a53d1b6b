"""The shape of a layer's vectors, and how alike two layers are."""

import functools

from actstore import _plots
from actstore._dataset.base import Base
from actstore._results.fitted import Projection
from actstore._results.result import Result
from actstore._results.unit_labels import with_labels
from actstore.common.aliases import Names, UnitNumbers
from actstore.common.errors import ActstoreError


class Geometry(Base):
    def pca(
        self,
        layer: str,
        components: int | None = None,
        *,
        units: UnitNumbers = None,
        by: Names | None = None,
        min_count: int = 1,
        first: int | None = None,
        where: str | None = None,
    ) -> Projection:
        """Exact principal components, 10 by default: variance, share, cumulative and axis.

        With `by` they are those of the groups' means, which `first` reduces beforehand to that
        many components of all the tokens.
        """
        from actstore.queries.analyses.projection import pca

        data = self._data()
        found = pca(data, layer, components, units, by, min_count, first, where)
        result = Projection._of(found.table(), _plots.layers.scree, layer)
        result._components, result._data, result._where = found, data, where
        return result

    def tsne(
        self,
        layer: str,
        *,
        colour: str | None = None,
        label: str | None = None,
        by: Names | None = None,
        min_count: int = 1,
        where: str | None = None,
        sample: int = 2000,
        perplexity: float = 30,
        seed: int = 0,
    ) -> Result:
        """scikit-learn's t-SNE of a seeded sample of tokens: token_id, label, colour, x and y.

        With `by`, the points are instead the means of all groups with `min_count` tokens or more.
        """
        from actstore.queries.analyses import projection

        data, place = self._data(), functools.partial(projection.tsne, perplexity, seed)
        source = data.units(layer)
        if groups := projection.group_means(data, source, by, min_count, where):
            if label is not None:
                raise ActstoreError("Groups are labelled by their keys. Leave `label` out.")
            table, *shown = projection.group_points(data, groups, place, colour)
        else:
            table, *shown = projection.token_points(
                data, source, place, where, label, colour, sample, seed
            )
        return Result._of(table, _plots.words.points, f"t-SNE of {layer}", *shown)

    def cka(
        self,
        layers: Names,
        others: Names | None = None,
        *,
        where: str | None = None,
        debiased: bool = False,
    ) -> Result:
        """Linear CKA of each of `layers` with each of `others`, by default with each other.

        The usual estimate is too high unless tokens far outnumber units. With `debiased`, the
        column cka is without that bias, and the usual one follows as `biased`.
        """
        from actstore.queries.analyses.similarity import cka

        table = cka(self._data(), layers, others, where, debiased)
        title = "Debiased linear CKA" if debiased else "Linear CKA"
        return Result._of(table, _plots.layers.similarity, title)

    def svcca(
        self,
        layers: Names,
        others: Names | None = None,
        *,
        where: str | None = None,
        variance: float = 0.99,
    ) -> Result:
        """The mean canonical correlation of each of `layers` with each of `others`, as in `cka`.

        Each layer is first reduced to the principal components that hold this share of `variance`.
        """
        from actstore.queries.analyses.similarity import svcca

        table = svcca(self._data(), layers, others, where, variance)
        return Result._of(table, _plots.layers.similarity, "SVCCA")

    def match_units(
        self,
        layer: str,
        other: str,
        *,
        where: str | None = None,
        one_to_one: bool = False,
        held_out: str | None = None,
        group: Names | None = None,
    ) -> Result:
        """For each unit of `layer`, the unit of `other` with the largest |r|: unit, match, r, n.

        With `one_to_one`, no two share a match, and the sum of |r| is largest. Tokens that fit
        `held_out` are not matched on, and give each pair its held_out_r.
        """
        from actstore.queries.analyses.similarity import match_units

        data = self._data()
        table = match_units(data, layer, other, where, one_to_one, held_out, group)
        result = Result._of(table, _plots.units.matches, layer, other)
        return with_labels(with_labels(result, data, layer), data, other, "match")
