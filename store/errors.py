"""The errors and warnings that users see."""

import difflib
import math
import warnings
from collections.abc import Iterable
from numbers import Integral, Real
from pathlib import Path


class ActstoreError(Exception):
    """Something that the user can put right. The message gives the place, cause and remedy."""


class ActstoreWarning(UserWarning):
    """Something that did not stop the work but may matter to its result."""


def warn(message: str) -> None:
    warnings.warn(message, ActstoreWarning, stacklevel=3)


def damaged(file: Path, cause: str) -> ActstoreError:
    return ActstoreError(
        f"The store is damaged: {file} {cause}. Restore the file from a copy, or delete the "
        "store and write it again."
    )


def whole_number(name: str, value: object, least: int, most: int = 10**12) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        bounds = f"from {least:,}" + (" on" if most == 10**12 else f" to {most:,}")
        raise ActstoreError(f"{name} is {value!r}. Give a whole number {bounds}.")
    return int(value)


def positive(name: str, value: object, or_zero: bool = False) -> float:
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not (0 < number < math.inf or (or_zero and number == 0)):
        raise ActstoreError(f"{name} is {value!r}. Give a number above 0{', or 0' * or_zero}.")
    return number


def did_you_mean(name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(name.lower(), list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def unknown(kind: str, name: object, known: Iterable[str]) -> ActstoreError:
    """The error for a name that is not among the `known` ones."""
    known = list(known)
    choices = f"Choose from: {', '.join(known)}." if known else "There are none."
    return ActstoreError(f"Unknown {kind} {name!r}.{did_you_mean(str(name), known)} {choices}")
