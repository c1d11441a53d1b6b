import bz2
import gzip
import random
from collections import Counter

import pytest

import actstore
from actstore import ActstoreError, ActstoreWarning
from actstore.ingest.corpus import corpus
from actstore.ingest.corpus.files import text_file
from actstore.ingest.corpus.tables import layout, views
from helpers.corpora import column, ingester, rows, written

WANT = "(ROOT (S (NP (PRP I)) (VP (VBP want) (S (VP (TO to) (VP (VB go)))))))"
SAMPLE = """\
( (S (NP-SBJ (NNP Zoë))
     (VP (VBD left))
     (. .)))

( (NP (DT the) (NN café)))
"""


@pytest.fixture
def ingest(tmp_path):
    return ingester(tmp_path, "trees.mrg")


def test_the_three_tables(ingest):
    dataset = ingest(f"(NP (NN Hi))\n\n{WANT}")
    assert rows(dataset, "SELECT * EXCLUDE (split, char_start, char_end) FROM tokens") == [
        # token, document, sentence, position, word, pos, phrase, depth, and that of VP, NP and S
        (0, 0, 0, 0, "Hi", "NN", "NP", 1, 0, 1, 0),
        (1, 0, 1, 0, "I", "PRP", "NP", 2, 0, 1, 1),
        (2, 0, 1, 1, "want", "VBP", "VP", 2, 1, 0, 1),
        (3, 0, 1, 2, "to", "TO", "VP", 4, 2, 0, 2),
        (4, 0, 1, 3, "go", "VB", "VP", 5, 3, 0, 2),
    ]
    assert rows(dataset, "SELECT * EXCLUDE split FROM sentences") == [
        (0, 0, "Hi", "trees.mrg", 1, 0, 0),
        (1, 0, "I want to go", "trees.mrg", 3, 1, 4),
    ]
    assert rows(dataset, "FROM spans LIMIT 4") == [
        (0, "phrase", "NP", "NP", 0, 0, 0),
        (1, "phrase", "S", "S", 1, 4, 0),
        (1, "phrase", "NP", "NP", 1, 1, 1),
        (1, "phrase", "VP", "VP", 2, 4, 1),
    ]


@pytest.mark.parametrize(
    ("tree", "words", "depths"),
    [
        ("(TOP (NP (NN a)))", "a", [1]),
        ("((NP(NN a))(VP(VB b)) (. .))", "a b .", [1, 1, 0]),
        ("(NN a)", "a", [0]),
        ("(S (NP (-NONE- *)) (SBAR (S (-NONE- 0))) (VP (VB a)))", "a", [2]),
        ("( (CODE (NP (SYM x))) (NP (CODE <b>) (NN a)) (ID file,1))", "a", [1]),
        ("( (NP (ID a)))", "a", [1]),
        ("( (S (-NONE- *)))\n(())\n(ROOT)\n(NN a)", "a", [0]),
        (
            r"(X (SYM \) (NN 1\/2) (SYM \*) (-LRB- -LSB-) (NN f-LRB-x-RRB-))",
            r"\ 1/2 * [ f(x)",
            [1] * 5,
        ),
        ("(X\u00a0(NN a\u2009b)\u00a0(NN \u00a0))", "a\u2009b \u00a0", [1, 1]),
        ("*x* (C) 1990 *x*\n# id = (1\n<DOC>\n(X (# #) (: ;))", "# ;", [1, 1]),
        ("(ROOT\n(S\n(NP (NN a))\n(VP\n(VB\nb)\n)\n)\n)", "a b", [2, 2]),
        ("  (X (NN a))\n  (X\n    (NN b)) (X (NN c))", "a b c", [1, 1, 1]),
        ("(S\n(NP (DT a) (NN b))\n(VP (VB c))\n)\n(S (NN z))", "a b c z", [2, 2, 2, 1]),
        ("(X (NN\n%) (NN\n#1 ))\n  # a comment", "% #1", [1, 1]),
        ("(TOP (S (NN a) (TOP (S (NN b)))))", "a b", [1, 3]),
        ("(X " * 5000 + "(NN a)" + ")" * 5000, "a", [5000]),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_conventions(ingest, tree, words, depths):
    dataset = ingest(tree)
    assert " ".join(column(dataset, "word")) == words
    assert column(dataset, "depth") == depths


def test_text_and_character_ranges(ingest):
    dataset = ingest("(S (`` ``) (VB Do) (RB n't) ('' ''))", view="paren+w")
    assert column(dataset, "text", "sentences") == ['"Don\'t"']
    assert [text for text in written(dataset) if text] == ['"', "Do", "n't", '"']
    assert column(dataset, "bool_and((char_start IS NULL) = (kind <> 'word'))") == [True]


def test_labels(ingest, monkeypatch):
    monkeypatch.setattr(layout, "MAX_DEPTH_COLUMNS", 2)
    dataset = ingest("(NP-SBJ-1 (NP=2 (ADVP|PRT (np (RARE (NN a))))) (ADVP|PRT (NN b)))")
    assert rows(dataset, "SELECT COLUMNS('depth_.*') FROM tokens") == [(1, 2), (1, 1)]
    assert rows(dataset, "SELECT label, full_label FROM spans LIMIT 2") == [
        ("NP", "NP-SBJ-1"),
        ("NP", "NP=2"),
    ]
    assert rows(dataset, "SELECT span_depth(token_id, 'RARE') FROM tokens ORDER BY token_id") == [
        (1,),
        (0,),
    ]


@pytest.mark.parametrize(
    ("view", "symbols"),
    [
        ("pos", "DT NN"),
        ("paren", "( ( ) ( ) )"),
        ("paren+w", "( ( the ) ( -LRB- ) )"),
        ("tag", "(NP (DT DT) (NN NN) NP)"),
        ("tag+w", "(NP (DT the DT) (NN -LRB- NN) NP)"),
    ],
)
def test_view_symbols(ingest, view, symbols):
    dataset = ingest("(ROOT (NP-SBJ (DT the) (NN -LRB-)))", view=view)
    assert column(dataset, "symbol") == symbols.split()


def random_tree(rng, depth=0):
    if depth > 4 or (depth and rng.random() < 0.4):
        return rng.choice(["NN", "VB"]), rng.choice("abc")
    return rng.choice(["S", "NP", "VP"]), [
        random_tree(rng, depth + 1) for _ in range(rng.randint(1, 3))
    ]


def bracketed(tree):
    label, rest = tree
    return f"({label} {rest if isinstance(rest, str) else ' '.join(map(bracketed, rest))})"


def walk(tree, view, above, out, spans):
    """The rows (kind, word, pos, phrase, depth, depth_vp) and spans, by plain recursion."""

    def emit(kind, word, pos, path):
        if view.brackets or kind == "word":
            out.append((kind, word, pos, path[-1] if path else None, len(path), path.count("VP")))

    label, rest = tree
    if isinstance(rest, str):
        emit("open", None, label, above)
        if view.words or not view.brackets:
            emit("word", rest, label, above)
        emit("close", None, label, above)
        return
    spans.append(span := [label, len(out), None, len(above)])
    emit("open", None, None, [*above, label])
    for child in rest:
        walk(child, view, [*above, label], out, spans)
    emit("close", None, None, above)
    span[2] = len(out) - 1


@pytest.mark.parametrize("view", views.VIEWS.values(), ids=views.VIEWS)
def test_views_match_a_recursive_walk(ingest, monkeypatch, view):
    monkeypatch.setattr(corpus, "BLOCK_WORDS", 30)
    trees = [random_tree(random.Random(seed)) for seed in range(25)]
    dataset = ingest("\n".join(map(bracketed, trees)), view=view.name)
    expected, spans, ends = [], [], []
    for tree in trees:
        walk(tree, view, [], expected, spans)
        ends.append(len(expected) - 1)
    kind = "kind" if view.brackets else "'word' AS kind"
    assert (
        rows(dataset, f"SELECT {kind}, word, pos, phrase, depth, depth_vp FROM tokens") == expected
    )
    found = rows(dataset, "SELECT label, first_token, last_token, depth FROM spans")
    assert found == list(map(tuple, spans))
    assert column(dataset, "last_token", "sentences") == ends
    assert column(dataset, "sentence_id") == [
        sum(end < row for end in ends) for row in range(len(expected))
    ]
    if view.brackets:
        seen, nesting = Counter(), []
        for row in expected:
            seen[row[0]] += 1
            nesting.append(seen["open"] - seen["close"])
        assert column(dataset, "nesting") == nesting


@pytest.mark.parametrize("root", ["(ROOT {})", "( {})", "{}"])
@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ("(S (NP (NN x))\n  (VP (VB y))", "2: 1 '\\)' missing"),
        ("(S (NP (NN x)))))\n  (VP (VB y)))", "2: there is one '\\)' too many"),
        ("(S (NN x)\n  (NP -NONE- *-1))", "3: '-NONE-' in .* spoils lines 2 to 3"),
        ("(S (NN) (NN x))", r"2: \(NN\) has no word"),
        pytest.param("(X " * 10_001 + "(NN x)" + ")" * 10_001, "2: .* nested over", id="deep"),
        ("(S x (NN y))", "2: 'x' in"),
        ("(S ((NN x)))", "2: a bracket inside the tree has no label"),
    ],
)
def test_a_malformed_tree_spoils_only_itself(ingest, tmp_path, root, bad, message):
    text = "\n".join(root.format(tree) for tree in ["(S (NN a))", bad, "(S (NN b))", "(S (NN c))"])
    with pytest.raises(ActstoreError, match=rf"(?s)trees\.mrg:{message}.*--skip-bad"):
        ingest(text)
    assert not (tmp_path / "s").exists()
    with pytest.warns(ActstoreWarning, match="Skipped 1 malformed tree") as caught:
        assert column(ingest(text, skip_bad=True), "word") == ["a", "b", "c"]
    assert {own.filename for own in caught} == {ingest.__code__.co_filename}


def test_faults_that_cancel_out_are_both_listed(ingest):
    with pytest.raises(ActstoreError, match=r"(?s)2 malformed trees.*:1: .*:3: "):
        ingest("(S (NN a)\n(S (NN b))\n(S (NN c)))\n(S (NN d))")


@pytest.mark.parametrize(
    "content",
    [
        SAMPLE.replace("\n", "\r\n").encode(),
        SAMPLE.replace("\n", "\r").encode(),
        SAMPLE.replace("     ", "\u00a0\u00a0").encode(),
        SAMPLE.replace("     ", "").encode(),
        SAMPLE.replace("\n(", "\n\ufeff(").encode(),
        SAMPLE.strip().encode() + b"\x1a",
        *(SAMPLE.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32")),
        gzip.compress(SAMPLE.encode()),
        bz2.compress(SAMPLE.encode()),
    ],
    ids=range(12),
)
def test_files_as_people_save_them(ingest, content):
    assert rows(ingest(content), "SELECT text, line FROM sentences") == [
        ("Zoë left.", 1),
        ("the café", 5),
    ]


def test_other_encodings(ingest):
    with pytest.warns(ActstoreWarning, match="Windows-1252"):
        assert column(ingest("(X (NN café) (SYM €))".encode("cp1252")), "word") == ["café", "€"]
    assert column(ingest("(NN łódź)".encode("cp1250"), encoding="cp1250"), "word") == ["łódź"]
    with pytest.raises(ActstoreError, match=r"trees\.mrg:2: these bytes are not utf-8"):
        ingest("(NN café)\n".encode() + b"(NN \xff)")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "No sentence"),
        (b"Just some prose.", "outside any tree"),
        (b"<S>(S (NN a))</S>", "outside any tree"),
        (b"PK\x03\x04\x14\0\0\0\x08\0abc", "not a text file"),
        (gzip.compress(SAMPLE.encode())[:-9], "Cannot read"),
        (gzip.compress(b"(" * 2000), "line of over 1,000 char"),
    ],
    ids=range(6),
)
def test_files_that_are_no_treebank(ingest, monkeypatch, content, message):
    monkeypatch.setattr(text_file, "MAX_LINE", 1000)
    with pytest.raises(ActstoreError, match=message):
        ingest(content)


def test_folders(tmp_path):
    contents = {
        "b/two.txt": "(S (NN b))",
        "a.mrg": "(S (NN a))",
        "LICENSE.txt": "(c) 2020 (the authors)",
        ".hidden.mrg": "(",
        "a.mrg.bak": "(S (NN a))",
        "notes.md": "Some notes",
    }
    for name, text in contents.items():
        (tmp_path / "bank" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "bank" / name).write_text(text)
    with pytest.warns(ActstoreWarning, match=r"brackets: a\.mrg\.bak, notes\.md\.$"):
        dataset = actstore.from_corpus([tmp_path / "bank", tmp_path / "bank/a.mrg"], tmp_path / "s")
    assert rows(dataset, "SELECT document_id, source, text FROM sentences") == [
        (0, "bank/a.mrg", "a"),
        (1, "bank/b/two.txt", "b"),
    ]
    assert str(tmp_path) not in (tmp_path / "s" / "manifest.json").read_text()


def test_hashed_splits_keep_repeats_together(ingest):
    dataset = ingest("\n".join(f"({label} (NN w{n}))" for n in range(500) for label in ("S", "NP")))
    assert rows(dataset, "SELECT count(DISTINCT (text, split)) FROM sentences") == [(500,)]
    # The hash is part of the format: published results name these splits.
    assert rows(dataset, "SELECT split, count(*) FROM tokens GROUP BY 1 ORDER BY 1") == [
        ("dev", 96),
        ("test", 96),
        ("train", 808),
    ]


@pytest.mark.parametrize("pattern", ["x-{}.mrg", "{}/a.mrg"])
def test_a_corpus_with_its_own_splits(tmp_path, pattern):
    paths = [tmp_path / "bank" / pattern.format(name) for name in ("test", "train", "val")]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("(S (NN a))")
    for given in (tmp_path / "bank", paths):
        dataset = actstore.from_corpus(given, tmp_path / "s", overwrite=True)
        assert column(dataset, "split") == ["test", "train", "dev"]
    (tmp_path / "bank" / "more.mrg").write_text("(S (NN a))")
    with pytest.warns(ActstoreWarning, match="named like a test split"):
        actstore.from_corpus(tmp_path / "bank", tmp_path / "s", overwrite=True)


@pytest.mark.filterwarnings("ignore:Skipped 1 malformed")
@pytest.mark.parametrize(
    ("name", "totals", "skipped"),
    [
        ("masc", (33_048, 541_992, 2_861_841, 826_249, 560_430), ["masc/MASC1/lw1.mrg:403"]),
        ("craft", (20_875, 536_350, 3_185_956, 777_459, 820_216), []),
        ("gum", (3_038, 63_666, 380_200, 110_362, 83_095), []),
    ],
)
def test_real_treebanks(corpora, tmp_path, real_tiles, name, totals, skipped):
    dataset = actstore.from_corpus(corpora / name, tmp_path / "s", skip_bad=True)
    sums = "count(*), sum(depth), sum(depth_vp), sum(depth_np)"
    assert rows(dataset, f"SELECT count(DISTINCT sentence_id), {sums} FROM tokens") == [totals]
    assert column(dataset, "sum(last_token - first_token + 1)", "spans") == [totals[2]]
    assert dataset.info()["provenance"]["corpus"]["skipped"] == skipped
