"""Systems with few open files, with a drive's cache to flush, or without locks."""

import errno
import fcntl
import os
import resource
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch

import actstore
from actstore import ActstoreError
from actstore.store.io.cache import cache
from helpers import tiles
from helpers.faults import contents, files
from helpers.stores import VALUES, write

F_FULLFSYNC = 51


@pytest.fixture
def few_files():
    """Lower the limit on open files, and give a number of files that it has no room for."""
    cache.reset()
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    in_use = len(list(Path("/dev/fd").iterdir()))
    room = in_use + 60  # the cache may take half of the whole limit
    resource.setrlimit(resource.RLIMIT_NOFILE, (in_use + room, limits[1]))
    yield room + 1
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_more_layers_than_open_files(tmp_path, monkeypatch, few_files):
    count, values = few_files, VALUES[:9, :2]
    tokens = {"sentence_id": [0] * 9, "word": list("012345678")}
    with actstore.create(tmp_path / "written") as writer:
        writer.append(tokens, {f"x{n}": values + n for n in range(count)})
    copy = actstore.copy(tmp_path / "written", tmp_path / "copy", compress=True, progress=False)
    assert actstore.verify(copy, progress=False).ok
    total = copy.sql("SELECT sum(value::DOUBLE + token_id) FROM activations").to_arrow()[0][0]
    assert total.as_py() == sum((values + n).sum() + 72 for n in range(count))

    with actstore.create(tmp_path / "captured") as writer:
        writer.append(tokens)
    embedding = torch.nn.Embedding.from_pretrained(torch.tensor(values))
    actstore.open(tmp_path / "captured").capture(
        torch.nn.Sequential(embedding, *(torch.nn.ReLU() for _ in range(count))),
        {f"x{n}": str(n) for n in range(count)},
        tokenizer=lambda words: map(int, words),
        progress=False,
    )
    assert contents(tmp_path / "captured")[f"x{count - 1}"] == values.tobytes()


def test_a_result_on_disk_in_more_pieces_than_open_files(tmp_path, monkeypatch, few_files):
    tiles.change(monkeypatch, scratch_fraction=0)
    values = np.arange(2 * 3 * few_files, dtype=np.float32).reshape(2, -1)  # a piece has 3 units
    with actstore.create(tmp_path / "s") as writer:
        writer.append({}, {"x": values})
    means = actstore.open(tmp_path / "s").sql("SELECT avg(x) FROM tokens").to_arrow()[0][0]
    assert means.as_py() == values.mean(axis=0).tolist()


def on_macos(monkeypatch, flush):
    real = fcntl.fcntl
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", F_FULLFSYNC, raising=False)
    monkeypatch.setattr(
        fcntl,
        "fcntl",
        lambda fd, op, *rest: flush(fd) if op == F_FULLFSYNC else real(fd, op, *rest),
    )


def test_macos_flushes_the_drive_for_every_file(tmp_path, monkeypatch):
    flushed = set()
    on_macos(monkeypatch, lambda descriptor: flushed.add(os.fstat(descriptor).st_ino))
    root = write(tmp_path / "s")
    assert {(root / name).stat().st_ino for name in files(root)} <= flushed


def test_a_drive_that_cannot_flush_is_used_but_not_one_that_fails(tmp_path, monkeypatch):
    on_macos(monkeypatch, flush := Mock(side_effect=OSError(errno.ENOTSUP, "Not supported")))
    assert contents(write(tmp_path / "share"))["x"] == VALUES.tobytes()
    flush.side_effect = OSError(errno.EIO, "Input/output error")
    with pytest.raises(ActstoreError, match="Input/output error"):
        write(tmp_path / "failing")


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP])
def test_without_locks_a_store_is_read_but_not_written(tmp_path, monkeypatch, code):
    before = files(root := write(tmp_path / "s"))
    monkeypatch.setattr(fcntl, "flock", Mock(side_effect=OSError(code, os.strerror(code))))
    for change in (lambda: write(tmp_path / "new"), lambda: actstore.open(root).drop("x")):
        with pytest.raises(ActstoreError, match="has no locks"):
            change()
    assert files(root) == before
    np.testing.assert_array_equal(actstore.open(root).to_xarray()["x"], VALUES)
