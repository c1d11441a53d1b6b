"""Finding and normalising irregular spaces. Line breaks are not spaces, and are left alone."""

import re

import numpy as np

from actstore.common.arrays import Array

SPACES = " \t\u00a0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
# Between two words of a line, anything but one plain space.
IRREGULAR = re.compile(rf"(?<=\S)(?! \S)[{SPACES}]++(?=\S)")
_SURPLUS = re.compile(rf"\A[{SPACES}]+|[{SPACES}](?=[{SPACES}]|\Z)")
_TO_PLAIN = str.maketrans(dict.fromkeys(SPACES, " "))


def normalise(text: str) -> str:
    """The text with one plain space for each run of spaces, and none at its start or end."""
    return _SURPLUS.sub("", text).translate(_TO_PLAIN)


def original_offsets(text: str, offsets: Array) -> Array:
    """Where the ranges [n, 2] of `normalise(text)` lie in `text`."""
    is_kept = np.ones(len(text) + 1, bool)
    for match in _SURPLUS.finditer(text):
        is_kept[match.start() : match.end()] = False
    places = np.flatnonzero(is_kept)
    starts, ends = offsets.T
    return np.c_[places[starts], np.where(starts < ends, places[ends - 1] + 1, places[starts])]
