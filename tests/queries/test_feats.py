"""The features in `feats` as columns, against splitting the text in Python."""

import numpy as np
import pandas as pd
import pytest

import actstore
from helpers import tiles

FEATS = ["Case=Nom|Number=Sing", "Number[psor]=Plur|PronType=Int,Rel", None, "Label=x|Number=Plur"]
FEATS *= 10
TABLE = pd.DataFrame([dict(f.split("=") for f in s.split("|")) if s else {} for s in FEATS])
VALUES = np.random.default_rng(0).normal(size=(40, 2)).astype(np.float32)


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    path = tmp_path_factory.mktemp("feats") / "s"
    with actstore.create(path) as writer:
        sentences = {"sentence_id": range(10), "label": range(10)}
        tokens = {"sentence_id": np.arange(40) // 4, "feats": FEATS}
        writer.append(tokens, {"c": VALUES}, sentences=sentences)
    return actstore.open(path)


def test_each_feature_is_a_column(ds):
    query = 'SELECT "Case", number, "Number[psor]", PronType FROM tokens ORDER BY token_id'
    found = ds.sql(query).to_pandas()
    assert found.fillna("").equals(TABLE[found.columns].fillna(""))
    found = ds.sql("SELECT * FROM tokens WHERE Number = 'Plur' AND label < 2").to_pandas()
    assert found.token_id.tolist() == [3, 7]  # a sentence's column comes first
    assert found.columns.tolist() == ds.sql("FROM tokens LIMIT 0").columns
    assert ds.to_xarray(columns=["Number"])["Number"][0] == "Sing"


@pytest.mark.parametrize("described_rows", [0, 1000])
@pytest.mark.parametrize("name", ["Number", "Case", "Number[psor]"])
def test_analyses_take_them(ds, monkeypatch, name, described_rows):
    tiles.change(monkeypatch, described_rows=described_rows)
    found = ds.mean("c", by=name).to_pandas()
    expected = pd.DataFrame(VALUES).groupby(TABLE[name], dropna=False).mean()
    np.testing.assert_allclose(np.stack(found["mean"]), expected, atol=1e-6)


def test_other_names_keep_their_meaning(ds):
    query = "SELECT token_id % 2 AS number, count(*) FROM tokens WHERE number = 1 GROUP BY number"
    assert ds.sql(query).to_pandas().to_numpy().tolist() == [[1, 20]]
    query = "SELECT count(*) AS n FROM tokens NATURAL JOIN (SELECT 'Dual' AS Number, 0 AS token_id)"
    assert ds.sql(query).to_pandas().n[0] == 1
    for wrong, message in ("Gender", "Gender"), ("Numbr", "mean 'Number'"), ("Case", "quotes"):
        with pytest.raises(actstore.ActstoreError, match=message):
            ds.sql(f"SELECT Number, {wrong} FROM tokens")
