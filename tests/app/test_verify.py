import json

import numpy as np
import pytest

import actstore
from actstore._cli import main
from helpers.servers import Reply
from helpers.stores import DAMAGE, flip, write

SHARD = "layers.zarr/x/c/1/0"


def damage_of(store):
    return [tuple(damage[:3]) for damage in actstore.verify(store, progress=False).damage]


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("damage", DAMAGE)
def test_each_damage_to_a_shard(tmp_path, web, damage, compress):
    root = actstore.copy(write(tmp_path / "a"), tmp_path / "s", compress=compress).path
    assert damage_of(root) == []
    DAMAGE[damage](root / SHARD)
    last = 31 if damage in ("value", "checksum") else 47
    assert damage_of(root) == damage_of(f"{web.url}/s") == [(SHARD, 24, last)]


def test_every_damaged_file_is_listed(tmp_path, capsys, web):
    root = tmp_path / "s"
    with actstore.create(root) as writer:
        writer.append({"a": range(150)}, {"x": np.ones((150, 4))}, spans={"label": ["NP"] * 3})
    actstore.open(root).annotate({"b": "a + 1"}, progress=False)
    assert main(["verify", str(root)]) == 0
    assert capsys.readouterr().out == f"{root} is sound, and is finished.\n"
    assert actstore.verify(f"{web.url}/s")

    added = min(root.glob("tables/tokens_*/*")).relative_to(root).as_posix()
    for name in ("tables/tokens/000001.parquet", "tables/spans/000000.parquet", added):
        flip(root / name, 10)
    (root / "layers.zarr/zarr.json").unlink()
    array = root / "layers.zarr/x/zarr.json"
    array.write_text(json.dumps({**json.loads(array.read_text()), "shape": [500, 4]}))
    for offset in (70, 64 + 4 * 128):
        flip(root / SHARD, offset)
    (root / "layers.zarr/x/c/6/0").unlink()
    expected = [
        ("tables/tokens/000001.parquet", 100, 149),
        ("tables/spans/000000.parquet", None, None),
        (added, 0, 99),
        ("layers.zarr/zarr.json", None, None),
        ("layers.zarr/x/zarr.json", None, None),
        (SHARD, 24, 31),
        (SHARD, 40, 47),
        ("layers.zarr/x/c/6/0", 144, 149),
    ]
    assert set(damage_of(root)) == set(damage_of(f"{web.url}/s")) == set(expected)
    assert main(["verify", str(root)]) == 1
    printed = capsys.readouterr().out
    assert "layers.zarr/x/c/6/0 (tokens 144 to 149) is missing." in printed
    assert "has 7 damaged files" in printed


def test_an_unfinished_capture_is_named_and_not_copied(tmp_path):
    path = write(tmp_path / "s") / "manifest.json"
    manifest = json.loads(path.read_text())
    begun = {"layers": {"y": manifest["layers"].pop("y")}, "columns": {}, "provenance": {}}
    path.write_text(json.dumps({**manifest, "capture": {"segment_rows": 24, **begun}}))
    found = actstore.verify(path.parent)
    assert found.ok and not found.finished and found.unfinished == ["y"]
    with pytest.raises(actstore.ActstoreError, match="'y' belongs to an unfinished capture"):
        actstore.open(path.parent).sql("SELECT avg(y[0]) FROM tokens")
    with pytest.warns(actstore.ActstoreWarning, match="unfinished: y"):
        copy = actstore.copy(path.parent, tmp_path / "c")
    assert list(copy.layers) == ["x"] and actstore.verify(copy).finished


def test_unfinished_or_unreachable_is_not_damaged(tmp_path, web):
    with pytest.raises(KeyError), actstore.create(tmp_path / "s") as writer:
        writer.append({}, {"x": np.ones((30, 2))})
        raise KeyError
    found = actstore.verify(tmp_path / "s")
    assert found.ok and not found.finished and "UNFINISHED" in repr(found)
    web.fault = lambda request, reply: Reply(500) if SHARD in request.path else reply
    with pytest.raises(actstore.ActstoreError, match="Cannot read"):
        actstore.verify(f"{web.url}/s")
