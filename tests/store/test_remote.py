"""Stores behind URLs, on loopback servers."""

import base64
import pickle
import shutil
import socket
import threading
import traceback

import numpy as np
import pytest

import actstore
from actstore import ActstoreError
from actstore.store.io import locate, remote
from actstore.store.io.cache import cache
from actstore.store.layers.dense import shard_file
from actstore.store.reader import Store
from helpers.planted import Planted
from helpers.servers import Reply
from helpers.stores import DAMAGE, READERS, VALUES, write

SHARD = "layers.zarr/x/c/1/0"
EVERYTHING = np.arange(60), np.arange(7)


def same_answers(remote, local):
    for read in READERS.values():
        found, expected = read(remote), read(local)
        if isinstance(found, actstore.Result):
            found, expected = found.to_arrow(), expected.to_arrow()
        assert found.equals(expected)
    np.testing.assert_array_equal(remote.to_xarray()["x"], VALUES)
    assert remote.info() == {**local.info(), "path": remote.path}


def layer_at(url, options=None):
    return Store(locate(url, options)).layer("x")


def is_tiles(request):
    return "/c/" in request.path and not request.headers["Range"].startswith("bytes=0-")


@pytest.mark.parametrize("ranges", [True, False])
def test_http(web, tmp_path, ranges):
    web.ranges = ranges
    local = actstore.open(write(tmp_path / "a b"))
    same_answers(actstore.open(f"{web.url}/a%20b/"), local)
    if not ranges:
        assert web.sent(SHARD) == (local.path / SHARD).stat().st_size
    with pytest.raises(ActstoreError, match="read-only"):
        actstore.open(f"{web.url}/a%20b").annotate({"b": "a + 1"})


def test_s3(s3, tmp_path):
    local = actstore.open(write(tmp_path / "s"))
    url = s3.upload(local.path, "s")
    same_answers(actstore.open(url, storage_options=s3.options), local)
    cache.reset()
    s3.files.rm(f"{url}/{SHARD}")
    with pytest.raises(ActstoreError, match=f"{url}/{SHARD} is missing"):
        actstore.open(url).mean("x")
    with pytest.raises(ActstoreError, match="is not a store"):
        actstore.open(f"{s3.url}/typo")


def test_the_hub(web, tmp_path, monkeypatch):
    """Like the Hub, the mock wants a token and then redirects."""
    local = actstore.open(write(tmp_path / "blobs"))
    prefix = "/datasets/me/acts/resolve/v1/run"

    def hub(request, reply):
        if not request.path.startswith(prefix):
            return reply
        if request.headers.get("Authorization") != "Bearer hf_fake":
            return Reply(401)
        return Reply(302, headers={"Location": request.path.replace(prefix, "/blobs")})

    web.fault = hub
    monkeypatch.setenv("HF_ENDPOINT", web.url)
    monkeypatch.setenv("HF_TOKEN", "hf_fake")
    url = "hf://datasets/me/acts@v1/run"
    same_answers(actstore.open(url), local)
    with pytest.raises(ActstoreError, match=r"401 .*HF_TOKEN"):
        actstore.open(url, storage_options={"token": False, "endpoint": web.url})
    with pytest.raises(ActstoreError, match="names no repository"):
        actstore.open("hf://datasets/me")


ANALYSES = [
    lambda ds: ds.correlate("a", "depth", by="split"),
    lambda ds: ds.rank("a", "depth", control="position", top=3),
    lambda ds: ds.probe("b", "depth"),
    lambda ds: ds.histogram("a", units=[1], bins=4),
    lambda ds: ds.quantisation("b", levels=[0]),
    lambda ds: ds.dead_units("a"),
    lambda ds: ds.outliers("a", k=2),
    lambda ds: ds.profile("a[0]", "depth"),
    lambda ds: ds.neighbours("a", ["cat"]),
    lambda ds: ds.nearest_tokens("a", 5, k=2),
    lambda ds: ds.top_tokens("a", units=[1], k=2),
    lambda ds: ds.trace(["a[1]"], where="token_id = 3"),
    lambda ds: ds.pca("a", 2),
    lambda ds: ds.cka("a,b"),
    lambda ds: ds.match_units("a", "b"),
]


def test_analyses(web, tmp_path, real_tiles):
    local = Planted(tmp_path / "s", rows=330).ds
    local.annotate({"twice": "2 * depth"}, progress=False)
    dataset = actstore.open(f"{web.url}/s")
    for analyse in [*ANALYSES, lambda ds: ds.mean("a", by="twice")]:
        assert analyse(dataset).to_arrow().equals(analyse(local).to_arrow())


@pytest.mark.parametrize("rows", [1000, 20_000])
def test_one_unit_costs_under_a_quarter_of_the_layer(web, tmp_path, real_tiles, rows):
    values = np.random.default_rng(0).random((rows, 768), np.float32)
    with actstore.create(tmp_path / "s") as writer:
        writer.append({"depth": np.arange(rows) % 7}, {"x": values})
    for query, expected in {
        "corr(x[300], depth)": np.corrcoef(values[:, 300], np.arange(rows) % 7)[0, 1],
        "max(x[700] * depth)": (values[:, 700] * (np.arange(rows) % 7)).max(),
    }.items():
        web.log.clear()
        found = actstore.open(f"{web.url}/s").sql(f"SELECT {query} FROM tokens").to_arrow()
        assert found[0][0].as_py() == pytest.approx(expected)
        assert values.nbytes / 6 <= web.sent() < values.nbytes / 4


def test_a_longer_shard_may_fill_the_padding(web, tmp_path, monkeypatch):
    monkeypatch.setattr(shard_file, "PADDING_WORTH_A_REQUEST", 1)
    manifest = write(tmp_path / "s") / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"rows": 60', '"rows": 50'))
    found = layer_at(f"{web.url}/s").read(np.arange(50), np.arange(7))
    np.testing.assert_array_equal(found, VALUES[:50])


def test_only_the_tables_in_use_are_downloaded(web, tmp_path, real_tiles):
    noise = np.random.default_rng(0).random(50_000)
    with actstore.create(tmp_path / "s") as writer:
        writer.append({"a": [1]}, spans={"noise": noise})
    dataset = actstore.open(f"{web.url}/s")
    assert "noise" in repr(dataset)
    dataset.sql("SELECT a FROM tokens")
    assert web.sent() < noise.nbytes / 10
    assert dataset.sql("SELECT max(noise) FROM spans").to_arrow()[0][0].as_py() == noise.max()


def test_tiles_are_fetched_once_within_the_cache(web, tmp_path, monkeypatch):
    write(tmp_path / "s")
    for size, is_fetched_again in [("1MB", False), ("2kB", True)]:
        monkeypatch.setenv("ACTSTORE_CACHE", size)
        cache.reset()
        layer_at(f"{web.url}/s").read(*EVERYTHING)
        web.log.clear()
        layer = pickle.loads(pickle.dumps(layer_at(f"{web.url}/s")))
        np.testing.assert_array_equal(layer.read(*EVERYTHING), VALUES)
        assert bool(web.sent("/c/")) == is_fetched_again


def test_tiles_are_fetched_side_by_side_and_ahead(web, tmp_path):
    write(tmp_path / "s")
    together, ahead = threading.Barrier(4, timeout=20), threading.Event()
    web.fault = lambda request, reply: (is_tiles(request) and together.wait(), reply)[1]
    assert len(list(layer_at(f"{web.url}/s").tiles(np.arange(8), 1))) == 8
    assert not together.broken

    web.fault = lambda request, reply: (SHARD in request.path and ahead.set(), reply)[1]
    layer = layer_at(f"{web.url}/s")
    for start in (0, 8, 16):
        layer.read(np.arange(start, start + 8), np.array([0]))
    assert ahead.wait(20)


FAULTS = {
    "busy": lambda reply: Reply(503, headers={"Retry-After": "0"}),
    "hangs up": lambda reply: reply._replace(cut=len(reply.body) // 2),
    "short": lambda reply: reply._replace(body=reply.body[:-1]),
    "wrong range": lambda reply: reply._replace(headers={"Content-Range": "bytes 1-9/99"}),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_retries_are_bounded(web, tmp_path, fault):
    write(tmp_path / "s")
    left = [remote.ATTEMPTS]

    def failing(request, reply):
        if is_tiles(request) and left[0]:
            left[0] -= 1
            return FAULTS[fault](reply)
        return reply

    web.fault = failing
    cell = np.array([30]), np.array([4])
    with pytest.raises(ActstoreError, match=f"Cannot read .*{SHARD}: .*5 attempts"):
        layer_at(f"{web.url}/s").elements(*cell)
    assert left == [0]
    left[0] = remote.ATTEMPTS - 1
    assert layer_at(f"{web.url}/s").elements(*cell) == VALUES[cell]


def test_a_server_that_obeys_range_only_at_first(web, tmp_path):
    write(tmp_path / "s")
    whole = Reply(200, (tmp_path / "s" / SHARD).read_bytes())
    web.fault = lambda request, reply: whole if is_tiles(request) else reply
    assert layer_at(f"{web.url}/s").elements(np.array([40]), np.array([4])) == VALUES[40, 4]


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("damage", sorted(DAMAGE.keys() - {"index"}))
def test_damage_is_an_error_until_it_is_mended(web, tmp_path, damage, ranges):
    web.ranges = ranges
    shard = write(tmp_path / "s") / SHARD
    sound = shard.read_bytes()
    DAMAGE[damage](shard)
    with pytest.raises(ActstoreError, match=f"damaged: {web.url}/s/{SHARD}"):
        layer_at(f"{web.url}/s").read(*EVERYTHING)
    shard.write_bytes(sound)
    np.testing.assert_array_equal(layer_at(f"{web.url}/s").read(*EVERYTHING), VALUES)


@pytest.mark.parametrize("damage", ["missing", "truncated", "value"])
def test_a_damaged_table(web, tmp_path, damage):
    DAMAGE[damage](write(tmp_path / "s") / "tables/tokens/000000.parquet")
    with pytest.raises(ActstoreError, match=r"^The store is damaged: .*000000\.parquet"):
        actstore.open(f"{web.url}/s").sql("SELECT sum(a) FROM tokens")


def test_a_store_replaced_mid_query_gives_no_mixed_answer(web, tmp_path):
    write(tmp_path / "s")
    old = Store(locate(f"{web.url}/s"))
    cell = np.array([0]), np.array([0])
    assert old.layer("x").elements(*cell) == 0
    old.schema("tokens")
    shutil.rmtree(tmp_path / "s")
    with actstore.create(tmp_path / "s") as writer:
        writer.append({"a": np.arange(60) + 1}, {"x": VALUES + 1})
    with pytest.raises(ActstoreError, match="another layer"):
        old.layer("x").elements(np.array([9]), np.array([0]))  # in a shard that is open already
    with pytest.raises(ActstoreError, match="fails its checksum"):
        old.table("tokens").read(["a"])
    assert layer_at(f"{web.url}/s").elements(*cell) == 1


def test_credentials_are_sent_but_never_shown(web, tmp_path):
    write(tmp_path / "s")
    password, signature, header = "s3cret-pw", "sig=s3cret-sig", "s3cret-header"
    url = f"{web.url.replace('//', f'//me:{password}@')}/s?{signature}"
    options = {"headers": {"X-Key": header}}
    dataset = actstore.open(url, storage_options=options)
    assert dataset.path == f"{web.url}/s"
    shown = [repr(dataset), repr(dataset.sql("SELECT sum(a) FROM tokens"))]
    for request, _ in web.log:
        assert base64.b64decode(request.headers["Authorization"][6:]).decode() == f"me:{password}"
        assert (request.query, request.headers["X-Key"]) == (signature, header)

    def fails(call, *arguments, **more):
        with pytest.raises(ActstoreError) as caught:
            call(*arguments, **more)
        shown.extend(traceback.format_exception(caught.value))

    for failure in (Reply(403), Reply(404), Reply(500), Reply(200, b"xx", cut=1)):
        web.fault = lambda request, reply, failure=failure: failure
        fails(dataset.mean, "x")
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        fails(actstore.open, url.replace(str(web.server_port), str(silent.getsockname()[1])))
    fails(actstore.open, url, storage_options={"headers": {"X-Key": f"{header}\n"}})
    fails(actstore.open, url.replace("http", "nonsense"))
    fails(actstore.create, url)
    assert "s3cret" not in "".join(shown)
