"""The shape of a layer's vectors, and how alike two layers are."""

import functools

from actstore import _plots
from actstore._dataset.base import Base
from actstore._results.fitted import Projection
from actstore._results.result import Result
from actstore._results.unit_labels import with_labels
from actstore.common.aliases import Names, UnitNumbers
from actstore.common.docstrings import shared_arguments
from actstore.common.errors import ActstoreError


class Geometry(Base):
    @shared_arguments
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
        """Compute the exact principal components of a layer's vectors, or of groups' means.

        Args:
            {layer}
            components: How many components to compute. By default 10.
            {units}
            by: SQL expressions to group the tokens by. The components are then those of the groups'
                mean vectors.
            min_count: With `by`, leave out groups that have fewer tokens than this.
            first: With `by`, first reduce the means to this many principal components of all the
                tokens.
            {where}

        Returns:
            A [`Projection`](#projection), with a row for each component.

        Example:
            pca = ds.pca("u", 2, by="word", min_count=5)
        """
        from actstore.queries.analyses.projection import pca

        data = self._data()
        found = pca(data, layer, components, units, by, min_count, first, where)
        result = Projection._of(found.table(), _plots.layers.scree, layer)
        result._components, result._data, result._where = found, data, where
        return result

    @shared_arguments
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
        """Place a sample of tokens, or groups' means, in a plane with scikit-learn's t-SNE.

        Args:
            {layer}
            colour: An SQL expression that colours the points in the plot.
            label: An SQL expression that labels the tokens in the plot. By default the word.
            by: SQL expressions to group the tokens by. The points are then the groups' means,
                labelled by the values of `by`.
            min_count: With `by`, leave out groups that have fewer tokens than this.
            {where}
            sample: How many tokens to draw, up to 50,000.
            perplexity: The perplexity of t-SNE: roughly, how many neighbours each point has.
            seed: The seed of the sample and of t-SNE.

        Returns:
            A row for each token, with the columns `token_id`, the label, the colour, `x` and `y`.
            With `by`, there is a row for each group instead.

        Example:
            ds.tsne("u", colour="pos", sample=100).plot()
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

    @shared_arguments
    def cka(
        self,
        layers: Names,
        others: Names | None = None,
        *,
        where: str | None = None,
        debiased: bool = False,
    ) -> Result:
        """[Compare layers](analyses.md#comparing-layers) by linear centred kernel alignment.

        Args:
            {layers}
            others: The layers to compare them with. By default `layers` are compared with each
                other.
            {where}
            debiased: Use the unbiased estimate. The usual one is too high unless the tokens far
                outnumber the units.

        Returns:
            A row for each pair of layers, with the columns `layer`, `other`, `cka` and the number
            of tokens `n`. With `debiased`, the usual estimate follows `cka` as `biased`.

        Example:
            ds.cka("*", debiased=True).plot()
        """
        from actstore.queries.analyses.similarity import cka

        table = cka(self._data(), layers, others, where, debiased)
        title = "Debiased linear CKA" if debiased else "Linear CKA"
        return Result._of(table, _plots.layers.similarity, title)

    @shared_arguments
    def svcca(
        self,
        layers: Names,
        others: Names | None = None,
        *,
        where: str | None = None,
        variance: float = 0.99,
    ) -> Result:
        """[Compare layers](analyses.md#comparing-layers) by their mean canonical correlation.

        Args:
            {layers}
            others: The layers to compare them with. By default `layers` are compared with each
                other.
            {where}
            variance: Each layer is first reduced to the principal components that hold this share
                of its variance.

        Returns:
            A row for each pair of layers, with the columns `layer`, `other`, `svcca`, the numbers
            of components kept (`dimensions` and `other_dimensions`), and the number of tokens `n`.

        Example:
            ds.svcca("c", "u,untrained_c")
        """
        from actstore.queries.analyses.similarity import svcca

        table = svcca(self._data(), layers, others, where, variance)
        return Result._of(table, _plots.layers.similarity, "SVCCA")

    @shared_arguments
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
        """Pair each unit of a layer with the unit of another that has the largest absolute r.

        Args:
            {layer}
            other: The name of the layer in which to look for matches.
            {where}
            one_to_one: Let no two units share a match, and make the sum of the absolute
                correlations as large as possible.
            held_out: An SQL condition for a held-out set. Units are matched without those tokens,
                and each pair is then scored on them.
            group: SQL expressions for groups of tokens that belong together, instead of sentences.
                You get a warning if `held_out` cuts through a group.

        Returns:
            A row for each unit, with the columns `unit`, `match`, `r` and the number of tokens `n`.
            `held_out` adds `held_out_r` and `held_out_n`.

        Example:
            ds.match_units("c", "untrained_c", held_out="split = 'test'")
        """
        from actstore.queries.analyses.similarity import match_units

        data = self._data()
        table = match_units(data, layer, other, where, one_to_one, held_out, group)
        result = Result._of(table, _plots.units.matches, layer, other)
        return with_labels(with_labels(result, data, layer), data, other, "match")
