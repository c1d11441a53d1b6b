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
    """A row for each layer and alpha; see `Dataset.probe`."""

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
        """Test these probes, as they are, on the layers of the same names in another store.

        All the tokens that fit `where` are the test. `target` is by default the probe's own.
        """
        from actstore.queries.analyses.probes.transfer import score

        if not hasattr(dataset, "_data"):
            raise ActstoreError(
                f"Cannot score a {type(dataset).__name__}. Give a store from actstore.open."
            )
        return self._holding(score(self._probes, dataset._data(), target, where, group))

    def compare(self, other: "str | Probe | None" = None) -> Result:
        """A paired test of each layer against another: the difference, its interval and p.

        `other` is a layer's name, by default the best one's, or a probe of other layers with the
        same test tokens. A layer with several rows is represented by its best.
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
        """The weights [unit] on raw activations of the best row that has this layer, alpha and k.

        They point to larger numbers, or to the later of two classes. More classes give a row each.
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
        """The fitted estimator of the best row that has this layer, alpha and k.

        It takes the layer's raw activations, all units, and `coef_` is the probe's direction.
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
    """A row for each principal component; see `Dataset.pca`."""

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
        """Coordinates pc0, pc1 and so on, which plot as a labelled scatter.

        The points are the groups, if there were any and neither `label` nor `where` is given.
        Otherwise they are a seeded sample of tokens.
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
        """A fitted PCA, whose `transform` takes the layer's raw activations, all units."""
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
