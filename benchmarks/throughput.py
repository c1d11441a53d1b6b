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
        tokens, self.values = in_memory(shape)
        lengths = np.random.default_rng(0).gamma(2.5, 8, shape.rows).astype(int) + 1  # as in prose
        ids = lengths.cumsum().searchsorted(np.arange(shape.rows), "right")
        self.tokens = tokens.drop_columns("sentence_id").append_column("sentence_id", [ids])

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
        self.batches = {
            "tokens": self.ds.batches("c"),
            "sentences": self.ds.sentence_batches("c", columns="depth"),
        }

    def epoch(self, kind: str):
        total = sum(float(batch["c"][..., PLANTED].double().sum()) for batch in self.batches[kind])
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
        runners = {}
        for kind in ("tokens", "sentences"):
            runners[f"{kind}, warm cache"] = epoch = partial(reader.run, "epoch", kind)
            runners[f"{kind}, cold cache"] = lambda epoch=epoch: evict(path) or epoch()
        show("An epoch of shuffled batches", runs := in_turns(runners, 5), shape.bytes)
    tokens, sentences = runs["tokens, warm cache"], runs["sentences, warm cache"]
    for run in (tokens, sentences):
        np.testing.assert_allclose(*run.answer)
    target("1 GB/s", tokens.seconds, shape.bytes / 1e9)
    target(
        "sentences within 1.25 times the time of tokens", sentences.seconds, 1.25 * tokens.seconds
    )


def one_sentence(path: Path) -> None:
    ds = actstore.open(path)
    readers = {
        "by SQL": partial(ds.sql, "SELECT c FROM tokens WHERE sentence_id = 100"),
        "by read()": partial(ds.sentence_batches("c").read, 100),
    }
    print("\nOne sentence, in milliseconds")
    for name, read in readers.items():
        read()
        print(f"  {name:<12}{1000 * seconds(read, repeats=21):8.2f}")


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
        one_sentence(Path(temporary, "append"))
        starting(Path(temporary, "append"))
