"""Kill writers at random moments, and check that nothing is lost or corrupted.

Usage: python benchmarks/kills.py [--kills 100] [--signals KILL,INT] [--sentences 600]

After each kill the store must open and hold one of the states that an undisturbed run commits, and
no less than the writer had reported. The same command must then end with the same data, bit for
bit, and leave no other file. A command is often killed again while it resumes.
"""

import argparse
import hashlib
import itertools
import multiprocessing
import os
import random
import shutil
import signal
import sys
import tempfile
import time
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch

import actstore
import actstore._ingest
import actstore.ingest.capture.capture
import actstore.queries.derive.annotate
from actstore._demo import grammar
from actstore.common import settings
from actstore.store.reader import Store
from actstore.store.write import segments, writer
from actstore.store.write.destination import holds_nothing

FORK = multiprocessing.get_context("fork")
BATCH = 700
reported = FORK.Value("q", 0, lock=False)  # the rows that a writer has been told are committed


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.rnn = torch.nn.Embedding(128, 16), torch.nn.LSTM(16, 128)

    def forward(self, ids):
        return self.rnn(self.embed(ids))[0]


def reading():
    return {
        "model": Net(),
        "layers": "embed,rnn.c",
        "tokenizer": lambda words: [[ord(word[0]) % 128, len(word)] for word in words],
        "context": "document",
        "window": 32,
        "pool": "mean",
        "surprisal": True,
        "progress": False,
    }


def ingest(root, **options):
    actstore.from_corpus(root.with_name("trees.mrg"), root, **reading(), **options)


def tables(root):
    actstore.from_corpus(root.with_name("trees.mrg"), root, progress=False)


def append(root, batches=24):
    with actstore.create(root, append=True) as out:
        for number in range(out.rows // BATCH, batches):
            values = np.random.default_rng(number).normal(size=(BATCH, 40))
            out.append({"batch": [number] * BATCH}, {"h": values, "g": values[:, :3]})
            if number % 3 == 0:
                out.commit()
                reported.value = out.rows


def few(root):
    append(root, 5)


def reshape(root):
    dataset = actstore.open(root)
    if "h" in dataset.layers:
        dataset.rename("h", "kept")
    dataset.drop(*{"g"} & {*dataset.layers}, progress=False)


# What is there before, and the command.
COMMANDS = {
    "ingest": (None, ingest),
    "capture": (tables, lambda root: actstore.open(root).capture(**reading())),
    "overwrite": (few, lambda root: ingest(root, overwrite=True)),
    "create": (None, append),
    "append": (few, append),
    "rename and drop": (append, reshape),
}


def state(root):
    """A digest of all that a query could see, its rows, and the rows of an unfinished capture."""
    if holds_nothing(root):
        return "", 0, 0
    store, digest = Store(root), hashlib.sha256()
    for name in sorted(store.manifest.tables):
        table = store.table(name).read(store.schema(name).names)
        digest.update(repr(table.to_pydict()).encode())
    for name, layer in store.layers.items():
        digest.update(name.encode())
        digest.update(layer.read(np.arange(layer.spec.rows), np.arange(layer.spec.units)))
    rows, capture = store.manifest.rows, store.manifest.capture
    return digest.hexdigest(), rows, capture.done(rows) if capture else 0


def undisturbed(name, root):
    """The states that it may commit, in order. Ctrl-C commits after any batch."""
    writer.COMMIT_SECONDS = writer.WORK_PER_COMMIT = 0
    states, replace = [state(root)], os.replace

    def noting(source, target):
        replace(source, target)
        if Path(target) == root / "manifest.json":
            states.append(state(root))

    os.replace = noting
    COMMANDS[name][1](root)
    return [digest for digest, _, _ in states]


def stray_files(root):
    actstore.open(root).drop(progress=False)  # for a command that found nothing left to do
    store = Store(root)
    listed = {".lock", "manifest.json", "layers.zarr/zarr.json"}
    for name, layer in store.layers.items():
        listed |= {f"layers.zarr/{name}/c/{shard}/0" for shard in range(layer.layout.shards)}
        listed.add(f"layers.zarr/{name}/zarr.json")
    groups = {group.folder: group.parts for group in store.manifest.columns}
    for folder, parts in (store.manifest.tables | groups).items():
        listed |= {f"tables/{folder}/{part.file}" for part in parts}
    found = {str(path.relative_to(root)) for path in root.rglob("*") if path.is_file()}
    # An index is made after the commit, so a killed command may leave a layer without one.
    return listed ^ (found - {f"layers.zarr/{name}/c/extremes" for name in store.layers})


def apart(function, *arguments):
    """This process starts no threads, so that it is safe to fork."""
    with ProcessPoolExecutor(1, FORK) as pool:
        return pool.submit(function, *arguments).result()


def attempt(command, root, seconds=None, number=None):
    """Whether the signal came before the end."""

    def run():
        try:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
            command(root)
            os._exit(0)
        except KeyboardInterrupt:
            os._exit(128 + signal.SIGINT)

    process = FORK.Process(target=run)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])  # until the command begins
    process.start()
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    process.join(seconds)
    if process.exitcode is None:
        os.kill(process.pid, number)
        process.join()
    assert process.exitcode == 0 or (number and process.exitcode in (-number, 128 + number))
    return process.exitcode != 0


def torment(name, folder, signals, generator, counts):
    (prepare, command), root, start = COMMANDS[name], folder / "s.acts", folder / "start.acts"

    def reset():
        shutil.rmtree(root, ignore_errors=True)
        reported.value = 0
        if prepare:
            shutil.copytree(start, root)

    shutil.rmtree(start, ignore_errors=True)
    if prepare:
        attempt(prepare, start)
    reset()
    states = apart(undisturbed, name, root)
    reset()
    began = time.perf_counter()
    attempt(command, root)
    seconds = time.perf_counter() - began
    while signals:
        reset()
        reached = 0, 0
        for _ in range(generator.randint(1, min(3, len(signals)))):
            if not attempt(command, root, generator.uniform(0, seconds), signals[-1]):
                break
            counts[signals.pop().name] += 1
            digest, rows, captured = apart(state, root)
            assert digest in states, f"{name}: the store holds what was never committed"
            assert rows >= reported.value, f"{name}: committed rows were lost"
            now = states.index(digest), captured
            assert now >= reached, f"{name}: progress was lost"
            reached = now
            counts["with a capture part done"] += captured > 0
        attempt(command, root)
        assert apart(state, root)[0] == states[-1], f"{name}: resuming gave other data"
        assert not (stray := apart(stray_files, root)), f"{name}: {stray}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--signals", default="KILL")
    parser.add_argument("--sentences", type=int, default=600)
    parser.add_argument("--commands", default=",".join(COMMANDS))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore", actstore.ActstoreWarning)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    torch.set_num_threads(1)
    # Small tiles and frequent commits, so that more kills fall inside the delicate steps.
    settings.sizes = settings.Sizes(tile_rows=128, tile_rows_per_shard=16, fewest_merged_parts=2)
    segments.COMMIT_SECONDS, writer.COMMIT_SECONDS = 0, 3600
    kinds = itertools.cycle(signal.Signals[f"SIG{name}"] for name in options.signals.split(","))
    generator, names = random.Random(options.seed), options.commands.split(",")
    with tempfile.TemporaryDirectory() as scratch:
        (Path(scratch) / "trees.mrg").write_text("".join(grammar.generate(options.sentences, 0)))
        for number, name in enumerate(names):
            signals = [next(kinds) for _ in range(number, options.kills, len(names))]
            torment(name, Path(scratch), signals, generator, counts := Counter())
            print(f"{name}: {', '.join(f'{n} {what}' for what, n in (+counts).items())}")
            sys.stdout.flush()
    print(f"{options.kills} kills lost and corrupted nothing.")


if __name__ == "__main__":
    main()
