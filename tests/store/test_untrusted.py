"""Stores made to do harm are refused, and the message is harmless too."""

import json
import os

import crc32c
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import actstore
from actstore import ActstoreError
from actstore.store.format import validation
from actstore.store.format.layout import ALIGNMENT, CHECKSUM
from actstore.store.reader import Store
from actstore.store.tables import parquet
from helpers.stores import write

PART = "tables/tokens/000000.parquet"
FILES = ["manifest.json", "layers.zarr/x/c/1/0", PART]
QUERY = "SELECT *, x[0] FROM tokens"
IDS = np.arange(60)


@pytest.fixture
def root(tmp_path):
    return write(tmp_path / "s")


def edit(root, change):
    manifest = json.loads((root / "manifest.json").read_text())
    change(manifest)
    (root / "manifest.json").write_text(json.dumps(manifest))


def forge(root, table, **options):
    """Replace the tokens, with a checksum that fits."""
    pq.write_table(pa.table(table), root / PART, **options)
    checksum = crc32c.crc32c((root / PART).read_bytes())
    edit(root, lambda manifest: manifest["tables"]["tokens"][0].update(crc32c=checksum))


def refused(store, message):
    with pytest.raises(ActstoreError, match=message) as caught:
        actstore.open(store).sql(QUERY)
    assert str(caught.value).isprintable()


def layer(**fields):
    return lambda manifest: manifest["layers"]["x"].update(fields)


def renamed(name):
    return lambda manifest: manifest["layers"].update({name: manifest["layers"].pop("y")})


def group(folder, name):
    return lambda manifest: manifest.update(
        columns=[{"folder": folder, "names": [name], "parts": manifest["tables"]["tokens"]}]
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (layer(units=10**12), "units, and the most is"),
        (layer(tile_units=10**6), "units in a tile"),
        (layer(tile_rows=10**9), "bytes in a tile"),
        (layer(tile_rows_per_shard=10**15), "tiles in a shard"),
        (layer(units=4_000_000, tile_units=4000), "bytes instead of"),
        (layer(folder="Y"), "the folder 'y' for two things"),
        (layer(compression="pickle\x1b[2J"), "no valid manifest"),
        (renamed("X"), "the name 'X' for two things"),
        (renamed("value"), "the name 'value' for two things"),
        (renamed("A"), "whose name, 'A', is taken"),
        (renamed("y\" FROM glob('*') --"), "no valid manifest"),
        (group("tokens", "b"), "the table 'tokens' for two things"),
        (group("..", "b"), "no valid manifest"),
        (group("more", "x"), "the name 'x' for two things"),
        (lambda manifest: manifest.update(version=0), "never was"),
    ],
)
def test_manifests(root, change, message):
    edit(root, change)
    with pytest.raises(ActstoreError, match=message) as caught:
        actstore.open(root).sql("SELECT x[0] FROM tokens")
    assert str(caught.value).isprintable()


@pytest.mark.parametrize(
    ("inserted", "message"),
    [
        ('"rows": 59,', "occurs twice"),
        (f'"a": {"[" * 101}{"]" * 101},', "nested more than"),
        (f'"a": {"[" * 10**5}{"]" * 10**5},', "no valid manifest"),
        (" " * 10**6, "more than the 500,000 bytes"),
    ],
    ids=range(4),
)
def test_manifests_as_text(root, web, monkeypatch, inserted, message):
    monkeypatch.setattr(validation, "MAX_MANIFEST_BYTES", 500_000)
    path = root / "manifest.json"
    path.write_text("{" + inserted + path.read_text()[1:])
    refused(root, message)
    refused(f"{web.url}/s", message)


def test_an_absurd_number_of_rows(root):
    edit(root, lambda manifest: manifest.update(layers={}))
    for rows, message in [(10**18, "absurd number"), (10**9, "has 60 rows, and the manifest says")]:
        edit(root, lambda manifest, n=rows: manifest.update(rows=n))
        edit(root, lambda manifest, n=rows: manifest["tables"]["tokens"][0].update(rows=n))
        refused(root, message)


@pytest.mark.parametrize("name", [*FILES, "layers.zarr", "tables/tokens"])
def test_links_may_not_lead_out(root, tmp_path, name):
    (root / name).symlink_to((root / name).rename(tmp_path / "outside"))
    refused(root, "leads out of the store.*hf download --local-dir")
    (root / name).unlink()
    (root / name).symlink_to((tmp_path / "outside").rename(root / "inside"))
    assert len(actstore.open(root).sql(QUERY)) == 60


@pytest.mark.parametrize("name", FILES)
def test_a_pipe_is_never_opened(root, name):
    (root / name).unlink()
    os.mkfifo(root / name)
    refused(root, "is not a plain file")


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ({"token_id": IDS[:59]}, {}, "has 59 rows"),
        ({"token_id": IDS[::-1]}, {}, "not its row's number"),
        ({"token_id": IDS - 10**9}, {}, "not its row's number"),
        ({"token_id": IDS * 1.0}, {}, "does not start with the column token_id"),
        ({"token_id": IDS, "unit": IDS}, {}, "'unit', is taken"),
        ({"token_id": IDS, "b": IDS, "B": IDS}, {}, "collide"),
        ({"token_id": IDS, "b\x1b": [{"c": 1}] * 60}, {}, "which no store has"),
        ({"token_id": IDS}, {"compression": "zstd"}, "compressed in a way"),
        ({"token_id": IDS, "b": ["a", *["x" * 5000] * 59]}, {}, "absurd size in 'b'"),
        ({"token_id": IDS, "b": [None, *["x" * 5000] * 59]}, {}, "absurd size in 'b'"),
        ({"token_id": IDS, "b": [["x" * 2500] * 2] * 60}, {}, "absurd size in 'b"),
    ],
)
def test_tables(root, web, monkeypatch, table, options, message):
    monkeypatch.setattr(parquet, "MAX_CHUNK_BYTES", 100_000)
    forge(root, table, **options)
    refused(root, message)
    refused(f"{web.url}/s", message)
    assert [damage.file for damage in actstore.verify(root, progress=False).damage] == [PART]


def test_one_long_text_is_no_bomb(root, monkeypatch):
    monkeypatch.setattr(parquet, "MAX_CHUNK_BYTES", 100_000)
    forge(root, {"token_id": IDS, "b": ["x" * 5000, *["a"] * 59]})
    assert len(actstore.open(root).sql(QUERY)) == 60


def test_parts_must_agree(tmp_path):
    root = write(tmp_path / "s", np.zeros((150, 1)))
    forge(root, {"token_id": np.arange(100), "a": np.arange(100) + 0.5})
    refused(root, r"000001\.parquet has other columns")


class Spy(pa.ExtensionType):
    runs = 0

    def __init__(self):
        super().__init__(pa.int64(), "test.spy")

    def __arrow_ext_serialize__(self):
        return b""

    @classmethod
    def __arrow_ext_deserialize__(cls, storage, serialised):
        cls.runs += 1
        return cls()


def test_extension_types_are_not_run_and_notes_are_dropped(root):
    pa.register_extension_type(Spy())
    try:
        forge(root, {"token_id": IDS, "b": Spy().wrap_array(pa.array(IDS))})
        before = Spy.runs
        refused(root, "extension type")
        assert Spy.runs == before
        pq.read_schema(root / PART)
        assert Spy.runs > before
    finally:
        pa.unregister_extension_type("test.spy")
    fields = [("token_id", pa.int64()), pa.field("b", pa.int64(), metadata={"x": "y"})]
    forge(root, pa.table([IDS, IDS], schema=pa.schema(fields, {"pandas": "nonsense"})))
    schema = Store(root).table("tokens").read(["b"]).schema
    assert not schema.metadata and not schema.field("b").metadata


def test_a_tile_that_unpacks_to_too_much(root, tmp_path):
    copy = actstore.copy(root, tmp_path / "c", compress=True, progress=False)
    layout = Store(copy.path).layer("x").layout
    bomb = pa.compress(bytes(4 << 20), "zstd", asbytes=True)
    tile = bomb + CHECKSUM.pack(crc32c.crc32c(bomb))
    index = layout.index_of(ALIGNMENT + np.arange(9) * len(tile), len(tile))
    layout.path(0).write_bytes(layout.stamp(0).ljust(ALIGNMENT, b"\0") + tile * 9 + index)
    refused(copy.path, "x/c/0/0 fails its checksum")
