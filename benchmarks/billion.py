"""A billion tokens of a narrow layer against a tenth of them, on workers with 2 GB of memory each.

It needs 45 GB of disk. Each query is timed once, with the store dropped from the kernel's cache,
since only the smaller store would fit there. NumPy sums the right answers while a store is written.
"""

import argparse
import os
import tempfile
from pathlib import Path

import distributed
import numpy as np
from generated import PLANTED, Shape, batches, word_numbers
from measuring import Process, Run, evict, files, peak_memory, reset_peak_memory, target

import actstore

UNITS, TOP = 8, 20
WORKER_MEMORY = 2_000_000_000
QUERIES = {
    "every unit against a target": "SELECT corr(c, depth) FROM tokens",
    "mean per word": "SELECT avg(c) FROM tokens GROUP BY word ORDER BY word",
    "top tokens of a unit": f"SELECT c[{PLANTED}] AS x FROM tokens ORDER BY x DESC LIMIT {TOP}",
}


class Writing:
    def write(self, path: Path, shape: Shape) -> None:
        """Writes the store, and beside it the answer to each query."""
        products = np.zeros((UNITS + 2, UNITS + 2))  # of the units, the depth and a column of ones
        sums, counts = np.zeros((UNITS, shape.words)), np.zeros(shape.words)
        top = np.zeros(TOP, np.float32)
        with actstore.create(path) as writer:
            for tokens, values in batches(shape):
                writer.append(tokens, {"c": values})
                columns = np.vstack([values.T, tokens["depth"], np.ones(len(values))])
                products += columns @ columns.T
                words = word_numbers(tokens["word"])
                counts += np.bincount(words, minlength=shape.words)
                sums += [np.bincount(words, unit, shape.words) for unit in columns[:UNITS]]
                unit = values[:, PLANTED]
                top = np.sort(np.r_[top, unit[unit > top[0]]])[-TOP:]
        means = products[-1, :-1] / shape.rows
        covariance = products[:-1, :-1] / shape.rows - np.outer(means, means)
        deviations = np.sqrt(np.diag(covariance))
        r = covariance[-1, :-1] / deviations[:-1] / deviations[-1]
        answers = [r[None], (sums / counts).T, top[::-1]]
        np.savez(path.with_suffix(".npz"), **dict(zip(QUERIES, answers, strict=True)))


class Cluster:
    """Two workers. This process is their client and their scheduler."""

    def __init__(self) -> None:
        self.client = distributed.Client(
            n_workers=2,
            threads_per_worker=1,
            memory_limit=WORKER_MEMORY,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
        )
        self.workers = self.client.run(os.getpid)

    def ask(self, path: Path, query: str) -> tuple[np.ndarray, int]:
        """The answer, and the highest peak of memory among the workers."""
        self.client.run(reset_peak_memory)
        answer = np.stack(actstore.open(path).sql(query).to_arrow()[0].to_numpy())
        assert self.client.run(os.getpid) == self.workers, "a worker was restarted"
        return answer, max(self.client.run(peak_memory).values())

    def close(self) -> None:
        self.client.close()


def prepare(folder: Path, rows: int) -> Path:
    path = folder / f"{rows}.acts"
    if not path.with_suffix(".npz").exists():
        with Process(Writing) as process:
            run = process.run("write", path, Shape(rows, UNITS))
        print(f"Made {rows:,} tokens in {run.seconds:.0f} s, with {run.peak / 1e6:.0f} MB")
    return path


def measure(cluster: Process, path: Path) -> dict[str, Run]:
    size = sum(file.stat().st_size for file in files(path))
    print(f"\n{f'{path.name}, {size / 1e9:.1f} GB':<34} seconds  client MB  worker MB")
    runs, expected = {}, np.load(path.with_suffix(".npz"))
    for name, query in QUERIES.items():
        evict(path)
        run = runs[name] = cluster.run("ask", path, query)
        answer, peak = run.answer
        np.testing.assert_allclose(answer, expected[name], rtol=1e-7, atol=1e-10, err_msg=name)
        print(
            f"  {name:<32}{run.seconds:8.2f}{run.peak / 1e6:11,.0f}{peak / 1e6:11,.0f}", flush=True
        )
    return runs


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000_000)
    parser.add_argument("--keep", type=Path, help="a folder to keep the stores in, for another run")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        sizes = 1_000_000, arguments.rows // 10, arguments.rows
        warm_up, *stores = [prepare(arguments.keep or Path(temporary), rows) for rows in sizes]
        with Process(Cluster) as cluster:
            for query in QUERIES.values():  # loads the libraries
                cluster.run("ask", warm_up, query)
            small, large = [measure(cluster, path) for path in stores]
            cluster.run("close")
    for name in QUERIES:
        growth = large[name].seconds / small[name].seconds / 10
        target(f"{name}: growth of the time per token", growth, 1.5)
