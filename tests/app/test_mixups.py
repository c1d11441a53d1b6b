"""Stores that look alike, and files that are not ours."""

import shutil

import numpy as np
import pytest
import xarray

import actstore
from actstore import ActstoreError, ActstoreWarning
from actstore.store.format.privacy import scrubbed
from helpers.stores import write

TREES = "(S (NP (DT the) (NN dog)) (VP (VBD saw) (NP (DT a) (NN bone))))\n"


def test_copies_that_grew_apart_are_told_apart(tmp_path, web):
    source = write(tmp_path / "s")
    for value in (1, 2):
        path = actstore.copy(source, tmp_path / f"f{value}").path
        with actstore.create(path, append=True) as writer:
            writer.append({"a": [60]}, dict.fromkeys("xy", np.full((1, 7), value)))
    for value in (1, 2):
        shutil.rmtree(tmp_path / "served", ignore_errors=True)
        shutil.copytree(tmp_path / f"f{value}", tmp_path / "served")
        found = actstore.open(f"{web.url}/served").sql("SELECT x[0] FROM tokens WHERE a = 60")
        assert found.to_arrow()[0].to_pylist() == [value]
    shutil.copy(tmp_path / "f1/layers.zarr/x/c/2/0", tmp_path / "f2/layers.zarr/x/c/2/0")
    assert "another copy" in repr(actstore.verify(tmp_path / "f2"))


def test_another_script_does_not_replace_unfinished_rows(tmp_path):
    with pytest.raises(KeyboardInterrupt), actstore.create(tmp_path / "s") as writer:
        writer.append({"n": [1, 2]})
        raise KeyboardInterrupt
    refused = pytest.raises(ActstoreError, match="other columns")
    with pytest.warns(ActstoreWarning), refused, actstore.create(tmp_path / "s") as writer:
        writer.append({"other": [1]})
    with pytest.warns(ActstoreWarning, match="unfinished"):
        assert len(actstore.open(tmp_path / "s")) == 2


def test_other_peoples_files_in_the_layers(tmp_path):
    ds, layers = actstore.open(write(tmp_path / "s")), tmp_path / "s/layers.zarr"
    x = xarray.open_zarr(layers, consolidated=False)["x"]
    x.copy(data=2 * x.values).to_dataset(name="mine").to_zarr(layers, mode="a", consolidated=False)
    (layers / "y/.DS_Store").touch()
    ds.drop("y").add_layer("y", np.ones((60, 2)))
    found = xarray.open_zarr(layers, consolidated=False)
    assert (found["mine"] == 2 * x).all() and (found["y"] == 1).all()


def test_a_partial_copy_does_not_pass_for_the_whole(tmp_path, real_tiles):
    corpus = tmp_path / "t.mrg"
    corpus.write_text("".join(TREES.replace("dog", f"dog{n}") for n in range(9)))
    model = actstore.train(corpus, tmp_path / "m", units=4, steps=0)
    ds = actstore.from_corpus(corpus, tmp_path / "s", model=model, layers="h")
    with pytest.raises(ActstoreError, match="already has the layers"):
        actstore.copy(ds, tmp_path / "units", units=[1, 3]).capture(model, "h")
    with pytest.warns(ActstoreWarning, match="only some of their tokens"):
        nouns = actstore.copy(ds, tmp_path / "nouns", where="pos = 'NN'")
    span = {"sentence_id": [0], "first_position": [1], "last_position": [1], "label": ["X"]}
    mistakes = {
        "partial copy": lambda: actstore.from_corpus(corpus, nouns.path),
        "Surprisal needs whole": lambda: nouns.capture(model, [], surprisal=True),
        "by position needs whole": lambda: nouns.annotate(spans=span),
        "original_token_id": lambda: nouns.annotate(table={"token_id": [1], "z": [1]}),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(ActstoreError, match=message):
            mistake()


def test_scrubbing_keeps_patterns_and_drops_any_token():
    kept = {"where": r"regexp_matches(word, '\d+\.\d+|dog')", "bos_token": "<s>"}
    given = {**kept, "AWS_SESSION_TOKEN": "x", "wandb_token": "x", "at": "[/home/alice/m]"}
    assert scrubbed(given) == {**kept, "at": "[m]"}
