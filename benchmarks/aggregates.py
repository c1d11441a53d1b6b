"""The two headline queries from a store, against NumPy and pandas on the same array in RAM.

The answers are checked against each other. docs/performance.md has the method and the figures.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import actstore

CORRELATE = "SELECT unit, corr(value, depth) FROM activations WHERE layer = 'c' GROUP BY unit"
MEAN = "SELECT word, avg(c) FROM tokens GROUP BY word"
FIRST_QUERY = """
import sys, time, actstore
start = time.perf_counter()
actstore.open(sys.argv[1]).sql(sys.argv[2]).to_arrow()
print(time.perf_counter() - start)
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--units", type=int, default=768)
    parser.add_argument("--words", type=int, default=20_000)
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    depth = rng.integers(0, 8, options.rows)
    names = np.array([f"word{number}" for number in range(options.words)], object)
    tokens = pd.DataFrame(
        {"word": names[rng.integers(0, len(names), options.rows)], "depth": depth}
    )
    values = rng.standard_normal((options.rows, options.units), np.float32)
    values[:, 17] += depth
    print(f"{options.rows:,} x {options.units} float32, median of {options.repeats}, in seconds")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "bench.acts")
        write(path, tokens, values)
        compare_queries(path, tokens, values, options.repeats)


def write(path: Path, tokens: pd.DataFrame, values: np.ndarray) -> None:
    def append() -> None:
        with actstore.create(path, overwrite=True) as writer:
            for start in range(0, len(values), 8192):
                writer.append(tokens[start : start + 8192], {"c": values[start : start + 8192]})

    def save() -> None:
        with path.with_suffix(".npy").open("wb") as file:
            np.save(file, values)
            file.flush()
            os.fsync(file.fileno())

    race("write (median of 3)", {"np.save + fsync": save, "append": append}, 3)
    path.with_suffix(".npy").unlink()


def compare_queries(path: Path, tokens: pd.DataFrame, values: np.ndarray, repeats: int) -> None:
    store = actstore.open(path)
    depth, words = tokens["depth"].to_numpy(), tokens["word"]
    frame = pd.DataFrame(values, copy=False)

    def numpy_correlate() -> np.ndarray:
        y = (depth - depth.mean()).astype(np.float32)
        sums, products = np.stack([np.ones_like(y), y]) @ values
        squares = np.einsum("ij,ij->j", values, values) - sums**2 / len(y)
        return products / np.sqrt(squares * (y @ y))

    answers = race(
        "all units against a target",
        {
            "NumPy in RAM": numpy_correlate,
            "ds.sql": lambda: store.sql(CORRELATE).to_arrow(),
            "ds.correlate": lambda: store.correlate("c", "depth").to_arrow(),
        },
        repeats,
    )
    first_query(path, CORRELATE)
    exact = np.array([np.corrcoef(values[:, unit], depth)[0, 1] for unit in range(35)])
    np.testing.assert_allclose(answers["ds.correlate"]["r"][:35], exact, atol=1e-9)
    np.testing.assert_allclose(answers["ds.correlate"]["r"], answers["NumPy in RAM"], atol=2e-3)
    np.testing.assert_allclose(answers["ds.sql"].sort_by("unit")[1], answers["ds.correlate"]["r"])

    answers = race(
        "mean per word",
        {
            "pandas in RAM": lambda: frame.groupby(words).mean(),
            "ds.sql": lambda: store.sql(MEAN).to_arrow(),
            "ds.mean": lambda: store.mean("c", by="word").to_arrow(),
        },
        repeats,
    )
    first_query(path, MEAN)
    for name in ("ds.sql", "ds.mean"):
        means = np.stack(answers[name].sort_by("word").columns[-1].to_numpy())
        np.testing.assert_allclose(means, answers["pandas in RAM"], atol=1e-5)


def race(title: str, runners: dict[str, Callable[[], Any]], repeats: int) -> dict[str, Any]:
    """Take turns, so that a noisy moment hits all alike. The first runner is the peer."""
    answers = {name: run() for name, run in runners.items()}
    times: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(repeats):
        for name, run in runners.items():
            time.sleep(0.2)  # BLAS threads spin for a while after their work
            start = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - start)
    print(f"\n{title}")
    peer = np.median(next(iter(times.values())))
    for name, seconds in times.items():
        median = np.median(seconds)
        print(f"  {name:<16}{median:7.3f}  {peer / median:5.2f} x the peer's speed")
    return answers


def first_query(path: Path, query: str) -> None:
    command = [sys.executable, "-c", FIRST_QUERY, str(path), query]
    seconds = float(subprocess.run(command, check=True, capture_output=True).stdout)
    print(f"  {'new process':<16}{seconds:7.3f}  with imports and checksums")


if __name__ == "__main__":
    main()
