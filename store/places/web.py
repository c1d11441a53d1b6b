"""A store on a web server, or on the Hugging Face Hub.

fsspec's own HTTP reader cannot tell a server that ignores Range from one that obeys it.
"""

import os
import re
import urllib.parse
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import requests
import urllib3

from actstore.store.cache import FETCHERS, check_temporary_room, temporary_file
from actstore.store.errors import ActstoreError, damaged, unknown
from actstore.store.places.base import MISSING, File, LocalFile, check_size
from actstore.store.places.remote import Remote, RemoteFile, TransientError

TIMEOUT = 30
BLOCK = 1 << 20


class Web(Remote):
    OPTIONS: tuple[str, ...] = ("headers", "timeout")
    LOGIN = "Give credentials in the URL, in ~/.netrc or as storage_options={'headers': ...}."

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        super().__init__(url, options)
        for name in options.keys() - set(self.OPTIONS):
            raise unknown("storage option", name, self.OPTIONS)
        self._base = url

    def open(self, key: str, limit: int) -> File:
        def attempt() -> File:
            with self._get(key, "bytes=0-0") as reply:
                if reply.status_code == 200:  # the server ignores Range, so keep all that it sends
                    return self._download(key, reply, limit)
                size = 0 if reply.status_code == 416 else _content_range(reply)[1]
                reply.raw.read(2)  # frees the connection for the next request
            check_size(self.name(key), size, limit)
            return RemoteFile(self, key, size)

        return self.retried(key, attempt)

    def read(self, key: str, limit: int) -> bytes:
        def attempt() -> bytes:
            with self._get(key) as reply:
                return b"".join(self._blocks(key, reply, limit))

        return self.retried(key, attempt)

    def read_range(self, key: str, start: int, stop: int) -> bytes:
        with self._get(key, f"bytes={start}-{stop - 1}") as reply:
            if reply.status_code == 416:
                raise damaged(self.name(key), "is cut short")
            if reply.status_code == 200:  # some caches obey Range only now and then
                for skipped in range(0, start, BLOCK):
                    reply.raw.read(min(BLOCK, start - skipped))
            elif _content_range(reply)[0] != start:
                raise TransientError("the server sent another range than was asked for")
            return reply.raw.read(stop - start)

    def _download(self, key: str, reply: Any, limit: int) -> File:
        with temporary_file() as copy:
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

    def _connect(self) -> Any:
        session = requests.Session()
        session.headers.update({**self._headers(), "Accept-Encoding": "identity"})
        for scheme in ("http://", "https://"):
            session.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=2 * FETCHERS))
        return session

    def _headers(self) -> dict[str, str]:
        return dict(self._options.get("headers", {}))

    @contextmanager
    def _get(self, key: str, span: str | None = None) -> Iterator[Any]:
        """A reply whose body is still to be read."""
        base, mark, query = self._base.partition("?")
        url = f"{base.rstrip('/')}/{key}{mark}{query}"
        headers = {"Range": span} if span else {"Cache-Control": "no-cache"}
        timeout = self._options.get("timeout", TIMEOUT)
        try:
            with self.client.get(url, headers=headers, stream=True, timeout=timeout) as reply:
                if reply.status_code not in ((200, 206, 416) if span else (200,)):
                    raise self._refusal(key, reply)
                yield reply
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
        if status in (408, 429) or status >= 500:
            pause = reply.headers.get("Retry-After", "")
            return TransientError(cause, float(pause) if pause.isdecimal() else 0)
        return self.failure(key, cause, f"Check the URL. {self.LOGIN * (status in (401, 403))}")


class Hub(Web):
    """hf://datasets/OWNER/NAME[@REVISION][/FOLDER], read without the Hub's rationed API."""

    OPTIONS = ("endpoint", "token", "timeout")
    LOGIN = "If the repository is private or gated, run `hf auth login` or set HF_TOKEN."

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        super().__init__(url, options)
        repository = r"(?:datasets/|spaces/|(?!datasets/|spaces/))[\w.-]+/[\w.-]+"
        pattern = rf"hf://(?:models/)?({repository})(?:@(refs/\w+/\w+|[^/]+))?(/.*)?"
        if not (parts := re.fullmatch(pattern, url)):
            raise ActstoreError(
                f"{self} names no repository. Write hf://datasets/OWNER/NAME, and after that any "
                "@REVISION and /FOLDER."
            )
        endpoint = options.get("endpoint") or os.getenv("HF_ENDPOINT") or "https://huggingface.co"
        revision = urllib.parse.quote(urllib.parse.unquote(parts[2] or "main"), safe="")
        folder = urllib.parse.quote(parts[3] or "")
        self._base = f"{endpoint.rstrip('/')}/{parts[1]}/resolve/{revision}{folder}"
        self.identity = self.identity, self._base

    def _headers(self) -> dict[str, str]:
        token = self._options.get("token", True)
        if token is True or token is None:
            try:
                from huggingface_hub import get_token
            except ImportError:
                token = os.getenv("HF_TOKEN")
            else:
                token = get_token()
        return {"Authorization": f"Bearer {token}"} if token else {}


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
