"""A store on a web server.

fsspec's HTTP reader cannot tell a server that ignores Range from one that obeys it.
"""

import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import requests
import urllib3

from actstore.common.disk import check_temporary_room, temporary_errors
from actstore.common.errors import damaged, printable, unknown, warn
from actstore.store.io.http_session import Session, host_of, requested_wait
from actstore.store.io.place import MISSING, File, LocalFile, check_size
from actstore.store.io.rate_limits import hold_requests
from actstore.store.io.remote import Remote, RemoteFile, TransientError

TIMEOUT = 30
LONGEST_WAIT = 900  # seconds; a server that asks for more gets an error
BLOCK = 1 << 20
HEAD_BYTES = 64  # read on opening a file; they hold a shard's stamp


class Web(Remote):
    OPTIONS: tuple[str, ...] = ("headers", "timeout")
    LOGIN = "Give credentials in the URL, in ~/.netrc or as storage_options={'headers': ...}."
    RATE_LIMIT = "The server limits the rate of requests."

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        super().__init__(url, options)
        if strange := options.keys() - set(self.OPTIONS):
            raise unknown("storage option", min(strange, key=str), self.OPTIONS)
        self._base = url

    def open(self, key: str, limit: int) -> File:
        return self.retried(key, lambda: self._open(key, limit)[0])

    def read(self, key: str, limit: int) -> bytes:
        def attempt() -> bytes:
            with self._request(key) as reply:
                return b"".join(self._blocks(key, reply, limit))

        return self.retried(key, attempt)

    def read_range(self, key: str, start: int, stop: int) -> bytes:
        return self.fetch(key, start, stop)[0]

    def fetch(self, key: str, start: int, stop: int, link: str | None = None) -> tuple[bytes, str]:
        """One attempt at these bytes, with the ETag of the file that they came from."""
        with self._request(key, link, span=f"bytes={start}-{stop - 1}") as reply:
            if reply.status_code == 416:
                raise damaged(self.name(key), "is cut short")
            if reply.status_code == 200:  # some caches obey Range only now and then
                for skipped in range(0, start, BLOCK):
                    reply.raw.read(min(BLOCK, start - skipped))
            elif _content_range(reply)[0] != start:
                raise TransientError("the server sent another range than was asked for")
            return reply.raw.read(stop - start), reply.headers.get("ETag", "")

    def _open(self, key: str, limit: int, link: str | None = None) -> tuple[File, bytes, str]:
        """Try once to open a file. One that is read by range comes with its head and ETag."""
        with self._request(key, link, span=f"bytes=0-{HEAD_BYTES - 1}") as reply:
            if reply.status_code == 200:  # the server ignores Range, so keep all that it sends
                return self._download(key, reply, limit), b"", ""
            start, size = (0, 0) if reply.status_code == 416 else _content_range(reply)
            if start != 0:
                raise TransientError("the server sent another range than was asked for")
            head = reply.raw.read(HEAD_BYTES + 1)[:size]  # reading to the end frees the connection
        check_size(self.name(key), size, limit)
        return RemoteFile(self, key, size), head, reply.headers.get("ETag", "")

    def _download(self, key: str, reply: Any, limit: int) -> File:
        with temporary_errors(), tempfile.TemporaryFile() as copy:
            for block in self._blocks(key, reply, limit):
                check_temporary_room(len(block))
                copy.write(block)
            copy.flush()
            file = LocalFile(self.name(key), os.fdopen(os.dup(copy.fileno()), "rb"))
        file.downloaded = file.size
        return file

    def _blocks(self, key: str, reply: Any, limit: int) -> Iterator[bytes]:
        check_size(self.name(key), reply.raw.length_remaining or 0, limit)
        size = 0
        while block := reply.raw.read(BLOCK, decode_content=True):
            size += len(block)
            check_size(self.name(key), size, limit)
            yield block

    def _connect(self) -> Session:
        with self._errors(""):
            return Session(self._base, self._headers())

    def _headers(self) -> dict[str, str]:
        headers = dict(self._options.get("headers", {}))
        return {name: value for name, value in headers.items() if value is not None}

    def _url_of(self, key: str) -> str:
        base, mark, query = self._base.partition("?")
        return f"{base.rstrip('/')}/{key}{mark}{query}"

    @contextmanager
    def _request(
        self, key: str, link: str | None = None, method: str = "GET", span: str | None = None
    ) -> Iterator[Any]:
        """Give a reply whose body is still unread. `link` is where the file's URL redirects to.

        A HEAD request follows no redirect.
        """
        with (
            self._errors(key),
            self.client.request(
                method,
                link or self._url_of(key),
                headers={"Range": span} if span else {"Cache-Control": "no-cache"},
                allow_redirects=method == "GET",
                stream=method == "GET",
                timeout=self._options.get("timeout", TIMEOUT),
            ) as reply,
        ):
            expected = (200, 206, 416) if span else (200,)
            if reply.status_code not in expected and not reply.is_redirect:
                raise self._refusal(key, reply)
            yield reply

    @contextmanager
    def _errors(self, key: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, requests.exceptions.SSLError) as error:
            cause = "it is no valid request" if isinstance(error, ValueError) else _cause(error)
            raise self.failure(key, cause, "Check the URL and the options.") from None
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            raise TransientError(_cause(error)) from None

    def _refusal(self, key: str, reply: Any) -> Exception:
        status = reply.status_code
        cause = f"the server answered {status} {reply.reason}"
        if status in (404, 410):
            return damaged(self.name(key), MISSING)
        if status not in (408, 429) and status < 500:
            login = self.LOGIN if status in (401, 403) else ""
            return self.failure(key, cause, f"Check the URL. {login}")
        remedy = self.RATE_LIMIT if status == 429 else "The server is busy or out of order."
        host, seconds = host_of(reply.url), requested_wait(reply)
        if seconds > LONGEST_WAIT:
            return self.failure(key, cause, f"{remedy} Try again in {seconds / 60:,.0f} minutes.")
        if seconds and hold_requests(host, seconds):
            warn(f"Waiting {seconds:.0f} s, as {printable(host)} asks (status {status}). {remedy}")
        return TransientError(cause, f"{remedy} Try again later.")


def _content_range(reply: Any) -> tuple[int, int]:
    """Where the reply starts, and the size of the whole file."""
    found = re.fullmatch(r"bytes (\d{1,20})-\d+/(\d{1,20})", reply.headers.get("Content-Range", ""))
    if not found:
        raise TransientError("the server did not say which range it sent")
    return int(found[1]), int(found[2])


def _cause(error: BaseException) -> str:
    """The innermost error, which says what happened and does not quote the URL."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return str(error) or type(error).__name__
