"""CoNLL-U, column files, plain text and Lisp."""

import pytest

import actstore
from actstore import ActstoreError, ActstoreWarning
from actstore.ingest.corpus.text import detokenise, locate
from helpers.corpora import column, conllu, ingester, rows, written

UD = conllu("""\
# newdoc id = d1
# sent_id = a
# text = We  cannot, du 1 000
1 We 2
2-3 cannot _ SpaceAfter=No
2 can 0
3 not 2
3.1 gone _
4 , 3
5-6 du _
5 de 7
6 le 7
7 1~000 4

# newdoc
1 Go 2 SpaceAfter=No
2 on 0
3 ! 2
""")
LISP = r"""; (not code
(define (f x) #| a ( #| nested |# comment |#
  (lambda () (g #\( "a ) \" ;" #;(h (i)) '|b (|)))

#+fast (LAMBDA (y) (lambda () 1.5))
""".replace("\n\n", "\n\f\n")


@pytest.fixture
def ingest(tmp_path):
    return ingester(tmp_path, "corpus")


@pytest.mark.parametrize(
    ("words", "text"),
    [
        ("`` I do n't , '' he said ( $ 5 ) .", '"I don\'t," he said ($5).'),
        ('" a " and " b " !', '"a" and "b"!'),
        ("the boys ' well - known ' dog ' - Rex", "the boys' well-known 'dog' - Rex"),
        ("我 喜欢 你 。", "我喜欢你。"),
    ],
)
def test_detokenising(words, text):
    found, starts, ends = detokenise(words.split())
    assert found == text
    plain = words.replace("``", '"').replace("''", '"').split()
    assert [text[start:end] for start, end in zip(starts, ends, strict=True)] == plain
    assert locate(plain, text) == (starts, ends)
    assert locate(plain[1:], text) is locate(plain[:-1], text) is None


def test_conllu(ingest):
    dataset = ingest(UD)
    assert column(dataset, "word") == [
        "We",
        "can",
        "not",
        ",",
        "de",
        "le",
        "1 000",
        "Go",
        "on",
        "!",
    ]
    assert written(dataset) == ["We", "can", "not", ",", "du", "du", "1 000", "Go", "on", "!"]
    assert column(dataset, "head") == [1, None, 1, 2, 6, 6, 3, 8, None, 8]
    assert column(dataset, "dep_depth") == [1, 0, 1, 2, 4, 4, 3, 1, 0, 1]
    assert rows(dataset, "SELECT DISTINCT pos, xpos, lemma, feats, deprel FROM tokens") == [
        ("X", None, None, None, "dep")
    ]
    assert rows(dataset, "SELECT document_id, doc_id, sent_id, text, line FROM sentences") == [
        (0, "d1", "a", "We  cannot, du 1 000", 1),
        (1, None, None, "Goon !", 15),
    ]
    assert rows(dataset, "SELECT label, first_token FROM spans") == []


def test_a_text_that_differs_from_its_words_is_rebuilt(ingest):
    with pytest.warns(ActstoreWarning, match="corpus:1: `# text` differs"):
        dataset = ingest(UD.replace("We  cannot", "They cannot"))
    assert column(dataset, "text", "sentences")[0] == "We cannot, du 1 000"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (conllu("1 ok 0\n\n1 a 2\n2 b 1"), r"[34]: the heads of word . form a cycle"),
        (conllu("1 ok 0\n\n1 a 1"), "3: the heads"),
        (conllu("1 ok 0\n\n1 a 0\n2 b 3"), "4: the head '3'"),
        (conllu("1 ok 0\n\n1 a 0\n1 b 0"), "4: the id is '1' where 2"),
        (conllu("1 ok 0\n\n1-2 ab _\n1 a 0"), "4: a multiword token"),
        (conllu("1 ok 0") + "\n\n1\ta\tb", "3: it has 3 fields"),
        ("a\tO\nb\tO\nc\n\nok\tO\n", "3: it has 1 fields"),
        ("a O\nb B-LOC\nc PER\n\nok O\n", "3: 'PER' in ner is no tag"),
        ("(defun (a)\n  (b)\n(ok)", r"1: 1 '\)' missing"),
        ('\n(defun "a)\n(ok)', '2: this " is never closed'),
        ("(defun [a))\n(ok)", r"1: this '\)' closes nothing"),
        ("(defun " + "(" * 10_000 + "\n(ok)", "1: brackets are nested over 10,000"),
        ("ok\n" + "a " * 100_001, "2: the sentence has over 100,000 words"),
    ],
    ids=range(13),
)
def test_a_fault_spoils_only_its_sentence(ingest, content, message):
    with pytest.raises(ActstoreError, match=f"(?s)corpus:{message}.*--skip-bad"):
        ingest(content)
    with pytest.warns(ActstoreWarning, match="Skipped 1 malformed"):
        assert column(ingest(content, skip_bad=True), "word") == ["ok"]


@pytest.mark.parametrize(
    "tags",
    [
        "B-PER B-PER I-PER B-LOC O",
        "I-PER B-PER I-PER I-LOC O",
        "S-PER B-PER E-PER S-LOC O",
        "U-PER B-PER L-PER U-LOC O",
    ],
)
def test_tagging_schemes(ingest, tags):
    lines = [
        f"{word}\t{tag}\n"
        for word, tag in zip(["#a", '"', "#", "<b>", "."], tags.split(), strict=True)
    ]
    dataset = ingest("Hi\tO\n\t\n" + "".join(lines))
    assert column(dataset, "word") == ["Hi", "#a", '"', "#", "<b>", "."]
    assert rows(dataset, "FROM spans") == [
        (1, "entity", "PER", "PER", 1, 1, 0),
        (1, "entity", "PER", "PER", 2, 3, 0),
        (1, "entity", "LOC", "LOC", 4, 4, 0),
    ]


def test_conll_2003(ingest, capsys):
    document = "-DOCSTART- -X- -X- O\n\n# id = 1\nAnn NNP I-NP I-PER\nwon VBD I-VP O\n. . O O\n\n"
    dataset = ingest(document * 2, progress=True)
    assert "columns: word,pos,chunk,ner" in capsys.readouterr().err
    assert rows(dataset, "SELECT document_id, text FROM sentences") == [
        (0, "Ann won."),
        (1, "Ann won."),
    ]
    assert rows(dataset, "SELECT kind, label FROM spans WHERE sentence_id = 0") == [
        ("chunk", "NP"),
        ("entity", "PER"),
        ("chunk", "VP"),
    ]
    named = ingest(document, columns="word,value,_,head")
    assert rows(named, "SELECT pos, corpus_value, corpus_head FROM tokens")[0] == (
        None,
        "NNP",
        "I-PER",
    )
    assert column(ingest(document, view="pos"), "symbol") == ["NNP", "VBD", "."]
    with pytest.raises(ActstoreError, match="has 4"):
        ingest(document, columns=["word", "ner"])


def test_a_vertical_file_without_sentences(ingest):
    lines = (
        '<doc id="x">|<p>|Go|<g/>|!|<g/>|"|he|said|<g/>|.|<i>|<sol>\t-\tNN|</i>|</p>|<p>|Yes|</p>'
    )
    lines = [s if s[0] == "<" else f"{s}\t{s.lower()}\tNN" for s in lines.split("|")]
    dataset = ingest("\n".join([*lines, "</doc>", "<doc>", "No\tno\tUH", "</doc>"]))
    assert rows(dataset, "SELECT document_id, doc_id, text FROM sentences") == [
        (0, "x", 'Go!" he said.'),
        (0, "x", "<sol>"),
        (0, "x", "Yes"),
        (1, None, "No"),
    ]
    assert rows(dataset, "SELECT word, lemma, pos FROM tokens")[0] == ("Go", "go", "NN")


def test_plain_text(ingest):
    line = "“Dr. Li's U.S. team won $5.50 (twice)—wow...” नमस्ते। 你好"
    dataset = ingest(f"  {line}\n\nIt 's so\n")
    words = "“ Dr. Li's U.S. team won $5.50 ( twice ) — wow ... ” नमस्ते । 你 好 It 's so"
    assert column(dataset, "word") == written(dataset) == words.split()
    assert rows(dataset, "SELECT text, line FROM sentences") == [(line, 1), ("It 's so", 3)]
    with pytest.raises(ActstoreError, match="no 'paren' view"):
        ingest(line, view="paren")


def test_lisp(ingest):
    dataset = ingest(LISP)
    words = ["define", "f", "x", "lambda", "g", "#\\(", '"a ) \\" ;"', "'", "|b (|"]
    words += ["#+", "fast", "LAMBDA", "y", "lambda", "1.5"]
    assert column(dataset, "word") == written(dataset) == words
    assert column(dataset, "nesting") == [1, 2, 2, 2, 3, 3, 3, 3, 3, 0, 0, 1, 2, 2, 2]
    assert column(dataset, "depth_lambda") == [0, 0, 0, 1, 1, 1, 1, 1, 1, 0, 0, 1, 1, 2, 2]
    assert rows(dataset, "SELECT line, text FROM sentences")[1] == (5, LISP.split("\n")[4])


@pytest.mark.parametrize(
    ("view", "symbols", "nesting"),
    [
        ("paren", "( ( ) )", [1, 2, 1, 0]),
        ("paren+w", "( f ( ) #\\-LRB- )", [1, 1, 2, 1, 1, 0]),
    ],
)
def test_lisp_views(ingest, view, symbols, nesting):
    dataset = ingest("(f () #\\()", "a.scm", view=view)
    assert column(dataset, "symbol") == symbols.split()
    assert column(dataset, "nesting") == nesting
    assert column(dataset, "max(depth_lambda)") == [0]


@pytest.mark.parametrize(
    ("name", "source", "words", "nesting"),
    [
        ("a.lisp", "(f [a)", ["f", "[a"], [1, 1]),
        ("a.el", "(f ?( [?\\)])", ["f", "?(", "?\\)"], [1, 1, 2]),
        ("a.clj", "(f \\( {:a, |})", ["f", "\\(", ":a", "|"], [1, 1, 2, 2]),
    ],
)
def test_lisp_dialects(ingest, name, source, words, nesting):
    found = rows(ingest(source, name), "SELECT word, nesting FROM tokens")
    assert found == list(zip(words, nesting, strict=True))


@pytest.mark.filterwarnings("ignore:.* is named like a")
@pytest.mark.parametrize(
    ("name", "sentences", "words", "measure", "value"),
    [
        ("ud/en_ewt-ud-dev.conllu", 2_001, 25_147, "sum(dep_depth)", 54_846),
        ("ud/en_ewt-ud-test.conllu", 2_077, 25_094, "sum(dep_depth)", 54_846),
        ("ud/fr_gsd-ud-test.conllu", 416, 10_018, "sum(dep_depth)", 27_080),
        ("ud/vi_vtb-ud-test.conllu", 800, 11_692, "sum(dep_depth)", 23_150),
        ("wnut17/wnut17train.conll", 3_394, 62_730, "(SELECT count(*) FROM spans)", 1_975),
        ("wnut17/emerging.test.annotated", 1_287, 23_394, "(SELECT count(*) FROM spans)", 1_079),
        ("susanne", None, 150_426, "count(DISTINCT document_id)", 149),
    ],
)
def test_real_corpora(corpora, tmp_path, real_tiles, name, sentences, words, measure, value):
    dataset = actstore.from_corpus(corpora / name, tmp_path / "s")
    ((found, *rest),) = rows(
        dataset, f"SELECT max(sentence_id) + 1, count(*), {measure} FROM tokens"
    )
    assert rest == [words, value]
    assert sentences in (found, None)


@pytest.mark.parametrize("separator", ["\t", " "])
def test_numbers_in_a_column_file(ingest, separator):
    text = "word freq rt\nAnn 10 300.5\n1 _ 1250\n\nHe 100 NA\nfell 2 90\n".replace(" ", separator)
    assert rows(ingest(text), "SELECT word, freq, rt FROM tokens") == [
        ("Ann", 10, 300.5),
        ("1", None, 1250),
        ("He", 100, None),
        ("fell", 2, 90),
    ]
    with pytest.warns(ActstoreWarning, match="'rt'.* sorts as text, because '90ms'"):
        ingest(text.replace("90", "90ms"))


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("word\tgloss\nle\tthe\n\nchat\tcat\n", "le"),
        ("item\tms\nle\t1\n\nchat\t2\n", "le"),
        ("Form\tNN\nit\tPRP\n\nGo\tVB\n", "Form"),
        ("form\tnoun\nit\tpronoun\n\ncat\tnoun\n", "form"),
        ("The\tNA\ncat\t2.5\n\nGo\t1\n", "The"),
        ("Go\troot\non\t1\nnow\t1\n\nGo\troot\non\t1\n", "Go"),
    ],
    ids=range(6),
)
@pytest.mark.filterwarnings("ignore:Column 'x'")
def test_a_header_is_told_from_a_word(ingest, text, first):
    assert column(ingest(text, columns="word,x", format="columns"), "word")[0] == first


def test_groups_of_lines_are_no_columns(ingest):
    with pytest.warns(ActstoreWarning, match="--format text or --format columns"):
        dataset = ingest("I like Paris\nWe love London\n\nThey hate Rome\n")
    assert column(dataset, "text", "sentences")[:2] == ["I like Paris", "We love London"]
    assert len(column(ingest("我喜欢你。\n他来了。\n\n我们走吧。\n"), "text", "sentences")) == 3
    assert column(ingest("I PRP\nran VBD\n\nGo VB\n"), "pos") == ["PRP", "VBD", "VB"]
