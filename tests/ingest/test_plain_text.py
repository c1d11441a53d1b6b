"""Tokenised text, wrapped prose, files of labels, and formats that are not read."""

import json
import textwrap

import pytest

import actstore
from actstore import ActstoreError, ActstoreWarning
from actstore._cli import main
from helpers.corpora import column, ingester, rows, written

TOKENISED = "We met wugs , daxes etc. 'neath the 1\u00a01/2 ."
SENTENCES = [
    "The wug had been walking along the river with Dr. J. Blick for most of the morning when it "
    "noticed that the dax was no longer behind it.",
    'It called "Dax!" twice, e.g. Sundays, and sat down on a well-worn stone to wait until '
    "somebody came by with news of its friend.",
    '"Nobody came?"',
    "By noon the wug had eaten both of the 2.5 blickets that it had meant to share, and it was "
    "beginning to feel that the whole outing had been a mistake",
]
CHAT = "@UTF8\n@Begin\n@Languages:\teng\n*CHI:\tmore wug .\n%mor:\tqn|more n|wug .\n@End\n"


@pytest.fixture
def ingest(tmp_path):
    return ingester(tmp_path, "corpus.txt")


def wrapped(width):
    paragraphs = (" ".join(SENTENCES[:2]), " ".join(SENTENCES[2:]))
    return "\n\n".join(textwrap.fill(text, width) for text in paragraphs) + "\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", TOKENISED),
        ("a.jsonl", json.dumps({"text": TOKENISED})),
        ("a.tsv", f"text\tlabel\n{TOKENISED}\t1\n"),
    ],
)
def test_tokenised_text_is_cut_at_spaces_only(ingest, name, content):
    dataset = ingest(content, name, pretokenized=True)
    assert column(dataset, "word") == written(dataset) == TOKENISED.split(" ")
    assert dataset.info()["provenance"]["corpus"]["pretokenized"] is True
    assert "pretokenized" not in ingest(content, name).info()["provenance"]["corpus"]


@pytest.mark.parametrize("width", [40, 64, 72, 100])
def test_wrapped_prose(ingest, width):
    with pytest.warns(ActstoreWarning, match="wrapped prose.*--paragraphs"):
        ingest(wrapped(width))
    lines = wrapped(width).split("\n")
    assert column(ingest(wrapped(width), format="text"), "text", "sentences") == [
        line for line in lines if line
    ]
    found = rows(ingest(wrapped(width), paragraphs=True), "SELECT text, paragraph FROM sentences")
    assert found == list(zip(SENTENCES, [0, 0, 1, 1], strict=True))


def test_sentences_in_paragraphs_know_their_lines(ingest):
    dataset = ingest(
        "\nA well-\nworn path. It\nends.\nSo.\n\n\n我喜\n欢你。好。", format="text", paragraphs=True
    )
    assert rows(dataset, "SELECT line, text FROM sentences") == [
        (2, "A well-worn path."),
        (3, "It ends."),
        (5, "So."),
        (8, "我喜欢你。"),
        (9, "好。"),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "The DT\nwug NN\nslept VBD\n. .\nIt PRP\n",
        "1.1 The\n1.2 wug\n1.3 slept\n1.4 .\n",
        "The DT (S(NP* (A0*\nwug NN *) *)\nnaps VBZ *) (V*)\n\nGood JJ (NP*\nnight NN *)\n",
    ],
)
def test_text_that_looks_like_columns(ingest, text):
    with pytest.warns(ActstoreWarning, match="--format columns"):
        ingest(text)


@pytest.mark.parametrize(
    "lines",
    [
        SENTENCES,
        [sentence.lower().rstrip(".") for sentence in SENTENCES],
        [sentence.lower().replace(".", " .") for sentence in SENTENCES],
        [f"The capital of the country called {name} is" for name in ("Ab", "Cd", "Ef", "Gh")],
        [f"Tove has {count} wugs" for count in range(5)],
        [f"{a} + 2 = {a + 2}" for a in range(5)],
        ["See where the wugs live now.", *(f"https://example.org/wugs/page{n}" for n in range(4))],
        ["I ran", "I sat", "I slept", "I woke"],
    ],
)
def test_ordinary_lines_give_no_warning(ingest, lines):
    assert column(ingest("\n".join(lines)), "text", "sentences") == lines


def test_a_file_of_labels(tmp_path):
    text, tags, store = tmp_path / "a.txt", tmp_path / "tags", str(tmp_path / "s")
    text.write_text("Wugs etc. nap\n\nSo .\n")
    tags.write_text("N NA V\n\nADV\t.\n")
    (tmp_path / "depths").write_text("1 2 10\n0 NA")
    assert main(["ingest", str(text), "--out", store, "--pretokenized"]) == 0
    assert main(["annotate", store, "--labels", f"tag={tags}"]) == 0
    dataset = actstore.open(store).annotate(labels={"level": tmp_path / "depths"})
    assert column(dataset, "tag") == ["N", "NA", "V", "ADV", "."]
    assert column(dataset, "level") == [1, 2, 10, 0, None]


def test_labels_that_do_not_fit(ingest, tmp_path):
    dataset, tags = ingest("Wugs etc. nap\nSo .\n"), tmp_path / "tags"
    for text, count in [("A B C\n", 1), ("A B C D\nE F\nG\n", 3)]:
        tags.write_text(text)
        with pytest.raises(ActstoreError, match=f"{count} lines of labels.* 2 sentences"):
            dataset.annotate(labels={"tag": tags}, skip_bad=True)
    tags.write_text("A B C\nD E\n")
    with pytest.raises(ActstoreError, match=r"(?s)line 1 has 3 labels.* 4 words.*--pretokenized"):
        dataset.annotate(labels={"tag": tags})
    with pytest.raises(ActstoreError, match="NAME=FILE"):
        dataset.annotate(labels=tags)
    with pytest.warns(ActstoreWarning, match="line 1 has 3 labels"):
        dataset.annotate(labels={"tag": tags}, skip_bad=True)
    assert column(dataset, "tag") == [None] * 4 + ["D", "E"]


def test_labels_skip_the_brackets_of_a_view(ingest, tmp_path):
    (tmp_path / "tags").write_text("A B\n")
    dataset = ingest("(S (X a) (X b))", view="paren+w").annotate(labels={"tag": tmp_path / "tags"})
    assert column(dataset, "tag") == [None, None, "A", None, None, "B", None, None]


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("a.cha", CHAT, "CHAT"),
        ("a.txt", CHAT.replace("@UTF8\n", "").encode("utf-16"), "CHAT"),
        ("a.TextGrid", 'File type = "ooTextFile"\nObject class = "TextGrid"\n', "TextGrid"),
        ("a.eaf", '<?xml version="1.0"?>\n<ANNOTATION_DOCUMENT>\n<TIER/>\n', "ELAN XML"),
        ("a.xml", "<TEI>\n<s>\n<w>Wugs</w>\n<w>nap</w>\n</s>\n</TEI>\n", "TEI XML"),
        ("a.xml", '<corpus>\n<s id="1">\n<t word="Wugs"/>\n</s>\n</corpus>\n', "XML"),
        ("a.srt", "1\n00:00:01,000 --> 00:00:02,000\nWugs nap.\n", "subtitles"),
        ("a.pdf", b"%PDF-1.7\n%\xe2\xe3\xcf\xd3\n\0", "PDF"),
        ("a.docx", b"PK\x03\x04\x14\0\0\0\xff\xfe", "Word document"),
    ],
)
def test_formats_that_are_not_read_are_named(tmp_path, name, content, kind):
    (folder := tmp_path / "corpus").mkdir()
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    for path in (folder, folder / name):
        with pytest.raises(ActstoreError, match=f"{kind}.* not supported") as caught:
            actstore.from_corpus(path, tmp_path / "s")
        assert "encoding" not in str(caught.value) and "title" not in str(caught.value).split()


def test_what_only_resembles_them_is_read(ingest):
    vertical = '<?xml version="1.0"?>\n<text>\n<s>\nWugs\tNNS\nnap\tVBP\n</s>\n</text>\n'
    assert column(ingest(vertical, "a.xml"), "word") == ["Wugs", "nap"]
    assert len(column(ingest(CHAT, format="text"), "text", "sentences")) == 6
    assert column(ingest("@Begin here now\n"), "word") == ["@Begin", "here", "now"]
