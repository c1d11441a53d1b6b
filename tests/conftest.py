import gc
import os
import signal
from pathlib import Path

import pytest

from actstore.store.io import remote
from actstore.store.io.cache import cache
from actstore.store.layers.dense import layer
from helpers import servers, tiles
from helpers.planted import Planted

# The models here are tiny, and torch's threads would only wait for each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Some tests send Ctrl-C, which a shell's background job would otherwise ignore.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the garbage collector from searching what the libraries hold, again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(10_000)  # as the program does
        gc.enable()


def pytest_collection_modifyitems(items):
    """The long tests of the whole product go first, so that the workers finish together."""
    items.sort(key=lambda item: item.path.parent != Path(__file__).parent)


@pytest.fixture(autouse=True, scope="session")
def no_waiting_for_the_disk():
    """No test cuts the power. store/test_faults.py checks that the right files are synced."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", os.fstat)
        yield


@pytest.fixture(autouse=True, scope="session")
def tiny_tiles():
    """Tiles of 8 x 3 in shards of 24 rows, so that small fixtures cross every boundary."""
    with pytest.MonkeyPatch.context() as patch:
        tiles.use(tiles.TINY, patch)
        yield


@pytest.fixture
def real_tiles(monkeypatch):
    tiles.use(tiles.REAL, monkeypatch)


@pytest.fixture
def large_tasks(monkeypatch):
    """For what makes many passes: still several blocks and tasks, but not hundreds."""
    tiles.change(monkeypatch, task_bytes=8000, block_rows=100)


@pytest.fixture(scope="session")
def planted(tmp_path_factory, tiny_tiles):
    return Planted(tmp_path_factory.mktemp("planted") / "s.acts")


@pytest.fixture
def tiles_read(monkeypatch):
    """(layer, band, strip) for each time that a tile is read."""
    seen = []
    check = layer.Shard.check

    def counting(shard, wanted):
        spec = shard._layout.spec
        first = shard._number * spec.tile_rows_per_shard
        for band, strip in zip(*wanted.nonzero(), strict=True):
            seen.append((spec.folder, first + int(band), int(strip)))
        check(shard, wanted)

    monkeypatch.setattr(layer.Shard, "check", counting)
    return seen


@pytest.fixture
def web(tmp_path, monkeypatch):
    """An HTTP server of `tmp_path`, of which nothing is cached. Retries do not pause."""
    monkeypatch.setattr(remote, "FIRST_PAUSE", 0)
    cache.reset()
    with servers.http_server(tmp_path) as server:
        yield server


@pytest.fixture(scope="module")
def s3():
    with servers.s3_server() as bucket:
        yield bucket


@pytest.fixture(scope="session")
def corpora():
    if not os.environ.get("ACTSTORE_CORPORA"):
        pytest.skip("set ACTSTORE_CORPORA to a folder with masc/, craft/ and gum/")
    return Path(os.environ["ACTSTORE_CORPORA"])
