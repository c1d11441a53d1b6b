"""One worker of dask.distributed against two, and what a task and a token cost the client."""

import argparse
import functools
import tempfile
import time
from pathlib import Path
from statistics import median

import distributed
import numpy as np
from generated import Shape, write_store

import actstore
from actstore.queries.reductions.scheduling import Graph

QUERIES = {
    "every unit against a target": lambda ds: ds.sql("SELECT corr(c, depth) FROM tokens"),
    "mean per word": lambda ds: ds.sql("SELECT word, avg(c) FROM tokens GROUP BY word ORDER BY 1"),
    "PCA": lambda ds: ds.pca("c", 1),
}
EMPTY_TASKS = 2000
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


def seconds(work, *arguments) -> float:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        work(*arguments)
        times.append(time.perf_counter() - start)
    return median(times)


def empty_tasks() -> None:
    graph = Graph()
    keys = [graph.add(functools.partial(int)) for _ in range(EMPTY_TASKS)]
    graph.compute([graph.reduce(functools.partial(max), keys, 8)])


def measure(title: str, ds: actstore.Dataset, expected: dict[str, np.ndarray]) -> None:
    print(f"\n{title}")
    for name, query in QUERIES.items():
        found = np.stack(query(ds).to_arrow().columns[-1].to_numpy())
        np.testing.assert_allclose(found, expected.setdefault(name, found), atol=1e-5)
        print(f"  {name:<30}{seconds(query, ds):7.2f} s", flush=True)
    print(f"  {'an empty task':<30}{seconds(empty_tasks) / EMPTY_TASKS * 1000:7.2f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    shape, expected = Shape(parser.parse_args().rows), {}
    print(f"{shape.rows:,} x {shape.units} float32, median of 3")
    with tempfile.TemporaryDirectory() as folder:
        write_store(Path(folder, "s"), shape)
        ds = actstore.open(Path(folder, "s"))
        measure("This process's threads", ds, expected)
        for count in (1, 2):
            options = {"n_workers": count, "threads_per_worker": 1, "silence_logs": 50, **LOOPBACK}
            with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster):
                measure(f"Workers of one thread: {count}", ds, expected)
