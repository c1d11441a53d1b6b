"""Hard logistic probes from a store, against scikit-learn on the same array in RAM.

`tags` is a part-of-speech probe with 45 classes. `path` is an L1 path of 16 penalties for "inside
a verb phrase", on an LSTM's cells, which nearly separate the classes.

scikit-learn gets float32 that is standardised already. Its clock stops when its objective is within
0.01% of ours, or after --patience seconds, and then the ratio is only a bound. Its newton-cholesky
is left out, as the Hessian of 45 classes would take 10 GB. So is saga, which is slow on correlated
units, and falls behind liblinear on the path. docs/performance.md has the figures.
"""

import argparse
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from measuring import Process, Run, in_turns, show, target
from scipy.special import logsumexp
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

import actstore

SAME = 1e-4  # the fraction by which scikit-learn's objective may be higher
TAGS, WORDS, SYMBOLS, SENTENCE_LENGTH, STEPS = 45, 5000, 60, 80, 16
# For each solver: its options, and the tolerances that are tried in turn. All but liblinear go on
# from where they were. After 100 iterations, lbfgs loses little by forgetting its last ten steps.
FOR_TAGS = {
    "newton-cg": ({"max_iter": 1}, [0.0] * 1000),
    "lbfgs": ({"max_iter": 100}, [0.0] * 1000),
}
# liblinear penalises the intercept, as the weight of a feature of the size `intercept_scaling`.
FOR_PATH = {
    "liblinear": ({"l1_ratio": 1, "intercept_scaling": 100}, [1e-2, 1e-3, 1e-4, 1e-5, 1e-6]),
}


def zipf(count: int, power: float) -> np.ndarray:
    shares = np.arange(1, count + 1) ** -power
    return shares / shares.sum()


def make_tags(rows: int, units: int) -> tuple[np.ndarray, np.ndarray]:
    """The sum of vectors for the tag, the word and the context, as in a transformer. The i-th
    component has the variance 1 / i, three units are huge, and tags come in families of three."""
    rng = np.random.default_rng(0)
    word = rng.choice(WORDS, rows, p=zipf(WORDS, 0.9))
    shares = np.geomspace(1, 1e-3, TAGS)  # about as the Penn Treebank's
    tag = rng.choice(TAGS, WORDS, p=shares / shares.sum())[word]
    is_ambiguous = rng.random(rows) < 0.15
    tag[is_ambiguous] = np.minimum(tag[is_ambiguous] ^ 1, TAGS - 1)
    family = tag // 3
    normal = partial(rng.standard_normal, dtype=np.float32)
    values = normal((rows, units)) + 0.8 * normal((WORDS, units))[word]
    values += units**-0.5 * (3.5 * normal((TAGS, units))[tag] + 5 * normal((TAGS, units))[family])
    axes = np.linalg.qr(normal((units, units)))[0]
    values = values @ (zipf(units, 1.0)[:, None] ** 0.5 * axes)
    values[:, :3] += 100 * values.std() * rng.lognormal(size=(rows, 1))
    return values.astype(np.float32), tag


def make_path(rows: int, units: int) -> tuple[np.ndarray, np.ndarray]:
    """Cells that add up their inputs, and forget them in 2 to 10,000 steps. Symbol 0 opens a verb
    phrase and symbol 1 closes it, so that the cells together know the depth, though no one does."""
    rng, sentences = np.random.default_rng(0), rows // SENTENCE_LENGTH
    inputs = rng.standard_normal((SYMBOLS, units)) + rng.standard_normal(units) / 2
    kept = 1 - 1 / np.geomspace(2, 1e4, units)
    values = np.empty((sentences, SENTENCE_LENGTH, units), np.float32)
    is_inside = np.empty((sentences, SENTENCE_LENGTH), bool)
    cells, depth = np.zeros((sentences, units)), np.zeros(sentences)
    for position in range(SENTENCE_LENGTH):
        symbol = 2 + rng.choice(SYMBOLS - 2, sentences, p=zipf(SYMBOLS - 2, 1.0))
        draws = rng.random(sentences)
        symbol[draws < 0.1], symbol[(draws > 0.88) & (depth > 0)] = 0, 1
        depth += 1.0 * (symbol == 0) - (symbol == 1)
        cells = kept * cells + inputs[symbol] + rng.normal(0, 0.03, cells.shape)
        values[:, position], is_inside[:, position] = cells, depth > 0
    return values.reshape(-1, units), is_inside.ravel().astype(np.int64)


def save(folder: Path, values: np.ndarray, y: np.ndarray) -> None:
    """A twentieth of the sentences are for dev. Without any, a path would be cross-validated."""
    sentence = np.arange(len(y)) // SENTENCE_LENGTH
    split = np.where(sentence % 20, "train", "dev")
    with actstore.create(folder / "s") as writer:
        writer.append({"sentence_id": sentence, "part": split, "y": y}, {"c": values})
    values, y = values[split == "train"], y[split == "train"]
    print(f"\n{len(y):,} x {values.shape[1]} float32 for training")
    mean, spread = values.mean(axis=0, dtype=float), values.std(axis=0, dtype=float)
    z = ((values - mean) / spread).astype(np.float32)
    np.savez(folder / "arrays", z=z, y=y, mean=mean, spread=spread)


def objective(z: np.ndarray, y: np.ndarray, alpha: float, weights, intercept) -> float:
    """With an L1 penalty for two classes, and an L2 penalty for more."""
    logits = z @ weights.T.astype(float) + intercept
    if len(weights) == 1:
        return np.logaddexp(0, (1 - 2 * y) * logits[:, 0]).sum() + alpha * np.abs(weights).sum()
    true = logits[np.arange(len(y)), np.unique(y, return_inverse=True)[1]]
    return (logsumexp(logits, axis=1) - true).sum() + alpha * (weights**2).sum(dtype=float) / 2


class Ours:
    def __init__(self, folder: Path, options: dict) -> None:
        self.folder, ds = folder, actstore.open(folder / "s")
        self.probe = partial(ds.probe, "c", "y", model="logistic", split="part", **options)
        self.probe(units=range(min(64, ds.layers["c"])))  # to load its libraries

    def fit(self):
        return partial(self._objectives, self.probe())

    def _objectives(self, probe) -> dict[float, float]:
        table, arrays, found = probe.to_pandas(), dict(np.load(self.folder / "arrays.npz")), {}
        assert table.converged.all()
        print(f"  Accuracy in training reaches {table.train.iloc[-1]:.4f}.")
        for alpha in table.alpha:
            model = probe.to_sklearn(alpha=alpha)
            scaled = model.coef_ * arrays["spread"], model.intercept_ + model.coef_ @ arrays["mean"]
            found[alpha] = objective(arrays["z"], arrays["y"], alpha, *scaled)
        return found


class InRam:
    def __init__(self, folder: Path, options: dict) -> None:
        warnings.simplefilter("ignore", ConvergenceWarning)
        arrays = np.load(folder / "arrays.npz")
        self.z, self.y = arrays["z"], arrays["y"]
        self.model = LogisticRegression(warm_start=True, **options)

    def fit(self, alpha: float, tolerance: float):
        model = self.model.set_params(C=1 / alpha, tol=tolerance).fit(self.z, self.y)
        return partial(objective, self.z, self.y, alpha, model.coef_, model.intercept_)


def chase(folder: Path, solver: str, goals: dict[float, float], patience: float) -> Run:
    """Fit each alpha until its objective is near the goal. The answer has the last objectives."""
    (options, tolerances), seconds, peak, found = (FOR_TAGS | FOR_PATH)[solver], 0.0, 0, {}
    with Process(InRam, folder, {"solver": solver, **options}) as peer:
        for alpha, goal in goals.items():
            start = seconds
            for tolerance in tolerances:
                if solver == "liblinear":  # it starts afresh, so only its last try counts
                    seconds, tolerances = start, tolerances[tolerances.index(tolerance) :]
                run = peer.run("fit", alpha, tolerance, patience=max(patience - seconds, 0))
                if run is None:
                    return Run(patience, peak, found)
                seconds, peak, found[alpha] = seconds + run.seconds, max(peak, run.peak), run.answer
                if run.answer <= goal * (1 + SAME):
                    break
    return Run(seconds, peak, found)


def race(folder: Path, title: str, probe: dict, solvers: dict, options: argparse.Namespace) -> None:
    with Process(Ours, folder, probe) as process:
        (ours,) = in_turns({"": partial(process.run, "fit")}, options.repeats).values()
    goals = ours.answer
    peers = {solver: chase(folder, solver, goals, options.patience) for solver in solvers}
    show(title, {"actstore": ours} | {f"{name} in RAM": run for name, run in peers.items()})
    print(f"\n  {'objective at alpha':<20}", *(f"{name:>14}" for name in ["actstore", *peers]))
    for alpha, goal in goals.items():
        found = [run.answer.get(alpha, np.nan) for run in peers.values()]
        print(f"  {alpha:<20.6g}", *(f"{each:14,.4f}" for each in [goal, *found]))
        assert not any(goal > each * (1 + 2e-6) for each in found)
    for name, run in peers.items():
        if short := sum(run.answer.get(a, np.inf) > g * (1 + SAME) for a, g in goals.items()):
            print(f"  {name} ended short of {short} of the {len(goals)} objectives.")
    best = min(run.seconds for run in peers.values())
    target("the time, over that of scikit-learn's best solver in RAM", ours.seconds / best, 1 / 3)


def tags(folder: Path, options: argparse.Namespace) -> None:
    save(folder, *make_tags(options.tag_rows, options.tag_units))
    race(folder, f"{TAGS} tags", {}, FOR_TAGS, options)


def path(folder: Path, options: argparse.Namespace) -> None:
    save(folder, *make_path(options.path_rows, options.path_units))
    race(
        folder, f"An L1 path of {STEPS} steps", {"penalty": "l1", "path": STEPS}, FOR_PATH, options
    )


if __name__ == "__main__":
    parts = {"tags": tags, "path": path}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--tag-rows", type=int, default=30_000)
    parser.add_argument("--tag-units", type=int, default=768)
    parser.add_argument("--path-rows", type=int, default=136_000)
    parser.add_argument("--path-units", type=int, default=200)
    parser.add_argument("--patience", type=float, default=55)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    for part in [parts[options.only]] if options.only else parts.values():
        with tempfile.TemporaryDirectory() as folder:
            part(Path(folder), options)
