"""Annotation meets the words and sentences that were meant, or is refused."""

import json
import re

import pytest

import actstore
from actstore import ActstoreError, ActstoreWarning
from actstore.ingest.capture.pieces import by_piece
from actstore.ingest.corpus.corpus import Corpus
from actstore.ingest.corpus.tables.views import get_view
from actstore.ingest.corpus.tables.write import write_tables
from actstore.ingest.models.options import Options
from actstore.ingest.models.tokenisers import TextTokeniser
from helpers.corpora import column, conllu, ingester, rows

PIECES = ["Herm", "ione", " Gr", "anger", " (", "ran", ").", "du", " pain"]
WORDS = ["Hermione", "Granger", "(", "ran", ")", ".", "de", "le", "pain"]
CORPUS = conllu("""\
# text = Hermione Granger (ran).
1 Hermione 0
2 Granger 1
3 ( 1
4 ran 1
5 ) 1
6 . 1

# text = du pain
1-2 du _
1 de 0
2 le 1
3 pain 1
""")


@pytest.fixture
def ingest(tmp_path):
    return ingester(tmp_path, "corpus")


@pytest.fixture
def pieces(tmp_path):
    """Its rows are PIECES, so ")" and "de" have none of their own."""
    from tokenizers import Regex, Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    core = Tokenizer(models.WordLevel({piece: n for n, piece in enumerate([*PIECES, "a"])}, "a"))
    core.pre_tokenizer = pre_tokenizers.Split(Regex("|".join(map(re.escape, PIECES))), "isolated")
    tokeniser = TextTokeniser(PreTrainedTokenizerFast(tokenizer_object=core), Options())
    (tmp_path / "a.conllu").write_text(CORPUS)
    blocks = Corpus(tmp_path / "a.conllu").blocks(get_view("words"))
    write_tables(by_piece(blocks, tokeniser, Options()), tmp_path / "s", {"pool": "none"})
    dataset = actstore.open(tmp_path / "s")
    assert column(dataset, "piece") == PIECES
    return dataset


@pytest.fixture
def numbered(ingest):
    texts = ["a b", "c d", "e f"]
    return ingest(
        "\n".join(json.dumps({"sentence_id": n, "text": t}) for n, t in enumerate(texts, 1))
    )


def spans(dataset, columns="first_token, last_token"):
    return rows(dataset, f"SELECT {columns} FROM spans ORDER BY ALL")


def test_a_function_gets_words_and_not_pieces(pieces):
    seen = []

    def places(words):
        seen.append(words)
        return range(len(words))

    with pytest.warns(ActstoreWarning, match="In 1 sentences, such as 1, the function"):
        pieces.annotate({"n": places})
    assert seen == [WORDS[:6], ["", "le", "pain"]]
    assert column(pieces, "n") == [0, 0, 1, 1, 2, 3, 5, 1, 2]


def test_a_table_of_words_meets_pieces(pieces):
    table = {"sentence_id": [0, 0], "position": [0, 1], "rt": [100, 200]}
    with pytest.raises(ActstoreError, match="rename it word_position"):
        pieces.annotate(table=table)
    pieces.annotate(table=table, on="sentence_id,position")
    assert column(pieces, "rt")[:5] == [100, 200, None, None, None]
    table["word_position"] = table.pop("position")
    assert column(pieces.annotate(table=table, overwrite=True), "rt")[:5] == [
        100,
        100,
        200,
        200,
        None,
    ]
    running = {"word": [*WORDS[:4], ".", *WORDS[5:]], "n": range(9)}
    assert column(pieces.annotate(table=running), "n") == [0, 0, 1, 1, 2, 3, 5, 7, 8]


@pytest.mark.parametrize(
    "place",
    [
        {"first_position": [0, 1, 2], "last_position": [1, 1, 4]},
        {"char_start": [0, 9, 17], "char_end": [16, 16, 22]},
    ],
)
def test_spans_of_words_meet_pieces(pieces, place):
    known = {"sentence_id": [0] * 3, "text": ["Hermione Granger", "Granger", "(ran)"]}
    pieces.annotate(spans={**place, **known, "label": list("abc")})
    assert spans(pieces) == [(0, 3), (2, 3), (4, 6)]


def test_a_corpus_meets_pieces(pieces, tmp_path):
    tags = ["B-PER", "I-PER", "O", "B-X", "I-X", "O\n", "B-Y", "I-Y", "I-Y"]
    (path := tmp_path / "a.conll").write_text("\n".join(map("{}\t{}".format, WORDS, tags)))
    assert spans(pieces.annotate(spans=path)) == [(0, 3), (5, 6), (7, 8)]


def test_a_corpus_with_its_own_ids(numbered):
    table = {"sentence_id": [1, 2], "x": [10, 20]}
    span = {"sentence_id": [1], "first_position": [0], "last_position": [1], "label": ["X"]}
    for source in ({"table": table}, {"spans": span}):
        with pytest.raises(ActstoreError, match="--on sentence_id or --on corpus_sentence_id"):
            numbered.annotate(**source)
    with pytest.raises(ActstoreError, match="row 1: text is 'a b', where token 2 has 'c d'"):
        numbered.annotate(table={**table, "text": ["a b", "c d"]}, on="sentence_id")
    numbered.annotate(table=table, spans=span, on="corpus_sentence_id")
    numbered.annotate(table={"corpus_sentence_id": [3], "position": [1], "y": [1]})
    numbered.annotate(table={"text": ["c d"], "z": [1]}, on="text")
    assert column(numbered, "x") == [10, 10, 20, 20, None, None]
    assert column(numbered, "y") == [None] * 5 + [1]
    assert column(numbered, "z") == [None, None, 1, 1, None, None]
    assert spans(numbered) == [(0, 1)]
    numbered.annotate(table={"word": ["a"], "source": ["a dictionary"]})


def test_own_ids_that_repeat(ingest):
    dataset = ingest('{"sentence_id": 1, "text": "a b"}\n{"sentence_id": 1, "text": "c d"}')
    span = {"sentence_id": [1], "first_position": [0], "last_position": [1], "label": ["X"]}
    for source in ({"table": {"sentence_id": [1], "x": [1]}}, {"spans": span}):
        with pytest.raises(ActstoreError, match="Several sentences have"):
            dataset.annotate(**source, on="corpus_sentence_id")


def test_ids_after_where(ingest):
    dataset = ingest("a b\nc d\ne f\n", where="sentence_id > 0")
    table = {"sentence_id": [1], "position": [0], "x": [1]}
    span = {"sentence_id": [1], "first_position": [0], "last_position": [1], "label": ["X"]}
    for source in ({"table": table}, {"spans": span}):
        with pytest.raises(ActstoreError, match="made with --where"):
            dataset.annotate(**source)
    assert column(dataset.annotate(table={**table, "word": ["e"]}), "x") == [None, None, 1, None]


def test_no_span_is_stored_twice(ingest, tmp_path):
    dataset = ingest("a b c\n")
    (path := tmp_path / "a.conll").write_text("a\tB\nb\tI\nc\tO\n")
    dataset.annotate(spans=path).annotate(spans=path)
    dataset.annotate(spans={"first_token": [2, 2], "last_token": [2, 2], "label": ["X", "X"]})
    assert spans(dataset) == [(0, 1), (2, 2)]


def test_depth_counts_stored_spans(ingest):
    def add(first, last):
        dataset.annotate(spans={"first_token": [first], "last_token": [last], "label": ["X"]})

    dataset = ingest("a b c d\n")
    add(0, 2)
    add(1, 1)
    with pytest.warns(ActstoreWarning, match="2 stored spans now lie inside added ones"):
        add(0, 3)
    assert spans(dataset, "first_token, last_token, depth") == [(0, 2, 0), (0, 3, 0), (1, 1, 1)]


def test_the_columns_of_a_span_file(ingest, tmp_path):
    dataset, path = ingest("a b c\n"), tmp_path / "spans.csv"
    for number, label in enumerate(["type", "Label"]):
        path.write_text(f"first_token,last_token,kind,{label}\n{number},1,{number},X{number}\n")
        dataset.annotate(spans=path)
    assert spans(dataset, "kind, label, first_token") == [("0", "X0", 0), ("1", "X1", 1)]
    for header in ("first_token,last_token,name", "from,to,label", "start,end,text"):
        path.write_text(f"{header}\n0,1,X\n")
        with pytest.raises(ActstoreError, match=r"The spans have the columns .* needs `label`"):
            dataset.annotate(spans=path)


def test_a_function_that_raises(ingest):
    with pytest.raises(ActstoreError, match=r"KeyError\('c'\) for sentence 1, at token 2") as error:
        ingest("a b\nc\n").annotate({"x": lambda words: ({"a": 1, "b": 2}[w] for w in words)})
    assert isinstance(error.value.__cause__, KeyError)
