"""Results that also hold a fitted model."""

import math
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from actstore._plots import layers, words
from actstore._results.result import Result, models_of
from actstore.common.aliases import Names
from actstore.common.errors import ActstoreError, unknown

if TYPE_CHECKING:
    import actstore
    from actstore.common.arrays import Array
    from actstore.queries.analyses.probes.trained import Probes, Trained
    from actstore.queries.analyses.projection import Components
    from actstore.queries.data import Data
    from actstore.queries.engine.row_job import Units


class Probe(Result):
    """A [`Result`](#result) from [`Dataset.probe`](#datasetprobe) that holds the fitted probes.

    It has a row of [scores](probing.md#scores) for each layer and alpha.
    """

    _probes: "Probes"

    @classmethod
    def _holding(cls, probes: "Probes") -> Self:
        models = models_of(trained.source.layer for trained in probes.trained)
        details = probes.target, probes.settings.penalty, probes.merits, models
        result = cls._of(probes.table, layers.probes, *details)
        result._probes = probes
        return result

    def score(
        self,
        dataset: "actstore.Dataset",
        target: str | None = None,
        *,
        where: str | None = None,
        group: Names | None = None,
    ) -> "Probe":
        """[Test these probes on another store](probing.md#using-a-probe), without retraining them.

        Args:
            dataset: The other store. It needs layers with the same names and widths.
            target: An SQL expression for the target in that store. By default the probe's own.
            where: An SQL condition over that store's `tokens`. All the tokens that match it are the
                test set.
            group: SQL expressions for the groups of tokens that the intervals resample. By default
                they resample sentences.

        Returns:
            A `Probe` with the scores on that store.

        Example:
            probe.score(actstore.open("other.acts"))
        """
        from actstore.queries.analyses.probes.transfer import score

        if not hasattr(dataset, "_data"):
            raise ActstoreError(
                f"Cannot score a {type(dataset).__name__}. Give a store from actstore.open."
            )
        return self._holding(score(self._probes, dataset._data(), target, where, group))

    def compare(self, other: "str | Probe | None" = None) -> Result:
        """Test whether one layer's probe is better than another's.

        It is [a paired test](probing.md#is-one-layer-better-than-another), and a layer with several
        rows is represented by its best row.

        Args:
            other: What to compare each layer with: the name of one layer, or each layer of another
                `Probe` with the same test tokens. By default the best layer.

        Returns:
            A row for each pair, with the columns `layer`, `other`, `metric`, their scores `test`
            and `other_test`, the `difference`, its 95% interval `low` and `high`, `p` and `n_test`.

        Example:
            probe.compare("untrained_c")
        """
        from actstore.queries.analyses.probes.comparison import compare

        if isinstance(other, Probe):
            table = compare(self._probes, other._probes, other._probes.best_of_layers().values())
        else:
            table = compare(self._probes, self._probes, [self._row(other)])
        return Result._of(table, layers.differences)

    def direction(
        self, layer: str | None = None, alpha: float | None = None, k: int | None = None
    ) -> "Array":
        """Get the best probe's weights, as a direction in the layer's raw, unscaled activations.

        Args:
            layer: Take the best probe of this layer.
            alpha: Take the best probe with this strength of penalty.
            k: Take the best k-sparse probe with this number of units.

        Returns:
            A NumPy vector over all units of the layer. It points towards larger numbers, or towards
            the later of two classes. With more classes it is a matrix with a row for each class, in
            ascending order.

        Example:
            ds.sql("SELECT word, list_dot_product(c, ?) FROM tokens", [probe.direction("c")])
        """
        trained = self._trained(layer, alpha, k)
        weights = _widened(trained.source, trained.fit.weights)
        return weights[0] if len(weights) == 1 else weights

    def _weights(self) -> Result:
        """The best row's `direction` as a table: layer, the class if there are several, unit."""
        from actstore.queries.analyses.tables import table_of

        (source, _, labels, *_), weights = self._trained(), np.atleast_2d(self.direction())
        outputs, units = np.indices(weights.shape).reshape(2, -1)
        classes = {} if labels is None or len(weights) == 1 else {"class": labels.take(outputs)}
        columns = {"layer": source.layer.name, **classes, "unit": units, "weight": weights.ravel()}
        return Result._of(table_of(columns))

    def to_sklearn(
        self, layer: str | None = None, alpha: float | None = None, k: int | None = None
    ) -> Any:
        """Get the best probe as a fitted scikit-learn estimator.

        Args:
            layer: Take the best probe of this layer.
            alpha: Take the best probe with this strength of penalty.
            k: Take the best k-sparse probe with this number of units.

        Returns:
            An estimator that takes all units of the layer, unscaled. Its `coef_` is the probe's
            direction.
        """
        from sklearn import linear_model, neighbors

        source, fit, labels, *_ = self._trained(layer, alpha, k)
        settings, weights = self._probes.settings, _widened(source, fit.weights)
        if labels is not None and fit.means is not None:
            model = neighbors.NearestCentroid()
            model.classes_ = labels.to_numpy(zero_copy_only=False)
            model.centroids_ = _widened(source, fit.means)
            model.class_prior_ = np.full(len(labels), 1 / len(labels))
            model.within_class_std_dev_ = np.ones(weights.shape[1])
            model.coef_, model.intercept_ = weights, fit.intercept.copy()
        elif labels is not None:
            model = linear_model.LogisticRegression()
            if "alpha" in model.get_params():  # from scikit-learn 1.10 on, where C is deprecated
                model.set_params(alpha=fit.alpha)
            else:
                model.set_params(C=1 / fit.alpha)
            if settings.penalty == "l1":
                model.set_params(solver="saga", l1_ratio=1.0)
            model.classes_ = labels.to_numpy(zero_copy_only=False)
            model.coef_, model.intercept_ = weights, fit.intercept.copy()
        else:
            penalised = {"ridge": linear_model.Ridge, "lasso": linear_model.Lasso}
            make = penalised.get(settings.model)
            model = make(fit.alpha) if make else linear_model.LinearRegression()
            model.coef_, model.intercept_ = weights[0], float(fit.intercept[0])
        model.n_features_in_ = weights.shape[1]
        return model

    def _trained(
        self, layer: str | None = None, alpha: float | None = None, k: int | None = None
    ) -> "Trained":
        return self._probes.trained[self._row(layer, alpha, k)]

    def _row(self, layer: str | None, alpha: float | None = None, k: int | None = None) -> int:
        table, trained = self._probes.table, self._probes.trained
        names = table["layer"].to_pylist()
        rows = [n for n, name in enumerate(names) if str(layer or name).lower() == name.lower()]
        if not rows:
            raise unknown("probed layer", layer, dict.fromkeys(names))
        sizes = {n: len(trained[n].source.units) for n in rows}
        if not (rows := [n for n in rows if k in (None, sizes[n])]):
            tried = ", ".join(map(str, sorted({*sizes.values()})))
            raise ActstoreError(f"No probe was fitted with k {k}. Give one of {tried}.")
        alphas = [trained[n].fit.alpha for n in rows]
        fits = [alpha is None or math.isclose(alpha, tried, rel_tol=1e-5) for tried in alphas]
        if not any(fits):
            raise ActstoreError(
                f"No probe was fitted with alpha {alpha}. Give one of "
                f"{', '.join(dict.fromkeys(f'{tried:.6g}' for tried in alphas))}."
            )
        return self._probes.best(np.compress(fits, rows).tolist())


class Projection(Result):
    """A [`Result`](#result) from [`Dataset.pca`](#datasetpca), with a row for each component.

    Its columns are `component`, its `variance`, its `share` of the total variance, the `cumulative`
    share, and the vector `axis`.
    """

    _components: "Components"
    _data: "Data"
    _where: str | None

    def points(
        self,
        *,
        colour: str | None = None,
        label: str | None = None,
        where: str | None = None,
        sample: int = 2000,
        seed: int = 0,
    ) -> Result:
        """Project tokens, or the PCA's groups, onto the components.

        If the PCA was of groups, those are the points, unless you give `label` or `where`.
        Otherwise the points are a sample of tokens.

        Args:
            colour: An SQL expression that colours the points in the plot. A group gets its mean if
                that is a floating-point number, and otherwise its commonest value.
            label: An SQL expression that labels the tokens in the plot. By default the word.
            where: An SQL condition for the tokens to sample from. By default the PCA's own.
            sample: How many tokens to draw.
            seed: The seed of the sample.

        Returns:
            A row for each point, with the coordinates `pc0`, `pc1` and so on. It plots as a
            labelled scatter.

        Example:
            pca.points(colour="pos").plot()
        """
        from actstore.queries.analyses import projection

        data, found = self._data, self._components
        if found.groups is not None and label is None and where is None:
            table, *shown = projection.group_points(data, found.groups, found.coordinates, colour)
        else:
            chosen = where or self._where, label, colour, sample, seed
            table, *shown = projection.token_points(data, found.source, found.coordinates, *chosen)
        title = f"Principal components of {found.source.layer.name}"
        return Result._of(table, words.points, title, *shown)

    def to_sklearn(self) -> Any:
        """Get a fitted scikit-learn `PCA`, whose `transform` takes all units of the raw layer."""
        from sklearn.decomposition import PCA

        found = self._components
        model, count = PCA(len(found.axes)), len(found.axes)
        model.components_ = _widened(found.source, found.axes)
        model.mean_ = _widened(found.source, found.mean)
        model.explained_variance_ = found.variances.copy()
        model.explained_variance_ratio_ = found.variances / found.total
        model.singular_values_ = np.sqrt(found.variances * (found.n - 1))
        rest = min(found.n, len(found.source.units)) - count
        model.noise_variance_ = (found.total - found.variances.sum()) / rest if rest > 0 else 0.0
        model.n_components_, model.n_samples_ = count, found.n
        model.n_features_in_ = len(model.mean_)
        return model


def _widened(source: "Units", values: "Array") -> "Array":
    """Widen `values` to all of the layer's units, with zeros for those that were not used."""
    whole = np.zeros((*values.shape[:-1], source.layer.spec.units))
    whole[..., source.units] = values
    return whole
