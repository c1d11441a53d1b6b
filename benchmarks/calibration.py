"""How often `rank(significance=True)` finds something in units that ignore the target.

python benchmarks/calibration.py [--sentences 1000] [--units 1000] [--draws 3]

Units and targets are independent of each other, but each is alike within a sentence. A valid test
has p under 0.05 for at most 5% of the units, p under 0.001 for 0.1%, and q under 0.05 for some
unit in at most 5% of the rankings. `naive` is the share under 0.05 if tokens count as independent.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse
from scipy.special import ndtr

import actstore

METHODS = {
    "pearson": {},
    "partial": {"control": ["position", "word"]},
    **{name: {"method": name} for name in ("mean_difference", "auroc", "overlap", "f1")},
}
TARGETS = {  # each with the methods that it takes
    "number": ["pearson", "partial"],
    "common": list(METHODS),
    "rare": list(METHODS),
    "rare_sentence": list(METHODS),
    "classes": ["mean_difference"],
}


def null_store(path: Path, sentences: int, units: int, seed: int) -> actstore.Dataset:
    rng = np.random.default_rng(seed)
    lengths = rng.geometric(1 / 12, sentences) + 2
    sentence = np.arange(sentences).repeat(lengths)

    def alike(width: int, share: float) -> np.ndarray:
        """Standard normal values, with this share of their variance between sentences."""
        shared = rng.standard_normal((sentences, width), np.float32)[sentence]
        own = rng.standard_normal(shared.shape, np.float32)
        return share**0.5 * shared + (1 - share) ** 0.5 * own

    y = alike(4, 0.5)
    tokens = {
        "sentence_id": sentence,
        "position": np.arange(len(sentence)) - (lengths.cumsum() - lengths)[sentence],
        "word": np.minimum(rng.zipf(1.3, len(sentence)), 300).astype(str),
        "number": y[:, 0],
        "common": y[:, 1] > 0.5,
        "rare": y[:, 2] > 2.3,  # 1% of the tokens
        "rare_sentence": (rng.random(sentences) < 0.03)[sentence],
        "classes": np.digitize(y[:, 3], [-2, -1, 0, 1.5]).astype(str),
    }
    # Features fire on 0.02% to 10% of the tokens, half of them in bursts.
    latent = np.hstack([alike(units // 2, 0.1), alike(units - units // 2, 0.9)])
    features = np.maximum(latent - rng.uniform(1.3, 3.5, units).astype(np.float32), 0)
    with actstore.create(path) as writer:
        writer.append(
            tokens, {"dense": alike(units, 0.4), "sparse": scipy.sparse.csr_array(features)}
        )
    return actstore.open(path)


def rates(dataset: actstore.Dataset) -> list[dict[str, object]]:
    found = []
    for method, options in METHODS.items():
        targets = [target for target, methods in TARGETS.items() if method in methods]
        for layer in dataset.layers:
            ranking = dataset.rank(layer, targets, significance=True, **options).to_pandas()
            for target, rows in ranking.dropna(subset="p").groupby("target"):
                naive = 2 * ndtr(-rows.score.abs() * np.sqrt(rows.n)) < 0.05
                found.append(
                    {
                        "layer": layer,
                        "method": method,
                        "target": target,
                        "p < 0.05": (rows.p < 0.05).mean(),
                        "p < 0.001": (rows.p < 0.001).mean(),
                        "any q < 0.05": (rows.q < 0.05).any(),
                        "naive": naive.mean() if method == "pearson" else np.nan,
                    }
                )
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"sentences": 1000, "units": 1000, "draws": 3}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options, found = parser.parse_args(), []
    for seed in range(options.draws):
        with tempfile.TemporaryDirectory() as folder:
            found += rates(null_store(Path(folder, "s"), options.sentences, options.units, seed))
    frame = pd.DataFrame(found)
    print(frame.groupby(["layer", "method", "target"]).mean().round(4).to_string(na_rep=""))
    print(f"{frame['any q < 0.05'].sum()} of {len(frame)} rankings had a false discovery.")


if __name__ == "__main__":
    main()
