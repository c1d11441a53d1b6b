"""How a layer's values are distributed."""

from collections.abc import Sequence

from actstore import _plots
from actstore._dataset.base import Base
from actstore._results.result import Result
from actstore._results.unit_labels import titled, with_labels
from actstore.common.aliases import Names, UnitNumbers
from actstore.common.docstrings import shared_arguments


class Distributions(Base):
    @shared_arguments
    def histogram(
        self,
        layers: Names,
        units: UnitNumbers = None,
        *,
        by: Names | None = None,
        where: str | None = None,
        bins: int = 50,
        range: tuple[float, float] | None = None,
    ) -> Result:
        """Count activations in bins of equal width, for whole layers or for single units.

        Args:
            {layers}
            units: The units to count separately, as a number, a list or a slice. By default each
                layer is counted as a whole.
            {by}
            {where}
            bins: The number of bins.
            range: The lower and upper end of the bins. By default the least and the greatest value.

        Returns:
            A row for each bin, with the columns `layer`, `unit` (if you gave `units`), those of
            `by`, the bin's edges `low` and `high`, its count `n`, and its `share` of the values.

        Example:
            ds.histogram("c", units=[3, 17], by="depth_vp").plot()
        """
        from actstore.queries.analyses.distributions import histogram

        data = self._data()
        table = histogram(data, layers, units, by, where, bins, range)
        return with_labels(Result._of(table, _plots.distributions.histograms), data, layers)

    @shared_arguments
    def quantisation(
        self,
        layers: Names,
        units: UnitNumbers = None,
        *,
        levels: Sequence[float] = (-1, 0, 1),
        tolerance: float = 0.1,
        by: Names | None = None,
        where: str | None = None,
    ) -> Result:
        """Measure how many activations lie close to a few levels, such as -1, 0 and 1.

        Args:
            {layers}
            units: The units to measure separately, as a number, a list or a slice. By default each
                layer is measured as a whole.
            levels: The values to look near.
            tolerance: How far from a level an activation may lie and still count.
            {by}
            {where}

        Returns:
            A row for each level, with the columns `layer`, `unit` (if you gave `units`), those of
            `by`, `level`, `n`, the `share` of values near that level, and the `total` share over
            all levels.

        Example:
            ds.quantisation("u", levels=[-1, 0, 1], tolerance=0.1)
        """
        from actstore.queries.analyses.distributions import quantisation

        data = self._data()
        table = quantisation(data, layers, levels, tolerance, units, by, where)
        result = Result._of(table, _plots.distributions.quantisation, tolerance)
        return with_labels(result, data, layers)

    @shared_arguments
    def dead_units(
        self,
        layers: Names,
        *,
        threshold: float = 0,
        max_rate: float = 0,
        signed: bool = False,
        where: str | None = None,
    ) -> Result:
        """List the units that are never active, or hardly ever.

        Args:
            {layers}
            threshold: A unit is active at a token if its absolute value is above this.
            max_rate: List the units that are active on at most this share of the tokens.
            signed: Compare the value itself with `threshold`, so that negative values are not
                active. This suits neurons after a GELU.
            {where}

        Returns:
            A row for each dead unit, with the columns `layer`, `unit`, `active` (at how many
            tokens), `n` (out of how many) and `rate`.

        Example:
            ds.dead_units("*", threshold=0.01, max_rate=0.001)
        """
        from actstore.queries.analyses.distributions import dead_units

        data = self._data()
        table = dead_units(data, layers, threshold, max_rate, signed, where)
        widths = {layer.name: layer.spec.units for layer in data.layers(layers)}
        return with_labels(Result._of(table, _plots.units.dead, widths), data, layers)

    @shared_arguments
    def outliers(
        self, layers: Names, *, k: int = 10, where: str | None = None, width: int = 5
    ) -> Result:
        """List the tokens whose vectors have the largest norms.

        Args:
            {layers}
            k: How many tokens to list for each layer.
            {where}
            {width}

        Returns:
            A row for each token, with the columns `layer`, `token_id`, `norm`, its `ratio` to the
            median norm, the `unit` with the largest absolute value, that unit's `value`, `word` and
            `context`.

        Example:
            ds.outliers("c", k=5)
        """
        from actstore.queries.analyses.tokens import outliers

        data = self._data()
        table = outliers(data, layers, k, where, width)
        result = Result._of(table, _plots.words.lists, "Outliers", "layer", "context", "norm")
        return with_labels(result, data, layers)

    @shared_arguments
    def profile(
        self, value: str, target: str, *, where: str | None = None, bins: int = 30
    ) -> Result:
        """Summarise one unit, or any other number, at each value of a target.

        Args:
            value: An SQL expression for the number to summarise, such as `"c[17]"`.
            {target}
            {where}
            bins: A numeric target with more values than this is cut into this many bins, each shown
                by its mean.

        Returns:
            A row for each value of the target, with a column for the target, then `n`, `mean`, `sd`
            and the quartiles `q1`, `median` and `q3`.

        Example:
            ds.profile("c[17]", "depth_vp").plot()
        """
        from actstore.queries.analyses.profile import profile

        data = self._data()
        table = profile(data, value, target, where, bins)
        return Result._of(table, _plots.distributions.profile, titled(data, value))
