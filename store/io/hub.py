"""A store on the Hugging Face Hub.

The Hub limits the requests for its /resolve/ URLs, and answers each with a redirect to a signed
link on its CDN. So a file is resolved once, and read through that link until it expires.
"""

import os
import re
import threading
import urllib.parse
from collections.abc import Mapping
from typing import Any

from actstore.common.errors import ActstoreError
from actstore.store.io.place import File
from actstore.store.io.remote import RemoteFile, TransientError
from actstore.store.io.web import Web

_TYPES = "models|datasets|spaces|kernels|buckets"
_URL = re.compile(
    rf"(?i:hf)://(?:(?P<type>{_TYPES})/|(?!(?:{_TYPES})/))(?P<name>[\w.-]+/[\w.-]+)"
    r"(?:@(?P<revision>refs/\w+/[\w.-]+|[^/]+))?(?P<folder>/.*)?"
)
_CONTENT_HASH = re.compile(r'(W/)?"[0-9a-f]{32,}(-\d+)?"')


class Hub(Web):
    """hf://[TYPE/]OWNER/NAME[@REVISION][/FOLDER], read without the Hub's more limited API."""

    OPTIONS = ("endpoint", "token", "timeout")
    LOGIN = "If the repository is private or gated, run `hf auth login` or set HF_TOKEN."
    RATE_LIMIT = (
        "The Hub limits the requests in each five minutes, and allows more after `hf auth login` "
        "or with HF_TOKEN."
    )

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        super().__init__(url, options)
        if not (parts := _URL.fullmatch(url)):
            raise ActstoreError(
                f"{self} names no repository or bucket. Write hf://datasets/OWNER/NAME, and after "
                "that any @REVISION and /FOLDER, or hf://buckets/OWNER/NAME and any /FOLDER."
            )
        prefix = "" if parts["type"] in (None, "models") else f"{parts['type']}/"
        path = f"{prefix}{parts['name']}/resolve"
        if parts["type"] != "buckets":
            revision = urllib.parse.unquote(parts["revision"] or "main")
            path += f"/{urllib.parse.quote(revision, safe='')}"
        elif parts["revision"]:
            raise ActstoreError(f"{self} is a bucket, which has no revisions. Leave out @REVISION.")
        endpoint = options.get("endpoint") or os.getenv("HF_ENDPOINT") or "https://huggingface.co"
        self._base = f"{endpoint.rstrip('/')}/{path}{urllib.parse.quote(parts['folder'] or '')}"
        self.identity = self.identity, self._base

    def open(self, key: str, limit: int) -> File:
        def attempt() -> File:
            link = self.resolve(key)
            try:
                file, head, etag = self._open(key, limit, link)
            except ActstoreError:  # the link may be signed for a single range or method
                return self._open(key, limit)[0]
            if isinstance(file, RemoteFile) and _CONTENT_HASH.fullmatch(etag):
                return HubFile(self, key, file.size, link, head, etag)
            return file

        return self.retried(key, attempt)

    def resolve(self, key: str) -> str:
        """The link to a file's content. It is asked for without Range, so that it serves any."""
        link = self._url_of(key)
        for _ in range(self.client.max_redirects):
            with self._request(key, link, "HEAD") as reply:
                if not reply.is_redirect:
                    break
                link = reply.next.url
            if not self.client.is_store_server(link):
                break
        return link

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


class HubFile(RemoteFile):
    """A file whose ETag is a hash of its content.

    A shard's stamp is read after each fetch, to notice a file that was replaced. While every reply
    has the first one's ETag, the stamp is served from `head`, the file's first bytes. After a reply
    with another, every read asks the Hub for the file as it is at that moment.
    """

    _place: Hub

    def __init__(self, place: Hub, key: str, size: int, link: str, head: bytes, etag: str) -> None:
        super().__init__(place, key, size)
        self._link: str | None = link
        self._head, self._etag, self._has_changed = head, etag, False
        self._lock = threading.Lock()

    def _read_range(self, start: int, stop: int) -> bytes:
        if self._has_changed:
            return super()._read_range(start, stop)
        if stop <= len(self._head):
            return self._head[start:stop]
        with self._lock:
            link = self._link = self._link or self._place.resolve(self._key)
        try:
            content, etag = self._place.fetch(self._key, start, stop, link)
        except (ActstoreError, TransientError):  # CDNs differ in how they refuse an expired link
            with self._lock:
                if self._link == link:
                    self._link = None
            content, etag = self._place.fetch(self._key, start, stop)
        if etag != self._etag:
            self._has_changed = True
        return content
