"""Writers that are shared, forgotten, interrupted or given provenance that no manifest holds."""

import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import actstore
from actstore import ActstoreError, ActstoreWarning
from actstore.store.format import validation
from actstore.store.format.manifest import MAX_PROVENANCE_NESTING
from actstore.store.write import writer as writing
from actstore.store.write.destination import committed
from helpers.faults import assert_tidy, contents, files
from helpers.stores import VALUES, write


def batch(start, rows=5):
    numbers = np.arange(start, start + rows)
    return {"a": numbers}, {"x": numbers[:, None] + np.zeros(7), "y": np.zeros((rows, 7))}


def nested(depth):
    notes = {}
    for _ in range(depth - 1):
        notes = {"a": notes}
    return notes


def assert_aligned(root, rows):
    found = contents(root)
    assert sorted(found["tokens"]["a"]) == list(range(rows))
    assert np.frombuffer(found["x"], np.float32)[::7].tolist() == found["tokens"]["a"]


def test_threads_share_a_writer(tmp_path):
    def work(start):
        writer.append(*batch(start))
        if start % 100 == 0:
            writer.commit()

    with actstore.create(tmp_path / "s") as writer, ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(0, 300, 5)))
    assert_aligned(tmp_path / "s", 300)
    assert_tidy(tmp_path / "s")


def test_a_thread_cannot_change_a_dataset_while_another_does(tmp_path):
    dataset = actstore.open(write(tmp_path / "s"))

    def pieces():
        yield VALUES[:30]
        with ThreadPoolExecutor(1) as pool, pytest.raises(ActstoreError, match="Another writer"):
            pool.submit(dataset.drop, "x").result()
        yield VALUES[30:]

    dataset.add_layer("z", pieces(), progress=False)
    assert contents(dataset.path)["z"] == contents(dataset.path)["x"] == VALUES.tobytes()


SCRIPT = """
import os, sys, numpy as np, actstore
from actstore.common import settings

settings.sizes = settings.Sizes(row_group_rows=5)  # so that a part is half written at the fork

def add(writer):
    numbers = np.arange(writer.rows, writer.rows + 10)
    writer.append({"a": numbers}, {"x": numbers[:, None] + np.zeros(7)})

with actstore.create("forked") as writer:
    add(writer)
    if os.fork() == 0:
        try:
            add(writer)
        except actstore.ActstoreError as error:
            sys.exit(str(error))
    os.wait()
    add(writer)
add(forgotten := actstore.create("forgotten"))
raise KeyError
"""


def test_a_script_that_forks_and_then_crashes_with_an_open_writer(tmp_path):
    run = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True)
    assert b"belongs to another process" in run.stderr and b"Exception ignored" not in run.stderr
    assert_aligned(tmp_path / "forked", 20)
    assert_tidy(tmp_path / "forked")
    assert run.stderr.count(b"was never closed") == 1
    assert_aligned(tmp_path / "forgotten", 10)
    assert not committed(tmp_path / "forgotten").finished


def test_a_writer_that_is_dropped_warns_and_lets_go(tmp_path):
    def forget(**options):
        cycle = [actstore.create(tmp_path / "s", **options)]
        cycle[0].append(*batch(0))
        cycle.append(cycle)
        del cycle
        gc.collect()

    with pytest.warns(ActstoreWarning, match=r"never closed.*unfinished \(5 tokens"):
        forget()
    assert not committed(tmp_path / "s").finished
    actstore.create(tmp_path / "s", append=True).close()
    assert_aligned(tmp_path / "s", 5)
    before = files(tmp_path / "s")
    with pytest.warns(ActstoreWarning, match="the old store stays"):
        forget(overwrite=True)
    assert files(tmp_path / "s") == before


@pytest.mark.parametrize("added", ["no rows", "sentences"])
def test_an_interrupted_append_does_not_let_a_store_be_replaced(tmp_path, added):
    root = write(tmp_path / "s")
    with pytest.raises(KeyError), actstore.create(root, append=True) as writer:
        sentences = {"sentence_id": [0]} if added == "sentences" else None
        writer.append(*batch(0, 0), sentences=sentences)
        raise KeyError
    assert committed(root).finished == (added == "no rows")
    for provenance in (None, committed(root).provenance):
        with pytest.raises(ActstoreError, match="already holds a store"):
            actstore.create(root, provenance=provenance)
    assert contents(root)["x"] == VALUES.tobytes()


def test_a_store_that_is_finished_just_before_the_lock_is_not_replaced(tmp_path, monkeypatch):
    first, destination = actstore.create(tmp_path / "s"), writing.Destination
    first.append(*batch(0))
    first.commit()
    monkeypatch.setattr(
        writing,
        "Destination",
        lambda *given, **named: first.close() or destination(*given, **named),
    )
    with pytest.raises(ActstoreError, match="already holds a store"):
        actstore.create(tmp_path / "s")
    assert_aligned(tmp_path / "s", 5)
    assert_tidy(tmp_path / "s")


@pytest.mark.parametrize("depth", [MAX_PROVENANCE_NESTING + 1, 5000, "surrogate"])
def test_provenance_that_no_manifest_holds_is_refused_at_once(tmp_path, depth):
    notes = {"a": "\ud800"} if depth == "surrogate" else nested(depth)
    before = files(root := write(tmp_path / "s"))
    with pytest.raises(ActstoreError, match="`provenance`"):
        actstore.create(root, append=True, provenance=notes)
    with pytest.raises(ActstoreError, match="`provenance`"):
        actstore.open(root).add_layer("z", VALUES, provenance=notes)
    assert files(root) == before


def test_the_deepest_provenance_opens(tmp_path):
    notes = nested(MAX_PROVENANCE_NESTING) | {"appended": "by hand"}
    for start in (0, 5):
        with actstore.create(tmp_path / "s", append=True, provenance=notes) as writer:
            writer.append(*batch(start))
    actstore.open(tmp_path / "s").add_layer("z", VALUES[:10], provenance=notes, progress=False)
    assert committed(tmp_path / "s").provenance["appended"][0] == "by hand"
    assert_aligned(tmp_path / "s", 10)


def test_a_manifest_that_would_not_open_is_not_committed(tmp_path, monkeypatch):
    before = contents(root := write(tmp_path / "s"))
    monkeypatch.setattr(validation, "MAX_MANIFEST_BYTES", 5000)
    notes, dataset = {"text": "a" * 5000}, actstore.open(root)

    def create(**options):
        with actstore.create(root, provenance=notes, **options) as writer:
            writer.append(*batch(60))

    for change in (
        lambda: create(append=True),
        lambda: create(overwrite=True),
        lambda: dataset.add_layer("z", VALUES, provenance=notes, progress=False),
        lambda: actstore.copy(dataset, tmp_path / "copy", licence=notes["text"], progress=False),
    ):
        with pytest.raises(ActstoreError, match=r"would not open.*5,000 bytes"):
            change()
        assert contents(root) == before
        assert_tidy(root)
    assert not (tmp_path / "copy" / "manifest.json").exists()
