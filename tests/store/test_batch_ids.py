"""The ids and pandas indexes of a batch must fit the store."""

import numpy as np
import pandas as pd
import pytest
import xarray

import actstore
from actstore import ActstoreError, ActstoreWarning
from actstore.store.tokens.sentence_ids import SentenceIds
from helpers.faults import contents, files

TREE = "1\tDogs\tdog\tNOUN\t_\t_\t2\tnsubj\t_\t_\n2\tbark\tbark\tVERB\t_\t_\t0\troot\t_\t_\n\n"


def append(root, *batches):
    with actstore.create(root, append=True) as writer:
        for batch in batches:
            writer.append(**batch)


def tokens(sentences, documents=None):
    return {
        "tokens": {"sentence_id": sentences} | ({"document_id": documents} if documents else {})
    }


def problems(root):
    return [damage[1:] for damage in actstore.verify(root, progress=False).damage]


FINE = {
    "continued": [tokens([0, 1]), tokens([1]), tokens([1, 2])],
    "anew in each document": [tokens([0, 1], ["a", "a"]), tokens([0, 1], ["b", "b"])],
    "in any order": [tokens([-1, 7]), tokens([3, -2])],
    "missing": [tokens([None]), tokens(["a", None, "b"]), tokens([None, "c"])],
    "apart": [tokens([0]), {"sentences": {"sentence_id": [0, 1]}}, tokens([1])],
    "later spans": [tokens([0, 1]), {"spans": {"sentence_id": [0, 0], "last_token": [0, 0]}}],
    "a span in a continued sentence": [
        tokens([0, 1]),
        tokens([1]) | {"spans": {"sentence_id": [1], "last_token": [1]}},
    ],
    "heads of one's own": [{"tokens": {"sentence_id": [n, n], "head": [1, 0]}} for n in (0, 1)],
}
REUSED = {
    "uses sentence_id 0 again": [tokens([0, 1]), tokens([0, 1])],
    "uses sentence_id 1 again": [tokens([0, 1]), tokens([1, 2, 1])],
    "uses sentence_id 'a' again": [tokens(["a"]), tokens(["b"]), tokens(["a"])],
    "uses document_id 5 with sentence_id 0 again": [tokens([0, 0], [5, 6]), tokens([0], [5])],
    "second row for sentence_id 0": [{"sentences": {"sentence_id": [0]}}] * 2,
    "second row for sentence_id 1": [tokens([0]), {"sentences": {"sentence_id": [1, 1]}}],
}


@pytest.mark.parametrize("case", FINE)
def test_ids_that_fit(tmp_path, case):
    append(tmp_path / "one", *FINE[case])
    for batch in FINE[case]:
        append(tmp_path / "many", batch)
    assert contents(tmp_path / "many") == contents(tmp_path / "one")
    assert problems(tmp_path / "one") == problems(tmp_path / "many") == []


@pytest.mark.parametrize("message", REUSED)
def test_reused_ids_are_refused_and_reported(tmp_path, monkeypatch, message):
    *earlier, last = REUSED[message]
    with actstore.create(root := tmp_path / "s") as writer:
        for batch in earlier:
            writer.append(**batch)
        if "sentences" in last:
            with pytest.raises(ActstoreError, match=message):
                writer.append(**last)
    before = files(root)
    with pytest.raises(ActstoreError, match=message):
        append(root, last)
    assert files(root) == before and problems(root) == []
    with monkeypatch.context() as unchecked:
        unchecked.setattr(SentenceIds, "conflicts", lambda *_: iter(()))
        append(root, last)
    (found,) = problems(root)
    assert message in found[2]


def test_sentences_may_grow_side_by_side_with_one_warning(tmp_path):
    last = tokens([0, 1]) | {"spans": {"sentence_id": [0], "last_token": [0]}}
    with pytest.warns(ActstoreWarning, match="uses sentence_id 0 again.*one sentence") as caught:
        append(tmp_path / "s", tokens([0, 1]), tokens([0, 1]), last)
    assert len(caught) == 1 and problems(tmp_path / "s") == []
    assert contents(tmp_path / "s")["tokens"]["sentence_id"] == [0, 1] * 3


def test_every_earlier_id_is_remembered(tmp_path):
    ids = np.random.default_rng(0).permutation(130)
    append(tmp_path / "s", tokens(ids[:70]), {"sentences": {"sentence_id": ids[:70]}})
    with actstore.create(tmp_path / "s", append=True) as writer:
        for piece in np.split(ids[70:], 20):
            writer.append(**tokens(piece), sentences={"sentence_id": piece})
        for known in ids[:70]:
            with pytest.raises(ActstoreError, match=f"uses sentence_id {known} again"):
                writer.append(**tokens([known]))
        for known in ids:
            with pytest.raises(ActstoreError, match=f"second row for sentence_id {known},"):
                writer.append(sentences={"sentence_id": [known]})


def test_ids_in_an_ingested_store_count_over_the_store(tmp_path, monkeypatch):
    (tmp_path / "a.conllu").write_text(f"# newdoc\n{TREE}# newdoc\n{TREE}")
    root = actstore.from_corpus(tmp_path / "a.conllu", tmp_path / "s", progress=False).path
    first = pd.DataFrame(contents(root)["tokens"]).drop(columns="token_id")[:2]
    good = first.assign(sentence_id=2, document_id=2, head=[5, None])
    row = pd.DataFrame(contents(root)["sentences"])[:1].assign(sentence_id=2, document_id=2)
    for message, batch in {
        "uses sentence_id 0 again": {"tokens": good.assign(sentence_id=0)},
        "uses document_id 0 again": {"tokens": good.assign(document_id=0)},
        "has the head 1": {"tokens": good.assign(head=[1, None])},
        "second row for sentence_id 0": {"sentences": row.assign(sentence_id=0)},
        "last_token 1, but sentence_id 2 starts at token 4": {"tokens": good, "sentences": row},
    }.items():
        with pytest.raises(ActstoreError, match=message):
            append(root, batch)
    append(root, {"tokens": good, "sentences": row.assign(first_token=4, last_token=5)})
    assert problems(root) == []
    with monkeypatch.context() as unchecked:
        unchecked.setattr(SentenceIds, "conflicts", lambda *_: iter(()))
        append(root, {"tokens": good.assign(sentence_id=3)})
    assert problems(root) == [(6, 6, "has the head 5, a token of an earlier sentence")]


def test_pandas_indexes_must_agree(tmp_path):
    frame = pd.DataFrame({"a": [0, 1, 2], "b": [0, 1, 2]})
    shuffled, by_token = frame.iloc[[2, 0, 1]], frame.rename_axis("token_id")
    with actstore.create(tmp_path / "s") as writer:
        for message, batch in [
            ("out of order", ({"a": by_token.a[::-1]}, {"x": frame.values})),
            ("out of order", ({"a": [0, 1, 2]}, {"x": by_token[::-1]})),
            ("out of order", ({"a": [0, 1, 2]}, {"x": xarray.DataArray(by_token[::-1])})),
            ("differ", ({"a": by_token.a[:2]}, {"x": by_token[1:]})),
        ]:
            with pytest.raises(ActstoreError, match=message):
                writer.append(*batch)
        writer.append({"a": by_token.a}, {"x": by_token})
        writer.append({"a": shuffled.a}, {"x": shuffled})
        writer.append({"a": by_token.a[::2]}, {"x": frame.values[::2]})  # some of another store
        with pytest.warns(ActstoreWarning, match="paired by position"):
            writer.append({"a": shuffled.a}, {"x": pd.DataFrame(shuffled.values)})
        with pytest.warns(ActstoreWarning, match="'b' of `spans`"):
            writer.append(spans={"a": frame.a, "b": shuffled.b})
    found = contents(tmp_path / "s")
    assert found["tokens"]["a"] == [0, 1, 2, 2, 0, 1, 0, 2, 2, 0, 1]
    assert np.frombuffer(found["x"], np.float32)[::2].tolist() == found["tokens"]["a"]
