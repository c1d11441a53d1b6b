"""What all formats share: detection, streaming, folders and --where."""

import gzip
import json
import lzma
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import actstore
from actstore import ActstoreError, ActstoreWarning
from actstore.ingest.corpus import corpus
from actstore.ingest.corpus.corpus import Corpus
from actstore.ingest.corpus.files import text_file
from actstore.ingest.corpus.readers.formats import FORMATS
from actstore.ingest.corpus.readers.reader import Reader
from actstore.ingest.corpus.sentence import Sentence
from actstore.ingest.corpus.tables.views import get_view
from actstore.ingest.corpus.text import detokenise
from helpers.corpora import column, conllu, ingester, rows

SAMPLES = {
    "brackets": "( (S (NP (NN Zoë))\n   (VP (VB left))))\n(NP\n(NN we))\n",
    "conllu": conllu("1 Zoë 2\n2 left 0\n\n1 we 0\n\n"),
    "columns": "Zoë B-PER\nleft O\n\nwe O\n\n",
    "text": "Zoë left\nwe\n",
    "jsonl": '{"text": "Zoë left"}\n{"text": "we"}\n',
    "csv": 'text,n\n"Zoë\nleft",1\nwe,2\n',
    "lisp": ";; (\n(Zoë #|\n(define a) |#\n left)\n(we)\n",
}
WORDS = get_view("words")


@pytest.fixture
def ingest(tmp_path):
    return ingester(tmp_path, "corpus")


def tables(path, **options):
    (block,) = Corpus(path, **options).blocks(WORDS)
    return [table.to_pydict() for table in block]


@pytest.mark.filterwarnings("ignore:Not UTF-8")
@pytest.mark.parametrize("format", SAMPLES)
def test_files_as_people_save_them(tmp_path, monkeypatch, format):
    path, text = tmp_path / "corpus", SAMPLES[format]
    path.write_bytes(text.encode())
    assert Corpus(path).format == format
    expected = tables(path)
    assert expected[0]["word"] == ["Zoë", "left", "we"]
    monkeypatch.setattr(text_file, "CHUNK_BYTES", 3)
    for content in [
        text.strip().encode("utf-8-sig"),
        text.replace("\n", "\r\n").encode("utf-16"),
        text.replace("\n", "\r").encode("cp1252"),
        lzma.compress(text.encode()),
        gzip.compress(text.replace("\n", "\r\r\n").encode("utf-16-be")),
    ]:
        path.write_bytes(content)
        assert tables(path) == expected


@pytest.mark.parametrize("format", SAMPLES)
def test_memory_does_not_follow_the_size_of_a_file(tmp_path, monkeypatch, format):
    monkeypatch.setattr(text_file, "CHUNK_BYTES", 20_000)
    monkeypatch.setattr(text_file, "PREVIEW_BYTES", 2_000)
    monkeypatch.setattr(corpus, "BLOCK_WORDS", 2_000)
    monkeypatch.setattr("actstore.ingest.corpus.files.delimited.BATCH_ROWS", 10)
    header = "text,n\n" * (format == "csv")
    text = SAMPLES[format].removeprefix(header).replace("we", "w" * 10_000)
    (tmp_path / "warm").write_text(header + text)
    Corpus(tmp_path / "warm", format=format)
    (tmp_path / "c.gz").write_bytes(gzip.compress((header + text * 400).encode(), 1))
    tracemalloc.start()
    try:
        assert Corpus(tmp_path / "c.gz", format=format).size == 800
        assert tracemalloc.get_traced_memory()[1] < len(text) * 400 / 3
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("text", "format"),
    [
        ("the cat sleeps\nthe dogs sleep\n\nthe dog barks\n", "text"),
        ("Well, yes\nNo, not now\n", "text"),
        ("(Laughter) It is (so) true.\n", "text"),
        ("Sentence\nis a word\n", "text"),
        ("the DT\ncat NN\n\nit PRP\n", "columns"),
        ("token\ttag\nthe\tO\n", "columns"),
        ("tokens\ttags\nthe\tO\n\nit\tO\n", "columns"),
        ("Text, like speech, varies\nIt does, too\n", "text"),
        ("(define (f x) x)", "lisp"),
    ],
)
def test_formats_that_look_alike(tmp_path, text, format):
    (tmp_path / "a.txt").write_text(text)
    assert Corpus(tmp_path / "a.txt").format == format


def test_naming_the_format(ingest):
    assert column(ingest("a O\nb O\n", format="text"), "word") == ["a", "O", "b", "O"]
    with pytest.raises(ActstoreError, match="Did you mean 'conllu'"):
        ingest("a", format="conlu")
    with pytest.raises(ActstoreError, match="--field does not apply"):
        ingest(SAMPLES["conllu"], field="text")


def test_a_new_format_needs_only_a_listed_reader(ingest, monkeypatch):
    class Slashed(Reader):
        ALIASES = ("brown",)

        @staticmethod
        def recognises(start, options):
            return all("/" in pair for pair in start.split())

        def read(self, file):
            for number, line in enumerate(file.lines(), 1):
                words, tags = zip(*(pair.split("/") for pair in line.split()), strict=True)
                yield Sentence(number, list(words), *detokenise(words), {"pos": tags})

    monkeypatch.setitem(FORMATS, "slashed", Slashed)
    FORMATS["text"] = FORMATS.pop("text")  # it is tried last
    for options in ({}, {"format": "brown"}):
        dataset = ingest("we/PRP ran/VBD\n", **options)
        assert rows(dataset, "SELECT word, pos FROM tokens") == [("we", "PRP"), ("ran", "VBD")]


def test_strays_and_mixed_formats(tmp_path):
    folder = tmp_path / "bank"
    folder.mkdir()
    strays = {"raw.txt": "Zoë left", "info.json": '{"n": 1}', "n.csv": "a,b\n1,2", "x.png": "\0"}
    for name, text in {"a.conllu": SAMPLES["conllu"], "README": "Hi", **strays}.items():
        (folder / name).write_text(text)
    with pytest.warns(ActstoreWarning, match=r"conllu: info.json, n.csv, raw.txt, x.png\.$"):
        assert Corpus(folder).size == 2
    (folder / "b.mrg").write_text("(S (NN a))")
    for given in (folder, [folder / "a.conllu", folder / "b.mrg"]):
        with pytest.raises(ActstoreError, match=r"mixes formats: conllu .* brackets .*b\.mrg"):
            Corpus(given)
    with pytest.warns(ActstoreWarning, match="Left out"):
        assert Corpus(folder, format="brackets").size == 1


@pytest.mark.parametrize(
    ("sentence", "view"),
    [
        (lambda n: conllu(f"# newdoc\n1 w{n} 2\n2 b 0\n" + "3 c 1\n" * (n % 3 > 0)), "words"),
        (lambda n: f"(S (NP (NN w{n})) (VB b){' (NP (NN c))' * (n % 3 > 0)})", "tag+w"),
    ],
    ids=["conllu", "brackets"],
)
def test_where_is_as_if_the_rest_were_not_there(ingest, monkeypatch, sentence, view):
    def contents(dataset):
        queries = ["FROM tokens", "SELECT * EXCLUDE line FROM sentences", "FROM spans"]
        return [rows(dataset, query) for query in queries]

    kept = [n for n in range(12) if n % 3 and not 2 < n < 6]
    expected = contents(ingest("\n".join(map(sentence, kept)), view=view))
    monkeypatch.setattr(corpus, "BLOCK_WORDS", 8)
    where = "length > (SELECT min(length) FROM sentences) AND sentence_id NOT BETWEEN 3 AND 5"
    assert contents(ingest("\n".join(map(sentence, range(12))), view=view, where=where)) == expected


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("lenght > 1", "columns sentence_id, .* n, length"),
        ("n > 5", "keeps none of the 2"),
        ("true; SELECT 1", "one SQL expression"),
        ("EXISTS (FROM read_text('corpus'))", "disabled"),
    ],
)
def test_a_bad_where(ingest, tmp_path, monkeypatch, where, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ActstoreError, match=message):
        ingest(SAMPLES["csv"], where=where)
    assert not Path("s").exists()


def test_renumbering_to_several_rows_a_word(tmp_path):
    (tmp_path / "c").write_text(SAMPLES["conllu"])
    (block,) = Corpus(tmp_path / "c").blocks(WORDS)
    indices = map(np.array, ([0, 1, 1, -1, 2], [0, 1, 4], [0, 2, 4]))
    tokens, sentences, _ = block.renumber(
        *indices, first_token=10, members=np.array([0, 0, 0, 1, 1])
    )
    assert tokens.select(["token_id", "sentence_id", "position", "word", "head"]).to_pydict() == {
        "token_id": [10, 11, 12, 13, 14],
        "sentence_id": [0, 0, 0, 1, 1],
        "position": [0, 1, 2, 0, 1],
        "word": ["Zoë", "left", "left", None, "we"],
        "head": [12, None, None, None, None],
    }
    assert sentences["first_token"].to_pylist() == [10, 13]
    assert sentences["last_token"].to_pylist() == [12, 14]


def test_training_on_any_corpus(tmp_path):
    (tmp_path / "a.scm").write_text("\n".join(f"(f (g {n}))" for n in range(30)))
    options = {"view": "paren+w", "where": "sentence_id < 10", "steps": 1, "units": 2}
    model = actstore.train(tmp_path / "a.scm", tmp_path / "m", **options)
    chosen = actstore.from_corpus(tmp_path / "a.scm", tmp_path / "s", where=options["where"])
    (learnt,) = column(chosen, "count(*)", "sentences WHERE split = 'train'")
    assert json.loads((model / "config.json").read_text())["training"]["sentences"] == learnt
