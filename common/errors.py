"""The errors and warnings that users see."""

import difflib
import inspect
import math
import re
import traceback
import warnings
from collections.abc import Iterable
from numbers import Integral, Real

# Control characters, line separators, and the marks that reorder the text after them.
_ACTIVE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def inert(text: str) -> str:
    """`text` with whatever a terminal would act on written as an escape, such as \\x1b."""
    return _ACTIVE.sub(lambda match: ascii(match[0])[1:-1], text)


def inert_lines(text: str) -> str:
    return "\n".join(inert(line.expandtabs(4)) for line in text.split("\n"))


class ActstoreError(Exception):
    """The error for anything that you can put right. It names the place, cause and remedy."""

    def __str__(self) -> str:
        return inert_lines(super().__str__())


class ActstoreWarning(UserWarning):
    """A `UserWarning` about something that did not stop the work, but may affect its result."""


def warn(message: str) -> None:
    """Issue an ActstoreWarning, which points to the user's line that called actstore."""
    frames = traceback.walk_stack(inspect.currentframe())
    packages = [frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in frames]
    outermost = max(level for level, name in enumerate(packages, 1) if name == "actstore")
    warnings.warn(inert_lines(message), ActstoreWarning, stacklevel=outermost + 1)


class DamageError(ActstoreError):
    """A file of a store is not what its manifest says. The arguments are as for `damaged`."""

    def __str__(self) -> str:
        file, cause, remedy = self.args
        return inert_lines(f"The store is damaged: {file} {cause}. {remedy}")

    @property
    def file(self) -> str:
        return self.args[0]

    @property
    def cause(self) -> str:
        return self.args[1]


def damaged(file: object, cause: str, remedy: str | None = None) -> DamageError:
    if "://" in str(file):
        remedy = remedy or "If the store was being replaced, try again. If not, tell its owner."
    remedy = remedy or (
        "If the store was changed while this ran, run it again. If not, restore the file from a "
        "copy, or delete the store and write it again."
    )
    return DamageError(str(file), printable(cause), remedy)


def printable(text: str) -> str:
    """A stranger's text, made safe to show in a traceback."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:1000])


def public_url(url: str) -> str:
    """A URL without its user, password and query, any of which may be a credential."""
    return re.sub(r"://(?:[^/@]*:(?!\d+/)[^@]*@)?(?:[^/]*@)?", "://", url).partition("?")[0]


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
        allowed = "above 0, or 0" if or_zero else "above 0"
        raise ActstoreError(f"{name} is {value!r}. Give a number {allowed}.")
    return number


def did_you_mean(name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(name.lower(), list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def unknown(kind: str, name: object, known: Iterable[str]) -> ActstoreError:
    """The error for a name that is not among the `known` ones."""
    known = list(known)
    choices = f"Choose from: {', '.join(known)}." if known else "There are none."
    return ActstoreError(f"Unknown {kind} {name!r}.{did_you_mean(str(name), known)} {choices}")
