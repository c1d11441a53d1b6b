"""One worker of dask.distributed against two, and what a task and a token cost the client."""

import argparse
import functools
import tempfile
from pathlib import Path
from unittest import mock

import distributed
import numpy as np
from generated import Shape, write_store
from measuring import seconds

import actstore
from actstore.queries.engine import executor
from actstore.queries.engine.dask_graph import Graph

QUERIES = {
    "every unit against a target": lambda ds: ds.sql("SELECT corr(c, depth) FROM tokens"),
    "mean per word": lambda ds: ds.sql("SELECT word, avg(c) FROM tokens GROUP BY word ORDER BY 1"),
    "PCA": lambda ds: ds.pca("c", 1),
}
EMPTY_TASKS = 2000
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


def empty_tasks() -> None:
    graph = Graph()
    keys = [graph.add(functools.partial(int)) for _ in range(EMPTY_TASKS)]
    graph.compute([graph.reduce(functools.partial(max), keys, 8)])


def client_costs(ds: actstore.Dataset, rows: int) -> None:
    """With the reductions left out, all that remains is the choosing and grouping of tokens."""

    def nothing(jobs, resources) -> None:
        for job in jobs:
            job.accept(
                job.units, {name: np.zeros((job.groups, len(job.units))) for name in job.statistics}
            )

    with mock.patch.object(executor, "run", nothing):
        for query in ("corr(c[0], depth) FROM tokens", "avg(c[0]) FROM tokens GROUP BY word"):
            cost = seconds(ds.sql, f"SELECT {query}", repeats=3) / rows
            print(f"  on the client, {query}: {cost * 1e9:.0f} ns a token")


def measure(title: str, ds: actstore.Dataset, expected: dict[str, np.ndarray]) -> None:
    print(f"\n{title}")
    for name, query in QUERIES.items():
        found = np.stack(query(ds).to_arrow().columns[-1].to_numpy())
        np.testing.assert_allclose(found, expected.setdefault(name, found), atol=1e-5)
        for _ in range(0 if name == "PCA" else 3):  # until each worker has checked most tiles
            query(ds)
        print(f"  {name:<30}{seconds(query, ds, repeats=3):7.2f} s", flush=True)
    print(f"  {'an empty task':<30}{seconds(empty_tasks, repeats=3) / EMPTY_TASKS * 1000:7.2f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    shape, expected = Shape(parser.parse_args().rows), {}
    print(f"{shape.rows:,} x {shape.units} float32, median of 3")
    with tempfile.TemporaryDirectory() as folder:
        write_store(Path(folder, "s"), shape)
        ds = actstore.open(Path(folder, "s"))
        client_costs(ds, shape.rows)
        measure("This process's threads", ds, expected)
        for count in (1, 2):
            options = {"n_workers": count, "threads_per_worker": 1, "silence_logs": 50, **LOOPBACK}
            with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster):
                measure(f"Workers of one thread: {count}", ds, expected)
