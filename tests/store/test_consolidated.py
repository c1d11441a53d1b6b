"""Other programs find a store's layers and columns where no folder can be listed."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray
import zarr

import actstore
from actstore.store.copy import verify
from actstore.store.format.zarr_group import GROUP, ZARR_GROUP, listed_nodes
from helpers.stores import VALUES, write

FORMAT = Path(__file__).parents[2] / "docs" / "format.md"
WORDS = ["a", "dog", "barks"] * 20
DOGS = VALUES[1::3, :4].mean(axis=0)


def recipe(store):
    """The manual's, for another store."""
    (code,) = re.findall(
        r"## Reading without actstore.*?```python\n(.*?)```", FORMAT.read_text(), re.S
    )
    return code.replace('"actstore-demo/demo.acts"', repr(str(store)))


def damaged_files(store):
    return [damage.file for damage in actstore.verify(store, progress=False).damage]


@pytest.fixture
def dataset(tmp_path):
    with actstore.create(tmp_path / "s") as writer:
        writer.append({"word": WORDS}, {"c": VALUES, "y": -VALUES})
    return actstore.open(tmp_path / "s").annotate({"twice": "2 * token_id"}, progress=False)


def test_the_recipe_follows_each_change_over_http(dataset, web):
    def check(name, layers):
        exec(recipe(url := f"{web.url}/{name}"), found := {})
        rows = len(layers["c"])
        assert list(found["tokens"]) == ["token_id", "word", "twice"]
        assert found["tokens"].twice.tolist() == list(range(0, 2 * rows, 2))
        for opened in (found["layers"], xarray.open_zarr(f"{url}/layers.zarr")):
            assert opened.keys() == layers.keys()
            for layer, values in layers.items():
                np.testing.assert_array_equal(opened[layer], values)
        assert damaged_files(url) == []

    check("s", {"c": VALUES, "y": -VALUES})
    actstore.copy(dataset, dataset.path.parent / "copy", compress=True, progress=False)
    check("copy", {"c": VALUES, "y": -VALUES})
    with actstore.create(dataset.path, append=True) as writer:
        writer.append({"word": WORDS, "twice": range(120, 240, 2)}, {"c": VALUES, "y": VALUES})
    twice = np.vstack([VALUES, VALUES])
    dataset = actstore.open(dataset.path).rename("y", "z")
    check("s", {"c": twice, "z": np.vstack([-VALUES, VALUES])})
    dataset.drop("z").add_layer("w", twice + 1, progress=False)
    check("s", {"c": twice, "w": twice + 1})
    with actstore.create(dataset.path, overwrite=True) as writer:
        writer.append({"word": WORDS[:3], "twice": [0, 2, 4]}, {"c": VALUES[5:8]})
    check("s", {"c": VALUES[5:8]})


def test_the_recipe_needs_no_actstore(dataset):
    script = f"import sys; sys.modules['actstore'] = None\n{recipe(dataset.path)}"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == str(DOGS)


def test_a_users_arrays_and_attributes_stay_in_sight(dataset):
    group = zarr.open_group(dataset.path / "layers.zarr", use_consolidated=False)
    group.attrs["author"] = "me"
    group.create_array("mine/deep", data=np.arange(3))
    dataset.drop("y")
    group = zarr.open_consolidated(dataset.path / "layers.zarr")
    assert sorted(group) == ["c", "mine"] and dict(group.attrs) == {"author": "me"}
    assert group["mine"]["deep"][:].tolist() == [0, 1, 2]
    assert damaged_files(dataset.path) == []


@pytest.mark.parametrize("change", ["append", "add_layer", "drop", "rename"])
def test_stale_metadata_is_reported_and_mended(tmp_path, change):
    root = write(tmp_path / "s")
    dataset, stale = actstore.open(root), (root / GROUP).read_bytes()
    if change == "append":
        with actstore.create(root, append=True) as writer:
            writer.append({"a": [0]}, {"x": VALUES[:1], "y": VALUES[:1]})
    elif change == "add_layer":
        dataset.add_layer("z", VALUES, progress=False)
    else:
        dataset.drop("y") if change == "drop" else dataset.rename("y", "z")
    (root / GROUP).write_text(json.dumps(ZARR_GROUP))
    assert damaged_files(root) == []
    (root / GROUP).write_bytes(stale)
    assert damaged_files(root) == [GROUP]
    actstore.create(root, append=True).close()
    assert damaged_files(root) == []
    listed = listed_nodes(json.loads((root / GROUP).read_bytes()))
    assert listed.keys() == set(actstore.open(root).layers)


def test_a_group_may_be_larger_than_an_arrays_metadata(tmp_path, monkeypatch):
    with actstore.create(root := tmp_path / "s") as writer:
        writer.append(layers={f"x{n}": VALUES[:1] for n in range(5)})
    monkeypatch.setattr(verify, "MAX_METADATA_BYTES", (root / GROUP).stat().st_size - 1)
    assert damaged_files(root) == []
