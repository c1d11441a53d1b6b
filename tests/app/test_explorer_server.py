"""The explorer's server: whom it answers, and how it stops queries."""

import contextlib
import http.client
import signal
import subprocess
import sys
import time
import urllib.parse

import psutil
import pytest
import requests

import actstore
from actstore import ActstoreError
from actstore._explorer import pool
from helpers import explored

ENDLESS = "SELECT sum(hash(range)) FROM range(1000000000000000)"


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    """Without layers, workers start sooner."""
    return explored.treebank(tmp_path_factory.mktemp("served"), layers=False)[0]


@pytest.fixture(scope="module", autouse=True)
def one_worker():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pool, "WORKERS", 1)
        patch.setattr(pool, "GRACE_SECONDS", 0)
        yield


@pytest.fixture(scope="module")
def explorer(ds):
    with actstore.explore(ds, browser=False, timeout=600) as explorer:
        yield explorer


def ask(url, name, headers=None, **asked):
    with requests.Session() as session:
        session.trust_env = False  # no proxy
        return session.post(f"{url}api/{name}", json=asked, headers=headers, timeout=120)


def get(url, path, **headers):
    """Sends the path as it is."""
    connection = http.client.HTTPConnection(urllib.parse.urlsplit(url).netloc, timeout=120)
    with contextlib.closing(connection):
        connection.request("GET", path, headers=headers)
        return connection.getresponse()


def worker_of(explorer):
    assert ask(explorer.url, "sql", query="SELECT 1").json()["rows"] == [["1"]]
    (worker,) = explorer._pool._workers
    return psutil.Process(worker.process.pid)


def eventually(condition):
    for _ in range(2000):
        if condition():
            return True
        time.sleep(0.03)
    return False


def has_ended(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_only_its_own_page_is_answered(explorer):
    address = urllib.parse.urlsplit(explorer.url)
    page = get(explorer.url, address.path)
    assert (address.hostname, page.status) == ("127.0.0.1", 200)
    assert "default-src 'none'; script-src 'self'" in page.headers["Content-Security-Policy"]
    assert get(explorer.url, address.path, Host="localhost:9").status == 200  # through a tunnel
    for path in ("/", "/main.js", "/api/store", f"{address.path[:-2]}/", "/%C3%A9/"):
        assert get(explorer.url, path).status == 403
    assert get(explorer.url, f"{address.path}../web.py").status == 404
    locked = get(explorer.url, "/earlier/", Accept="text/html")
    assert (locked.status, locked.headers.get_content_type()) == (403, "text/html")
    assert address.path.strip("/") not in str(locked.headers)
    statuses = [get(explorer.url, f"/public/{name}").status for name in ("locked.js", "main.js")]
    assert statuses == [200, 403]
    assert ask(explorer.url, "store", {"Origin": f"http://{address.netloc}"}).ok
    for headers in (
        {"Host": f"example.test:{address.port}"},
        {"Host": "127.0.0.1.example.test", "Origin": "http://127.0.0.1.example.test"},
        {"Origin": "http://example.test"},
        {"Origin": "http://127.0.0.1:9"},
        {"Origin": "null"},
    ):
        assert ask(explorer.url, "store", headers).status_code == 403
    assert ask(explorer.url, "sql", query=1).status_code == 400
    assert ask(explorer.url, "drop").status_code == 404


def test_sql_reaches_no_files_and_no_extensions(explorer, tmp_path):
    (secret := tmp_path / "secret.csv").write_text("hidden")
    reading, out = f"SELECT content FROM read_text('{secret}')", tmp_path / "out.csv"
    for name, asked in [
        ("sql", {"query": reading}),
        ("sql", {"query": f"FROM '{secret}'"}),
        ("sql", {"query": f"COPY tokens TO '{out}'"}),
        ("sql", {"query": f"WITH d AS (COPY (SELECT 1) TO '{out}') SELECT 1"}),
        ("sql", {"query": f"ATTACH '{out}'"}),
        ("sql", {"query": "LOAD json"}),
        ("sql", {"query": "SET enable_external_access = true"}),
        ("download", {"query": reading, "format": "csv"}),
        ("sentence", {"curve": reading}),
        ("search", {"where": f"word = ({reading})"}),
        ("search", {"where": f"true); COPY tokens TO '{out}'; SELECT (1"}),
    ]:
        refused = ask(explorer.url, name, **asked)
        assert refused.status_code == 400
        assert any(why in refused.text for why in ("or write files", "read-only", "one query"))
    assert list(tmp_path.iterdir()) == [secret]


def test_a_download_guards_formulas_and_says_so(explorer):
    query = "SELECT word FROM tokens WHERE token_id = 3"
    for _ in range(2):
        file = ask(explorer.url, "download", query=query, format="csv")
        assert file.text.split() == ["word", "'=1+1"]
        assert "for spreadsheets" in file.headers["Actstore-Warnings"]
        assert "--raw" not in file.headers["Actstore-Warnings"]


def test_a_query_is_stopped_at_the_time_limit(explorer, monkeypatch):
    worker = worker_of(explorer)
    monkeypatch.setattr(explorer._pool, "_seconds", 0.2)
    assert "--timeout" in ask(explorer.url, "search", where=f"({ENDLESS}) > 0").text
    assert has_ended(worker)


def test_a_query_is_stopped_at_the_memory_limit(explorer, monkeypatch):
    worker = worker_of(explorer)
    monkeypatch.setattr(explorer._pool, "_memory", worker.memory_info().rss + (100 << 20))
    query = "SELECT max(len(repeat(range::VARCHAR, 100000))) FROM range(1000000)"
    assert "was stopped, since it took over" in ask(explorer.url, "sql", query=query).text
    assert has_ended(worker)


def test_a_query_is_stopped_when_its_client_leaves(explorer):
    worker, address = worker_of(explorer), urllib.parse.urlsplit(explorer.url)
    with contextlib.closing(http.client.HTTPConnection(address.netloc)) as connection:
        connection.request("POST", f"{address.path}api/sql", f'{{"query": "{ENDLESS}"}}')
        assert eventually(explorer._pool._idle.empty)
    assert eventually(lambda: has_ended(worker))


def test_a_worker_that_dies_is_replaced(explorer):
    worker = worker_of(explorer)
    worker.kill()
    assert "Try again" in ask(explorer.url, "sql", query="SELECT 1").text
    assert worker_of(explorer).pid != worker.pid


def test_a_remote_store_and_closing(web, tmp_path):
    ds = explored.treebank(tmp_path, layers=False)[0]
    with actstore.explore(f"{web.url}/t.acts", browser=False) as explorer:
        rows = ask(explorer.url, "sql", query="SELECT count(*) FROM tokens").json()["rows"]
        assert rows == [[str(len(ds))]]
        worker = worker_of(explorer)
    assert has_ended(worker)
    with pytest.raises(requests.ConnectionError):
        ask(explorer.url, "store")
    explorer.close()


def test_mistakes(ds, explorer, tmp_path):
    for store, options, message in [
        (tmp_path / "none", {}, "none"),
        (ds, {"port": urllib.parse.urlsplit(explorer.url).port}, "Choose another --port"),
        (ds, {"timeout": 0}, "above 0"),
        (ds, {"memory_limit": "1GB"}, "actstore.open"),
    ]:
        with pytest.raises(ActstoreError, match=message):
            actstore.explore(store, browser=False, **options)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_the_command_leaves_nothing_behind(ds, explorer, ending, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    command = [sys.executable, "-m", "actstore", "explore", ds.path, "--no-browser"]
    heeding = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, preexec_fn=heeding) as own:
        try:
            url = own.stdout.readline().strip()
            assert ask(url, "store").json()["info"] == ds.info()
            assert url.split("/")[3] != explorer.url.split("/")[3]
            workers = psutil.Process(own.pid).children()
        finally:
            own.send_signal(ending)
    assert own.returncode == (0 if ending == signal.SIGINT else -ending)
    assert workers and eventually(lambda: all(map(has_ended, workers)))
    assert not list(tmp_path.iterdir())
