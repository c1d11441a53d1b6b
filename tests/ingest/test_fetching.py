import hashlib
import shutil

import pytest

import actstore
from actstore._cli import main
from actstore.ingest.corpus import fetch
from actstore.ingest.corpus.treebanks import TREEBANKS
from helpers.servers import http_server

FILES = {"a.ptb": b"(S (NN one))\n", "b.ptb": b"(S (NN two))\n"}


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """It serves two small files in the place of GUM's."""
    listing = "\n".join(f"{n} {hashlib.sha256(text).hexdigest()}" for n, text in FILES.items())
    (tmp_path / "gum.txt").write_text(listing)
    monkeypatch.setattr(fetch, "REGISTRIES", tmp_path)
    monkeypatch.setattr(fetch, "RETRIES", 0)
    monkeypatch.chdir(tmp_path)
    with http_server(tmp_path / "mirror") as server:
        server.served = server.folder / TREEBANKS["gum"].path
        server.served.mkdir(parents=True)
        for name, text in FILES.items():
            (server.served / name).write_bytes(text)
        yield server


def test_the_command_prints_the_terms_and_the_folder(mirror, tmp_path, capfd):
    assert main(["fetch", "gum", "--mirror", mirror.url]) == 0
    out, err = capfd.readouterr()
    assert out == f"{tmp_path / 'gum'}\n" and "CC BY" in err and "Zeldes" in err
    assert {path.name: path.read_bytes() for path in (tmp_path / "gum").iterdir()} == FILES


@pytest.mark.parametrize(("body", "message"), [(None, "404"), (b"(S", "not the published")])
def test_a_failed_download_leaves_no_file_and_can_go_on(mirror, tmp_path, body, message):
    (mirror.served / "b.ptb").unlink()
    if body:
        (mirror.served / "b.ptb").write_bytes(body)
    with pytest.raises(actstore.ActstoreError, match=f"b.ptb.*{message}"):
        fetch.fetch("gum", mirror=mirror.url)
    assert [path.name for path in (tmp_path / "gum").iterdir()] == ["a.ptb"]
    (mirror.served / "b.ptb").write_bytes(FILES["b.ptb"])
    assert len(list(fetch.fetch("gum", mirror=mirror.url).iterdir())) == 2
    assert mirror.sent("a.ptb") == len(FILES["a.ptb"])


def test_a_file_that_the_user_changed_is_kept(mirror):
    changed = fetch.fetch("gum", mirror=mirror.url) / "a.ptb"
    changed.write_text("mine")
    with pytest.raises(actstore.ActstoreError, match="differs"):
        fetch.fetch("gum", mirror=mirror.url)
    assert changed.read_text() == "mine"


@pytest.mark.parametrize(
    ("name", "source", "pattern"),
    [("craft", "craft", "*.tree"), ("gum", "gum", "*.ptb"), ("ewt", "ud", "en_ewt*")],
)
def test_the_checksums_are_those_of_the_real_files(corpora, tmp_path, name, source, pattern):
    shutil.copytree(corpora / source, tmp_path / TREEBANKS[name].path)
    with http_server(tmp_path) as server:
        folder = fetch.fetch(name, tmp_path / "out", mirror=server.url)
    assert {p.name for p in folder.iterdir()} == {p.name for p in (corpora / source).glob(pattern)}
