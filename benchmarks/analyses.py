"""Probes and PCA from a store, against scikit-learn on the same array in RAM.

The answers are checked against each other. docs/performance.md has the method and the figures.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from measuring import Process, in_turns, show, target
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler

import actstore

FACTORS = 64
ALPHA = 100.0  # for L1 logistic
# liblinear penalises the intercept, as the weight of a feature of this size.
INTERCEPT_SCALING = 10
RAW = {"split": "'train'", "standardise": False}
SENTENCE_LENGTH = 20
# scikit-learn's solver and tolerance. Its default ends at a higher loss than ours, and its
# newton-cholesky takes several times as long as these.
SOLVERS = {
    "lbfgs to the same loss": ("lbfgs", 1e-5),
    "newton-cg to the same loss": ("newton-cg", 1e-5),
    "lbfgs as by default": ("lbfgs", 1e-4),
}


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


def tokens(folder: Path, options: argparse.Namespace) -> None:
    print(f"\n{options.rows:,} x {options.units} float32")
    values, y = make(options.rows, options.units)
    with actstore.create(folder / "s") as writer:
        writer.append({"sentence_id": np.arange(len(y)) // 20, "y": y}, {"c": values})
    np.save(folder / "c.npy", values)
    np.save(folder / "y.npy", y)
    compare(folder, values, y, options.logistic_rows, options.repeats)


def make_sentences(folder: Path, count: int, layers: int, units: int) -> None:
    """Layers with a vector for each sentence, whose i-th component has the variance 1 / i, about
    as in a transformer. The label is hard to read from the first layer, and easy from the last."""
    rng, ids = np.random.default_rng(0), np.arange(count)
    label, split = rng.random(count) < 0.5, np.array(["train"] * 8 + ["dev", "test"])[ids % 10]
    with actstore.create(folder / "sentences") as writer:
        columns = {"sentence_id": ids, "split": split}
        every = {name: column.repeat(SENTENCE_LENGTH) for name, column in columns.items()}
        writer.append(every, sentences={"sentence_id": ids, "label": label})
    ds, spread = actstore.open(folder / "sentences"), np.arange(1, units + 1) ** -0.5
    for number, distance in enumerate(np.linspace(1.5, 5, layers)):
        signal = rng.standard_normal(units) * spread**0.5
        values = rng.standard_normal((count, units), np.float32)
        values[label] += distance * signal / np.linalg.norm(signal)
        axes = np.linalg.qr(rng.standard_normal((units, units)))[0]
        values = values @ (spread[:, None] * axes).astype(np.float32)
        vectors = pa.FixedSizeListArray.from_arrays(values.ravel(), units)
        table = pa.table({"token_id": (ids + 1) * SENTENCE_LENGTH - 1, "v": vectors})
        ds.add_layer(f"block{number}", table, progress=False)
        np.savez(folder / f"block{number}", train=values[split == "train"], test=values[9::10])
    np.savez(folder / "label", train=label[split == "train"], test=label[9::10])


class OurSentences:
    def __init__(self, folder: Path) -> None:
        self.ds = actstore.open(folder / "sentences")
        self.ds.probe("block0", "label").to_sklearn()  # to load its libraries

    def sweep(self, alpha: float | str):
        probe = self.ds.probe("block*", "label", alpha=alpha)
        return lambda: [(m.coef_[0], m.intercept_) for m in map(probe.to_sklearn, self.ds.layers)]


class SentencesInRam:
    def __init__(self, folder: Path, layers: int) -> None:
        self.layers = [dict(np.load(folder / f"block{n}.npz")) for n in range(layers)]
        self.label = dict(np.load(folder / "label.npz"))

    def sweep(self, solver: str, tolerance: float):
        found = []
        for layer in self.layers:
            model = LogisticRegression(solver=solver, tol=tolerance, max_iter=10_000)
            scaler = StandardScaler()
            model.fit(scaler.fit_transform(layer["train"]), self.label["train"])
            scores = model.decision_function(scaler.transform(layer["test"]))
            roc_auc_score(self.label["test"], scores)
            weights = model.coef_[0] / scaler.scale_
            found.append((weights, model.intercept_ - weights @ scaler.mean_))
        return found


def sentences(folder: Path, options: argparse.Namespace) -> None:
    count, layers = options.sentences, options.layers
    print(f"\n{layers} layers of {count:,} sentences x {options.units} float32")
    make_sentences(folder, count, layers, options.units)
    with Process(OurSentences, folder) as ours, Process(SentencesInRam, folder, layers) as in_ram:
        runners = {"actstore": partial(ours.run, "sweep", 1.0)}
        runners |= {name: partial(in_ram.run, "sweep", *how) for name, how in SOLVERS.items()}
        runners["actstore, tuning alpha"] = partial(ours.run, "sweep", "auto")
        runs = in_turns(runners, options.repeats)
    show("A logistic probe for each layer", runs)
    tuning, signs = (
        runs.pop("actstore, tuning alpha"),
        2 * np.load(folder / "label.npz")["train"] - 1,
    )
    losses = np.zeros(len(runs))
    for layer in range(layers):
        values = np.load(folder / f"block{layer}.npz")["train"].astype(float)
        spread = values.std(axis=0)
        for number, run in enumerate(runs.values()):
            weights, intercept = run.answer[layer]
            losses[number] += np.logaddexp(0, -signs * (values @ weights + intercept)).sum()
            losses[number] += ((weights * spread) ** 2).sum() / 2
    print("  objectives:", ", ".join(f"{loss:,.2f}" for loss in losses))
    assert losses[0] <= losses.min() * (1 + 1e-6)
    own, *theirs = (run.seconds for run in runs.values())
    target("the time, over scikit-learn's in RAM to the same loss", own / min(theirs[:2]), 0.5)
    print(f"  Over its time with the default tolerance, that is {own / theirs[2]:.2g}.")
    print(f"  Tuning takes {tuning.seconds / own:.2g} times as long as one fit.")


if __name__ == "__main__":
    parts = {"tokens": tokens, "sentences": sentences}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--logistic-rows", type=int, default=200_000)
    parser.add_argument("--sentences", type=int, default=20_000)
    parser.add_argument("--layers", type=int, default=12)
    parser.add_argument("--units", type=int, default=768)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    for part in [parts[options.only]] if options.only else parts.values():
        with tempfile.TemporaryDirectory() as folder:
            part(Path(folder), options)
