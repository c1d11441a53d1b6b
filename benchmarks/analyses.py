"""Probes and PCA from a store, against scikit-learn on the same array in RAM.

The answers are checked against each other. docs/performance.md has the method and the figures.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from measuring import Process, in_turns, show
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression, Ridge

import actstore

FACTORS = 64
ALPHA = 100.0  # for L1 logistic
# liblinear penalises the intercept, as the weight of a feature of this size.
INTERCEPT_SCALING = 10
RAW = {"split": "'train'", "standardise": False}


def make(rows: int, units: int) -> tuple[np.ndarray, np.ndarray]:
    """Units that share half of their variance, and a noisy target that rests on 30 of them."""
    rng = np.random.default_rng(0)
    values = rng.standard_normal((rows, units), np.float32)
    mixing = rng.standard_normal((FACTORS, units), np.float32) / np.float32(FACTORS**0.5)
    values += rng.standard_normal((rows, FACTORS), np.float32) @ mixing
    return values, values[:, :30] @ rng.standard_normal(30, np.float32) + rng.logistic(size=rows)


class Ours:
    def __init__(self, folder: Path) -> None:
        self.ds = actstore.open(folder / "s")

    def ridge(self):
        return self.ds.probe("c", "y", **RAW).to_sklearn

    def pca(self):
        return self.ds.pca("c", 50).to_sklearn

    def logistic(self, rows: int):
        where = f"token_id < {rows}"
        return self.ds.probe("c", "y > 0", penalty="l1", alpha=ALPHA, where=where, **RAW).to_sklearn


class InRam:
    def __init__(self, folder: Path) -> None:
        self.values, self.y = np.load(folder / "c.npy"), np.load(folder / "y.npy")

    def ridge(self):
        return Ridge(1.0).fit(self.values, self.y)

    def pca(self):
        return PCA(50, svd_solver="covariance_eigh").fit(self.values)

    def logistic(self, rows: int):
        settings = {"solver": "liblinear", "l1_ratio": 1, "intercept_scaling": INTERCEPT_SCALING}
        model = LogisticRegression(C=1 / ALPHA, **settings)
        return model.fit(self.values[:rows], self.y[:rows] > 0)


def objective(model: LogisticRegression, values: np.ndarray, y: np.ndarray) -> float:
    margins = np.where(y > 0, 1, -1) * (values @ model.coef_[0].astype(float) + model.intercept_)
    return np.logaddexp(0, -margins).sum() + ALPHA * np.abs(model.coef_).sum()


def compare(folder: Path, values: np.ndarray, y: np.ndarray, rows: int, repeats: int) -> None:
    with Process(Ours, folder) as ours, Process(InRam, folder) as in_ram:

        def race(title: str, *call: object) -> list:
            ours.run(*call)  # to load its libraries; the other has loaded its own
            both = {"actstore": ours, "scikit-learn in RAM": in_ram}
            runs = in_turns({name: partial(who.run, *call) for name, who in both.items()}, repeats)
            show(title, runs)
            return [run.answer for run in runs.values()]

        np.testing.assert_allclose(*(model.coef_ for model in race("Ridge", "ridge")), atol=1e-3)
        variances = (model.explained_variance_ for model in race("50 principal components", "pca"))
        np.testing.assert_allclose(*variances, rtol=1e-3)
        models = race(f"L1 logistic on {rows:,} rows", "logistic", rows)
    found, theirs = (objective(model, values[:rows], y[:rows]) for model in models)
    print(f"  objectives: {found:.3f} and {theirs:.3f}")
    assert found <= theirs * (1 + 1e-6)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--logistic-rows", type=int, default=200_000)
    parser.add_argument("--units", type=int, default=768)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print(f"{options.rows:,} x {options.units} float32")
    values, y = make(options.rows, options.units)
    with tempfile.TemporaryDirectory() as folder:
        with actstore.create(Path(folder, "s")) as writer:
            writer.append({"sentence_id": np.arange(len(y)) // 20, "y": y}, {"c": values})
        np.save(Path(folder, "c.npy"), values)
        np.save(Path(folder, "y.npy"), y)
        compare(Path(folder), values, y, options.logistic_rows, options.repeats)
