import json
import os
import shutil

import distributed
import pytest
from rich.console import Console

import actstore
from actstore._cli import main
from actstore.common.cluster import current_client
from actstore.queries.engine import dask_graph
from helpers.cluster import running
from helpers.oracle import assert_same

pytestmark = pytest.mark.usefixtures("large_tasks")

QUERY = "SELECT pos, avg(a), corr(b[1], depth), median(a[0]) FROM tokens GROUP BY pos ORDER BY pos"
ON_WORKERS = [
    lambda ds: ds.sql(QUERY),
    lambda ds: ds.correlate("a", "depth", by="pos"),
    lambda ds: ds.mean("a", by="word"),
    lambda ds: ds.rank("a", "depth", control=["word", "position"]),
    lambda ds: ds.rank("b", "pos", method="auroc"),
    lambda ds: ds.probe("a", "depth", model="lasso", path=3),
    lambda ds: ds.probe("b", "pos"),
    lambda ds: ds.histogram("a", bins=5),
    lambda ds: ds.quantisation("a"),
    lambda ds: ds.dead_units("a", threshold=0.5),
    lambda ds: ds.outliers("a"),
    lambda ds: ds.top_tokens("b"),
    lambda ds: ds.nearest_tokens("a", 5),
    lambda ds: ds.neighbours("a", "cat"),
    lambda ds: ds.pca("a", 2, by="word", first=4).points(),
    lambda ds: ds.pca("a", 2).points(sample=9),
    lambda ds: ds.cka("a,b"),
    lambda ds: ds.match_units("a", "b"),
    lambda ds: ds.sql("SELECT avg(abs(a - (SELECT avg(a) FROM tokens)) * depth) FROM tokens"),
]


@pytest.fixture(scope="module")
def on_s3(planted, s3):
    return actstore.open(s3.upload(planted.ds.path, "s"), storage_options=s3.options)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, on_s3):  # workers inherit the server's environment
    with running(tmp_path_factory.mktemp("cluster")) as found:
        yield found


@pytest.mark.parametrize("analyse", ON_WORKERS)
def test_workers_give_the_local_answer_and_the_client_reads_nothing(
    planted, cluster, tiles_read, monkeypatch, analyse
):
    monkeypatch.chdir(planted.ds.path.parent)
    ds = actstore.open(planted.ds.path.name)
    expected = analyse(ds).to_arrow()  # first, so that the workers find its kernels compiled
    assert tiles_read
    tiles_read.clear()
    with distributed.Client(cluster.address):
        found = analyse(actstore.open(planted.ds.path.name)).to_arrow()
    assert not tiles_read
    assert_same(found, expected, ordered=True)


@pytest.mark.parametrize("analyse", [ON_WORKERS[n] for n in (0, 3, 5)])
def test_workers_read_from_s3(planted, on_s3, cluster, tiles_read, analyse):
    with distributed.Client(cluster.address):
        found = analyse(on_s3).to_arrow()
    assert not tiles_read
    assert_same(found, analyse(planted.ds).to_arrow(), ordered=True)


def test_the_command_line_shows_progress(planted, cluster, monkeypatch, capfd):
    monkeypatch.setattr(dask_graph, "QUIET_SECONDS", 0.001)
    query = "SELECT max(a[0]) AS top, max(a) AS every FROM tokens"
    arguments = "sql", str(planted.ds.path), query, "--format", "json"
    for is_terminal in (True, False):
        monkeypatch.setattr(Console, "is_terminal", is_terminal)
        assert main([*arguments, "--scheduler", cluster.address]) == 0
        out, err = capfd.readouterr()
        assert json.loads(out) == planted.ds.sql(query).to_arrow().to_pylist()
        assert ("100% Completed" in err) == is_terminal
    assert main([*arguments, "--scheduler", "carrier-pigeon://127.0.0.1:1"]) == 1
    assert "Cannot reach a scheduler" in capfd.readouterr().err
    assert current_client() is None


def test_a_workers_error_reaches_the_user(planted, cluster, tmp_path):
    shutil.copytree(planted.ds.path, tmp_path / "s")
    (tmp_path / "s/layers.zarr/a/c/3/0").unlink()
    refused = pytest.raises(actstore.ActstoreError, match=r"is missing.*same path")
    with distributed.Client(cluster.address), refused:
        actstore.open(tmp_path / "s").mean("a")


@pytest.mark.parametrize("place", ["local", "s3"])
def test_a_worker_killed_in_the_middle_of_a_query(planted, on_s3, cluster, place):
    class Fatal(distributed.WorkerPlugin):
        """It takes some finished states with it."""

        done = 0

        def setup(self, worker):
            self.chosen = os.getpid() == pid

        def transition(self, key, start, finish, **details):
            self.done += (start, finish) == ("executing", "memory")
            if self.chosen and self.done == 2:
                os.kill(os.getpid(), 9)

    victim = cluster.workers[-1]
    pid, expected = victim.pid, planted.ds.sql(QUERY).to_arrow()
    with distributed.Client(cluster.address) as client:
        client.wait_for_workers(2, timeout=60)
        client.register_plugin(Fatal())
        found = (on_s3 if place == "s3" else planted.ds).sql(QUERY).to_arrow()
    assert victim.wait(10) == -9
    cluster.add_worker()
    assert found.equals(expected)
