import itertools
import json
import re
import shlex

import numpy as np
import pytest
import zarr

import actstore
from actstore import ActstoreError, ActstoreWarning
from actstore._cli import main
from actstore.store.format.privacy import scrubbed
from actstore.store.io.bucket import Bucket
from actstore.store.io.folder import Folder
from helpers.stores import DAMAGE, VALUES, write


def files(root):
    found = (path for path in root.rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in found}


def rows(dataset, query):
    return [tuple(row.values()) for row in dataset.sql(query).to_arrow().to_pylist()]


@pytest.fixture
def source(tmp_path):
    return write(tmp_path / "s")


def test_a_whole_copy_is_the_same_by_any_route(source, tmp_path, web, s3):
    local = files(actstore.copy(source, tmp_path / "local").path)
    assert local == {**files(source), "README.md": local["README.md"]}
    (source / "README.md").write_text("The author's own words.")
    published = actstore.copy(f"{web.url}/s", f"{s3.url}/a/b", destination_options=s3.options)
    assert files(actstore.copy(published, tmp_path / "back").path) == files(source)


@pytest.mark.parametrize(("dtype", "compress"), [("float32", True), ("float16", False)])
def test_subsets_and_conversions_read_with_plain_zarr(planted, tmp_path, web, dtype, compress):
    options = {"dtype": dtype, "compress": compress, "where": "lead(pos) OVER () = 'NN'"}
    copy = actstore.copy(
        planted.ds, tmp_path / "c", layers="a,n*", units={"a": [7, 1, 2, 5]}, **options
    )
    kept = np.flatnonzero(planted.tokens.pos.shift(-1) == "NN")
    assert copy.layers == {"a": 4, "noise": 5} and actstore.verify(copy)
    for name, units in {"a": [1, 2, 5, 7], "noise": range(5)}.items():
        expected = planted.layers[name][kept][:, units].astype(dtype)
        array = zarr.open_array(copy.path / "layers.zarr" / name, mode="r")
        np.testing.assert_array_equal(array[:], expected, strict=True)
        assert ("zstd" in str(array.metadata.codecs).lower()) == compress
        for dataset in (copy, actstore.open(f"{web.url}/c")):
            np.testing.assert_array_equal(dataset.to_xarray()[name], expected)
    found = rows(copy, "SELECT token_id, original_token_id, word FROM tokens")
    assert found == [(new, old, planted.tokens.word[old]) for new, old in enumerate(kept)]

    again = actstore.copy(copy, tmp_path / "d", layers="a", units=[1, 3], where="token_id = 9")
    assert again.info()["layers"]["a"]["provenance"]["original_units"] == [2, 7]
    assert rows(again, "SELECT token_id, original_token_id FROM tokens") == [(0, kept[9])]


def test_token_ids_in_all_tables_follow_a_subset(tmp_path):
    with actstore.create(tmp_path / "s") as writer:
        writer.append(
            {"sentence_id": [0, 0, 1, 1, 1, 2, 2], "word": list("abcdefg")}
            | {"head": [1, None, 3, 4, None, None, 5]},
            sentences={"sentence_id": [0, 1, 2], "first_token": [0, 2, 5], "last_token": [1, 4, 6]},
            spans={"label": ["ab", "cde", "e", "fg"], "first_token": [0, 2, 4, 5]}
            | {"last_token": [1, 4, 4, 6]},
        )
    whole = actstore.open(tmp_path / "s").annotate({"upper": "upper(word)"})
    with pytest.warns(ActstoreWarning, match="1 sentences .* 1 spans .* 1 tokens lose .* is taken"):
        copy = actstore.copy(whole, tmp_path / "c", where="word NOT IN ('a', 'b', 'd')")
    assert rows(copy, "SELECT word, upper, head, original_head FROM tokens") == [
        ("c", "C", None, 3),
        ("e", "E", None, None),
        ("f", "F", None, None),
        ("g", "G", 2, 5),
    ]
    assert rows(copy, "FROM sentences") == [(1, 0, 1), (2, 2, 3)]
    assert rows(copy, "FROM spans") == [("e", 1, 1), ("fg", 2, 3)]
    assert actstore.verify(copy)


def test_sentences_without_ranges_follow_by_id(tmp_path):
    with actstore.create(tmp_path / "s") as writer:
        writer.append(
            {"sentence_id": [4, 5]}, sentences={"sentence_id": [4, 5], "text": ["a", "b"]}
        )
    copy = actstore.copy(tmp_path / "s", tmp_path / "c", where="token_id = 1")
    assert rows(copy, "FROM sentences") == [(5, "b")]


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_copy_resumes_after_a_failure_at_any_file(source, tmp_path, monkeypatch, is_remote):
    options = {"layers": "x", "compress": True, "progress": False}
    expected = files(actstore.copy(source, tmp_path / "whole", **options).path)
    kind = Bucket if is_remote else Folder
    put, sent = kind.put, []

    def failing(self, key, draft):
        put(self, key, draft)
        sent.append(key)
        if len(sent) == step:
            raise OSError("No space left on device")

    monkeypatch.setattr(kind, "put", failing)
    for step in range(1, len(expected) + 2):
        sent.clear()
        folder = tmp_path / str(step)
        place = f"local://{folder}" if is_remote else folder
        with pytest.raises(ActstoreError, match="No space left"):
            actstore.copy(source, place, **options)
        assert (folder / "manifest.json").exists() == (step == len(expected) + 1)
        with pytest.raises(ActstoreError, match="differs in its dtype"):
            actstore.copy(source, place, dtype="float16", **options)
        actstore.copy(source, place, **options)
        assert files(folder) == expected
        assert sum("/c/" in key for key in sent) == 3


def test_nothing_is_overwritten(source, tmp_path, s3, web):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "README.md").write_text("mine")
    before = files(tmp_path)
    for place, message in {
        source: "already holds a store",
        tmp_path / "mine": "already holds 'README.md'",
        tmp_path / "mine" / "README.md": "Not a directory",
        s3.upload(tmp_path / "mine", "mine"): "already holds 'README.md'",
        f"{s3.url}/mine/README.md": "already holds 'README.md'",
        "s3://no-such-bucket/s": "Cannot write",
        f"{web.url}/new": "cannot be written to",
    }.items():
        with pytest.raises(ActstoreError, match=message):
            actstore.copy(source, place)
    assert files(tmp_path) == before


def test_what_cannot_be_copied_leaves_no_store(source, tmp_path):
    large = write(tmp_path / "large", VALUES * 200)
    DAMAGE["value"](source / "layers.zarr/y/c/2/0")
    names = map(str, itertools.count())
    for store, options, message in [
        (large, {"dtype": "float16"}, "65600 at token 46, unit 6"),
        (source, {}, "y/c/2/0 fails its checksum"),
        (source, {"units": [7]}, "from 0 to 6"),
        (source, {"layers": "x", "units": {"y": [1]}}, "Unknown layer in `units`"),
        (source, {"where": "a < 0"}, "No token fits"),
    ]:
        with pytest.raises(ActstoreError, match=message):
            actstore.copy(store, tmp_path / next(names), **options)
    assert not list(tmp_path.glob("[0-9]/manifest.json"))


def test_the_card(tmp_path, monkeypatch, capsys):
    corpus = {"files": [{"source": "a|b`<i>.mrg", "sha256": "ab12"}]}
    notes = {"corpus": corpus, "script": f"{tmp_path}/my run/go.py", "hf_token": "s3cret"}
    with actstore.create(tmp_path / "s", provenance=notes) as writer:
        writer.append({"word": ["a", "b"]})
    made = {"model": "org/lm", "revision": "c0ffee", "pool": "last"}
    made |= {"from": "https://me:s3cret@example.org/x?sig=s3cret"}
    actstore.open(tmp_path / "s").add_layer("h", np.eye(2), provenance=made)
    monkeypatch.chdir(tmp_path)
    assert main(["copy", "s", "c", "--licence", "CC-BY-4.0", "--dtype", "float16"]) == 0
    text = (tmp_path / "c" / "README.md").read_text()
    assert "\nlicense: cc-by-4.0\n" in text
    assert "| `h` | 2 | float16 | `org/lm` | `c0ffee` |" in text
    assert "| `` a\\|b`<i>.mrg `` | `ab12` |" in text
    assert "| `pool` | `last` |" in text and "| `actstore` | `0." in text
    published = text + (tmp_path / "c" / "manifest.json").read_text()
    assert "go.py" in published and "https://example.org/x" in published
    assert not re.search(f"s3cret|my run|{tmp_path.name}", published)

    monkeypatch.chdir("c")
    capsys.readouterr()
    assert main([*shlex.split(re.search("actstore (sql .*)", text)[1]), "--format", "json"]) == 0
    assert json.loads(capsys.readouterr().out)[0] == {"token_id": 0, "unit_0": 1}
    actstore.copy(".", tmp_path / "d", layers=[])
    assert "Licence: `CC-BY-4.0`" in (tmp_path / "d" / "README.md").read_text()


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("/home/me/models/lm", "lm"),
        ("~/lm", "lm"),
        ("C:\\Users\\me\\lm", "lm"),
        ("file:///home/me/lm", "lm"),
        ("run.py --data=/data/me/x.txt --out ../../me/y", "run.py --data=x.txt --out y"),
        ("s3://key:pa/ss@bucket/x", "s3://bucket/x"),
        (f"use hf_{'a' * 34}", "use ***"),
        ({"api_key": "k", "token": "t", "tokenizer": "ab"}, {"tokenizer": "ab"}),
        *((same, same) for same in ["org/lm", "a / b / c", "c[0]/c[1]/2", "/", "nw/wsj/00/a.mrg"]),
    ],
)
def test_scrubbing(given, expected):
    assert scrubbed(given) == expected
