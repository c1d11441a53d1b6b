"""Writing, shuffled batches, and the time that a command takes from its start."""

import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from generated import PLANTED, Shape, in_memory
from measuring import Process, evict, in_turns, seconds, show, target

import actstore

BATCH_ROWS = 8192
COMMANDS = {
    "--help": (0.3, None),
    "a metadata query": (1, "SELECT depth, count(*) FROM tokens GROUP BY depth"),
    "a first activation query": (2, "SELECT corr(c, depth) FROM tokens"),
}


class Writers:
    def __init__(self, shape: Shape) -> None:
        self.tokens, self.values = in_memory(shape)

    def append(self, path: Path) -> None:
        with actstore.create(path) as writer:
            for start in range(0, len(self.values), BATCH_ROWS):
                rows = slice(start, start + BATCH_ROWS)
                writer.append(self.tokens[rows], {"c": self.values[rows]})

    def save(self, path: Path) -> None:
        path.mkdir()
        with (path / "c.npy").open("wb") as file:
            np.save(file, self.values)
            file.flush()
            os.fsync(file.fileno())


class Reader:
    def __init__(self, path: Path) -> None:
        self.ds = actstore.open(path)
        self.batches = self.ds.batches("c")

    def epoch(self):
        total = sum(float(batch["c"][:, PLANTED].double().sum()) for batch in self.batches)
        query = f"SELECT sum(c[{PLANTED}]) FROM tokens"
        return lambda: (total, self.ds.sql(query).to_arrow()[0][0].as_py())


def writing(folder: Path, shape: Shape) -> None:
    with Process(Writers, shape) as writers:

        def anew(method: str):
            shutil.rmtree(folder / method, ignore_errors=True)
            os.sync()
            return writers.run(method, folder / method)

        runners = {"append": partial(anew, "append"), "np.save + fsync": partial(anew, "save")}
        show("Writing", runs := in_turns(runners, 5), shape.bytes)
    ours, theirs = (run.seconds for run in runs.values())
    target("twice the time of np.save", ours, 2 * theirs)


def reading(path: Path, shape: Shape) -> None:
    with Process(Reader, path) as reader:
        runners = {
            "warm cache": partial(reader.run, "epoch"),
            "cold cache": lambda: evict(path) or reader.run("epoch"),
        }
        show("An epoch of shuffled batches", runs := in_turns(runners, 5), shape.bytes)
    np.testing.assert_allclose(*runs["warm cache"].answer)
    target("1 GB/s", runs["warm cache"].seconds, shape.bytes / 1e9)


def starting(path: Path) -> None:
    print("\nCommands, in seconds")
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
    for name, (most, query) in COMMANDS.items():
        command = [sys.executable, "-m", "actstore", *(["sql", path, query] if query else [name])]
        run = partial(subprocess.run, command, check=True, capture_output=True, env=environment)
        run()  # to compile modules and kernels
        target(name, seconds(run, repeats=7), most)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        writing(Path(temporary), Shape())
        reading(Path(temporary, "append"), Shape())
        starting(Path(temporary, "append"))
