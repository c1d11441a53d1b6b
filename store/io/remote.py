"""What all places behind a URL share: retries, and keeping credentials out of messages."""

import os
import random
import re
import time
import urllib.parse
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, TypeVar

from actstore.common.errors import ActstoreError, printable, public_url
from actstore.store.io.place import File, Place

T = TypeVar("T")

ATTEMPTS = 5
FIRST_PAUSE = 0.25

_clients: dict[Hashable, Any] = {}


class TransientError(Exception):
    """A failure that may pass. `remedy` is shown if it does not."""

    def __init__(self, cause: str, remedy: str = "Check the URL and the connection.") -> None:
        super().__init__(cause)
        self.remedy = remedy


class Remote(Place):
    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self._url, self._options = url, dict(options)
        self.root = public_url(url).rstrip("/")
        self.identity = type(self), url, repr(self._options)

    @property
    def client(self) -> Any:
        """The connection, which is made once in each process."""
        key = self.identity, os.getpid()
        if key not in _clients:
            _clients.setdefault(key, self._connect())
        return _clients[key]

    @abstractmethod
    def _connect(self) -> Any: ...

    @abstractmethod
    def read_range(self, key: str, start: int, stop: int) -> bytes:
        """One attempt at these bytes."""

    def retried(self, key: str, work: Callable[[], T], verb: str = "read") -> T:
        for attempt in range(1, ATTEMPTS + 1):
            try:
                return work()
            except TransientError as error:
                cause, remedy = str(error), error.remedy
            if attempt < ATTEMPTS:
                time.sleep(FIRST_PAUSE * 2**attempt * random.uniform(0.25, 0.75))
        raise self.failure(key, cause, f"That was the last of {ATTEMPTS} attempts. {remedy}", verb)

    def failure(self, key: str, cause: str, remedy: str, verb: str = "read") -> ActstoreError:
        for secret in sorted(self._secrets(), key=len, reverse=True):
            cause = cause.replace(secret, "***")
        cause = re.sub(r"\?[^\s'\"]+", "", cause)  # a redirect may be to a signed URL
        return ActstoreError(f"Cannot {verb} {self.name(key)}: {printable(cause)}. {remedy}")

    def _secrets(self) -> set[str]:
        """The credentials to hide in messages, since libraries quote what they were given."""
        address, _, query = self._url.partition("://")[2].partition("?")
        login = address.removesuffix(public_url(self._url).partition("://")[2])
        found = {*re.split("[:@]", login), query, *_texts(self._options)}
        found |= set(map(urllib.parse.unquote, found))
        return {text for text in found if len(text) > 3}


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        value = [item for key, item in value.items() if "endpoint" not in str(key)]
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item)


class RemoteFile(File):
    def __init__(self, place: Remote, key: str, size: int) -> None:
        self._place, self._key = place, key
        self.name, self.size = place.name(key), size

    def read(self, start: int, stop: int) -> bytes:
        def attempt() -> bytes:
            content = self._read_range(start, stop)
            if len(content) != stop - start:
                raise TransientError(f"{len(content):,} bytes came instead of {stop - start:,}")
            return content

        return self._place.retried(self._key, attempt) if stop > start else b""

    def _read_range(self, start: int, stop: int) -> bytes:
        return self._place.read_range(self._key, start, stop)
