"""The HTTP session of a store: where its credentials go, and waiting when a server asks for it."""

import re
import urllib.parse
from collections.abc import Mapping
from typing import Any

import requests
import urllib3

from actstore.store.io.cache import FETCHERS
from actstore.store.io.rate_limits import wait_for


class Session(requests.Session):  # type: ignore[misc]
    """Sends `headers`, and any login in `url`, to the server of `url` and to no other.

    A plain session lets ~/.netrc override both, and keeps back only Authorization on a redirect.
    """

    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        super().__init__()
        self._url = url
        explicit = requests.Request("GET", url, dict(headers)).prepare().headers
        self._explicit = {
            name: value
            for name, value in explicit.items()
            if name.lower() not in ("range", "accept-encoding")
        }
        self.headers["Accept-Encoding"] = "identity"
        for scheme in ("http://", "https://"):
            self.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=2 * FETCHERS))

    def is_store_server(self, url: str) -> bool:
        return not self.should_strip_auth(self._url, url)

    def rebuild_auth(self, prepared_request: Any, response: Any) -> None:
        for name in self._explicit:
            prepared_request.headers.pop(name, None)
        super().rebuild_auth(prepared_request, response)

    def send(self, request: Any, **options: Any) -> Any:
        """Add the credentials and wait out any rate limit, for each request and redirect."""
        if self.is_store_server(request.url):
            request.headers.update(self._explicit)
        wait_for(host_of(request.url))
        return super().send(request, **options)


def host_of(url: str) -> str:
    """The host of a URL, with its port and without any login."""
    return urllib.parse.urlsplit(url).netloc.rpartition("@")[2]


def requested_wait(reply: Any) -> float:
    """The seconds that a refusal asks for, or 0.

    The Hugging Face Hub sends `RateLimit: "resolvers";r=0;t=55`, after an IETF draft: no requests
    remain for 55 seconds. Since that is rounded, a second is added.
    """
    resets = re.findall(r";r=0;t=(\d{1,9})", reply.headers.get("RateLimit", "").replace(" ", ""))
    try:
        retry_after = urllib3.Retry().parse_retry_after(reply.headers.get("Retry-After", "0"))
    except (urllib3.exceptions.InvalidHeader, ValueError, OverflowError):
        retry_after = 0
    return max([retry_after, *(int(seconds) + 1 for seconds in resets)])
