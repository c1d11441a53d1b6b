"""What a file yields when it is read as records."""

from collections.abc import Iterator
from typing import Any, NamedTuple


class Malformed(NamedTuple):
    line: int
    cause: str


Records = Iterator[tuple[int, dict[str, Any]] | Malformed]  # with their lines
