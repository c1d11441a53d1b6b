import matplotlib.image
import pytest

import actstore
from actstore import ActstoreError
from actstore._demo import grammar, run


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


def test_on_a_corpus_with_awkward_words(tmp_path, monkeypatch, capsys, real_tiles):
    monkeypatch.setattr(run, "STEPS_ON_CORPUS", 5)
    text = "".join(grammar.generate(200, seed=0)).replace("(. .)", r"(. $\x$)")
    (tmp_path / "t.mrg").write_text(text)
    dataset = actstore.demo(tmp_path / "demo", corpus=tmp_path / "t.mrg")
    printed = capsys.readouterr().out
    for layer in ("c", "untrained_c"):
        train, test = (
            dataset.correlate(layer, "depth_vp", where=f"split = '{split}'").to_pandas().r
            for split in ("train", "test")
        )
        assert f"{test[train.abs().idxmax()]:.6g}" in printed
    assert matplotlib.image.imread(tmp_path / "demo" / "unit.png").std() > 0
    with pytest.raises(ActstoreError, match="--overwrite"):
        actstore.demo(tmp_path / "demo")


def test_a_corpus_without_verb_phrases(tmp_path):
    (tmp_path / "t.mrg").write_text("(NP (NN a))")
    with pytest.raises(ActstoreError, match="labelled VP"):
        actstore.demo(tmp_path / "demo", corpus=tmp_path / "t.mrg")
