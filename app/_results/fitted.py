"""Results that also hold a fitted model."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from actstore._plots import words
from actstore._results.result import Result
from actstore.common.errors import ActstoreError, unknown

if TYPE_CHECKING:
    from actstore.common.arrays import Array
    from actstore.queries.analyses.probes.probe import Probes, Trained
    from actstore.queries.analyses.projection import Components
    from actstore.queries.data import Data
    from actstore.queries.engine.row_job import Units


class Probe(Result):
    """A row for each layer and alpha; see `Dataset.probe`."""

    _probes: "Probes"

    def to_sklearn(
        self, layer: str | None = None, alpha: float | None = None, k: int | None = None
    ) -> Any:
        """The fitted estimator of the best row that has this layer, alpha and k.

        It takes the layer's raw activations, all units, and `coef_` is the probe's direction.
        """
        from sklearn import linear_model

        source, fit, labels = self._trained(layer, alpha, k)
        settings, weights = self._probes.settings, _widened(source, fit.weights)
        if labels is not None:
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
        from actstore.queries.analyses.probes.probe import best_row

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
        chosen = np.compress(fits, rows)
        return trained[chosen[best_row(table.take(chosen))]]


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
