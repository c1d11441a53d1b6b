"""CoNLL-U Plus, CoNLL-2009 and 2012, Universal Propositions, and odd column files."""

import pytest

from actstore import ActstoreError, ActstoreWarning
from helpers.corpora import column, conllu, ingester, rows, written

ROLES = """
SELECT p.label AS roleset, p.first_token AS place, a.label, a.first_token, a.last_token
FROM spans p JOIN spans a USING (sentence_id, full_label)
WHERE p.kind = 'predicate' AND a.kind = 'argument' ORDER BY 2, 4
"""


def tabs(text):
    """Spaces become tabs, except in comments."""
    return "\n".join(s if s[:2] == "# " else s.replace(" ", "\t") for s in text.split("\n"))


CUPT = tabs("""\
# global.columns = ID FORM LEMMA UPOS XPOS FEATS HEAD DEPREL DEPS MISC PARSEME:MWE
# source_sent_id = . . w1
# text = Tove parle du wug.
1 Tove Tove PROPN _ _ 2 nsubj _ _ *
2 parle parler VERB _ _ 0 root _ _ 1:IAV
3-4 du _ _ _ _ _ _ _ _ *
3 de de ADP _ _ 5 case _ _ 1
4 le le DET _ _ 5 det _ _ *
5 wug wug NOUN _ _ 2 obl _ SpaceAfter=No *
6 . . PUNCT _ _ 2 punct _ _ *

1 Il il PRON _ _ 2 nsubj _ _ *
2 dort dormir VERB _ _ 0 root _ _ *
""")
CONLL2009 = tabs("""\
1 Good good good JJ JJ _ _ 2 2 NMOD NMOD _ _
2 night night night NN NN _ _ 0 0 ROOT ROOT _ _

1 Wugs wug wug NNS NNP _ _ 2 3 SBJ SBJ _ _ A0 A0
2 nap nap nap VBP VBP _ _ 0 0 ROOT ROOT Y nap.01 _ _
3 nap nap nap VBP VBP _ _ 2 2 CONJ CONJ Y nap.01 AM-TMP|AM-MNR _
""")
ONTONOTES = """\
#begin document (xx/wug); part 000
xx/wug 0 0   The  DT (TOP(S(NP*      -  - - Ann        *  (ARG0*  (1
xx/wug 0 1  Tove NNP    (NML*)       -  - - Ann (PERSON)       *  (2)|(1
xx/wug 0 2   wug  NN        *)     wug  - 2 Ann        *      *)  1)|1)
xx/wug 0 3 slept VBD     (VP*)   sleep 01 - Ann        *    (V*)  -
xx/wug 0 4    /.   .       *))       -  - - Ann        *       *  -

xx/wug 0 0  Good  JJ (TOP(NP*  - - - - (TIME* -
xx/wug 0 1 night  NN      *))  - - - -     *) -

#end document
#begin document (xx/wug); part 001
xx/wug 1 0 -LRB- -LRB- (TOP* - - - - * -
xx/wug 1 1    It   PRP    *) - - - - * (1)

#end document
"""


@pytest.fixture
def ingest(tmp_path):
    return ingester(tmp_path, "corpus")


@pytest.mark.parametrize(("name", "format"), [("a.cupt", None), ("a", None), ("a", "conllu")])
def test_conllu_plus(ingest, name, format):
    dataset = ingest(CUPT, name, format=format)
    assert rows(dataset, "SELECT text, source_sent_id FROM sentences") == [
        ("Tove parle du wug.", ". . w1"),
        ("Il dort", None),
    ]
    assert written(dataset) == ["Tove", "parle", "du", "du", "wug", ".", "Il", "dort"]
    assert column(dataset, "head") == [1, None, 4, 4, 1, 1, 7, None]
    assert column(dataset, "dep_depth") == [1, 0, 2, 2, 1, 1, 1, 0]
    assert rows(dataset, "SELECT id, corpus_head, deps FROM tokens")[-1] == (2, 0, None)
    assert column(dataset, '"parseme:mwe"')[:3] == ["*", "1:IAV", "1"]


def test_conllu_plus_in_any_order_with_tags_and_numbers(ingest):
    text = "# global.columns = FORM RT HEAD NE\n# a remark\nAnn 1.5 2 B-PER\n# 200 0 O\nx _ 2 _\n"
    dataset = ingest(tabs(text).replace("# 200 0 O", "#\t200\t0\tO"))
    assert rows(dataset, "SELECT word, rt, head FROM tokens") == [
        ("Ann", 1.5, 1),
        ("#", 200, None),
        ("x", None, 1),
    ]
    assert rows(dataset, "SELECT kind, label, last_token FROM spans") == [("entity", "PER", 0)]
    with pytest.raises(ActstoreError, match="names no FORM"):
        ingest(tabs("# global.columns = ID UP:PRED\n1 _\n"), "a.conllup")


def test_conllu_plus_with_lists_of_arguments(ingest):
    text = tabs(
        "# global.columns = ID FORM HEAD UP:PRED UP:ARGHEADS UP:ARGSPANS\n"
        "1 The 2 _ _ _\n2 wug 3 _ _ _\n3 ate 0 eat.01 A0:2|A1:4 A0:1-2|A1:4-4\n4 it 3 _ _ _\n"
    )
    assert rows(ingest(text), ROLES) == [("eat.01", 2, "A0", 0, 1), ("eat.01", 2, "A1", 3, 3)]
    with pytest.raises(ActstoreError, match="'A1:4-5' names no words"):
        ingest(text.replace("4-4", "4-5"))


def test_only_space_after_joins_words(ingest):
    text = conllu("1 a 0 CorrectSpaceAfter=No\n2 b 1 X=1|SpaceAfter=No\n3 c 1")
    assert column(ingest(text), "text", "sentences") == ["a bc"]
    text = conllu("1 a 0 CorrectSpaceAfter=No\n2 b 1\n3 . 1")
    assert column(ingest(text), "text", "sentences") == ["a b."]


def test_markup_around_conllu(ingest):
    a, b = conllu("1 Wugs 2\n2 nap 0"), conllu("1 <s> 0")
    text = f'<doc id="d">\n# sent_id = 7\n<s n="1">\n{a}\n</s>\n</doc>\n<s>\n{b}\n</s>\n'
    assert rows(
        ingest(text, "fi.conll"), "SELECT document_id, doc_id, s_n, sent_id, text FROM sentences"
    ) == [(0, "d", "1", "7", "Wugs nap"), (1, None, None, None, "<s>")]


@pytest.mark.parametrize("text", [CONLL2009, CONLL2009.replace("\t", "  ")])
def test_conll_2009(ingest, text):
    dataset = ingest(text, "a.conll")
    assert column(dataset, "text", "sentences") == ["Good night", "Wugs nap nap"]
    assert rows(dataset, "SELECT pos, ppos, head, phead, dep_depth, predicate FROM tokens")[2:] == [
        ("NNS", "NNP", 3, 3, 1, None),
        ("VBP", "VBP", None, 0, 0, "nap.01"),
        ("VBP", "VBP", 3, 2, 1, "nap.01"),
    ]
    assert sorted(rows(dataset, ROLES)) == [
        ("nap.01", 3, "A0", 2, 2),
        ("nap.01", 3, "AM-MNR", 4, 4),
        ("nap.01", 3, "AM-TMP", 4, 4),
        ("nap.01", 4, "A0", 2, 2),
    ]
    chosen = ingest(text, where="length = 3")
    assert rows(chosen, ROLES)[-1] == ("nap.01", 2, "A0", 0, 0)


def test_a_predicate_needs_a_column_of_roles(ingest):
    with pytest.raises(ActstoreError, match="corpus:4: it has 2 predicates, but 1 role"):
        ingest(CONLL2009.replace("A0\tA0", "A0"))


@pytest.mark.parametrize(
    "text",
    [
        "1 Hi _ X _ _ 0 root _ _\n\n1-2 Ann's _ _ _ _ _ _ _ _\n"
        "1 Ann _ X _ _ 2 dep _ _ A0\n2 's _ X _ _ 0 root Y be.01 _\n",
        "1 Hi _ X _ _ 0 root _ _ _ \n\n1 Ann _ X _ _ 2 dep _ SpaceAfter=No _ A0\n"
        "1.1 gone _ X _ _ _ _ _ _\n2 's _ X _ _ 0 root _ _ be.01 V\n",
    ],
)
def test_universal_propositions(ingest, text):
    dataset = ingest(tabs(text), "up.conllu")
    assert column(dataset, "text", "sentences") == ["Hi", "Ann's"]
    assert column(dataset, "predicate") == [None, None, "be.01"]
    assert "be.01" not in column(dataset, "misc")
    assert rows(dataset, ROLES) == [("be.01", 2, "A0", 1, 1)]


def test_conll_2012(ingest):
    dataset = ingest(ONTONOTES)
    assert rows(dataset, "SELECT document_id, doc_id, part, speaker, text FROM sentences") == [
        (0, "xx/wug", 0, "Ann", "The Tove wug slept."),
        (0, "xx/wug", 0, None, "Good night"),
        (1, "xx/wug", 1, None, "(It"),
    ]
    assert column(dataset, "depth") == [2, 3, 2, 2, 1, 1, 1, 0, 0]
    assert rows(dataset, "SELECT pos, phrase, lemma, sense, ner, predicate FROM tokens")[1:4] == [
        ("NNP", "NML", None, None, "PERSON", None),
        ("NN", "NP", "wug", "2", "O", None),
        ("VBD", "VP", "sleep", None, "O", "sleep.01"),
    ]
    spans = "SELECT label, first_token, last_token, depth FROM spans WHERE kind = "
    assert rows(dataset, spans + "'entity'") == [("PERSON", 1, 1, 0), ("TIME", 5, 6, 0)]
    assert rows(dataset, spans + "'coreference'") == [
        ("1", 0, 2, 0),
        ("1", 1, 2, 1),
        ("2", 1, 1, 2),
        ("1", 8, 8, 0),
    ]
    assert [row[0] for row in rows(dataset, spans + "'phrase'")] == ["S", "NP", "NML", "VP", "NP"]
    assert rows(dataset, ROLES) == [("sleep.01", 3, "ARG0", 0, 2)]


def test_spans_and_columns_follow_the_words_into_a_view(ingest):
    dataset = ingest(ONTONOTES, view="tag+w", where="text = 'Good night'")
    assert " ".join(column(dataset, "symbol")) == "(NP (JJ Good JJ) (NN night NN) NP)"
    assert column(dataset, "ner") == [None, None, "TIME", None, None, "TIME", None, None]
    assert rows(dataset, "SELECT label, first_token, last_token FROM spans") == [
        ("NP", 0, 7),
        ("TIME", 1, 6),
    ]


@pytest.mark.parametrize("middle", ["", "_ " * 8])
def test_coreference_alone(ingest, middle):
    last = "" if middle else "-"
    lines = f"a 0 0 My {middle}(4\na 0 1 wug {middle}4)\na 0 2 naps {middle}{last}\n"
    dataset = ingest(f"#begin document (a); part 0\n{tabs(lines)}\n#end document\n", "a.conll")
    assert rows(dataset, "SELECT word, pos FROM tokens") == [
        (word, None) for word in ("My", "wug", "naps")
    ]
    assert rows(dataset, "SELECT kind, label, last_token FROM spans") == [("coreference", "4", 1)]


def test_the_layout_of_propbank(ingest):
    dataset = ingest(
        "f 0 0 Wugs NNS (TOP(S(NP*) - - (ARG0*)\nf 0 1 nap VBP (VP*))) nap nap.01 (V*)\n\n"
        "f 1 0 Hi UH (TOP(INTJ*)) - -\n"
    )
    assert column(dataset, "document_id") == [0, 0, 0]
    assert rows(dataset, ROLES) == [("nap.01", 1, "ARG0", 0, 0)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("(VP*)", "(VP*", "make no tree"),
        ("(PERSON)", "(PERSON*", r"\(PERSON is never closed"),
        ("(PERSON)", "PERSON", "'PERSON' stands where brackets"),
        ("1)|1)", "1)", "a mention of '1' does not end"),
        ("(V*)", "*", r"have no \(V\*\)"),
        ("0 3 slept", "0 0 slept", "number is 0 where 3"),
        ("(V*)", "", "it has 12 fields, and needs 13"),
    ],
)
def test_a_fault_in_conll_2012_spoils_its_sentence(ingest, old, new, message):
    with pytest.warns(ActstoreWarning, match=message):
        dataset = ingest(ONTONOTES.replace(old, new), skip_bad=True)
    assert column(dataset, "word") == ["Good", "night", "(", "It"]


@pytest.mark.parametrize("comment", ["#\tone [2020]", "#\tone\t[2020]\t", "#\ta\tb\tc", "#one"])
def test_comments_with_a_tab(ingest, comment):
    sentence = f"{comment}\n" + tabs("1 Tove B-PER O\n2 # O O\n\n")
    dataset = ingest(sentence * 2, "a.tsv")
    assert column(dataset, "word") == ["Tove", "#"] * 2
    assert column(dataset, "label", "spans") == ["PER"] * 2


@pytest.mark.parametrize("separator", ["\t", " "])
@pytest.mark.parametrize("others", [1, 9])
def test_tags_without_b_and_i(ingest, separator, others):
    text = "Tove PERSON\nBlick PERSON\nLund LOCATION\n" + "x O\n" * others + "\nIt O\nis O\n"
    dataset = ingest(text.replace(" ", separator))
    assert column(dataset, "ner")[:4] == ["PERSON", "PERSON", "LOCATION", "O"]
    assert rows(dataset, "SELECT kind, label, first_token, last_token FROM spans") == [
        ("entity", "PERSON", 0, 1),
        ("entity", "LOCATION", 2, 2),
    ]


def test_bare_tags_after_other_columns(ingest):
    text = (
        "1 Tove tove NNP PERSON\n2 saw saw VBD O\n3 . . . O\n\n1 It it PRP O\n2 slept slept VBD O\n"
    )
    dataset = ingest(tabs(text), "a.conll")
    assert column(dataset, "text", "sentences") == ["Tove saw.", "It slept"]
    assert rows(dataset, "SELECT word, pos, ner FROM tokens")[0] == ("Tove", "NNP", "PERSON")


def test_named_columns_outweigh_the_suffix(ingest):
    dataset = ingest(CUPT, "a.cupt", columns="_,word" + ",_" * 9)
    assert column(dataset, "word")[2:5] == ["du", "de", "le"]


def test_a_range_among_words_is_no_id(ingest):
    assert column(ingest(tabs("We O\nwon O\n1 O\n2-1 O\ntoo O\n")), "word")[3] == "2-1"


def test_bare_tags_in_records(ingest):
    dataset = ingest('{"tokens": ["Tove", "is", "in"], "ner": ["PERSON", "O", "O"]}')
    assert rows(dataset, "SELECT kind, label, last_token FROM spans") == [("entity", "PERSON", 0)]


def test_a_bare_tag_does_not_continue_a_sentence(ingest):
    dataset = ingest(tabs("It O\nis O\n. O\nLund LOCATION\nis O\n. O\n"))
    assert column(dataset, "text", "sentences") == ["It is.", "Lund is."]


@pytest.mark.parametrize("prefix", ["1.", "s1_", "3-"])
def test_an_id_in_the_first_column(ingest, prefix):
    words = ["The", "wug", "slept", ".", "It", "woke", "very", ",", "very", "late", "."]
    ids = [f"{prefix}{number}" for number in range(1, 12)]
    dataset = ingest("".join(f"{i}\t{w}\n" for i, w in zip(ids, words, strict=True)), "a.tsv")
    assert rows(dataset, "SELECT id, word FROM tokens") == list(zip(ids, words, strict=True))
    assert column(dataset, "last_token", "sentences") == [3, 10]


def test_ids_that_are_not_understood(ingest):
    with pytest.warns(ActstoreWarning, match="look like ids.*--columns"):
        ingest(tabs("1.1.whole The\n1.2.whole wug\n1.3.whole slept\n"), "a.tsv")
    with pytest.warns(ActstoreWarning, match="multiword tokens.*global.columns"):
        ingest(tabs("1 va X\n2-3 au _\n2 à X\n3 le X\n\n1 oui X\n"))
