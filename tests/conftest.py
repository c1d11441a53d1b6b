import os
from pathlib import Path

import pytest

from actstore.queries.reductions import executor
from actstore.store import layer, layer_writer, layout, table_writer


@pytest.fixture(autouse=True, scope="session")
def tiny_tiles():
    """Tiles of 8 x 3 in shards of 24 rows, so that small fixtures cross every boundary."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(layout, "TILE_ROWS", 8)
        patch.setattr(layout, "TILE_UNITS", 3)
        patch.setattr(layout, "MAX_TILE_ROWS_PER_SHARD", 3)
        patch.setattr(layer_writer, "BUFFER_BYTES", 200)
        patch.setattr(table_writer, "GROUP_ROWS", 50)
        patch.setattr(table_writer, "GROUPS_PER_PART", 2)
        patch.setattr(executor, "TASK_BYTES", 200)
        patch.setattr(executor, "READ_PER_STATE", 0)
        patch.setattr(executor, "FAN_IN", 3)
        yield


@pytest.fixture
def real_tiles(monkeypatch):
    monkeypatch.setattr(layout, "TILE_ROWS", 4096)
    monkeypatch.setattr(layout, "TILE_UNITS", 128)
    monkeypatch.setattr(layout, "MAX_TILE_ROWS_PER_SHARD", 256)
    monkeypatch.setattr(layer_writer, "BUFFER_BYTES", 4 << 20)
    monkeypatch.setattr(table_writer, "GROUP_ROWS", 65_536)
    monkeypatch.setattr(table_writer, "GROUPS_PER_PART", 64)
    monkeypatch.setattr(executor, "TASK_BYTES", 64 << 20)


@pytest.fixture
def tiles_read(monkeypatch):
    """(layer, band, strip) for each time that a tile is read."""
    seen = []
    check = layer.Shard.check

    def counting(shard, wanted):
        spec = shard._layout.spec
        for band, strip in zip(*wanted.nonzero(), strict=True):
            seen.append((spec.folder, shard._first_row // spec.tile_rows + int(band), int(strip)))
        check(shard, wanted)

    monkeypatch.setattr(layer.Shard, "check", counting)
    return seen


@pytest.fixture(scope="session")
def corpora():
    if not os.environ.get("ACTSTORE_CORPORA"):
        pytest.skip("set ACTSTORE_CORPORA to a folder with masc/, craft/ and gum/")
    return Path(os.environ["ACTSTORE_CORPORA"])
