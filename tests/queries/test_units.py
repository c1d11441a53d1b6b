"""The table `units`, against NumPy and against plain DuckDB on a materialised table."""

import warnings

import duckdb
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import actstore
from actstore import ActstoreError
from actstore.queries.sql.run import unit_table
from helpers import tiles

LABELS = pd.DataFrame({"layer": ["x", "x", "y"], "unit": [0, 6, 1], "label": ["a", "verb", "b"]})
PICKS = pd.DataFrame({"layer": ["x", "y", "z"], "unit": [6, 1, 0], "n": [1, 2, 3]})


def statistics(layers):
    frames = []
    for name, stored in layers.items():
        values = np.asarray(stored, np.float64)
        n = (~np.isnan(values)).sum(axis=0)
        with warnings.catch_warnings(action="ignore"):  # of units without values
            columns = {
                "layer": name,
                "unit": np.arange(values.shape[1]),
                "n": n,
                "mean": np.nanmean(values, axis=0),
                "std": np.nanstd(values, axis=0, ddof=1),
                "min": np.nanmin(stored, axis=0),
                "max": np.nanmax(stored, axis=0),
                "density": (np.nan_to_num(values) != 0).sum(axis=0) / n,
            }
        frames.append(pd.DataFrame(columns))
    return pd.concat(frames, ignore_index=True)


def assert_statistics(dataset, layers):
    found = dataset.sql("SELECT * EXCLUDE (label) FROM units").to_pandas()
    pd.testing.assert_frame_equal(found, statistics(layers), rtol=1e-9)


def write(path, layers, **options):
    with actstore.create(path, **options) as writer:
        writer.append({"units": np.arange(next(iter(layers.values())).shape[0])}, layers)
    return actstore.open(path)


@pytest.fixture(scope="module")
def layers():
    rng = np.random.default_rng(0)
    x = np.maximum(rng.normal(size=(30, 7)), 0).astype(np.float32)
    x[:, 1], x[:, 2], x[1:, 3], x[:, 4], x[5] = 0, np.nan, np.nan, -x[:, 4], np.nan
    return {"x": x, "y": rng.normal(1000, size=(30, 2)).astype(np.float32)}


@pytest.fixture(scope="module")
def dataset(layers, tmp_path_factory):
    dataset = write(tmp_path_factory.mktemp("units") / "s", layers)
    return dataset.annotate(units=LABELS, progress=False)


@pytest.fixture(scope="module")
def plain(layers):
    database = duckdb.connect()
    database.register("units", statistics(layers).merge(LABELS, how="left"))
    database.register("picks", PICKS)
    return database


@pytest.fixture(autouse=True)
def nothing_remembered(monkeypatch):
    monkeypatch.setattr(unit_table, "remembered", unit_table.Remembered())
    tiles.change(monkeypatch, row_group_rows=4, task_bytes=8000)


# Each query, and the layers whose activations it reads.
CASES = {
    "FROM units": "xy",
    "SELECT unit, label FROM units WHERE label ILIKE '%VERB%'": "",
    "SELECT count(*) FROM units WHERE unit IN (1, 6) AND label IS NULL": "",
    "SELECT layer, count(*) AS n FROM units GROUP BY layer ORDER BY n": "",
    "SELECT unit, MEAN FROM UNITS WHERE Layer = 'y'": "y",
    "SELECT unit FROM units u WHERE u.layer <> 'y' AND density > 0.4": "x",
    "SELECT unit, max FROM units WHERE layer = 'y' OR unit = 0": "xy",
    "SELECT unit AS n FROM units WHERE layer = 'x' AND n > 1": "x",
    "SELECT u.n FROM (SELECT u FROM units u WHERE layer LIKE 'y%')": "y",
    "SELECT COLUMNS('^m') FROM units WHERE layer IN ('y')": "y",
    "SELECT #3 FROM units WHERE layer = 'y'": "y",
    "SELECT (SELECT mean + 1) FROM units WHERE layer = 'y'": "y",
    "SELECT p.*, p.n AS m, label FROM picks p JOIN units USING (layer, unit)": "",
    "SELECT std FROM picks JOIN units USING (layer, unit) WHERE layer = 'x'": "x",
    "SELECT min FROM picks p LEFT JOIN units u ON u.layer = 'x' AND u.unit = p.unit": "x",
    "SELECT u.n FROM picks p RIGHT JOIN units u ON u.layer = 'x' AND u.unit = p.unit": "xy",
    "SELECT p.n FROM picks p LEFT JOIN units u ON mean > 9 WHERE u.layer IS NULL": "xy",
    "SELECT n FROM picks SEMI JOIN units ON mean > 9 WHERE layer = 'x'": "xy",
    "SELECT u.n FROM picks JOIN picks b USING (layer), units u WHERE layer = 'z'": "xy",
    "SELECT u.n FROM picks p ASOF JOIN units u ON p.n * 999 > mean WHERE u.layer = 'x'": "xy",
    "SELECT label FROM picks NATURAL JOIN units": "xy",
    "SELECT c FROM units t(a, b, c) WHERE a = 'y'": "xy",
    "SELECT mean FROM (units JOIN picks USING (layer, unit))": "xy",
    "SELECT a.n, b.label FROM units a, units b WHERE a.layer = 'y' AND b.layer = 'x'": "y",
    "SELECT n FROM query_table('units')": "xy",
    "PIVOT units ON n USING count(*) GROUP BY layer": "xy",
    "PIVOT units ON n USING count(*) GROUP BY layer ORDER BY layer": "xy",
    "SELECT column_name, min FROM (SUMMARIZE units) WHERE column_name = 'n'": "xy",
    "SELECT max FROM (SUMMARIZE 'units') WHERE column_name = 'n'": "xy",
    "SELECT column_name FROM (DESCRIBE units)": "",
    "WITH units AS (SELECT 'mine' AS layer, 1 AS n) FROM units WHERE layer = 'mine'": "",
    "WITH units AS (SELECT n FROM units WHERE layer = 'y') FROM units": "y",
    "WITH a AS (SELECT n FROM units WHERE layer = 'y'), units AS (SELECT 1) FROM a, units": "y",
    "WITH RECURSIVE units(n) AS (SELECT 1 UNION SELECT 2 FROM units WHERE n = 1) FROM units": "",
    "WITH activations AS (SELECT 1) SELECT n FROM units, activations WHERE layer = 'y'": "y",
    "SELECT units.n AS units FROM picks AS units": "",
}


@pytest.mark.parametrize("query", CASES)
def test_queries_read_only_what_they_need(query, dataset, plain, tiles_read):
    found = dataset.sql(query, tables={"picks": PICKS}).to_pandas()
    expected = plain.sql(query).to_arrow_table().to_pandas()
    frames = [frame.sort_values(list(frame), ignore_index=True) for frame in (found, expected)]
    pd.testing.assert_frame_equal(*frames, rtol=1e-9, check_dtype=False)
    assert {layer for layer, _, _ in tiles_read} == set(CASES[query])


def test_statistics_are_planned_read_once_and_remembered(dataset, layers, tiles_read):
    query = "SELECT mean, density FROM units WHERE layer = $layer"
    (step,) = dataset.sql(f"EXPLAIN {query}", {"layer": "x"}).to_arrow().to_pylist()
    assert (step["step"], step["layer"], step["tiles"], tiles_read) == ("pushed down", "x", 12, [])
    dataset.sql(query, {"layer": "x"})
    assert len(tiles_read) == len(set(tiles_read)) == 12
    again = actstore.open(dataset.path)
    again.sql("SELECT unit FROM units WHERE layer = 'x' ORDER BY density")
    assert len(tiles_read) == 12
    assert again.sql(f"EXPLAIN {query}", {"layer": "x"}).to_pandas().step[0] == "metadata only"
    assert_statistics(dataset, layers)


def test_an_answer_needs_nothing_remembered(dataset, layers, monkeypatch, tiles_read):
    monkeypatch.setattr(unit_table, "REMEMBERED_BYTES", 60)
    assert_statistics(dataset, layers)
    tiles_read.clear()
    assert_statistics(dataset, layers)
    assert tiles_read


def test_units_choose_from_activations_and_tokens(dataset, layers):
    best = "SELECT unit FROM units WHERE layer = 'x' ORDER BY density DESC, unit LIMIT 1"
    unit = statistics(layers).query("layer == 'x'").density.idxmax()
    pushed = f"SELECT sum(value) AS s FROM activations WHERE layer = 'x' AND unit = ({best})"
    for query in pushed, f"SELECT sum(x[({best})]) AS s FROM tokens":
        assert dataset.sql(query).to_pandas().s[0] == pytest.approx(np.nansum(layers["x"][:, unit]))
    above = "y[0] > (SELECT mean FROM units WHERE layer = 'y' AND unit = 0)"
    count = sum(layers["y"][:, 0] > layers["y"][:, 0].mean())
    assert dataset.histogram("y", 0, where=above).to_pandas().n.sum() == count


def test_statistics_follow_each_change(layers, tmp_path, web, real_tiles):
    x, y = layers["x"], layers["y"]
    dataset = write(tmp_path / "s", {"x": x})
    remote = actstore.open(f"{web.url}/s")
    for change, expected in [
        (lambda: None, {"x": x}),
        (lambda: write(dataset.path, {"x": 2 * x}, append=True), {"x": np.vstack([x, 2 * x])}),
        (lambda: write(dataset.path, {"x": -x}, overwrite=True), {"x": -x}),
        (lambda: dataset.rename("x", "z").add_layer("x", y, progress=False), {"z": -x, "x": y}),
    ]:
        change()
        assert_statistics(dataset, expected)
    assert_statistics(remote, expected)
    assert dataset.info()["format_version"] == 1


def test_zeros_of_a_sparse_layer_count(layers, tmp_path):
    x = layers["x"].astype(np.float16)
    dataset = write(tmp_path / "s", {"f": scipy.sparse.csr_array(layers["x"])}, dtype="float16")
    assert_statistics(dataset, {"f": x.astype(np.float32)})


def test_stores_without_tokens_or_layers(tmp_path):
    empty = write(tmp_path / "a", {"x": np.zeros((0, 2))})
    rows = empty.sql("SELECT unit, n, mean, density FROM units").to_arrow().to_pydict()
    assert rows == {"unit": [0, 1], "n": [0, 0], "mean": [None] * 2, "density": [None] * 2}
    with actstore.create(tmp_path / "b") as writer:
        writer.append({"a": [1]})
    assert len(actstore.open(tmp_path / "b").sql("FROM units")) == 0


def test_the_name_is_still_free(dataset, layers, tmp_path, tiles_read):
    mine = dataset.sql("SELECT n FROM units WHERE layer = 'z'", tables={"Units": PICKS})
    assert mine.to_pandas().n.tolist() == [3]
    assert dataset.sql("SELECT max(units) AS units FROM tokens").to_pandas().units[0] == 29
    assert "units" in dataset.sql("SHOW TABLES").to_pandas().name.tolist()
    assert not tiles_read
    with actstore.create(tmp_path / "s") as writer:
        writer.append(layers={"units": layers["y"]})
    named = actstore.open(tmp_path / "s")
    assert named.sql("SELECT units[1] AS v FROM tokens").to_pandas().v[0] == layers["y"][0, 1]
    assert named.sql("SHOW TABLES").to_pandas().name.tolist() == ["activations", "tokens"]
    assert_statistics(named, {"units": layers["y"]})
    with pytest.raises(ActstoreError, match="Unknown layer 'X'"):
        dataset.sql("FROM units WHERE layer = 'X'")
