"""Probes and PCA from a store, against scikit-learn on the same array in RAM.

The answers are checked against each other. docs/performance.md has the method and the figures.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from aggregates import race
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression, Ridge

import actstore

FACTORS = 64
ALPHA = 100.0  # for L1 logistic
# liblinear penalises the intercept, as the weight of a feature of this size.
INTERCEPT_SCALING = 10


def make(path: Path, rows: int, units: int) -> tuple[np.ndarray, np.ndarray]:
    """Units that share half of their variance, and a noisy target that rests on 30 of them."""
    rng = np.random.default_rng(0)
    values = rng.standard_normal((rows, units), np.float32)
    mixing = rng.standard_normal((FACTORS, units), np.float32) / np.float32(FACTORS**0.5)
    values += rng.standard_normal((rows, FACTORS), np.float32) @ mixing
    y = values[:, :30] @ rng.standard_normal(30, np.float32) + rng.logistic(size=rows)
    with actstore.create(path) as writer:
        writer.append({"sentence_id": np.arange(rows) // 20, "y": y}, {"c": values})
    return values, y


def ridge(store: actstore.Dataset, values: np.ndarray, y: np.ndarray, repeats: int) -> None:
    runners = {
        "Ridge in RAM": lambda: Ridge(1.0).fit(values, y),
        "ds.probe": lambda: store.probe("c", "y", split="'train'", standardise=False).to_sklearn(),
    }
    peer, ours = race("ridge", runners, repeats).values()
    np.testing.assert_allclose(ours.coef_, peer.coef_, atol=1e-3)


def pca(store: actstore.Dataset, values: np.ndarray, repeats: int) -> None:
    runners = {
        "PCA in RAM": lambda: PCA(50, svd_solver="covariance_eigh").fit(values),
        "ds.pca": lambda: store.pca("c", 50).to_sklearn(),
    }
    peer, ours = race("50 principal components", runners, repeats).values()
    np.testing.assert_allclose(ours.explained_variance_, peer.explained_variance_, rtol=1e-3)


def logistic(store: actstore.Dataset, values: np.ndarray, y: np.ndarray, repeats: int) -> None:
    settings = {"solver": "liblinear", "l1_ratio": 1, "intercept_scaling": INTERCEPT_SCALING}
    options = {"split": "'train'", "where": f"token_id < {len(y)}", "standardise": False}
    runners = {
        "liblinear": lambda: LogisticRegression(C=1 / ALPHA, **settings).fit(values, y),
        "ds.probe": lambda: store.probe(
            "c", "y > 0", penalty="l1", alpha=ALPHA, **options
        ).to_sklearn(),
    }
    objectives = []
    for name, model in race(f"L1 logistic on {len(y):,} rows", runners, repeats).items():
        margins = np.where(y, 1, -1) * (values @ model.coef_[0].astype(float) + model.intercept_)
        objectives.append(np.logaddexp(0, -margins).sum() + ALPHA * np.abs(model.coef_).sum())
        print(f"  {name:<16}objective {objectives[-1]:.3f}, {np.count_nonzero(model.coef_)} units")
    assert objectives[1] <= objectives[0] * (1 + 1e-6)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--logistic-rows", type=int, default=200_000)
    parser.add_argument("--units", type=int, default=768)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print(f"{options.rows:,} x {options.units} float32, median of {options.repeats}, in seconds")
    with tempfile.TemporaryDirectory() as folder:
        values, y = make(Path(folder, "bench.acts"), options.rows, options.units)
        store, some = actstore.open(Path(folder, "bench.acts")), slice(options.logistic_rows)
        ridge(store, values, y, options.repeats)
        pca(store, values, options.repeats)
        logistic(store, values[some], y[some] > 0, options.repeats)
