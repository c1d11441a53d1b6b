"""How a layer's values are distributed."""

from collections.abc import Sequence

from actstore import _plots
from actstore._dataset.base import Base
from actstore._results.result import Result
from actstore._results.unit_labels import titled, with_labels
from actstore.common.aliases import Names, UnitNumbers


class Distributions(Base):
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
        """Counts in equal bins, for each layer or each of `units`: `by`, low, high, n and share."""
        from actstore.queries.analyses.distributions import histogram

        data = self._data()
        table = histogram(data, layers, units, by, where, bins, range)
        return with_labels(Result._of(table, _plots.distributions.histograms), data, layers)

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
        """The share of values within `tolerance` of each level, and the total over levels."""
        from actstore.queries.analyses.distributions import quantisation

        data = self._data()
        table = quantisation(data, layers, levels, tolerance, units, by, where)
        result = Result._of(table, _plots.distributions.quantisation, tolerance)
        return with_labels(result, data, layers)

    def dead_units(
        self,
        layers: Names,
        *,
        threshold: float = 0,
        max_rate: float = 0,
        signed: bool = False,
        where: str | None = None,
    ) -> Result:
        """The units that are active on at most `max_rate` of the tokens: active, n and rate.

        A unit is active where its size is above `threshold`; with `signed`, where its value is.
        """
        from actstore.queries.analyses.distributions import dead_units

        data = self._data()
        table = dead_units(data, layers, threshold, max_rate, signed, where)
        widths = {layer.name: layer.spec.units for layer in data.layers(layers)}
        return with_labels(Result._of(table, _plots.units.dead, widths), data, layers)

    def outliers(
        self, layers: Names, *, k: int = 10, where: str | None = None, width: int = 5
    ) -> Result:
        """The longest vectors in context: norm, its ratio to the median, and their largest unit."""
        from actstore.queries.analyses.tokens import outliers

        data = self._data()
        table = outliers(data, layers, k, where, width)
        result = Result._of(table, _plots.words.lists, "Outliers", "layer", "context", "norm")
        return with_labels(result, data, layers)

    def profile(
        self, value: str, target: str, *, where: str | None = None, bins: int = 30
    ) -> Result:
        """A value such as c[17] at each value of `target`: n, mean, sd, q1, median and q3.

        A numeric target with more than `bins` values is cut into bins, shown by their means.
        """
        from actstore.queries.analyses.profile import profile

        data = self._data()
        table = profile(data, value, target, where, bins)
        return Result._of(table, _plots.distributions.profile, titled(data, value))
