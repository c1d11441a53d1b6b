"""Servers on loopback: HTTP, which counts what it sends and can misbehave, and moto's S3."""

import hashlib
import logging
import re
import tempfile
import threading
import urllib.parse
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import pytest


class Request(NamedTuple):
    path: str  # without the query
    query: str
    headers: dict
    method: str


class Reply(NamedTuple):
    status: int
    body: bytes = b""
    headers: dict | None = None
    cut: int | None = None  # hang up after this many bytes of the body


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        path, _, query = self.path.partition("?")
        request = Request(urllib.parse.unquote(path), query, dict(self.headers), self.command)
        reply = self.server.fault(request, self.server.reply(request))
        body = b"" if self.command == "HEAD" else reply.body[: reply.cut]
        self.server.log.append((request, len(body)))
        self.close_connection = reply.cut is not None
        self.send_response(reply.status)
        for name, value in {"Content-Length": len(reply.body), **(reply.headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_HEAD = do_GET

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *arguments):
        pass


class HttpServer(ThreadingHTTPServer):
    """Serves `folder` at `url`. Set `fault` to a function (request, reply) -> reply."""

    request_queue_size = 128

    def __init__(self, folder, ranges):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.ranges = Path(folder), ranges
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.log = []  # each request, and the bytes sent for it
        self.fault = lambda request, reply: reply

    def sent(self, part=""):
        """The bytes sent for paths that contain `part`."""
        return sum(size for request, size in self.log if part in request.path)

    def reply(self, request):
        path = self.folder / request.path.lstrip("/")
        if ".." in path.parts or not path.is_file():
            return Reply(404)
        wanted = re.fullmatch(r"bytes=(\d*)-(\d+)", request.headers.get("Range", ""))
        if not (wanted and self.ranges):
            return Reply(200, path.read_bytes())
        size = path.stat().st_size
        first, last = max(size - int(wanted[2]), 0), size - 1  # Zarr asks for a shard's last bytes
        if wanted[1]:
            first, last = int(wanted[1]), min(int(wanted[2]), size - 1)
        if first >= size:
            return Reply(416, headers={"Content-Range": f"bytes */{size}"})
        with path.open("rb") as file:
            file.seek(first)
            body = file.read(last + 1 - first)
        return Reply(206, body, {"Content-Range": f"bytes {first}-{last}/{size}"})


@contextmanager
def http_server(folder, ranges=True):
    with HttpServer(folder, ranges) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class MockHub:
    """Imitates the Hub's downloads: `server` redirects each file to a signed link on `cdn`.

    A link serves the content as it was when the link was made, until `expire` is called. One that
    was asked for with a Range serves only that range.
    """

    def __init__(self, server, cdn, prefix):
        self.server, self.cdn, self.prefix = server, cdn, prefix
        self._blobs, self._epoch = cdn.folder, 0
        self._blobs.mkdir()
        server.fault, cdn.fault = self.resolve, self.deliver

    def expire(self):
        self._epoch += 1

    def resolve(self, request, reply):
        path = self.server.folder / request.path.removeprefix(self.prefix).lstrip("/")
        if not request.path.startswith(self.prefix) or not path.is_file():
            return Reply(404)
        content = path.read_bytes()
        blob = self._blobs / hashlib.sha256(content).hexdigest()
        with suppress(FileExistsError), tempfile.NamedTemporaryFile(dir=self._blobs) as draft:
            Path(draft.name).write_bytes(content)
            blob.hardlink_to(draft.name)
        signature = f"{self._epoch}&{request.headers.get('Range', '')}"
        return Reply(302, headers={"Location": f"{self.cdn.url}/{blob.name}?{signature}"})

    def deliver(self, request, reply):
        epoch, _, span = request.query.partition("&")
        if int(epoch) != self._epoch or span not in ("", request.headers.get("Range")):
            return Reply(403)
        return reply._replace(headers={**(reply.headers or {}), "ETag": f'"{request.path[1:]}"'})


class S3(NamedTuple):
    url: str  # of an empty bucket
    options: dict  # for storage_options

    @property
    def files(self):
        import s3fs

        return s3fs.S3FileSystem(use_listings_cache=False, **self.options)

    def upload(self, folder, name):
        """Put the files of `folder` in the bucket, and return their URL."""
        paths = [path for path in Path(folder).rglob("*") if path.is_file()]
        url = f"{self.url}/{name}"
        self.files.pipe({f"{url}/{path.relative_to(folder)}": path.read_bytes() for path in paths})
        return url


@contextmanager
def s3_server():
    """Meanwhile the environment, which child processes inherit, names this server too."""
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    with pytest.MonkeyPatch.context() as patch:
        for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3"):
            patch.delenv(name, raising=False)
        for name, value in {
            "AWS_ACCESS_KEY_ID": "fake-key",
            "AWS_SECRET_ACCESS_KEY": "fake-secret",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": "/dev/null",
            "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
            "no_proxy": "127.0.0.1",
        }.items():
            patch.setenv(name, value)
        server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        port = server.get_host_and_port()[1]
        endpoint = f"http://127.0.0.1:{port}"
        patch.setenv("AWS_ENDPOINT_URL", endpoint)
        options = {"key": "fake-key", "secret": "fake-secret", "endpoint_url": endpoint}
        try:
            bucket = S3(f"s3://bucket-{port}", options)
            bucket.files.mkdir(bucket.url)
            yield bucket
        finally:
            server.stop()
