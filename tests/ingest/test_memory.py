"""Corpora that are tables and iterables in memory, against the same records in a file."""

import dataclasses
import datetime
import json
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pytest

import actstore
from actstore import ActstoreError, ActstoreWarning
from actstore.ingest.corpus.files import memory
from helpers.corpora import column, rows

RECORDS = [
    {"text": "  Two\r\nlines,\ttabbed. \n", "label": 1, "meta": {"year": 1999}, "score": 0.5},
    {"text": "A no-break\u00a0space here", "label": 0, "meta": {"year": 2001}, "score": None},
    {"text": "The answer is ", "label": 1, "meta": {"year": 2003}, "score": 2.0},
]
TEXTS = [record["text"] for record in RECORDS]


class HubDataset:
    """What is used of a Hugging Face dataset: its rows, and the schema of its features."""

    column_names = ("text", "label")

    def __init__(self, records, classes=None):
        info = {"info": {"features": {"label": {"names": classes}}}}
        self.arrow_schema = pa.schema({"label": pa.int64()}, {"huggingface": json.dumps(info)})
        self._records = records

    @property
    def features(self):
        return self

    def __iter__(self):
        return iter(self._records)


@pytest.fixture
def ingest(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(memory, "ROWS_AT_ONCE", 2)
    return lambda data, **options: actstore.from_corpus(data, "s", overwrite=True, **options)


def tables(dataset):
    return [
        rows(dataset, f"SELECT * {part}")
        for part in ("FROM tokens", "EXCLUDE source FROM sentences")
    ]


def test_each_kind_of_table_reads_like_a_file(ingest, tmp_path):
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, RECORDS)))
    expected, table = tables(ingest("a.jsonl")), pa.Table.from_pylist(RECORDS)
    frame = pd.DataFrame(RECORDS, index=[7, 3, 5])
    for data in (
        (record for record in RECORDS),
        frame,
        frame.astype({"score": "Float64", "text": "category"}),
        frame.set_index("text"),
        table,
        table.to_reader(2),
        pyarrow.dataset.dataset(table),
        {name: frame[name].to_numpy() for name in frame},
        HubDataset(RECORDS),
        HubDataset(table.to_batches(1)),  # as with_format gives them
        iter([frame[:2], frame[2:]]),
    ):
        dataset = ingest(data)
        assert tables(dataset) == expected, type(data)
    assert column(dataset, "text", "sentences") == TEXTS
    assert column(dataset, "meta_year", "sentences") == [1999, 2001, 2003]


def test_texts_are_kept_as_written(ingest):
    for texts in (TEXTS, iter(TEXTS), pd.Series(TEXTS), np.array(TEXTS), pa.chunked_array([TEXTS])):
        assert column(ingest(texts), "text", "sentences") == TEXTS


def test_columns_have_their_roles(ingest):
    frame = pd.DataFrame({"w": ["b.", "A", "C"], "item": [1, 1, 2], "zone": [2, 1, 1]})
    dataset = ingest(frame, word="w", sentence="item", order="zone")
    assert rows(dataset, "SELECT text, item FROM sentences") == [("A b.", 1), ("C", 2)]
    pairs = ingest([{"good": "It is.", "bad": "It are."}], field=["good", "bad"])
    assert column(pairs, "field", "sentences") == ["good", "bad"]


def test_a_dict_of_datasets_gives_splits_and_class_names(ingest):
    classes = ["neg", "pos"]
    parts = {
        "train": HubDataset(RECORDS[:2], classes),
        "validation": HubDataset(RECORDS[2:], classes),
    }
    assert rows(ingest(parts), "SELECT split, source, label FROM sentences") == [
        ("train", "train", "pos"),
        ("train", "train", "neg"),
        ("dev", "validation", "pos"),
    ]


def test_values_of_other_types_become_plain(ingest):
    record = dataclasses.make_dataclass("Record", ["text", "n", "when", "gone", "tags"])
    noon = datetime.datetime(2020, 1, 2, 12)
    data = [
        record("It is so.", np.int8(3), pd.Timestamp(noon), pd.NaT, {"b"}),
        record(np.str_("Is it so?"), 4, np.datetime64(noon, "ns"), pd.NA, ("c",)),
    ]
    found = rows(ingest(data), 'SELECT n, "when", gone, tags FROM sentences')
    assert found == [(3, noon, None, ["b"]), (4, noon, None, ["c"])]


def test_a_list_holds_paths_or_texts(ingest, tmp_path):
    for name in ("a.txt", "my notes"):
        (tmp_path / name).write_text("From a file.\n")
    for paths in (["a.txt", "my notes"], iter(["a.txt", "my notes"]), tmp_path.glob("[am]*")):
        assert column(ingest(paths), "text", "sentences") == ["From a file."] * 2
    for unclear in (["a.txt", "It is."], ["typo.txt"], ["no folder/b.conllu"], ["treebank"]):
        with pytest.raises(ActstoreError, match=r'does not exist.*\{"text": texts\}'):
            ingest(unclear)
    for texts in (["It is.", "."], ["Yes.", "See a.txt"], ["It is " * 1000, "a\0b c"]):
        assert column(ingest(texts), "text", "sentences") == texts
    assert column(ingest({"text": ["a.txt"]}), "text", "sentences") == ["a.txt"]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([("It is.", "true")], {}, "memory:1: .* no dict with named fields"),
        (["It is.", 3], {}, "memory:2: 3 is no text"),
        (["It is.", "It \ud800"], {}, "memory:2: .*surrogate"),
        ([{"text": "It is.", "image": object()}], {}, "holds a object"),
        ({"text": ["It is."], "label": [1, 2]}, {}, "'text' has 1, 'label' has 2"),
        ({"text": "It is."}, {}, "single record in a list"),
        (pd.DataFrame({"prompt": ["It is."]}), {}, "no field 'text'.*prompt"),
        (pd.DataFrame({"text": []}), {}, "has no rows"),
        (iter(()), {}, "read only once"),
        (3, {}, "Give paths, a table"),
        (TEXTS, {"format": "csv"}, "format= is for files"),
    ],
)
def test_bad_data_is_refused(ingest, data, options, message):
    with pytest.raises(ActstoreError, match=message):
        ingest(data, **options)


def test_a_missing_text_is_left_out_with_a_warning(ingest):
    with pytest.warns(ActstoreWarning, match="memory:2: a record has no words"):
        assert column(ingest(["It is.", None, "It was."]), "line", "sentences") == [1, 3]


def test_the_same_data_resumes_and_other_data_is_noticed(tmp_path):
    actstore.from_corpus(iter(RECORDS), tmp_path / "s")
    assert len(actstore.from_corpus(pd.DataFrame(RECORDS), tmp_path / "s")) == 5 + 4 + 3
    for change in ({"label": 0}, {"text": "The answer is"}):
        with pytest.raises(ActstoreError, match="another corpus"):
            actstore.from_corpus([*RECORDS[:2], RECORDS[2] | change], tmp_path / "s")


def test_a_generator_is_not_held_in_memory():
    tracemalloc.start()
    _, (file,) = memory.paths_or_records(f"Text {n} " + "x" * 1000 for n in range(10_000))
    count, peak = sum(1 for _ in file.records()), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 10_000 and peak < 3_000_000
