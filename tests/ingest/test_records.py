"""JSONL, CSV and Parquet corpora."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import actstore
from actstore import ActstoreError, ActstoreWarning
from actstore.ingest.corpus import corpus
from actstore.ingest.corpus.files import delimited
from actstore.ingest.corpus.files.user_tables import read_table
from helpers.corpora import column, ingester, rows, written

TAGGED = [
    {"id": 7, "tokens": ["Ann", "'s", "here"], "ner_tags": ["B-PER", "O", "O"], "topics": [1]},
    {"id": 8, "tokens": ["New", "York"], "ner_tags": ["B-LOC", "I-LOC"], "topics": [1, 2, 3]},
]


@pytest.fixture
def ingest(tmp_path, monkeypatch):
    monkeypatch.setattr(corpus, "BLOCK_WORDS", 1)
    monkeypatch.setattr(delimited, "BATCH_ROWS", 1)
    return ingester(tmp_path, "corpus")


def jsonl(*records):
    return "\n".join(map(json.dumps, records))


def hub_parquet():
    names = ["O", "B-PER", "B-LOC", "I-LOC"]
    coded = [{**r, "ner_tags": [names.index(tag) for tag in r["ner_tags"]]} for r in TAGGED]
    about = {"info": {"features": {"ner_tags": {"feature": {"names": names}}, "id": {}}}}
    sink = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist(coded, metadata={"huggingface": json.dumps(about)}), sink)
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize(
    "content",
    [
        jsonl(*TAGGED),
        json.dumps(TAGGED, indent=1),
        hub_parquet(),
        pd.DataFrame(TAGGED).to_csv(index=False),
        pd.DataFrame(TAGGED).map(np.array).to_csv(index=False, sep="\t"),
    ],
    ids=["jsonl", "json", "parquet", "csv", "numpy"],
)
def test_tokens_and_tags(ingest, content):
    dataset = ingest(content)
    assert column(dataset, "word") == written(dataset) == ["Ann", "'s", "here", "New", "York"]
    assert column(dataset, "ner_tags") == ["B-PER", "O", "O", "B-LOC", "I-LOC"]
    assert rows(dataset, "SELECT text, id, topics FROM sentences") == [
        ("Ann's here", 7, [1]),
        ("New York", 8, [1, 2, 3]),
    ]
    assert rows(dataset, "SELECT kind, label, first_token, last_token FROM spans") == [
        ("entity", "PER", 0, 0),
        ("entity", "LOC", 3, 4),
    ]


@pytest.mark.parametrize(
    "entities",
    [
        [
            {"start": 2, "end": 10, "label": "A", "text": "New York"},
            {"start": 6, "end": 10, "type": "B"},
        ],
        [[6, 10, "B"], [2, 10, "A"]],
        {"start": [2, 6], "end": [10, 10], "label": ["A", "B"]},
    ],
)
def test_character_spans(ingest, entities):
    dataset = ingest(
        jsonl({"text": "Hi", "entities": []}, {"text": "😀 New York-based", "entities": entities})
    )
    assert written(dataset) == ["Hi", "😀", "New", "York", "-based"]
    assert rows(dataset, "SELECT label, first_token, last_token, depth FROM spans") == [
        ("A", 2, 3, 0),
        ("B", 3, 3, 1),
    ]


def test_as_many_spans_as_words(ingest):
    dataset = ingest(jsonl({"text": "Ann!", "ents": {"start": [0], "end": [3], "label": ["PER"]}}))
    assert written(dataset) == ["Ann", "!"]


def test_names_and_types_of_fields(ingest):
    first = {"text": "a", "split": "validation", "source": "web", "Value": 1, "n": 1, "odd": 1}
    second = {"text": "b", "split": "test", "n": 2.5, "odd": "x", "meta": {"by": {"id": 3}}}
    with pytest.warns(ActstoreWarning, match="types vary between rows: odd"):
        dataset = ingest(jsonl(first, second))
    names = "split, source, corpus_source, corpus_value, n, odd, meta_by_id"
    assert rows(dataset, f"SELECT {names} FROM sentences") == [
        ("dev", "corpus", "web", 1, 1.0, "1", None),
        ("test", "corpus", None, None, 2.5, "x", 3),
    ]
    with pytest.warns(ActstoreWarning, match="'fold1' is not train"):
        dataset = ingest(jsonl({"text": "a", "split": "fold1"}, {"text": "b", "split": "test"}))
    assert column(dataset, "corpus_split", "sentences") == ["fold1", "test"]


def test_text_beside_tokens(ingest):
    tokens = [{"text": "a", "pos": "DT"}, {"text": "b", "pos": "NN"}]
    with pytest.warns(ActstoreWarning, match="corpus:2: the tokens do not spell"):
        dataset = ingest(jsonl({"text": "ab", "tokens": tokens}, {"text": "A", "tokens": ["a"]}))
    assert rows(dataset, "SELECT text, corpus_text FROM sentences") == [("ab", None), ("a", "A")]
    assert column(dataset, "pos") == ["DT", "NN", None]


def test_naming_the_field(ingest):
    table = 'premise,n\n007,1\n"two\nlines",2.5\n'
    with pytest.raises(ActstoreError, match=r"only \['premise', 'n'\].*--field"):
        ingest(table.replace("007", "a"))
    expected = [("007", 2, 1.0), ("two\nlines", 3, 2.5)]
    assert rows(ingest(table, field="premise"), "SELECT text, line, n FROM sentences") == expected
    bare = ingest('1\t"No," I said\n0\tIt is\n', columns="label,text")
    assert rows(bare, "SELECT text, label FROM sentences") == [('"No," I said', 1), ("It is", 0)]
    assert column(ingest(jsonl({"pair": {"en": "a", "fr": "b"}}), field="pair.fr"), "word") == ["b"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"tokens": ["a", "b"], "ner": ["O"]}', "2 words, but 1 values in 'ner'"),
        ('{"tokens": ["a", null]}', "a word that is empty"),
        ('{"text": "a", "ents": [[0, 2, "X"]]}', "leaves it"),
        ('{"text": "ab", "ents": [{"start": 0, "end": 1, "text": "ab"}]}', "holds 'a', not 'ab'"),
        ('{"text": "ab", "tokens": ["ab"], "ents": [[0, 1, "X"]]}', "cuts a token"),
        ('{"other": 1}', "no field 'tokens'"),
        ('{"text": "a', "not JSON"),
        ('{"text": "\\ud83d"}', "surrogate"),
        ('{"a":' * 200 + "1" + "}" * 200, "nested over 100"),
    ],
    ids=range(9),
)
def test_faulty_records(ingest, line, message):
    good = jsonl({"text": "a", "tokens": ["a"], "ner": ["O"]})
    with pytest.raises(ActstoreError, match=f"1 malformed record:\n.*corpus:2: .*{message}"):
        ingest(f"{good}\n{line}\n{good}")


def test_a_table_from_jsonl(tmp_path):
    (tmp_path / "t").write_text(jsonl({"a": 1}, {"a": 1.5, "b": {"c": "x"}}))
    assert read_table(tmp_path / "t").to_pydict() == {"a": [1, 1.5], "b_c": [None, "x"]}


WORD_ROWS = pd.DataFrame(
    {
        "sentence_id": [7, 7, 7, 9, 9],
        "words": ["Harry", "Potter", "1", "NA", "[]"],
        "labels": ["B-PER", "I-PER", "O", "O", "B-X"],
    }
)
KAGGLE = WORD_ROWS.assign(sentence_id=["Sentence: 1", "", "", "Sentence: 2", ""])


@pytest.mark.parametrize(
    "content",
    [
        WORD_ROWS.to_csv(index=False),
        WORD_ROWS.to_csv(index=False, header=["sentence", "word", "tag"]),
        WORD_ROWS.to_csv(index=False, header=["sent_id", "text", "tag"]),
        WORD_ROWS.to_csv(index=False, header=["sentence_id", "word", "tag"], sep="\t"),
        WORD_ROWS.to_csv(index=False, header=["sentence_id", "word", "tag"], sep=" "),
        KAGGLE.to_csv(index=False, header=["Sentence #", "Word", "Tag"]),
        WORD_ROWS.to_json(orient="records", lines=True),
        WORD_ROWS.to_parquet(),
    ],
    ids=range(8),
)
def test_a_word_in_each_row(ingest, content):
    dataset = ingest(content)
    assert column(dataset, "word") == list(WORD_ROWS.words)
    assert column(dataset, "sentence_id") == [0, 0, 0, 1, 1]
    assert rows(dataset, "SELECT label, first_token, last_token FROM spans") == [
        ("PER", 0, 1),
        ("X", 4, 4),
    ]


def test_a_malformed_row_spoils_its_sentence(ingest):
    with pytest.warns(ActstoreWarning, match="corpus:3: it has 2 fields"):
        dataset = ingest("sent_id,word,n\n1,a,1\n1,b\n1,c,1\n2,d,1\n2,e,1\n", skip_bad=True)
    assert column(dataset, "word") == ["d", "e"]


def test_sentences_of_one_word_must_be_asked_for(ingest):
    table = "item,text,tag\n1,Harry,B-PER\n1,ran,O\n2,He,O\n"
    with pytest.raises(ActstoreError, match=r"one word or a number.*--field text"):
        ingest(table)
    assert column(ingest(table, field="text"), "sentence_id") == [0, 1, 2]
    targets = ingest("sent_id,sentence,word\n1,He ran,He\n1,He ran,ran\n2,Go on,Go\n")
    assert column(targets, "text", "sentences") == ["He ran", "He ran", "Go on"]


def test_a_span_that_cuts_a_word_is_reported(ingest):
    cut = {"text": "Harry Potter ran", "entities": [[0, 11, "PER"]]}
    with pytest.warns(ActstoreWarning, match="corpus:2 and 1 more: a span starts or ends inside"):
        ingest(jsonl({"text": "我在北京", "entities": [[2, 4, "LOC"]]}, cut, cut))


def test_annotation_is_not_demoted_in_silence(ingest):
    for tags in (["B-PER", "O", "O"], [1, 0, 0], "B-PER O O"):
        with pytest.raises(ActstoreError, match="2 words, but 3 values in 'ner_tags'"):
            ingest(jsonl({"tokens": ["Ann", "ran"], "ner_tags": tags}))
    with pytest.warns(ActstoreWarning, match="'entities' gives no spans"):
        ingest(jsonl({"tokens": ["Ann"], "entities": [{"start": 0, "end": 1, "type": "PER"}]}))
    dataset = ingest(
        "tokens,tags,rt,note\nAnn Lee ran,B-PER I-PER O,9 10 2.5,a b c\nGo on,O O,3 4,d\n"
    )
    assert column(dataset, "rt") == [9, 10, 2.5, 3, 4]
    assert column(dataset, "note", "sentences") == ["a b c", "d"]
    assert rows(dataset, "SELECT label, first_token, last_token FROM spans") == [("PER", 0, 1)]


@pytest.mark.parametrize(
    "content",
    [
        '["a b", "c d"]',
        json.dumps([["a", "b"], ["c", "d"]], indent=1),
        '[["a", "b"],\n["c", "d"]]',
        '["a", "b"]\n["c", "d"]\n',
        '[["a b", {"entities": [[0, 1, "X"]]}], ["c d", {"entities": []}]]',
        "n,tokens\n1,\"('a', 'b')\"\n2,\"('c', 'd')\"\n",
        "n,tokens\n1,\"[np.str_('a'), np.str_('b')]\"\n2,\"array(['c', 'd'], dtype='<U1')\"\n",
        "n,sentence\n1,\"['a', 'b']\"\n2,\"['c', 'd']\"\n",
    ],
    ids=range(8),
)
def test_the_marks_of_a_list_are_no_words(ingest, content):
    dataset = ingest(content)
    assert column(dataset, "text", "sentences") == ["a b", "c d"]
    assert column(dataset, "label", "spans") == ["X"] * ("entities" in content)


@pytest.mark.parametrize("content", ["['a', 'b']\n['c']\n", "n,tokens\n1,['a' 'b' ... 'z']\n"])
def test_a_list_that_cannot_be_read_is_refused(ingest, content):
    with pytest.raises(ActstoreError, match="malformed record"):
        ingest(content)


def test_a_json_file_is_never_taken_for_another_format(tmp_path):
    (path := tmp_path / "a.json").write_text(f"// exported today\n{json.dumps(TAGGED)}\n")
    with pytest.raises(ActstoreError, match=r"a.json:1: this is not JSON"):
        actstore.from_corpus(path, tmp_path / "s")
    with pytest.raises(ActstoreError, match=r"a.json:1: this is not JSON"):
        read_table(path)


def test_a_table_warns_only_of_text_that_would_sort_wrongly(tmp_path):
    (tmp_path / "t").write_text(jsonl({"rt": 310.5}, {"rt": "n/a"}))
    with pytest.warns(ActstoreWarning, match="types vary between rows: rt"):
        assert read_table(tmp_path / "t")["rt"].to_pylist() == ["310.5", "n/a"]
    (tmp_path / "t").write_text("iso,local\n2024-03-15,15/03/2024\n2023-11-02,02/11/2023\n")
    with pytest.warns(ActstoreWarning) as caught:
        read_table(tmp_path / "t")
    assert [str(warning.message)[:14] for warning in caught] == ["Column 'local'"]


def test_a_row_of_units_above_words_is_named(ingest):
    with pytest.raises(ActstoreError, match="remove any row of units"):
        ingest("sentence_id,word,tag\n,,BIO\n1,Harry,B-PER\n1,ran,O\n")
