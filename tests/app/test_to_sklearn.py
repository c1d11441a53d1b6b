"""A probe's estimator has the settings that fit the same model again."""

import pytest
from numpy.testing import assert_allclose
from sklearn import base, linear_model

pytestmark = pytest.mark.filterwarnings("error::FutureWarning", "error::DeprecationWarning")


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("depth", {"model": "ridge", "alpha": 30}),
        ("depth", {"model": "lasso", "alpha": 0.05}),
        ("pos", {"alpha": 30}),
        ("pos", {"alpha": 30, "penalty": "l1"}),
    ],
)
def test_a_refit_gives_the_same_model(planted, large_tasks, target, options):
    x, tokens = planted.whole("b", "train")
    ours = planted.ds.probe("b", target, standardise=False, **options).to_sklearn()
    refit = base.clone(ours).set_params(tol=1e-9, max_iter=20_000).fit(x, tokens[target])
    assert_allclose(ours.coef_, refit.coef_, atol=2e-3)


def test_alpha_is_passed_where_it_has_replaced_c(planted, large_tasks, monkeypatch):
    class Version110(base.BaseEstimator):
        def __init__(self, alpha=1.0, C="deprecated"):
            self.alpha, self.C = alpha, C

    monkeypatch.setattr(linear_model, "LogisticRegression", Version110)
    model = planted.ds.probe("b", "pos = 'NN'", alpha=30).to_sklearn()
    assert model.get_params() == {"alpha": 30, "C": "deprecated"}
