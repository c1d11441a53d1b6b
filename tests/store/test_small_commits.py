"""Many commits: the two files of a shard take turns, and the parts of a table are merged."""

import fcntl
import os

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import actstore
from actstore import ActstoreError
from actstore.common.files import is_unshared
from actstore.store.io import locate
from actstore.store.layers.dense.writer import ShardWriter
from actstore.store.reader import Store
from actstore.store.tables import part
from actstore.store.tables.table import TableRange
from helpers import tiles
from helpers.faults import assert_tidy, assert_zarr_agrees, before_each, contents
from helpers.stores import flip

VALUES = np.random.default_rng(0).normal(size=(70, 5)).astype(np.float32)
SHARD = "layers.zarr/h/c/0/0"


@pytest.fixture
def root(tmp_path, monkeypatch):
    tiles.change(monkeypatch, tile_rows_per_shard=8)  # of 64 rows
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    return tmp_path / "s"


def commit(writer, *ends):
    for end in ends:
        writer.append({"n": range(writer.rows, end)}, {"h": VALUES[writer.rows : end]})
        writer.commit()


@pytest.mark.parametrize("has_leases", [True, False])
def test_every_commit_is_whole_and_the_shards_equal_those_of_one_commit(
    root, monkeypatch, has_leases
):
    if not has_leases:
        monkeypatch.delattr(fcntl, "F_SETLEASE", raising=False)
    with actstore.create(root) as writer:
        for end in (1, 2, 3, 8, 9, 16, 24, 25, 43, 44, 65, 66, 67, 70):
            commit(writer, end)
            assert contents(root)["h"] == VALUES[:end].tobytes()
    assert_tidy(root)
    assert_zarr_agrees(root)
    with actstore.create(once := root.with_name("once")) as writer:
        commit(writer, 70)
    for shard in (SHARD, "layers.zarr/h/c/1/0"):  # but for the layer's id
        assert (root / shard).read_bytes()[24:] == (once / shard).read_bytes()[24:]


def test_each_row_is_written_at_most_twice(root):
    (probe := root.with_name("probe")).touch()
    if not is_unshared(probe):
        pytest.skip("This system has no leases.")
    rows = []
    with (
        before_each([(ShardWriter, "write")], lambda _, given: rows.append(given[1].rows)),
        actstore.create(root) as writer,
    ):
        commit(writer, *range(2, 41, 2))
    assert 40 <= sum(rows) <= 80


def test_a_file_that_is_mapped_or_linked_never_changes(root):
    with actstore.create(root) as writer:
        commit(writer, 1, 2, 3)
        tile = next(Store(root).layer("h").tiles(np.array([0]), 0))
        seen = tile.copy()
        commit(writer, 4)
        (snapshot := root.with_name("snapshot")).hardlink_to(root / SHARD)
        saved = snapshot.read_bytes()
        commit(writer, 5, 6, 7, 8, 9)
    np.testing.assert_array_equal(tile, seen)
    assert snapshot.read_bytes() == saved
    assert contents(root)["h"] == VALUES[:9].tobytes()


def count(writer, stop, step=1):
    for start in range(writer.rows, stop, step):
        writer.append({"n": range(start, start + step)})
        writer.commit()


def part_rows(root):
    return [each.rows for each in Store(root).manifest.tables["tokens"]]


def test_the_bytes_of_a_commit_do_not_grow_with_those_before(root):
    """Without merging, the last third of these commits writes 3.6 times as much as the first."""
    written, totals = [], []
    with (
        before_each([(os, "replace")], lambda _, given: written.append(os.lstat(given[0]).st_size)),
        actstore.create(root) as writer,
    ):
        for stop in (40, 80, 120):
            count(writer, stop)
            totals.append(sum(written))
    assert totals[2] - totals[1] < 1.25 * totals[0]
    assert len(part_rows(root)) < 12 and max(part_rows(root)) <= 50  # a row group
    assert_tidy(root)
    plain = duckdb.sql(f"SELECT token_id, n FROM '{root}/tables/tokens/*.parquet'").fetchall()
    assert plain == [(n, n) for n in range(120)]


def test_all_tables_are_merged_by_separate_appends_and_keep_their_types(root, monkeypatch):
    tiles.change(monkeypatch, fewest_merged_parts=2)
    rows = [{"sentence_id": n, "tags": ["a"] * (n + 1), "b": n > 1} for n in range(4)]
    for row in rows:
        n, tokens = row["sentence_id"], {name: [value] for name, value in row.items()}
        with actstore.create(root, append=True) as writer:
            added = {"added": [n / 2]} if n else {}
            writer.append(tokens | added, sentences={"sentence_id": [n], "text": [f"s{n}"]})
        if not n:
            actstore.open(root).annotate({"added": [0.0]}, progress=False)
    assert [len(parts) for _, parts in Store(root).manifest.table_parts] == [1, 1, 1]
    query = "SELECT sentence_id, tags, b, added, text FROM tokens ORDER BY token_id"
    expected = [row | {"added": n / 2, "text": f"s{n}"} for n, row in enumerate(rows)]
    assert actstore.open(root).sql(query).to_arrow().to_pylist() == expected
    assert actstore.verify(root, progress=False)
    assert_tidy(root)


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_reader_keeps_its_commit_when_its_parts_are_merged(root, monkeypatch, web, is_remote):
    tiles.change(monkeypatch, fewest_merged_parts=2)
    with actstore.create(root) as writer:
        count(writer, 14, 2)
        assert part_rows(root) == [8, 4, 2]
        idle, busy = (Store(locate(f"{web.url}/s" if is_remote else root)) for _ in range(2))
        batches = busy.batches("tokens", ["n"])
        first = next(batches)
        count(writer, 32, 2)
    assert part_rows(root) == [32]
    assert [n for batch in (first, *batches) for n in batch[0].to_pylist()] == [*range(14)]
    table = idle.table("tokens")
    assert table.read(["token_id"], pc.field("n") > 6)[0].to_pylist() == [*range(7, 14)]
    assert TableRange(table, range(5, 99)).read(["n"])[0].to_pylist() == [*range(5, 14)]


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_reader_keeps_its_commit_when_columns_get_a_type(root, monkeypatch, web, is_remote):
    """Each batch types one more. The first has two row groups, and the small ones are merged."""
    tiles.change(monkeypatch, fewest_merged_parts=2)
    batches = [(60, None, None), (2, None, []), (2, 1.5, [None]), (2, None, ["x"]), (2, None, None)]
    rows, readers = [], []
    with actstore.create(root) as writer:
        for size, a, b in batches:
            new = [{"n": len(rows) + n, "a": a, "b": b, "c": None} for n in range(size)]
            seconds = pa.array([0] * size, pa.timestamp("s"))  # which Parquet gives another type
            writer.append(pa.Table.from_pylist(new).append_column("t", seconds))
            writer.commit()
            rows += new
            idle, busy = (Store(locate(f"{web.url}/s" if is_remote else root)) for _ in range(2))
            begun = busy.batches("tokens", [*"nabc"])
            readers.append((idle, busy.schema("tokens"), next(begun), begun, list(rows)))
    assert part_rows(root) == [60, 8] and Store(root).schema("tokens").field("c").type == "string"
    assert_tidy(root)
    for idle, schema, first, others, expected in readers:
        assert pa.Table.from_batches([first, *others]).to_pylist() == expected
        assert idle.schema("tokens") == schema
        later = TableRange(idle.table("tokens"), range(45, 99))
        assert later.read([*"nabc"]).to_pylist() == expected[45:]


def test_a_part_may_be_merged_in_the_middle_of_a_read(root, monkeypatch):
    tiles.change(monkeypatch, fewest_merged_parts=2)
    with actstore.create(root) as writer:
        count(writer, 3, 3)
        table = Store(root).table("tokens")
        with before_each([(part, "check_chunk")], lambda *_: count(writer, 6, 3)):
            assert table.read(["n"])[0].to_pylist() == [0, 1, 2]
    assert part_rows(root) == [6]


def test_the_rows_of_another_store_never_pass_for_merged_ones(root, monkeypatch):
    tiles.change(monkeypatch, fewest_merged_parts=2)
    with actstore.create(root) as writer:
        writer.append({"n": [7]})
    reader = Store(root)
    with actstore.create(root, overwrite=True) as writer:
        count(writer, 2)
    assert part_rows(root) == [2]
    with pytest.raises(ActstoreError, match="is missing"):
        reader.table("tokens").read(["n"])


def test_a_damaged_part_gets_no_new_checksum(root):
    with actstore.create(root) as writer:
        count(writer, 7)
    writer = actstore.create(root, append=True)
    flip(root / "tables/tokens/000003.parquet", 30)
    with pytest.raises(ActstoreError, match="fails its checksum"):
        count(writer, 8)
    assert part_rows(root) == [1] * 7


def test_nor_does_one_whose_column_gets_a_type(root):
    writer, path = actstore.create(root), root / "tables/tokens/000000.parquet"
    writer.append({"word": ["kitten"], "a": [None]})
    writer.commit()
    path.write_bytes(path.read_bytes().replace(b"kitten", b"mitten"))
    with pytest.raises(ActstoreError, match="fails its checksum"):
        writer.append({"word": ["dog"], "a": [1]})
