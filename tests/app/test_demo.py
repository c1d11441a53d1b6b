import io
import re
from collections import Counter
from contextlib import redirect_stdout

import matplotlib.image
import numpy as np
import pytest

import actstore
from actstore import ActstoreError
from actstore._demo import grammar, run
from helpers import tiles
from helpers.plain import PlainNetwork, PlainStore, correlations


def test_the_grammar_is_seeded_and_agrees(tmp_path):
    trees = list(grammar.generate(1500, seed=3))
    assert trees == list(grammar.generate(1500, seed=3))
    (tmp_path / "t.mrg").write_text("".join(trees))
    tokens = actstore.from_corpus(tmp_path / "t.mrg", tmp_path / "s").sql("FROM tokens").to_pandas()
    assert tokens.word.nunique() > 300
    assert tokens.depth_vp.max() >= 5
    for subject, wrong_verb in [("(PRP she))", "VBP"), ("(PRP they))", "VBZ")]:
        assert any(subject in tree for tree in trees)
        assert not any(f"{subject} (VP ({wrong_verb} " in tree for tree in trees)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """A short demo on a corpus with awkward words: its folder, what it printed, and its figure."""
    folder, printed, figures = tmp_path_factory.mktemp("demo"), io.StringIO(), []
    text = "".join(grammar.generate(200, seed=0)).replace("(. .)", r"(. $\x$)")
    (folder / "t.mrg").write_text(text)
    plot = actstore.Result.plot
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(printed):
        tiles.use(tiles.REAL, patch)
        patch.setattr(run, "STEPS_ON_CORPUS", 5)
        patch.setattr(actstore.Result, "plot", lambda *given: figures.append(plot(*given)))
        actstore.demo(folder / "demo", corpus=folder / "t.mrg")
    return folder / "demo", printed.getvalue(), *figures


def tables(printed):
    """The rows under each line of dashes, as lists of texts."""
    found = re.findall(r"(?m)^ +-[- ]+\n((?:.+\n)+)", printed)
    return [[re.split(" {2,}", row.strip()) for row in table.splitlines()] for table in found]


def assert_shown(texts, numbers, digits=6):
    shown = np.array([text.replace("NULL", "nan") for text in texts], float)
    np.testing.assert_allclose(shown, numbers, rtol=10.0 ** (1 - digits))


def test_the_layers_are_those_of_a_plain_forward_pass(demo):
    store = PlainStore(demo[0] / "demo.acts")
    sentences = store.tokens.groupby("sentence_id").word
    for model, layers in {"model": {"c": "c", "u": "u"}, "untrained": {"untrained_c": "c"}}.items():
        network = PlainNetwork(demo[0] / model)
        passes = [network.run(words) for _, words in sentences]
        for stored, name in layers.items():
            expected = np.concatenate([states[name] for states in passes])
            np.testing.assert_allclose(store[stored], expected, atol=1e-5)
    assert not np.allclose(store["c"], store["untrained_c"], atol=0.01)


def test_the_printed_numbers_are_those_of_numpy(demo):
    store, (tracking, by_depth, by_word) = PlainStore(demo[0] / "demo.acts"), tables(demo[1])
    tokens = store.tokens
    train, test = (tokens.split == split for split in ("train", "test"))
    for layer, (name, *shown) in zip(("c", "untrained_c"), tracking, strict=True):
        values = store[layer]
        scores = [correlations(values[rows], tokens.depth_vp[rows]) for rows in (train, test)]
        scores.append(correlations(values, tokens.position))
        unit = np.abs(scores[0]).argmax()
        assert name == layer
        assert_shown(shown, [unit, *(r[unit] for r in scores)])

    held_out = tokens.assign(value=store["c"][:, int(tracking[0][1])])[test]
    expected = held_out.groupby("depth_vp").value.agg(["size", "mean", "std"]).reset_index()
    for shown, numbers in zip(by_depth, expected.to_numpy()[:8], strict=True):
        assert_shown(shown, numbers)

    counts = Counter(tokens.word)
    commonest = sorted(counts, key=lambda word: (-counts[word], word))[:6]
    assert [(word, int(n)) for word, n, _ in by_word] == [(w, counts[w]) for w in commonest]
    for word, _, vector in by_word:
        first = re.findall(r"-?\d[\d.e-]*", vector)[:4]
        assert_shown(first, store["u"][tokens.word == word].mean(axis=0)[:4], digits=3)


def test_the_figure_shows_the_unit_over_a_held_out_sentence(demo):
    folder, printed, figure = demo
    store, (_, unit, r, *_) = PlainStore(folder / "demo.acts"), tables(printed)[0][0]
    held_out = store.tokens[store.tokens.split == "test"].groupby("sentence_id")
    sentence = min(
        (rows for _, rows in held_out),
        key=lambda rows: (len(rows) > 30, -min(rows.depth_vp.max(), 4)),
    )
    bars, line = figure.axes
    assert [bar.get_height() for bar in bars.patches] == sentence.depth_vp.tolist()
    rising = np.sign(float(r)) * store["c"][sentence.index, int(unit)]
    np.testing.assert_array_equal(line.lines[0].get_ydata(), rising)
    assert matplotlib.image.imread(folder / "unit.png").std() > 0


def test_an_earlier_demo_is_kept(demo):
    with pytest.raises(ActstoreError, match="--overwrite"):
        actstore.demo(demo[0])


def test_a_corpus_without_verb_phrases(tmp_path):
    (tmp_path / "t.mrg").write_text("(NP (NN a))")
    with pytest.raises(ActstoreError, match="labelled VP"):
        actstore.demo(tmp_path / "demo", corpus=tmp_path / "t.mrg")
