"""Keeping users' text harmless on a terminal."""

import re

# Control characters, line separators, and the marks that reorder the text after them.
_ACTIVE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def inert(text: str) -> str:
    return _ACTIVE.sub(lambda match: ascii(match[0])[1:-1], text)


def inert_lines(text: str) -> str:
    return "\n".join(inert(line.expandtabs(4)) for line in text.split("\n"))
