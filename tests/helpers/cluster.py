"""A real dask scheduler and worker processes, on loopback."""

import os
import subprocess
import sys
from contextlib import contextmanager

import dask.config
import distributed

# dask would watch itself a hundred times a second, which takes the cores from the tests.
UNWATCHED = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "1 minute",
}


class Cluster:
    """Each worker starts in a folder of its own."""

    def __init__(self, folder, address):
        self.address, self._folder, self.workers = address, folder, []

    def add_worker(self):
        home = self._folder / f"worker{len(self.workers)}"
        home.mkdir()
        options = "--no-nanny --no-dashboard --nthreads 1 --host 127.0.0.1 --dashboard-address"
        command = [sys.executable, "-m", "distributed.cli.dask_worker", self.address]
        command += [*options.split(), "127.0.0.1:0", "--local-directory", home]
        env = os.environ | {
            f"DASK_{key.replace('.', '__').replace('-', '_').upper()}": str(value)
            for key, value in UNWATCHED.items()
        }
        self.workers.append(subprocess.Popen(command, cwd=home, env=env, stderr=subprocess.DEVNULL))


@contextmanager
def running(folder, workers=2):
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with (
        # A worker that a test is to kill must keep its tasks, however slowly it starts.
        dask.config.set(UNWATCHED | {"distributed.scheduler.work-stealing": False}),
        distributed.LocalCluster(n_workers=0, silence_logs=50, **options) as local,
    ):
        cluster = Cluster(folder, local.scheduler_address)
        try:
            for _ in range(workers):
                cluster.add_worker()
            local.wait_for_workers(workers, timeout=120)
            yield cluster
        finally:
            for worker in cluster.workers:
                worker.kill()
                worker.wait()
