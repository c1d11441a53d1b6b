"""Typing a column of text cells, from a CSV file or a column file."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from actstore.common.errors import warn

MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None"]  # among numbers
# A number with leading zeros or too many digits is an identifier, and stays text.
_DECIMAL = r"[-+]?((0|[1-9]\d{0,14})(POINT\d*)?|POINT\d+)([eE][-+]?\d+)?|[-+]?[Ii]nf"
_PATTERNS = {
    "integer": r"[-+]?(0|[1-9]\d{0,17})",
    "date": r"\d{4}-\d\d-\d\d( \d\d:\d\d[\d:.]*)?",  # these stay text, and sort as they should
    "boolean": "(?i)true|false",
    ".": _DECIMAL.replace("POINT", r"\."),
    ",": _DECIMAL.replace("POINT", ","),
}
_SEVERAL = r"(-?\d[\d.]* )+-?\d\d?(\.\d+)?( -?\d[\d.]*)*"  # unlike 1 000
_SAMPLED = {
    "comma": r"[-+]?[\d.]+,\d+([eE][-+]?\d+)?",
    "thousands": r"[-+]?[1-9]\d{0,2}\.\d{3}",
}


class Column:
    """An empty field is NULL. In a column of words, "NA" and "null" are words."""

    def __init__(self, name: str, verbatim: bool) -> None:
        self.name, self._verbatim = name, verbatim
        self.filled = self.delimited = self._values = self._numeric = 0
        self.samples: dict[str, str] = {}
        self._misfits: dict[str, str] = {}  # the first value that each pattern fails on
        self._type, self._point = pa.string(), "."

    @property
    def is_text(self) -> bool:
        return bool(self._type == pa.string())

    def observe(self, cells: pa.Array) -> None:
        if self._verbatim:
            return
        values = _values(cells).drop_null()
        self.filled += len(cells) - _texts(cells).null_count
        self.delimited += len(values.filter(_fits(values, ".+[,;|].*|[,;|].+")))
        self._values += len(values)
        numeric = values.filter(_fits(values, r"[^\w\[]*\d[\d\WeE]*"))
        self._numeric += len(numeric) - len(numeric.filter(_fits(numeric, _SEVERAL)))
        for name, pattern in _PATTERNS.items():
            if name not in self._misfits and (
                odd := values.filter(pc.invert(_fits(values, pattern)))
            ):
                self._misfits[name] = odd[0].as_py()
        for name, pattern in _SAMPLED.items():
            if found := values.filter(_fits(values, pattern)):
                self.samples.setdefault(name, found[0].as_py())

    def settle(self, point: str, place: str) -> None:
        types = {"integer": pa.int64(), "boolean": pa.bool_(), point: pa.float64()}
        fitting = [kind for name, kind in types.items() if name not in self._misfits]
        if self._values and fitting:
            self._type, self._point = fitting[0], point
        elif "date" in self._misfits and self._numeric >= self.filled / 2 > 0:
            odd = self._misfits[point]
            warn(f"{place} is read as text, and sorts as text, because {odd!r} is no plain number.")

    def typed(self, cells: pa.Array) -> pa.Array:
        if self.is_text:
            return cells if self._verbatim else _texts(cells)
        values = pc.replace_substring(_values(cells), self._point, ".")
        return pc.utf8_ltrim(values, "+").cast(self._type)


def _texts(cells: pa.Array, missing: Sequence[str] = ("",)) -> pa.Array:
    cells = pc.utf8_trim(cells, " \u00a0")
    return pc.if_else(pc.is_in(cells, pa.array(missing)), None, cells)


def _values(cells: pa.Array) -> pa.Array:
    return pc.replace_substring(_texts(cells, MISSING), "\u2212", "-")


def _fits(values: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(values, f"^(?:{pattern})$")
