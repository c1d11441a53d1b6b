"""Labels and other columns of units: adding them, keeping them, and showing them."""

import gzip
import json
import re

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from click.testing import CliRunner

import actstore
from actstore import ActstoreError, ActstoreWarning
from actstore._cli import cli
from actstore._results import result
from actstore.store.reader import Store
from actstore.store.write.add_layer import add_layer
from actstore.store.write.destination import replacing
from helpers import tiles
from helpers.docs import ROOT
from helpers.stores import VALUES, flip

HOSTILE = "=<b>$x$\x1b[2J"


def write(path, **options):
    tokens = {"sentence_id": np.arange(60) // 6, "word": ["a", "b"] * 30, "label": [0, 1, 2] * 20}
    if options.get("append"):
        tokens["sentence_id"] += 10
    with actstore.create(path, **options) as writer:
        writer.append(tokens, {"x": VALUES, "y": -VALUES[:, :3]})
    return actstore.open(path)


@pytest.fixture
def dataset(tmp_path, real_tiles):
    return write(tmp_path / "s")


def add(dataset, units, **options):
    return dataset.annotate(units=units, progress=False, **options)


def stored(dataset, column="label"):
    query = f"SELECT layer, unit, {column} AS v FROM units WHERE {column} IS NOT NULL"
    return {
        (row["layer"], row["unit"]): row["v"] for row in dataset.sql(query).to_arrow().to_pylist()
    }


def test_later_values_fill_in_and_overwrite_replaces(dataset):
    add(dataset, {"layer": ["X", "y"], "unit": [5, 0], "label": ["p", "q"], "score": [1, None]})
    more = pd.DataFrame({"unit": [5.0, 2, 2], "Label": [None, "r", "r"], "SCORE": [1, 0.5, 0.5]})
    add(dataset, more, layer="x")
    assert stored(dataset) == {("x", 2): "r", ("x", 5): "p", ("y", 0): "q"}
    assert stored(dataset, "score") == {("x", 2): 0.5, ("x", 5): 1}
    change = {"layer": ["x", "y"], "unit": [5, 0], "label": ["new", None]}
    with pytest.raises(ActstoreError, match=r"x\[5\] already has another label, 'p'.*--overwrite"):
        dataset.annotate({"one": "1"}, units=change)
    assert "one" not in dataset.info()["tables"]["tokens"]["columns"]
    add(dataset, change, overwrite=True)
    assert stored(dataset) == {("x", 2): "r", ("x", 5): "new"}
    assert dataset.info()["format_version"] == 2
    nothing = {"unit": [2, 5], "label": [None, ""], "score": [None, None]}
    add(dataset, nothing, layer="x", overwrite=True)
    assert dataset.info()["format_version"] == 1
    assert [path.name for path in (dataset.path / "tables").iterdir()] == ["tokens"]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"layer": ["xx"], "unit": [0], "label": ["a"]}, "no layer 'xx'. Did you mean 'x'"),
        ({"layer": [None], "unit": [0], "label": ["a"]}, "no layer None"),
        ({"layer": ["y"], "unit": [3], "label": ["a"]}, "y has no unit 3: they count from 0 to 2"),
        ({"layer": ["y"], "unit": [-1], "label": ["a"]}, "no unit -1"),
        ({"layer": ["y"], "unit": [None], "label": ["a"]}, "no unit None"),
        ({"layer": ["y"], "unit": [0.5], "label": ["a"]}, "must hold the numbers of units"),
        ({"layer": ["y"] * 2, "unit": [1, 1], "label": ["a", "b"]}, r"y\[1\] has two rows"),
        ({"layer": ["y"], "unit": [1], "label": [["a"]]}, "must hold text"),
        ({"layer": ["y"], "unit": [1], "Density": [0.1]}, "has the columns Density already"),
        ({"layer": ["y"], "unit": [1], "score": ["high"]}, "holds int64, so it cannot also"),
        ({"layer": [], "unit": [], "label": []}, "has no rows"),
        ({"layer": ["y"], "unit": [1]}, "something to add"),
        ({"unit": [1], "label": ["a"]}, "Say which it is for with --layer"),
    ],
)
def test_what_does_not_fit_is_refused(dataset, table, message):
    add(dataset, {"unit": [0], "score": [1]}, layer="x")
    before = (dataset.path / "manifest.json").read_bytes()
    with pytest.raises(ActstoreError, match=message):
        add(dataset, table)
    assert (dataset.path / "manifest.json").read_bytes() == before


def test_skip_bad_keeps_the_rest(dataset):
    table = {"layer": ["z", "y", "y", "y"], "unit": [0, 9, 1, 1], "label": list("abcd")}
    with pytest.warns(ActstoreWarning, match="Left out 3 places"):
        add(dataset, table, skip_bad=True)
    assert stored(dataset) == {("y", 1): "c"}


def test_a_csv_file_keeps_its_text(dataset, tmp_path):
    (file := tmp_path / "units.csv").write_text("Unit;Label;score\n0;1.50;0,5\n1;NA;NA\n2;;2\n")
    run = CliRunner().invoke(cli, ["annotate", str(dataset.path), f"--units={file}", "--layer=y"])
    assert "Added 'label': 2 of 3 units of y" in run.output
    assert stored(dataset) == {("y", 0): "1.50", ("y", 1): "NA"}
    assert stored(dataset, "score") == {("y", 0): 0.5, ("y", 2): 2}


def test_neuronpedia(dataset, tmp_path):
    def batch(number, *explanations, source="6-res-jb"):
        records = [
            {"id": "c1", "layer": source, "index": str(index), "description": text, "umap_x": None}
            for index, text in explanations
        ]
        lines = "".join(json.dumps(record) + "\n" for record in records)
        (folder / f"batch-{number}.jsonl.gz").write_bytes(gzip.compress(lines.encode()))

    (folder := tmp_path / "explanations").mkdir()
    batch(0, (6, " verbs"), (1, "nouns"))
    batch(1, (6, "actions"), (6, "verbs"), (2, ""))
    actstore.copy(dataset, tmp_path / "some", layers="x", units=[0, 6], progress=False)
    with pytest.raises(ActstoreError, match=r"names no layer of the store.*: x, y"):
        add(dataset, folder)
    assert stored(add(dataset, folder, layer="x")) == {
        ("x", 1): "nouns",
        ("x", 6): "verbs; actions",
    }
    assert dataset.sql("FROM units LIMIT 0").columns[-2:] == ["density", "label"]
    assert stored(add(actstore.open(tmp_path / "some"), folder)) == {("x", 1): "verbs; actions"}
    dataset.add_layer("f", scipy.sparse.csr_array(VALUES), progress=False)
    assert stored(add(dataset, folder / "batch-0.jsonl.gz"))["f", 6] == "verbs"
    batch(2, (0, "of another autoencoder"), source="7-res-jb")
    with pytest.raises(ActstoreError, match="several layers, such as '6-res-jb' and '7-res-jb'"):
        add(dataset, folder, layer="x")


def test_columns_follow_their_layer(tmp_path, web):
    dataset = add(write(tmp_path / "s"), {"unit": [1, 6], "label": ["p", "q"]}, layer="x")
    write(dataset.path, append=True).rename("x", "z")
    tokens = [["a", "b"], [], ["c"]]
    add_layer(Store(dataset.path), "x", np.ones((120, 3)), "float32", {}, False, {"top": tokens})
    labels = {("z", 1): "p", ("z", 6): "q"}
    remote = actstore.open(f"{web.url}/s")
    assert stored(dataset) == stored(remote) == labels
    assert list(stored(remote, "top").values()) == tokens

    def copied(name, **options):
        actstore.copy(remote, tmp_path / name, progress=False, **options)
        assert not actstore.verify(tmp_path / name, progress=False).damage
        return actstore.open(tmp_path / name)

    assert stored(copied("few", units={"z": [0, 6], "x": [2]}), "top") == {("x", 0): ["c"]}
    assert stored(actstore.open(tmp_path / "few")) == {("z", 1): "q"}
    assert stored(copied("rows", where="token_id < 12")) == labels
    assert copied("plain", layers="y").info()["format_version"] == 1
    (tmp_path / "few" / "README.md").unlink()
    with replacing(tmp_path / "few") as staged:
        add(write(staged), {"unit": [0], "label": ["staged"]}, layer="y")
    assert stored(actstore.open(tmp_path / "few")) == {("y", 0): "staged"}
    dataset.drop("z", progress=False).add_layer("z", np.ones((120, 7)), progress=False)
    assert not stored(dataset)
    assert write(dataset.path, overwrite=True).info()["format_version"] == 1
    assert not list(dataset.path.glob("tables/units_*"))


def test_damage_is_found(dataset):
    add(dataset, {"unit": [1], "label": ["p"]}, layer="x")
    (file,) = dataset.path.glob("tables/units_*/*.parquet")
    flip(file, 30)
    with pytest.raises(ActstoreError, match=r"units_.*fails its checksum"):
        stored(dataset)
    (damage,) = actstore.verify(dataset.path, progress=False).damage
    assert (dataset.path / damage.file, damage.first_token) == (file, None)
    manifest = json.loads((dataset.path / "manifest.json").read_text())
    manifest["layers"]["y"]["unit_columns"] = manifest["layers"]["x"].pop("unit_columns")
    (dataset.path / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(ActstoreError, match="does not fit the units of y"):
        stored(dataset)


def test_the_recipe_of_the_format(dataset):
    add(add(dataset, {"unit": [1], "label": ["p"]}, layer="x"), {"unit": [2], "k": [3]}, layer="x")
    page = (ROOT / "docs" / "format.md").read_text()
    (code,) = re.findall(r"## Columns of units.*?```python\n(.*?)```", page, re.S)
    code = code.replace('"actstore-demo/demo.acts", "c"', f"{str(dataset.path)!r}, 'x'")
    exec(code, found := {})
    expected = dataset.sql("SELECT unit, label, k FROM units WHERE layer = 'x'").to_pandas()
    pd.testing.assert_frame_equal(found["units"], expected)


ANALYSES = {
    "correlate": lambda ds: ds.correlate("x", "token_id"),
    "rank": lambda ds: ds.rank("*", "token_id"),
    "histogram": lambda ds: ds.histogram("x,y", [0, 1], bins=2),
    "quantisation": lambda ds: ds.quantisation("x", [0, 1]),
    "dead_units": lambda ds: ds.dead_units("*", max_rate=1),
    "outliers": lambda ds: ds.outliers("*", k=1),
    "top_tokens": lambda ds: ds.top_tokens("x", [0, 1], k=1),
}
NAMES = {("x", unit): f"{HOSTILE}{unit}" for unit in (0, 2, 3, 4, 5, 6)} | {("y", 2): "two"}


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    """A store, and the same with labels."""
    folder = tmp_path_factory.mktemp("labels")
    rows = [{"layer": layer, "unit": unit, "label": text} for (layer, unit), text in NAMES.items()]
    with pytest.MonkeyPatch.context() as patch:
        tiles.use(tiles.REAL, patch)
        return write(folder / "plain"), add(write(folder / "labelled"), pd.DataFrame(rows))


def texts_of(figure):
    return " ".join(text.get_text() for text in figure.findobj(lambda a: hasattr(a, "get_text")))


@pytest.mark.parametrize("name", ANALYSES)
def test_results_show_labels(name, twins, real_tiles):
    plain, labelled = map(ANALYSES[name], twins)
    assert labelled.columns == [*plain.columns, "label"]
    assert labelled.to_arrow().drop_columns("label").equals(plain.to_arrow())
    for row in labelled.to_arrow().to_pylist():
        assert row["label"] == NAMES.get((row.get("layer", "x"), row["unit"]))
    assert "\x1b" not in repr(labelled) and "<b>" not in labelled._repr_html_()
    if name not in ("dead_units", "outliers"):  # whose plots name no units
        assert r"=<b>\$x\$\x1b[2J" in texts_of(labelled.plot())


def test_other_places_that_show_a_unit(twins, real_tiles, monkeypatch):
    plain, dataset = twins
    matches = dataset.match_units("x", "y").to_arrow().to_pylist()
    assert [row["match_label"] for row in matches] == [
        NAMES.get(("y", m["match"])) for m in matches
    ]
    assert dataset.histogram("x").columns == plain.histogram("x").columns
    monkeypatch.setattr(result, "HELD_BYTES", 0)
    grouped = dataset.correlate("y", "token_id", by="label")
    assert grouped.columns == ["label", "unit", "r", "n", "unit_label"]
    for batches in grouped._batches(), grouped._batches():  # the second runs the query again
        assert [text for b in batches for text in b["unit_label"].to_pylist()][2::3] == ["two"] * 3
    shown, before = dataset.highlight("x[0]"), plain.highlight("x[0]")
    assert repr(shown) == "x[0]: =<b>$x$\\x1b[2J0\n" + repr(before)
    assert "x[0]: =&lt;b&gt;" in shown._repr_html_() and shown.columns == before.columns
    assert repr(dataset.highlight("x[1]")) == repr(plain.highlight("x[1]"))
    for drawn in dataset.trace(["y[-1]", "y[0]"], sentences=1), dataset.profile("y[-1]", "word"):
        assert "y[-1]: two" in texts_of(drawn.plot())
    arguments = ["top-tokens", str(dataset.path), "x", "--units=0", "-k1", "--format=csv"]
    with pytest.warns(ActstoreWarning, match="leading '"):
        assert f",'{HOSTILE}0" in CliRunner().invoke(cli, arguments).stdout
