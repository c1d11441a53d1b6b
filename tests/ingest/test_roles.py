"""Tables with a word or a region in each row, pairs, and the checks that catch a misreading."""

import io
import json

import pandas as pd
import pytest
from click.testing import CliRunner

import actstore
from actstore import ActstoreError, ActstoreWarning
from actstore._cli import cli
from actstore.ingest.corpus import corpus
from actstore.ingest.corpus.files import delimited
from actstore.ingest.corpus.readers import columns
from actstore.store.reader import Store
from helpers.corpora import column, ingester, rows, written

ROLES = {"word": "w", "sentence": ["trial", "cond"], "document": "story", "order": "n"}
SHOWN = {
    (2, 1, "b"): '"Come here," said NA - a null 1.50 TRUE [] wug (twice).',
    (2, 1, "a"): "It woke.",
    (1, 1, "a"): "007 ran!",
}
TRIALS = pd.DataFrame(
    {"story": story, "trial": trial, "cond": cond, "n": n, "w": word, "rt": 100 * story + n}
    for (story, trial, cond), text in SHOWN.items()
    for n, word in enumerate(text.split(), 1)
)


@pytest.fixture
def ingest(tmp_path, monkeypatch):
    monkeypatch.setattr(corpus, "BLOCK_WORDS", 1)
    monkeypatch.setattr(delimited, "BATCH_ROWS", 3)
    monkeypatch.setattr(columns, "BATCH_SENTENCES", 2)
    return ingester(tmp_path, "corpus")


def table(header, *texts, start=1, sep=","):
    """A row for each word of each text, which starts with its ids and a colon."""
    lines = [header.split(",")]
    for ids, _, words in (text.partition(": ") for text in texts):
        lines += [[*ids.split(), str(n), word] for n, word in enumerate(words.split(), start)]
    return "".join(sep.join(line) + "\n" for line in lines)


def texts(dataset):
    return column(dataset, "text", "sentences")


def workbook(frame):
    frame.to_excel(file := io.BytesIO(), index=False)
    return file.getvalue()


def unquoted(frame, sep):
    return "\n".join(sep.join(map(str, row)) for row in [frame.columns, *frame.to_numpy()])


WRITERS = {
    "csv": lambda frame: frame.to_csv(),
    "tsv": lambda frame: frame.to_csv(index=False, sep="\t"),
    "bare tsv": lambda frame: unquoted(frame, "\t"),
    "columns": lambda frame: unquoted(frame, " "),
    "jsonl": lambda frame: frame.to_json(orient="records", lines=True),
    "parquet": lambda frame: frame.to_parquet(),
    "xlsx": workbook,
}


@pytest.mark.parametrize("writer", WRITERS)
def test_roles_mean_the_same_in_every_format(ingest, writer):
    scattered = TRIALS.sample(frac=1, random_state=0)
    scattered = pd.concat([TRIALS[TRIALS.n == 2], scattered[scattered.n != 2]])
    dataset = ingest(WRITERS[writer](scattered), **ROLES)
    assert rows(dataset, "SELECT document_id, story, trial, cond, text FROM sentences") == [
        (2 - key[0], *key, text) for key, text in SHOWN.items()
    ]
    assert column(dataset, "word") == written(dataset) == list(TRIALS.w)
    assert column(dataset, "rt") == list(TRIALS.rt)


def test_a_document_stays_together(ingest):
    content = table("d,s,n,word", "1 1: a b", "2 1: c d", "1 2: e f")
    dataset = ingest(content, document="d", sentence="s")
    assert rows(dataset, "SELECT document_id, text FROM sentences") == [
        (0, "a b"),
        (0, "e f"),
        (1, "c d"),
    ]


@pytest.mark.parametrize("sep", [",", "\t"])
@pytest.mark.parametrize("options", [{}, {"field": "word"}, {"document": "item", "order": "zone"}])
def test_documents_are_cut_after_final_punctuation(ingest, sep, options):
    sentences = ["Dr. J. Wug left the U.S. Army.", "'Why?' she asked.", "(It rained!)", "No end"]
    content = table("item,zone,word", f"1: {' '.join(sentences)}", "2: A dax ran.", sep=sep)
    dataset = ingest(content, **options)
    assert texts(dataset) == [*sentences, "A dax ran."]
    assert column(dataset, "document_id", "sentences") == [0, 0, 0, 0, 1]


def test_a_stop_on_a_word_ends_nothing_in_tokenised_text(ingest):
    content = table("n,word", ": Acme Inc. Chairman left . It fell .")
    assert texts(ingest(content, word="word")) == ["Acme Inc. Chairman left.", "It fell."]


def test_tokenised_words_between_tabs_are_a_column_file(ingest):
    content = table("item,zone,word", "1: Gen. Wug met Sen. Dax .", "1: It fell .", sep="\t")
    dataset = ingest(content, "a.tsv")
    assert texts(dataset) == ["Gen. Wug met Sen. Dax.", "It fell."]
    assert column(dataset, "item") == [1] * 9


def test_words_as_shown_keep_their_spaces(ingest):
    content = table("d,n,w", "1: It rose 5%. We can not - alas - go")
    assert texts(ingest(content, word="w")) == ["It rose 5%.", "We can not - alas - go"]


@pytest.mark.parametrize("sep", [",", " "])
def test_dotted_ids_and_missing_numbers(ingest, sep):
    content = "s,n,w,rt\n1.1,1.10,b,.\n1.1,1.9,a,3\n1.10,0.50,d,4\n1.10,0.25,c,5\n"
    dataset = ingest(content.replace(",", sep), word="w", sentence="s", order="n")
    assert rows(dataset, "SELECT s, text FROM sentences") == [("1.1", "a b"), ("1.10", "c d")]
    assert column(dataset, "rt") == [3, None, 5, 4]


def test_names_give_no_order(ingest):
    with pytest.raises(ActstoreError, match="its n is V1, but --order needs numbers"):
        ingest("s,n,w\n1,NP1,a\n1,V1,b\n1,NP2,c\n", word="w", sentence="s", order="n")


def test_conditions_in_interleaved_rows(ingest):
    content = "s,c,k,w\n1,x,S-RC,a\n2,,O-RC,c\n1,x,S-RC,b\n2,,O-RC,d\n"
    dataset = ingest(content, word="w", sentence="s,c")
    assert rows(dataset, "SELECT c, text FROM sentences") == [("x", "a b"), (None, "c d")]
    assert rows(dataset, "FROM spans") == []


def test_ids_and_orders_that_only_look_like_numbers(ingest):
    dataset = ingest(
        "s,n,w\n1.1,w10,b\n1.10,w2,d\n1.1,w9,a\n1.10,w1,c\n", word="w", sentence="s", order="n"
    )
    assert rows(dataset, "SELECT s, text FROM sentences") == [("1.1", "a b"), ("1.10", "c d")]


def test_missing_values(ingest):
    once = "story,s,w,rt\nx,1,a,1\n,,b,.\n,2,c,NA\n,,d,\n"
    dataset = ingest(once, word="w", document="story", sentence="s")
    assert rows(dataset, "SELECT story, text FROM sentences") == [("x", "a b"), ("x", "c d")]
    assert column(dataset, "rt") == [1, None, None, None]
    fillers = ingest("s,c,w\n1,x,a\n1,x,b\n2,,c\n2,,d\n", word="w", sentence="s,c")
    assert column(fillers, "c", "sentences") == ["x", None]
    for row, cause in [("1,3,", "w is empty"), ("1,,c", "n is empty"), (",3,c", "no value for s")]:
        with pytest.raises(ActstoreError, match=f"corpus:4: .*{cause}"):
            ingest(f"s,n,w\n1,1,a\n1,2,b\n{row}\n", word="w", sentence="s", order="n")
    with pytest.raises(ActstoreError, match=r"1\.5, which is no text"):
        ingest('{"s": 1, "w": 1.50}', word="w", sentence="s")


def test_several_subjects_are_neither_merged_nor_dropped(ingest):
    content = table("subject,item,zone,word", "a 1: It ran.", "b 1: It ran.")
    for options in ({}, {"word": "word", "sentence": "item", "order": "zone", "skip_bad": True}):
        with pytest.raises(ActstoreError, match=r"2 and 4: .*zone 1, and they differ in subject"):
            ingest(content, **options)
    assert texts(ingest(content, sentence="item,subject", order="zone")) == ["It ran."] * 2


LONG = "item,Sentence,word,rt\n" + "".join(
    f"{item},{text},{word},{len(word)}\n"
    for item, text in enumerate(["The  wug slept.", "A dax ran."])
    for word in text.split()
)


@pytest.mark.parametrize("sentence", ["item", "sentence"])
def test_the_long_format(ingest, sentence):
    dataset = ingest(LONG, word="word", sentence=sentence)
    assert texts(dataset) == ["The  wug slept.", "A dax ran."]
    assert column(dataset, "rt") == list(map(len, written(dataset))) == [3, 3, 6, 1, 3, 4]


REGIONS = "item,region_number,content,rt\n1,1,While the wug,5\n1,2,,6\n1,3,ate,7\n1,4,it up.,8\n"


@pytest.mark.parametrize("option", ["field", "word"])
def test_regions_become_spans(ingest, option):
    dataset = ingest(REGIONS, sentence="item", order="region_number", **{option: "content"})
    assert texts(dataset) == ["While the wug ate it up."]
    assert column(dataset, "rt") == [5, 5, 5, 7, 8, 8]
    assert rows(dataset, "SELECT kind, label, first_token, last_token FROM spans") == [
        ("region", "1", 0, 2),
        ("region", "3", 3, 3),
        ("region", "4", 4, 5),
    ]


def test_a_word_may_hold_a_space(ingest):
    dataset = ingest("s,word\n1,in\n1,New York\n", sentence="s")
    assert column(dataset, "word") == ["in", "New York"]


def test_sentences_are_sorted_into_documents(ingest):
    content = "story,n,text\nx,10,c d\ny,1,e f\nx,9,a b\n"
    dataset = ingest(content, document="story", order="n")
    assert rows(dataset, "SELECT document_id, text FROM sentences") == [
        (0, "a b"),
        (0, "c d"),
        (1, "e f"),
    ]


@pytest.mark.parametrize("writer", ["jsonl", "csv"])
def test_pairs(ingest, writer):
    pairs = pd.DataFrame(
        {"good": f"Wug {n} runs.", "bad": f"Wug {n} run.", "field": "syntax", "pairID": n + 7}
        for n in range(20)
    )
    dataset = ingest(WRITERS[writer](pairs), field=["bad", "good"])
    assert rows(dataset, "SELECT field, record_id, pairID, corpus_field, text FROM sentences") == [
        (name, n, n + 7, "syntax", pairs[name][n]) for n in range(20) for name in ("bad", "good")
    ]
    splits = column(dataset, "split", "sentences")
    assert splits[::2] == splits[1::2] and len(set(splits)) > 1


def test_half_a_pair_is_left_out(ingest):
    with pytest.warns(ActstoreWarning, match="corpus:2: a record has no words"):
        assert texts(ingest("a,b\nx y,\nx z,y z\n", field="a,b")) == ["x z", "y z"]
    assert texts(ingest('"a,b",n\nx y,1\n', "c.csv", field="a,b")) == ["x y"]


CONDITIONS = table("sentence_id,condition,word_pos,word", "1 a: It runs.", "1 b: It run.")
BY_S = {"word": "w", "sentence": "s"}
MISREAD = {
    "restart": (CONDITIONS, {}, "word_pos goes from 2 to 1.*--sentence sentence_id,condition"),
    "backwards": ("s,zone,w\n1,2,b\n1,1,a\n", BY_S, "--order zone"),
    "column file": ("sent_id id word\n1 1 a\n1 2 b\n1 1 c\n1 2 d\n", {}, "id goes from 2 to 1"),
    "long": (table("s,n,w", "1: b " + "a " * 500), BY_S, "501 words.*--document"),
    "single": (table("s,n,w", "1: a b c d"), {"word": "w", "sentence": "n"}, "is one word"),
    "running": (table("zone,t", ": The wug slept. It woke."), {"field": "t"}, "--word"),
    "long format": (LONG, {}, "once for each of its words.*--word word"),
    "regions": (REGIONS.replace(",,", ",so,"), {}, "--order region_number"),
    "subjects": (table("s,n,w", "1: a b", "1: a b"), BY_S, "repeats its words"),
    "subjects by word": (table("s,n,w", "1: a a b b"), BY_S, "repeats its words"),
    "subjects in a document": (
        table("s,n,w", "1: It ran. So did I!", "1: It ran. So did I!"),
        {"word": "w", "document": "s"},
        "has had this sentence before.*--document",
    ),
    "stray id": ("item,zone,word\nA,1,It\na,2,ran\na,3,off.\n", {}, "goes on from line 2"),
    "quoted": ('word\trt\n"""No"""\t1\nsir\t2\n\nA\t1\ndax\t2\n', {}, "--format csv"),
    "numbers": (table("s,n,w", "1: 310 290.5 280 400"), BY_S, "is a number.*--word"),
    "the same": (table("s,n,w", "1: O O O O"), BY_S, "is 'O'.*--word"),
    "gap": (table("s,n,w", "1: a b c d e") + "1,7,g\n", BY_S | {"order": "n"}, "from 5 to 7"),
    "sentence order": (
        "d,s,n,w\n1,2,3,c\n1,2,4,d\n1,1,1,a\n1,1,2,b\n",
        BY_S | {"document": "d", "order": "n"},
        "belongs before",
    ),
}


@pytest.mark.parametrize("case", MISREAD)
def test_a_misreading_is_noticed(ingest, case):
    content, options, message = MISREAD[case]
    with pytest.warns(ActstoreWarning, match=message):
        ingest(content, **options)


def test_a_list_of_words_is_read_in_silence(ingest):
    lexicon = table("word_number,word", ": cat dog etc. well-known 1990 NA Mr.")
    assert len(texts(ingest(lexicon, field="word"))) == 7
    primes = "item,condition,word\n1,a,cat\n1,b,dog\n2,a,cat\n2,b,pen\n"
    assert texts(ingest(primes, field="word")) == ["cat", "dog", "cat", "pen"]


def test_ids_are_not_taken_for_words(ingest):
    dataset = ingest("1.1\tThe\n1.2\twug\n1.3\tslept\n1.4\t.\n", "a.tsv")
    assert texts(dataset) == ["The wug slept."]
    with pytest.raises(ActstoreError, match=r"all be numbers.*--columns"):
        ingest("1\t10\n2\t11\n3\t12\n4\t13\n", format="columns")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"word": "wrod"}, "Unknown column 'wrod'.*word"),
        ({"sentence": "word", "word": "word"}, "no other role"),
        ({"word": "word", "field": "word"}, "not both"),
        ({"sentence": [1]}, "name of a column"),
        ({"field": "word,condition", "sentence": "sentence_id"}, "Several fields"),
    ],
)
def test_wrong_roles(ingest, options, message):
    with pytest.raises(ActstoreError, match=message):
        ingest(CONDITIONS, "a.csv", **options)


def test_roles_are_in_the_provenance_only_when_given(ingest, tmp_path):
    ingest(CONDITIONS, sentence="sentence_id,condition")
    said = Store(tmp_path / "s").manifest.provenance["corpus"]
    assert said["sentence"] == ["sentence_id", "condition"]
    assert not {"word", "document", "order"} & said.keys()


def test_training_reads_roles(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text(table("s,n,w", *(f"{n}: a b{n}" for n in range(30))))
    model = actstore.train(path, tmp_path / "m", word="w", sentence="s", steps=0, units=2)
    assert "a" in json.loads((model / "config.json").read_text())["symbols"]


def test_a_dry_run_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / "t.csv").write_text(CONDITIONS)
    command = ["ingest", "t.csv", "--sentence", "sentence_id,condition"]
    result = CliRunner().invoke(cli, [*command, "--dry-run", "--out", "s"])
    assert result.stdout == actstore.preview_corpus(path, sentence=command[-1]) + "\n"
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert lines[:4] == [
        "format csv",
        "sentence sentence_id, condition",
        "word word",
        "counts documents 1, sentences 2, tokens 4, spans 0",
    ]
    assert lines[-3:] == ["t.csv:4", "It run.", "It | run."]
    assert CliRunner().invoke(cli, [*command, "--dry-run"]).stdout == result.stdout
    assert "--out" in CliRunner().invoke(cli, command).stderr
    assert list(tmp_path.iterdir()) == [path]
