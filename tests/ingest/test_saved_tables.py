"""Tables as R, pandas and spreadsheets save them."""

import datetime
import io
import json
import unicodedata
import zipfile

import openpyxl
import pytest

from actstore import ActstoreError, ActstoreWarning
from actstore.ingest.corpus.files import text_file, workbook
from actstore.ingest.corpus.files.user_tables import read_table
from helpers.corpora import column, ingester, rows


@pytest.fixture
def ingest(tmp_path):
    return ingester(tmp_path, "corpus.tsv")


def xlsx(*sheets):
    book = openpyxl.Workbook()  # its first sheet stays empty
    for number, values in enumerate(sheets):
        sheet = book.create_sheet(f"s{number}")
        for row in values:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


R_TABLE = '"word" "rt"\n"1" "\\"Come" 1\n"2" "here,\\"" NA\n"3" "NA" 3\n'


@pytest.mark.parametrize(
    "content",
    [
        'word\trt\n"""Come"\t1\n"here,"""\t\nNA\t3\n',
        'word\trt\n"Come\t1\nhere,"\tNA\nNA\t3\n',
        R_TABLE,
        R_TABLE.replace(" ", "\t"),
        '"","word","rt"\n"1","""Come",1\n"2","here,""",NA\n"3","NA",3\n',
    ],
    ids=["pandas", "bare", "write.table", "write.table with tabs", "write.csv"],
)
def test_quotes_and_row_names(ingest, content):
    dataset = ingest(content, word="word")
    assert rows(dataset, "SELECT word, rt FROM tokens") == [
        ('"Come', 1),
        ('here,"', None),
        ("NA", 3),
    ]


@pytest.mark.parametrize("name", ["zone", "rt"])
def test_quoted_words_need_no_option(ingest, name):
    dataset = ingest(f'word\t{name}\n"""Come"\t1\n"here,"""\t2\nTove\t3\n.\t4\n')
    assert column(dataset, "word") == ['"Come', 'here,"', "Tove", "."]


@pytest.mark.parametrize(
    ("other", "cell", "text"),
    [
        ("It is .", '" Good night . "', '" Good night . "'),
        ("It is .", '"Yes, it is"', "Yes, it is"),  # Excel quotes a comma
        ('"It is"', '"Good night"', "Good night"),
        ("Yes", '"Good night"', "Good night"),
    ],
)
def test_quotes_that_no_program_would_write_are_text(ingest, other, cell, text):
    assert column(ingest(f"label\ttext\na\t{other}\nb\t{cell}\n"), "text", "sentences")[1] == text


def test_blank_cells_in_the_header(ingest):
    content = "item,sentence,,answer,,\n1,It left.,Who?,it,check,\n2,It ran.,How?,so,,\n"
    found = rows(ingest(content, "a.csv"), "SELECT text, column3, column5 FROM sentences")
    assert found == [("It left.", "Who?", "check"), ("It ran.", "How?", None)]
    dataset = ingest(content, "a.csv", columns="item,sentence,q,answer,_,_")
    found = rows(dataset, "SELECT * FROM sentences")
    assert [row[-3:] for row in found] == [(1, "Who?", "it"), (2, "How?", "so")]
    with pytest.raises(ActstoreError, match="Remove any title"):
        ingest("My stimuli,,\nitem,sentence,n\n1,It left.,2\n", "a.csv")
    with pytest.raises(ActstoreError, match="--columns"):
        ingest("a1\t1\t\tThe wug slept.\na1\t0\t*\tWug the slept.\n")


def test_short_names_of_splits(ingest):
    dataset = ingest("split\ttext\ntr\ta b\nva\tc d\nte\te f\n")
    assert column(dataset, "split", "sentences") == ["train", "dev", "test"]


@pytest.mark.parametrize("content", ["item,sentence\n1,\n2,\n", '{"sentence": null, "n": 1}'])
def test_an_empty_column_of_texts(ingest, content):
    with pytest.raises(ActstoreError, match="the column 'sentence' is empty"):
        ingest(content, "a")


def test_a_workbook(ingest, tmp_path):
    day = datetime.datetime(2024, 3, 1)
    values = [["sentence", "n", "day"], [], ['Say "a,\tb"\nnow', 1.5, day], [True], ["007", 2]]
    dataset = ingest(xlsx(values), "a.xlsx")
    assert rows(dataset, "SELECT text, n, day FROM sentences") == [
        (values[2][0], 1.5, "2024-03-01"),
        ("TRUE", None, None),
        ("007", 2, None),
    ]
    (path := tmp_path / "b.xlsx").write_bytes(
        xlsx([["word", "f"], ["007", 3], ["a", 1], ["b", 1]], [["x"]])
    )
    with pytest.warns(ActstoreWarning, match="Only the sheet 's0'"):
        dataset.annotate(table=path)
    assert column(dataset, "f")[-2:] == [None, 3]


def test_a_word_that_became_a_date_is_noticed(ingest):
    day = datetime.datetime(2024, 3, 4)
    with pytest.warns(ActstoreWarning, match="cell B4 holds a date.*'2024-03-04'"):
        ingest(xlsx([["day", "w"], [day, "a"], [day, 12], [day, day]]), "a.xlsx", word="w")


def rezipped(content, change):
    with (
        zipfile.ZipFile(io.BytesIO(content)) as old,
        zipfile.ZipFile(file := io.BytesIO(), "w") as new,
    ):
        for name in old.namelist():
            part = old.read(name)
            new.writestr(name, change(part) if name.endswith("sheet2.xml") else part)
    return file.getvalue()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda xml: xml + b" " * 100_000, "unpacks to over"),
        (lambda xml: xml.replace(b'<row r="2"', b'<row r="2000000000"'), "unpacks to over"),
        (lambda xml: b'<!DOCTYPE a [<!ENTITY b "c">]>' + xml, "Cannot read the workbook"),
        (lambda xml: xml[:-30], "Cannot read the workbook"),
    ],
    ids=["bytes", "rows", "entities", "cut off"],
)
def test_a_bad_workbook_is_refused(tmp_path, monkeypatch, change, message):
    monkeypatch.setattr(workbook, "MAX_BYTES", 100_000)
    monkeypatch.setattr(workbook, "MAX_ROWS", 100)
    (tmp_path / "a.xlsx").write_bytes(rezipped(xlsx([["a"], [1]]), change))
    with pytest.raises(ActstoreError, match=message):
        read_table(tmp_path / "a.xlsx")


def test_an_old_workbook_is_named(ingest):
    with pytest.raises(ActstoreError, match=r"save it as \.xlsx or CSV"):
        ingest(b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(100), "a.xls")


@pytest.mark.parametrize(("stored", "given"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_keys_match_in_any_normal_form(ingest, stored, given):
    ours, theirs = (unicodedata.normalize(form, "café") for form in (stored, given))
    dataset = ingest(f"A {ours} shut", "a.txt")
    dataset.annotate(table={"word": [theirs, "shut"], "f": [1, 2]})
    dataset.annotate(table={"token_id": [1], "word": [theirs], "checked": [3]})
    dataset.annotate(table={"word": [theirs, ours], "both": [4, 5]})
    assert rows(dataset, 'SELECT word, f, checked, "both" FROM tokens')[1] == (ours, 1, 3, 5)


@pytest.mark.parametrize("indent", [None, 1])
def test_a_json_array_has_one_limit_on_any_number_of_lines(ingest, monkeypatch, indent):
    monkeypatch.setattr(text_file, "CHUNK_BYTES", 64)
    monkeypatch.setattr(text_file, "MAX_LINE", 100)
    texts = [f"wug {n}" for n in range(50)]
    content = json.dumps([{"text": text} for text in texts], indent=indent)
    assert column(ingest(content, "a.json"), "text", "sentences") == texts
    monkeypatch.setattr(text_file, "MAX_WHOLE", 500)
    with pytest.raises(ActstoreError, match="over 500 characters"):
        ingest(content, "a.json")
