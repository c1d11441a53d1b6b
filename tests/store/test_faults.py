"""Each way to change a store, stopped at each of its I/O operations in turn."""

import itertools
import os
import re
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import sparse

import actstore
from actstore import ActstoreError, ActstoreWarning
from actstore.store.write import segments
from actstore.store.write.destination import committed
from helpers import faults, tiles
from helpers.faults import assert_tidy, before_each, contents, files, restore

VALUES = np.random.default_rng(0).normal(size=(14, 2)).astype(np.float32)
NET = torch.nn.Sequential(torch.nn.Embedding.from_pretrained(torch.tensor(VALUES)))
OPTIONS = {"layers": {"x": "0"}, "tokenizer": lambda words: map(int, words), "progress": False}


def write(root, ends, sign=1, **options):
    with actstore.create(root, **options) as writer:
        for end in ends:
            if rows := range(writer.rows, end):
                late = [n if end > 5 else None for n in rows]
                tokens = {"sentence_id": [n // 3 for n in rows], "word": [*map(str, rows)]}
                writer.append({**tokens, "late": late}, {"h": sign * VALUES[rows]})
                if end != ends[-1]:
                    writer.commit()


def ingest(root, text, **options):
    root.with_name("a.txt").write_text(text)
    actstore.from_corpus(root.with_name("a.txt"), root, format="text", **OPTIONS, **options)


def grow(root):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*already holds this corpus", ActstoreWarning)
        ingest(root, "6 7 8\n9", model=NET, append=True)


def unless_there(name, change):
    return lambda root: name in (ds := actstore.open(root)).layers or change(ds)


def drop(root):
    dataset = actstore.open(root)
    dataset.drop(*dataset.layers, progress=False)


def small(root):
    write(root, [10])


def write_sparse(root, end, **options):
    with actstore.create(root, **options) as writer:
        if rows := range(writer.rows, end):
            writer.append({"word": rows}, {"h": sparse.csr_array(VALUES[rows].clip(0))})


def small_sparse(root):
    write_sparse(root, 5)


def annotate(root):
    spans = {"first_token": [0], "last_token": [1], "label": ["A"]}
    actstore.open(root).annotate({"a": range(10)}, spans=spans, overwrite=True, progress=False)


# What is there before, and the change.
CHANGES = {
    "create": (None, lambda root: write(root, [5, 10], append=True)),
    "append": (small, lambda root: write(root, [11, 12, 14], append=True)),
    "overwrite": (small, lambda root: write(root, [6], -1, overwrite=True)),
    "add": (small, unless_there("x", lambda ds: ds.add_layer("x", VALUES[:10], progress=False))),
    "append sparse": (small_sparse, lambda root: write_sparse(root, 7, append=True)),
    "annotate": (small, annotate),
    "rename": (small, unless_there("x", lambda ds: ds.rename("h", "x"))),
    "drop": (small, drop),
    "capture": (small, lambda root: actstore.open(root).capture(NET, **OPTIONS)),
    "ingest": (None, lambda root: ingest(root, "1 2 3 4 5\n6 7 8 9", model=NET)),
    "ingest over": (small, lambda root: ingest(root, "1 2 3\n4 5", model=NET, overwrite=True)),
    "ingest more": (lambda root: ingest(root, "1 2 3\n4 5", model=NET), grow),
}


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    tiles.change(monkeypatch, tile_rows_per_shard=1, fewest_merged_parts=2)
    monkeypatch.setattr(segments, "COMMIT_SECONDS", 0)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(unfinished|Could not tidy)", ActstoreWarning)
        yield


def stride(name):
    """An ingest is a create or an overwrite, and a capture, each of which is tried in full."""
    return 10 if name == "ingest more" else 4 if "ingest" in name else 1


def outline(snapshot):
    """Equal for those that differ only in random ids, or in how much a draft holds."""
    described = {name: name.endswith(".json") and content for name, content in snapshot.items()}
    return re.sub("[0-9a-f]{12,}", "", repr(described))


class Trial:
    """An undisturbed run, with the files as a kill before each operation would leave them."""

    def __init__(self, root, name):
        self.root, (prepare, self.change) = root, CHANGES[name]
        root.mkdir() if prepare is None else prepare(root)
        self.start, self.deaths = files(root), {}
        with before_each(faults.TAKING_ROOM + faults.FREEING, self._note):
            self.change(root)
        self.end = contents(root)
        assert_tidy(root)
        faults.assert_zarr_agrees(root)

    def _note(self, name, arguments):
        snapshot = files(self.root)
        self.deaths.setdefault(outline(snapshot), snapshot)

    def states(self):
        """What the store holds at each death."""
        for snapshot in self.deaths.values():
            restore(self.root, snapshot)
            yield contents(self.root)

    def recover(self):
        self.change(self.root)
        assert contents(self.root) == self.end
        actstore.open(self.root).drop(progress=False)  # where the change was found to be done
        assert_tidy(self.root)


@pytest.mark.parametrize("name", CHANGES)
def test_death_before_each_operation(tmp_path, name):
    trial, seen = Trial(tmp_path / "s", name), []
    for number, state in enumerate(trial.states()):
        seen.append(state)
        if number % stride(name) == 0:
            trial.recover()
    steps = [state for state, _ in itertools.groupby([*seen, trial.end])]
    rows = [len(state.get("tokens", {}).get("word", [])) for state in steps]
    expected = {"create": [0, 5, 10], "append": [10, 11, 12, 14], "ingest": [0, 9, 9]}
    expected |= {"overwrite": [10, 6], "ingest over": [10, 5], "append sparse": [5, 7]}
    expected |= {"ingest more": [5, 9]}
    assert rows == expected.get(name, [10, 10])
    if name in ("create", "append"):
        assert steps[1]["h"] == VALUES[: rows[1]].tobytes()
        merged = [part.rows for part in committed(trial.root).tables["tokens"]]
        assert merged == {"create": [10], "append": [10, 4]}[name]


@pytest.mark.parametrize("name", [name for name in CHANGES if name != "ingest more"])
def test_a_full_disk_at_each_operation(tmp_path, name):
    trial = Trial(root := tmp_path / "s", name)
    states = [state for state, _ in itertools.groupby([*trial.states(), trial.end])]
    reached, recovered = [], set()
    for first in itertools.count(step=stride(name) ** 2):
        restore(root, trial.start)
        with faults.full_disk(first, stays_full=first % 3 > 0) as tried:
            try:
                trial.change(root)
            except ActstoreError as error:
                assert "No space left" in str(error)
                reached.append(states.index(contents(root)))
            else:
                assert contents(root) == trial.end
        if len(tried) <= first:
            break
        if (left := outline(files(root))) not in recovered:
            recovered.add(left)
            trial.recover()
    assert len(reached) >= 3 and reached == sorted(reached)  # a later failure never leaves less


@pytest.mark.parametrize("name", CHANGES)
def test_files_are_synced_before_a_manifest_lists_them(tmp_path, name):
    """A power cut keeps only what was synced: a file's bytes, and its name in its folder."""
    root, (prepare, change) = tmp_path / "s", CHANGES[name]
    synced, named, commits = {}, set(), []

    def note(operation, arguments):
        if operation == "fsync":
            status = os.fstat(arguments[0])
            synced[status.st_ino] = status.st_mtime_ns
            paths = (root, *root.rglob("*"))
            path = next((own for own in paths if os.path.samestat(own.stat(), status)), None)
            named.update(path.iterdir() if path and path.is_dir() else [])
        elif Path(arguments[1]) == root / "manifest.json":
            commits.append({path for path in root.rglob("*") if is_safe(path)})
        else:
            named.discard(Path(arguments[1]))

    def is_safe(path):
        status = path.stat()
        return path in named and (path.is_dir() or synced.get(status.st_ino) == status.st_mtime_ns)

    with before_each([(os, "fsync"), (os, "replace")], note):
        prepare and prepare(root)
        change(root)
    assert committed(root).finished
    assert {root / name for name in files(root)} - {root / "manifest.json"} <= commits[-1]
