"""The Hugging Face Hub's URLs, links and rate limit, and where credentials go, on loopback."""

import base64
import email.utils
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from urllib.parse import quote

import numpy as np
import pytest
from huggingface_hub import hf_hub_url
from huggingface_hub.utils import parse_hf_uri

import actstore
from actstore import ActstoreError, ActstoreWarning
from actstore.queries.engine.dask_graph import Graph
from actstore.store.io import http_session, locate, rate_limits
from actstore.store.reader import Store
from helpers.servers import MockHub, Reply, http_server
from helpers.stores import VALUES, write

URL = "hf://datasets/me/acts/s"
LIMITED = {"RateLimit": '"resolvers";r=0;t=240'}


@pytest.fixture
def hub(web, tmp_path, monkeypatch):
    """It serves the store `s`: 8 bands of 3 tiles, in 3 shards."""
    write(tmp_path / "s")
    monkeypatch.setenv("HF_ENDPOINT", web.url)
    monkeypatch.setenv("HF_TOKEN", "hf_fake")
    with http_server(tmp_path / "cdn") as cdn:
        yield MockHub(web, cdn, "/datasets/me/acts/resolve/main")


@pytest.fixture
def clock(monkeypatch):
    """The time for waits, which passes only when a request sleeps."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(rate_limits, "time", clock)
    monkeypatch.setattr(rate_limits, "_resume_at", {})
    return clock


def layer():
    return Store(locate(URL)).layer("x")


def cell(layer, row):
    return layer.elements(np.array([row]), np.array([0]))[0]


def clear(hub):
    hub.server.log.clear()
    hub.cdn.log.clear()


@pytest.mark.parametrize(
    "path",
    [
        "me/acts",
        "models/me/acts@v1.0/a b",
        "datasets/me/acts/",
        "datasets/me/acts@refs/pr/3/run",
        "datasets/me/acts@refs/convert/a-b.c/run",
        "datasets/me/acts@a%2Fb/run@2",
        "spaces/me/acts/run",
        "kernels/me/acts",
        "buckets/me/acts",
        "buckets/me/acts/runs/a b@2",
    ],
)
def test_urls_mean_what_they_do_to_huggingface_hub(web, path):
    uri = parse_hf_uri(f"hf://{path.rstrip('/')}/file")
    if uri.type == "bucket":
        expected = f"{web.url}/buckets/{uri.id}/resolve/{quote(uri.path_in_repo)}"
    else:
        prefix = "" if uri.type == "model" else f"{uri.type}s/"
        options = {"revision": uri.revision, "endpoint": web.url}
        expected = hf_hub_url(uri.id, uri.path_in_repo, **options)
        expected = expected.replace(f"{web.url}/", f"{web.url}/{prefix}")
    assert locate(f"hf://{path}", {"endpoint": web.url})._url_of("file") == expected


@pytest.mark.parametrize("path", ["buckets/me", "models/me", "me", "buckets/me/acts@v1"])
def test_bad_urls(path):
    with pytest.raises(ActstoreError, match=r"names no repository|has no revisions"):
        locate(f"hf://{path}")


def test_a_bucket(hub):
    hub.prefix = "/buckets/me/acts/resolve"
    np.testing.assert_array_equal(actstore.open("hf://buckets/me/acts/s").to_xarray()["x"], VALUES)


def test_a_shard_is_resolved_once_and_a_tile_is_one_request(hub):
    x = layer()
    clear(hub)
    np.testing.assert_array_equal(x.read(np.arange(60), np.array([4])), VALUES[:, [4]])
    assert (len(hub.server.log), len(hub.cdn.log)) == (3, 3 + 8)


def test_an_expired_link_is_renewed(hub):
    x = layer()
    assert cell(x, 0) == VALUES[0, 0]
    hub.expire()
    assert [cell(x, 8), cell(x, 16)] == VALUES[[8, 16], 0].tolist()
    clear(hub)
    assert x.elements(np.array([0]), np.array([4])) == VALUES[0, 4]
    assert (len(hub.server.log), len(hub.cdn.log)) == (0, 1)


def test_links_that_cannot_be_reused(hub):
    hub.cdn.fault = lambda request, reply: (
        hub.deliver(request, reply)
        if request.headers.get("Range", "") in request.query
        else Reply(403)
    )
    np.testing.assert_array_equal(layer().read(np.arange(60), np.arange(7)), VALUES)


@pytest.mark.parametrize("etag", [None, '"5f3a-1c40"'])
def test_a_server_without_content_hashes_has_its_stamps_read(hub, tmp_path, etag):
    def serve(request, reply):
        reply = hub.server.reply(request._replace(path=request.path.removeprefix(hub.prefix)))
        return reply._replace(headers={**(reply.headers or {}), **({"ETag": etag} if etag else {})})

    hub.server.fault = serve
    old = layer()
    assert cell(old, 0) == 0
    replace_store(tmp_path / "s")
    with pytest.raises(ActstoreError, match="another layer"):
        cell(old, 8)


def replace_store(path):
    shutil.rmtree(path)
    with actstore.create(path) as writer:
        writer.append({"a": np.arange(60)}, {"x": VALUES + 1})


@pytest.mark.parametrize("is_link_renewed", [False, True])
def test_a_store_replaced_mid_query_gives_no_mixed_answer(hub, tmp_path, is_link_renewed):
    old = layer()
    assert cell(old, 0) == VALUES[0, 0]
    if is_link_renewed:  # the next read resolves the file again
        hub.expire()
        assert cell(old, 8) == VALUES[8, 0]
    replace_store(tmp_path / "s")
    if not is_link_renewed:
        assert cell(old, 8) == VALUES[8, 0]
        hub.expire()
    for row in (16, 30):  # in a shard that is open, and in one that is not
        with pytest.raises(ActstoreError, match="another layer"):
            cell(old, row)
    assert cell(layer(), 16) == VALUES[16, 0] + 1


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        (LIMITED, 241),
        ({"RateLimit": '"api";r=7;t=280, "resolvers";r=0;t=55'}, 56),
        ({"Retry-After": "120"}, 120),
        ({"Retry-After": "soon", **LIMITED}, 241),
    ],
)
def test_it_waits_as_long_as_the_hub_asks(hub, clock, headers, seconds):
    hub.server.fault = lambda *exchange: (
        Reply(429, headers=headers) if clock.now < seconds else hub.resolve(*exchange)
    )
    with pytest.warns(ActstoreWarning, match=f"Waiting {seconds} s, .*429.*HF_TOKEN"):
        assert cell(layer(), 9) == VALUES[9, 0]
    assert clock.now == seconds


def test_retry_after_may_be_a_date():
    date = email.utils.formatdate(time.time() + 600, usegmt=True)
    assert 300 < http_session.requested_wait(SimpleNamespace(headers={"Retry-After": date})) <= 600


def test_threads_share_one_wait_and_one_warning(hub, clock):
    """Two are refused together, and a third starts while they wait."""
    place, refused = locate(URL), threading.Barrier(2, timeout=20)
    asleep, awake = threading.Semaphore(0), threading.Event()
    clock.sleep = lambda seconds: (asleep.release(), awake.wait(20))
    hub.server.fault = lambda *exchange: (
        hub.resolve(*exchange) if clock.now else (refused.wait(), Reply(429, headers=LIMITED))[1]
    )
    with pytest.warns(ActstoreWarning) as warned, ThreadPoolExecutor(3) as pool:
        reads = []
        for count in (2, 1):
            reads += [pool.submit(place.read, "manifest.json", 10**6) for _ in range(count)]
            assert all(asleep.acquire(timeout=20) for _ in range(count))
        clock.now = 241
        awake.set()
        assert len({read.result() for read in reads}) == 1
    assert (len(warned), len(hub.server.log)) == (1, 2 + 3)


def test_ctrl_c_ends_a_wait(hub, clock, monkeypatch):
    def interrupted(*arguments, **options):
        raise KeyboardInterrupt

    dataset, host = actstore.open(URL), http_session.host_of(hub.server.url)
    rate_limits.hold_requests(host, 100)
    monkeypatch.setattr("dask.threaded.get", interrupted)
    with pytest.raises(KeyboardInterrupt):
        Graph().compute([])
    with pytest.raises(ActstoreError, match="no requests for another 100 s"):
        dataset.sql("SELECT sum(a) FROM tokens").to_arrow()
    clock.now = 100
    rate_limits.hold_requests(host, 50)
    assert (cell(layer(), 9), clock.now) == (VALUES[9, 0], 150)


def test_waiting_is_bounded(hub, clock):
    hub.server.fault = lambda request, reply: Reply(429, headers={"Retry-After": "7200"})
    with pytest.raises(ActstoreError, match=r"429 .*in 120 minutes"):
        actstore.open(URL)
    assert clock.now == 0
    hub.server.fault = lambda request, reply: Reply(429, headers=LIMITED)
    with pytest.warns(ActstoreWarning), pytest.raises(ActstoreError, match=r"5 attempts.*HF_TOKEN"):
        actstore.open(URL)


def basic(login):
    return f"Basic {base64.b64encode(login.encode()).decode()}"


def sent(server, header):
    return {request.headers.get(header) for request, _ in server.log}


@pytest.mark.parametrize("source", ["environment", "token", "header", "url", "netrc"])
def test_explicit_credentials_beat_netrc_and_stay_on_their_server(
    hub, tmp_path, monkeypatch, source
):
    """The server redirects to itself, and then to the CDN."""
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login net password rc")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    hub.server.fault = lambda request, reply: (
        hub.resolve(request, reply)
        if request.query
        else Reply(307, headers={"Location": f"{request.path}?cached"})
    )
    plain, key = f"{hub.server.url}{hub.prefix}/s", {"X-Key": "k"}
    url, options, expected = {
        "environment": (URL, {}, "Bearer hf_fake"),
        "token": (URL, {"token": "hf_given"}, "Bearer hf_given"),
        "header": (plain, {"headers": {"authorization": "Bearer t", **key}}, "Bearer t"),
        "url": (plain.replace("//", "//me:pw@"), {"headers": key}, basic("me:pw")),
        "netrc": (plain, {"headers": key}, basic("net:rc")),
    }[source]
    assert cell(Store(locate(url, options)).layer("x"), 9) == VALUES[9, 0]
    assert all(expected in request.headers.values() for request, _ in hub.server.log)
    assert sent(hub.server, "X-Key") == {"k" if "headers" in options else None}
    # ~/.netrc names hosts without their ports, so its entry is the CDN's too.
    assert sent(hub.cdn, "Authorization") == {basic("net:rc")}
    assert sent(hub.cdn, "X-Key") == sent(hub.cdn, "authorization") == {None}


def test_the_token_does_not_go_to_the_cdn(hub):
    assert cell(layer(), 9) == VALUES[9, 0]
    assert sent(hub.server, "Authorization") == {"Bearer hf_fake"}
    assert sent(hub.cdn, "Authorization") == {None}
