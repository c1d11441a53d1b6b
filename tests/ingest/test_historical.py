"""The Penn historical corpora, and ordinary treebanks that only resemble them."""

import pytest

from helpers.corpora import column, ingester, rows, written

LEMMATISED = """\
( (IP-MAT (NP-SBJ *con*) (VBDI fepped-fep)
    (CP-THT (C 0) (IP-SUB (NP-SBJ (NS-N wugs-wug)) (NP-OB1 *T*-1) (VBDI slept-sleep))) (. .-.))
  (ID 1000.WUG.NAR,.1))

( (CODE <P_2>) (ID 1000.WUG.NAR,.2))

( (IP-MAT (NP (N Blick-Wugs-blick-wug) (N dax$-dax) (D $en-the)) (, ---) (NUM 0-0) (N tove)
    (CODE {COM:a-b}) (VB *))
  (ID 1000.WUG.NAR,.3))
"""


@pytest.fixture
def ingest(tmp_path):
    return ingester(tmp_path, "corpus")


@pytest.mark.parametrize("name", ["a.psd", "a.txt"])
def test_lemmas_and_empty_elements(ingest, name):
    dataset = ingest(LEMMATISED, name)
    assert rows(dataset, "SELECT sent_id, text FROM sentences") == [
        ("1000.WUG.NAR,.1", "fepped wugs slept."),
        ("1000.WUG.NAR,.3", "Blick-Wugs daxen - 0 tove"),
    ]
    words = ["fepped", "wugs", "slept", ".", "Blick-Wugs", "dax", "en", "-", "0", "tove"]
    assert column(dataset, "word") == written(dataset) == words
    lemmas = ["fep", "wug", "sleep", ".", "blick-wug", "dax", "the", "-", "0", None]
    assert column(dataset, "lemma") == lemmas
    assert column(dataset, "depth")[:4] == [1, 4, 3, 1]
    assert column(dataset, "full_label", "spans")[:4] == ["IP-MAT", "CP-THT", "IP-SUB", "NP-SBJ"]


def test_a_corpus_without_lemmas_keeps_its_hyphens(ingest):
    dataset = ingest(
        "( (METADATA (AUTHOR X:MALE)) (IP-MAT (NP-SBJ *pro*) (ADJ well-willed) (NUM 0) (WNP-1 0)"
        " (N wug) (. .)) (ID WUG,1.1))"
    )
    assert column(dataset, "word") == ["well-willed", "0", "wug", "."]
    assert "lemma" not in dataset.sql("FROM tokens").to_arrow().column_names


@pytest.mark.parametrize("name", ["a.mrg", "a.psd"])
def test_other_treebanks_are_left_alone(ingest, name):
    dataset = ingest("( (NP (JJ well-worn) (JJ so-so) (X 0) (X *a*)) (ID a1))", name)
    assert column(dataset, "word") == ["well-worn", "so-so", "0", "*a*"]
