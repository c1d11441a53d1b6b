import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import cosine_similarity

import actstore
from helpers.planted import MISSING, RECTIFIED


@pytest.mark.parametrize("threshold", [None, 0.9])
def test_means_and_their_neighbours(planted, threshold):
    x = pd.DataFrame(planted.layers["noise"])
    x = x if threshold is None else np.sign(x) * (x.abs() > threshold)
    groups = x.groupby(planted.tokens.word)
    means, is_common = groups.mean(), groups.size() >= 40
    options = {"min_count": 40, "threshold": threshold}
    found = planted.ds.mean("noise", by="word", **options).to_pandas()
    assert found.word.tolist() == means.index[is_common].tolist() and not is_common["dog"]
    assert_allclose(np.stack(found["mean"]), means[is_common], atol=1e-12)

    found = planted.ds.neighbours("noise", ["the", "dog"], k=3, **options).to_pandas()
    cosines = pd.DataFrame(cosine_similarity(means), means.index, means.index)[is_common]
    for word, rows in found.groupby("query"):
        expected = cosines[word].drop(word, errors="ignore").nlargest(3)
        assert rows.word.tolist() == expected.index.tolist()
        assert_allclose(rows.cosine, expected)
        assert rows.n.tolist() == groups.size()[expected.index].tolist()


def test_nearest_tokens(planted):
    x, tokens = planted.whole("noise")
    cosines = pd.DataFrame(cosine_similarity(x), tokens.index, tokens.index)[tokens.pos == "NN"]
    asked = cosines.index[[5, 0]].tolist()
    found = planted.ds.nearest_tokens("noise", asked, k=4, where="pos = 'NN'").to_pandas()
    expected = pd.concat([cosines[token].drop(token).nlargest(4) for token in asked])
    assert found["query"].tolist() == np.repeat(asked, 4).tolist()
    assert found.token_id.tolist() == expected.index.tolist()
    assert_allclose(found.cosine, expected)


@pytest.mark.parametrize("smallest", [False, True])
def test_top_tokens_in_context(planted, smallest):
    found = planted.ds.top_tokens("a", [RECTIFIED, 1], k=3, smallest=smallest, width=1).to_pandas()
    assert found.unit.tolist() == [1] * 3 + [RECTIFIED] * 3
    for unit, rows in found.groupby("unit"):
        column = pd.Series(planted.layers["a"][:, unit])
        expected = column.nsmallest(3) if smallest else column.nlargest(3)
        assert dict(zip(rows.token_id, rows.value, strict=True)) == expected.to_dict()
    for token, context in zip(found.token_id, found.context, strict=True):
        near = planted.tokens.word[[t for t in range(token - 1, token + 2) if t // 6 == token // 6]]
        assert context == " ".join(f"[{w}]" if t == token else w for t, w in near.items())


def test_fewer_tokens_than_asked_for(planted):
    where = "token_id IN (12, 13, 14)"
    assert len(planted.ds.top_tokens("a", 0, where=where)) == 2
    assert planted.ds.nearest_tokens("a", 12, where=where).to_pandas().token_id.tolist() == [14]


def test_a_trace_has_whole_sentences(planted):
    shown = ["a[0]", "lead(depth) OVER (ORDER BY token_id) AS next"]
    found = planted.ds.trace(shown, where="word = 'dog'", sentences=2).to_pandas()
    tokens = planted.tokens
    rows = tokens.sentence_id.isin(tokens.sentence_id[tokens.word == "dog"].unique()[:2])
    assert found.token_id.tolist() == tokens.index[rows].tolist()
    assert found.word.tolist() == tokens.word[rows].tolist()
    assert_allclose(found["a[0]"], planted.layers["a"][rows, 0])
    assert_allclose(found.next, tokens.depth.shift(-1)[rows])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ds: ds.neighbours("a", "Cat"), "Did you mean 'cat'"),
        (lambda ds: ds.neighbours("a", "cat", threshold=1000), "is zero"),
        (lambda ds: ds.nearest_tokens("a", MISSING[0]), "missing or zero"),
        (lambda ds: ds.nearest_tokens("a", 600), "token_id"),
        (lambda ds: ds.top_tokens("a", k=0), "k"),
        (lambda ds: ds.trace("pos"), "a number is needed"),
    ],
)
def test_mistakes(planted, call, message):
    with pytest.raises(actstore.ActstoreError, match=message):
        call(planted.ds)
