"""Files in format versions 1 and 2, which every later release must read. Never write them anew."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import actstore
from helpers.attention import stored_attention
from helpers.models import column, layer

FIXTURES = Path(__file__).with_name("fixtures")
WORDS = ["the", "cat", "sleeps", "a", "dog", "sees", "the", "cat", "dogs", "bark"]
VALUES = np.arange(40).reshape(10, 4) / 4
VALUES[3, 1] = np.nan
# The model's cell state in the first sentence, by the LSTM's formulas in NumPy.
CELLS = [[0.322875, -0.050534], [0.770101, -0.039978], [1.090776, -0.141459]]


@pytest.fixture
def dataset(tmp_path):
    return actstore.open(shutil.copytree(FIXTURES / "store", tmp_path / "s"))


def test_a_store(dataset):
    assert column(dataset, "word") == WORDS
    assert column(dataset, "letters") == list(map(len, WORDS))
    assert column(dataset, "span_depth(token_id, 'NP')") == [1, 1, 0, 0, 0, 0, 1, 1, 0, 0]
    assert dataset.sql("SELECT text FROM sentences").to_pandas().text[2] == "dogs bark"
    np.testing.assert_array_equal(layer(dataset, "x"), VALUES)
    np.testing.assert_array_equal(layer(dataset, "half"), -VALUES[:, :2])


def test_it_can_be_appended_to(dataset):
    with actstore.create(dataset.path, append=True) as writer:
        tokens = {"sentence_id": [3], "word": ["go"], "letters": [2]}
        writer.append(tokens, {"x": VALUES[:1], "half": VALUES[:1, :2]})
    np.testing.assert_array_equal(layer(dataset, "x"), VALUES[[*range(10), 0]])


def test_a_store_of_version_2(tmp_path):
    dataset = actstore.open(shutil.copytree(FIXTURES / "store2", tmp_path / "s"))
    features = np.where(np.arange(40).reshape(10, 4) % 3 == 1, VALUES, 0)
    features[6] = np.nan
    np.testing.assert_array_equal(layer(dataset, "f"), features)
    np.testing.assert_array_equal(layer(dataset, "wide")[:, 69_996:], -features)
    assert column(dataset, "wide[69997]")[:6] == [-0.25, 0, 0, None, 0, 0]
    labels = dataset.sql("SELECT label FROM units WHERE layer = 'f' ORDER BY unit").to_arrow()
    assert labels["label"].to_pylist() == [None, "verbs", None, None]
    assert actstore.verify(dataset, progress=False)  # which also reads the index by unit
    with actstore.create(dataset.path, append=True) as writer:
        writer.append({"word": ["go"]}, {"f": features[:1], "wide": np.zeros((1, 70_000))})
    np.testing.assert_array_equal(layer(dataset, "f"), features[[*range(10), 0]])


def test_a_store_with_layers_for_some_tokens(tmp_path):
    dataset = actstore.open(shutil.copytree(FIXTURES / "partial", tmp_path / "s"))
    values = np.where(np.isin(np.arange(10), [2, 3, 7, 8, 9])[:, None], VALUES, np.nan)
    features = np.where(values % 0.75 == 0.25, values, 0 * values)
    features[3] = np.nan
    np.testing.assert_array_equal(layer(dataset, "x"), values)
    np.testing.assert_array_equal(layer(dataset, "f"), features)
    assert column(dataset, "x[0]") == [None, None, 2, 3, None, None, None, 7, 8, 9]
    assert actstore.verify(dataset, progress=False)
    with actstore.create(dataset.path, append=True) as writer:
        writer.append({"word": ["go", "on"]}, {"x": values[1:3], "f": features[1:3]})
    np.testing.assert_array_equal(layer(dataset, "x"), values[[*range(10), 1, 2]])
    assert [each["tokens"] for each in dataset.info()["layers"].values()] == [6, 6]


def test_a_store_of_bfloat16_and_int8(tmp_path):
    dataset = actstore.open(shutil.copytree(FIXTURES / "encoded", tmp_path / "s"))
    np.testing.assert_array_equal(layer(dataset, "half"), VALUES)
    # The four largest of each row are kept, and 127 / 64 sets a scale of 1 / 64 for the rest.
    kept = np.tile([500, -40, 30, 1768, 127 / 64], (10, 1))
    expected = np.hstack([kept, np.round(VALUES / 7 * 64) / 64])
    np.testing.assert_array_equal(layer(dataset, "small"), expected)
    assert dataset.info()["layers"]["small"]["rounding"]["largest"] == pytest.approx(
        3 / 7 / 64, 1e-4
    )
    assert actstore.verify(dataset, progress=False)
    with actstore.create(dataset.path, append=True) as writer:
        writer.append({"word": ["go"]}, {"half": VALUES[:1], "small": expected[:1]})
    np.testing.assert_array_equal(layer(dataset, "small"), expected[[*range(10), 0]])


def alibi(token, head):
    """{key: weight} in a BLOOM whose two heads have queries of zero, so only distance counts."""
    first = max(start for start in (0, 3, 8) if start <= token)
    keys = [None, *range(first, token + 1)]  # after a start token
    scores = np.exp(np.arange(len(keys)) / 16 ** (head + 1))
    return dict(zip(keys, scores / scores.sum(), strict=True))


def test_a_store_with_attention(tmp_path):
    """block0 is whole. block1 has, in float16 and for some tokens, only the heaviest key."""
    dataset = actstore.open(shutil.copytree(FIXTURES / "attention", tmp_path / "s"))
    expected = {}
    for token, head in np.ndindex(10, 2):
        for key, weight in alibi(token, head).items():
            expected["block0", head, token, key] = pytest.approx(weight, abs=1e-6)
            if token in (2, 3, 7, 8, 9) and key in (None, token):
                expected["block1", head, token, key] = pytest.approx(weight, abs=3e-4)
    assert column(dataset, "word") == WORDS
    assert stored_attention(dataset) == expected
    assert actstore.verify(dataset, progress=False)


def test_a_saved_model(dataset, tmp_path):
    model = shutil.copytree(FIXTURES / "model", tmp_path / "m")
    np.testing.assert_allclose(layer(dataset.capture(model, "c"), "c")[:3], CELLS, atol=1e-5)
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"version": 2}))
    with pytest.raises(actstore.ActstoreError, match="upgrade actstore"):
        dataset.capture(model, "h")
