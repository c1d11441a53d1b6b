"""Captures that stop and go on, here or on a cluster."""

import contextlib
import copy
import itertools
import json
import os
import shutil
import subprocess
import sys
import uuid
from contextlib import contextmanager
from pathlib import Path

import distributed
import numpy as np
import pytest
import torch

import actstore
from actstore import ActstoreError
from actstore._cli import main
from actstore.ingest.capture import capture
from actstore.ingest.capture.forward import Forward
from actstore.ingest.capture.jobs import Runner
from actstore.store.format.validation import read_manifest
from actstore.store.io import locate, remote
from actstore.store.reader import Store
from actstore.store.write import fencing, segments
from helpers import tiles
from helpers.cluster import running
from helpers.faults import assert_tidy, assert_zarr_agrees, contents, files
from helpers.models import column

LENGTHS = [5, 9, 60, 1, 7, 14, 3, 11]  # one sentence covers a whole segment of 24
TEXT = "\n".join(" ".join(str((n * 7 + i) % 30) for i in range(n)) for n in LENGTHS)
ROWS = sum(LENGTHS)


def make_net():
    """Its class is local, so that it reaches workers by value."""

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.rnn = torch.nn.Embedding(30, 4), torch.nn.LSTM(4, 30)
            self.scale, self.deaths, self.on_workers = 1.0, None, 1.0

        def forward(self, ids):
            if self.deaths and ids.shape[0] == 8 and "dask_worker" in sys.argv[0]:
                with contextlib.suppress(FileExistsError):  # only the first worker to get here dies
                    Path(self.deaths).touch(exist_ok=False)
                    os.kill(os.getpid(), 9)
            scale = self.scale * (self.on_workers if "dask_worker" in sys.argv[0] else 1)
            return self.rnn(self.embed(ids) * scale)[0]

    torch.manual_seed(0)
    return Net()


OPTIONS = {
    "model": make_net(),
    "layers": "embed,rnn.c",
    "tokenizer": lambda words: [[int(word)] * (1 + int(word) % 3) for word in words],
    "context": "document",
    "window": 8,
    "pool": "mean",
    "surprisal": True,
}


def ingest(folder, name="s", text=TEXT, **options):
    (folder / "a.txt").write_text(text)
    return actstore.from_corpus(folder / "a.txt", folder / name, format="text", **options)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return contents(ingest(tmp_path_factory.mktemp("whole"), **OPTIONS).path)


@contextmanager
def watched(hook):
    """Call `hook` with the first row of each chunk, before it is computed."""
    run = Forward.__call__
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(segments, "COMMIT_SECONDS", 0)
        patch.setattr(Forward, "__call__", lambda *given: hook(given[2]) or run(*given))
        yield


@contextmanager
def stopped(after):
    """By Ctrl-C, after so many segments."""
    count = itertools.count()

    def stop(row):
        if next(count) == after:
            raise KeyboardInterrupt

    with watched(stop), pytest.raises(KeyboardInterrupt):
        yield


@pytest.fixture
def begun(tmp_path):
    with stopped(2):
        ingest(tmp_path, **OPTIONS)
    return actstore.open(tmp_path / "s")


def test_resuming_does_the_rest_and_gives_the_same_data(begun, whole, capsys):
    with stopped(1):
        begun.capture(**OPTIONS)
    assert begun.info()["unfinished"]["rows_done"] == 72
    with watched((starts := []).append):
        begun.capture(**OPTIONS)
    assert len(starts) == 2 and 64 < starts[0] <= 72
    assert contents(begun.path) == whole
    assert_tidy(begun.path)
    several = sum(int(word) % 3 > 0 for word in TEXT.split())
    assert f"Aligned {ROWS} words" in (printed := capsys.readouterr().err)
    assert f"{several} have several pieces" in printed


def test_a_finished_command_succeeds_again_only_if_it_is_the_same(tmp_path, capsys):
    before = files((dataset := ingest(tmp_path, **OPTIONS)).path)
    with watched(lambda row: pytest.fail("it ran again")):
        ingest(tmp_path, **OPTIONS).capture(**OPTIONS)
    assert capsys.readouterr().err.count("already holds this capture") == 2
    for change in ({"pool": "last"}, {"dtype": "float16"}, {"tokenizer": lambda w: [1] * len(w)}):
        with pytest.raises(ActstoreError, match="already has the layers embed, rnn_c"):
            dataset.capture(**OPTIONS | change)
    with pytest.raises(ActstoreError, match="it has the layers embed, rnn_c, not rnn_h"):
        ingest(tmp_path, **OPTIONS | {"layers": "rnn.h"})
    assert files(dataset.path) == before


def test_another_model_corpus_or_option_is_refused(begun, whole, tmp_path):
    trained, scaled = copy.deepcopy(OPTIONS["model"]), copy.deepcopy(OPTIONS["model"])
    trained.embed.weight.data[29, 3] += 1e-3
    scaled.scale = 2.0
    before = files(begun.path)
    changes = {
        "the model was Net, and Net has other weights": {"model": trained},
        "the same weights, but computes other values": {"model": scaled},
        "tokenizer gives other pieces before token": {"tokenizer": lambda w: map(int, w)},
        "--pool was mean, and is first": {"pool": "first"},
        "--context was document, and is sentence": {"context": "sentence"},
        "--window was 8, and is 9": {"window": 9},
        "--dtype was float32, and is float16": {"dtype": "float16"},
        "--compute-dtype was float32, and is float64": {"compute_dtype": "float64"},
        "--bos": {"bos": 1},
        r"stores embed, rnn_c, surprisal \(.*\), not embed, rnn_c\.": {"surprisal": False},
        "not b_embed": {"prefix": "b"},
        "rnn_c was the c in layer 0": {"layers": {"embed": "embed", "rnn_c": "rnn.h"}},
    }
    for message, change in changes.items():
        with pytest.raises(ActstoreError, match=f"{message}.*actstore drop STORE embed"):
            begun.capture(**OPTIONS | change)
    for message, change in {
        r"another corpus \(a\.txt has changed\)": {"text": TEXT + " 1"},
        "its where is None, not 'length > 1'": {"where": "length > 1"},
    }.items():
        with pytest.raises(ActstoreError, match=f"{message}.*--overwrite"):
            ingest(tmp_path, **OPTIONS, **change)
    assert files(begun.path) == before
    assert contents(ingest(tmp_path, **OPTIONS).path) == whole


def test_an_unfinished_capture_answers_nothing_and_can_be_dropped(begun, tmp_path):
    assert "UNFINISHED: embed, rnn_c, n_pieces, alignment, surprisal" in repr(begun)
    assert f"48 of {ROWS} tokens" in repr(begun) and not begun.layers
    for mistake in (
        lambda: begun.sql("SELECT avg(embed) FROM tokens"),
        lambda: begun.sql("SELECT max(surprisal) FROM tokens"),
        lambda: begun.mean("embed"),
        lambda: begun.to_xarray("embed"),
    ):
        with pytest.raises(ActstoreError, match="unfinished capture"):
            mistake()
    for mistake in (
        lambda: begun.annotate({"Surprisal": "1"}),
        lambda: begun.rename("embed", "e"),
        lambda: actstore.create(begun.path, append=True),
    ):
        with pytest.raises(ActstoreError, match="unfinished capture"):
            mistake()
    assert main(["drop", str(begun.path), "rnn_c"]) == 0
    assert contents(begun.path) == contents(ingest(tmp_path, "plain").path)
    assert_tidy(begun.path)


def test_other_changes_and_lost_files_do_not_spoil_a_resume(begun, whole):
    begun.annotate({"one": "1"}).add_layer("x", np.ones((ROWS, 2)))
    (begun.path / "layers.zarr/rnn_c/c/0/0").unlink()
    (begun.path / "tables/unfinished/000001.parquet").write_bytes(b"")
    assert contents(begun.capture(**OPTIONS).drop("one", "x").path) == whole


def test_overwriting_resumes_beside_the_old_store(tmp_path, whole):
    old = contents(ingest(tmp_path, text="1 2", **OPTIONS).path)
    with stopped(2):
        ingest(tmp_path, overwrite=True, **OPTIONS | {"pool": "last"})
    with stopped(3):  # this starts anew
        ingest(tmp_path, overwrite=True, **OPTIONS)
    assert contents(tmp_path / "s") == old
    with watched((starts := []).append):
        ingest(tmp_path, overwrite=True, **OPTIONS)
    assert len(starts) == 2 and contents(tmp_path / "s") == whole
    assert_tidy(tmp_path / "s")


def test_readers_work_during_a_capture_and_writers_are_refused(tmp_path):
    dataset, seen = ingest(tmp_path).add_layer("x", np.ones((ROWS, 2))), []

    def look(row):
        seen.append(dataset.info()["unfinished"]["rows_done"])
        assert column(dataset, "x[1]") == [1] * ROWS and list(dataset.layers) == ["x"]
        with pytest.raises(ActstoreError, match="Another writer"):
            dataset.drop("x")

    with watched(look):
        dataset.capture(**OPTIONS)
    assert seen == sorted(seen) and seen[0] == 0 < seen[-1] < ROWS


def unseen(plan):
    return plan._replace(work=plan.work / "elsewhere")


def on_s3(s3, folder, text=TEXT):
    """Always at one URL, because making a client for another is slow."""
    if s3.files.find(url := f"{s3.url}/s"):
        s3.files.rm(url, recursive=True)
    actstore.copy(ingest(folder, "plain", text).path, url, progress=False)
    return actstore.open(url, storage_options=s3.options)


def downloaded(s3, dataset, folder):
    """What its files hold, of which none may be stale."""
    s3.files.get(dataset.path, str(folder := folder / uuid.uuid4().hex), recursive=True)
    (folder / "README.md").unlink()
    assert_tidy(folder)
    assert actstore.verify(folder, progress=False).ok
    assert_zarr_agrees(folder)
    return contents(folder)


def test_on_s3_a_capture_resumes_or_is_dropped(s3, tmp_path):
    dataset = on_s3(s3, tmp_path, "\n".join(["1 2 3 4 5 6 7"] * 11))
    with stopped(1):
        dataset.capture(**OPTIONS | {"pool": "last"})
    with pytest.raises(ActstoreError, match="--pool was last"):
        dataset.capture(**OPTIONS)
    dataset.drop("RNN_c")
    assert downloaded(s3, dataset, tmp_path) == contents(tmp_path / "plain")
    with stopped(3):
        dataset.capture(**OPTIONS)
    assert dataset.info()["unfinished"]["rows_done"] == 72 and not dataset.layers
    s3.files.rm_file(f"{dataset.path}/layers.zarr/rnn_c/c/0/0")
    s3.files.pipe(f"{dataset.path}/tables/unfinished/000001.parquet", b"lost")
    with watched((starts := []).append):
        dataset.capture(**OPTIONS).capture(**OPTIONS)
    local = actstore.open(tmp_path / "plain").capture(**OPTIONS)
    assert len(starts) == 3 and downloaded(s3, dataset, tmp_path) == contents(local.path)
    for change in (lambda: dataset.drop("embed"), lambda: dataset.annotate({"one": "1"})):
        with pytest.raises(ActstoreError, match=r"read-only.*actstore copy"):
            change()


def test_on_s3_a_capture_is_indexed(s3, tmp_path, monkeypatch):
    tiles.change(monkeypatch, extremes_share=1, fewest_extremes=2)
    dataset = on_s3(s3, tmp_path, "4 5 6 7 8 9 10 11").capture(**OPTIONS | {"layers": "embed"})
    layer, units = Store(locate(dataset.path, s3.options)).layer("embed"), np.arange(4)
    expected = np.argsort(-layer.read(np.arange(8), units), axis=0, kind="stable")[:2].T
    np.testing.assert_array_equal([each.highest.rows for each in layer.extremes(units)], expected)


def test_on_s3_zarr_lists_no_layer_of_a_dropped_capture(s3, tmp_path, monkeypatch):
    dataset, commit = on_s3(s3, tmp_path, "4 5 6"), fencing.Fenced.commit

    def all_but_the_last(target, manifest):
        if manifest.layers:
            raise ConnectionAbortedError
        commit(target, manifest)

    def listed():
        group = json.loads(s3.files.cat(f"{dataset.path}/layers.zarr/zarr.json"))
        return list(group["consolidated_metadata"]["metadata"])

    monkeypatch.setattr(fencing.Fenced, "commit", all_but_the_last)
    with pytest.raises(ActstoreError):
        dataset.capture(**OPTIONS | {"layers": "embed"})
    assert listed() == ["embed"]
    dataset.drop("embed")
    assert listed() == [] and downloaded(s3, dataset, tmp_path) == contents(tmp_path / "plain")


@pytest.mark.parametrize("late", ["embed/c/0/0", "manifest.json"])
def test_on_s3_a_late_request_spoils_nothing(s3, tmp_path, monkeypatch, late):
    """While it is on its way, another writer drops the capture and finishes a different one."""
    dataset, request, pending = on_s3(s3, tmp_path, "4 5 6"), fencing._request, [late]
    options = OPTIONS | {"layers": "embed"}

    def delayed(files, method, path, **arguments):
        is_it = method == "put_object" and pending and path.endswith(late)
        if is_it and dataset.info()["unfinished"]:
            pending.clear()
            dataset.drop("embed").capture(**options)
        return request(files, method, path, **arguments)

    monkeypatch.setattr(fencing, "_request", delayed)
    monkeypatch.setattr(remote, "FIRST_PAUSE", 0)
    with pytest.raises(ActstoreError, match="Another writer"):
        dataset.capture(**options | {"tokenizer": lambda words: [1] * len(words)})
    local = actstore.open(tmp_path / "plain").capture(**options)
    assert downloaded(s3, dataset, tmp_path) == contents(local.path)


def test_on_s3_what_is_not_safe_is_refused(s3, tmp_path, monkeypatch):
    dataset, request = on_s3(s3, tmp_path), fencing._request
    seen, first = read_manifest(place := locate(dataset.path, s3.options)), fencing.Fenced(place)
    first.claim(seen, seen)
    with pytest.raises(ActstoreError, match="Another writer"):
        fencing.Fenced(place).claim(seen, seen)
    s3.files.pipe(f"{dataset.path}/layers.zarr/embed/zarr.json", b"{}")
    with pytest.raises(ActstoreError, match="embed holds an array that is no layer"):
        dataset.capture(**OPTIONS)
    monkeypatch.setattr(fencing, "_request", lambda *to, IfMatch=0, **rest: request(*to, **rest))
    with pytest.raises(ActstoreError, match="ignores conditional writes"):
        dataset.capture(**OPTIONS, prefix="b")
    assert first.confirm().capture is None


def test_on_a_cluster(begun, whole, s3, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(Path(__file__).parents[1] / "fixtures" / "model", "lstm")
    command = ["ingest", "a.txt", "--format", "text", "--model", "lstm", "--out"]
    with pytest.warns(actstore.ActstoreWarning, match="vocabulary"):
        local = contents(ingest(tmp_path, "local", model="lstm").path)
    doomed = copy.deepcopy(OPTIONS["model"])
    doomed.deaths = str(tmp_path / "deaths")
    (other := tmp_path / "other").mkdir()
    edited = ingest(other, text=TEXT[:80], **OPTIONS | {"pool": "last"})
    edits = OPTIONS | {"layers": [], "pool": "last", "edit_where": "token_id > 3"}
    edits |= {"ablate": {"rnn.c": [1]}, "patch": {"embed": "embed"}, "patch_from": "token_id - 1"}
    edited.capture(prefix="near", **edits)

    def ablated():
        best = edited.sql("SELECT 'rnn_c' AS layer, 1 AS unit")
        found = edited.ablate(OPTIONS["model"], best, draws=0, tokenizer=OPTIONS["tokenizer"])
        return found.to_arrow()["change"][0].as_py()

    change = ablated()
    with running(tmp_path, 3) as cluster, watched(lambda row: pytest.fail("it ran on the client")):
        assert main([*command, "far", "--scheduler", cluster.address]) == 0
        assert contents(tmp_path / "far") == local
        with distributed.Client(cluster.address) as client:
            assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
            edited.capture(prefix="far", **edits)
            assert column(edited, "far_surprisal") == column(edited, "near_surprisal")
            assert ablated() == change != 0
            # A worker is killed in the middle of a segment, of a capture that was begun here.
            assert contents(begun.capture(**OPTIONS | {"model": doomed}).path) == whole
            assert [worker.poll() for worker in cluster.workers].count(-9) == 1
            assert_tidy(begun.path)
            # And another, of a capture into a bucket. No shard is uploaded from here.
            doomed.deaths, far = str(tmp_path / "more deaths"), on_s3(s3, tmp_path)
            with monkeypatch.context() as patch:
                patch.delattr(segments.SegmentWriter, "_upload")
                far.capture(**OPTIONS | {"model": doomed})
            assert [worker.poll() for worker in cluster.workers].count(-9) == 2
            assert downloaded(s3, far, tmp_path) == whole
            with monkeypatch.context() as patch:  # as if the store were on this machine's own disk
                patch.setattr(capture, "Runner", lambda plan, *rest: Runner(unseen(plan), *rest))
                with pytest.raises(ActstoreError, match=r"On the worker .* Cannot see the store"):
                    begun.capture(**OPTIONS, prefix="b")
            doomed.deaths, doomed.on_workers = None, 3.0  # as with another config.json there
            with pytest.raises(ActstoreError, match=r"On the worker .* computes other values"):
                begun.capture(**OPTIONS | {"model": doomed}, prefix="b")
    assert contents(begun.path) == whole and not begun.info()["unfinished"]


def test_real_kills_and_interrupts():
    script = Path(__file__).parents[2] / "benchmarks" / "kills.py"
    options = "--kills 4 --signals KILL,INT --sentences 60 --commands ingest,append"
    printed = subprocess.check_output([sys.executable, script, *options.split()], text=True)
    assert printed.count("1 SIGKILL") == printed.count("1 SIGINT") == 2


def test_a_users_provenance_does_not_make_rows_pieces(tmp_path):
    with actstore.create(tmp_path / "s", provenance={"pool": "none"}) as writer:
        writer.append({"sentence_id": [0, 0], "word": ["4", "5"]})
    options = OPTIONS | {"context": "sentence"}
    assert column(actstore.open(tmp_path / "s").capture(**options), "n_pieces") == [2, 3]
