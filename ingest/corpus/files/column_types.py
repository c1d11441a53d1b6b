"""The type of a user's column: the narrowest that holds all its values, or else text.

JSON and Parquet values have a Python type already, and a cell of a CSV or column file has the one
that it spells. Arrow's inference would not do: it reads 007 as 7, and refuses mixed types.
"""

import datetime
import decimal
import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from actstore.common.errors import ActstoreError, warn

MAX_COLUMNS = 1000
MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None"]  # among numbers

# From narrow to wide, with the Python types that each holds.
_TYPES: dict[pa.DataType, set[type]] = {
    pa.bool_(): {bool},
    pa.int64(): {int},
    pa.float64(): {int, float},
    pa.binary(): {bytes},
    pa.date32(): {datetime.date},
    pa.timestamp("us"): {datetime.datetime},
}
# A number with leading zeros or too many digits is an identifier, and stays text.
_DECIMAL = r"[-+]?((0|[1-9]\d{0,14})(POINT\d*)?|POINT\d+)([eE][-+]?\d+)?|[-+]?[Ii]nf"
_SPELLINGS = {
    "integer": r"[-+]?(0|[1-9]\d{0,17})",
    "date": r"\d{4}-\d\d-\d\d( \d\d:\d\d[\d:.]*)?",  # these stay text, and sort as they should
    "boolean": "(?i)true|false",
    ".": _DECIMAL.replace("POINT", r"\."),
    ",": _DECIMAL.replace("POINT", ","),
}
_NUMBER_LIST = r"(-?\d[\d.]* )+-?\d\d?(\.\d+)?( -?\d[\d.]*)*"  # unlike 1 000
_NUMBER_STYLES = {
    "comma": r"[-+]?[\d.]+,\d+([eE][-+]?\d+)?",
    "thousands": r"[-+]?[1-9]\d{0,2}\.\d{3}",
    "padded": r"\d+\.\d+0",
}


def _narrowest(kinds: set[type]) -> pa.DataType:
    return next((name for name, held in _TYPES.items() if kinds and kinds <= held), pa.string())


class FieldTypes:
    """Types for fields of Python values. `observe` all their values, then ask for an `array`."""

    def __init__(self) -> None:
        self.kinds: dict[str, set[type]] = defaultdict(set)  # by field, in order of appearance
        self._item_kinds: dict[str, set[type]] = defaultdict(set)  # inside lists

    @property
    def mixed(self) -> list[str]:
        """The fields that are text only because their values are of several types."""
        return [n for n, k in self.kinds.items() if len(k) > 1 and _narrowest(k) == pa.string()]

    def observe(self, columns: dict[str, list[Any]]) -> None:
        for name, values in columns.items():
            self.kinds[name] |= (kinds := _kinds(values))
            if list in kinds:
                items = [item for value in values if isinstance(value, list) for item in value]
                self._item_kinds[name] |= _kinds(items)
            if len(self.kinds) > MAX_COLUMNS:
                raise ActstoreError(
                    f"There are over {MAX_COLUMNS:,} different fields, such as {name!r}. Remove "
                    "those that you do not need."
                )

    def array(self, name: str, values: Sequence[Any]) -> pa.Array:
        kinds, item_kinds = self.kinds[name], self._item_kinds[name]
        is_list = kinds == {list} and not item_kinds & {list, dict}
        arrow = pa.list_(_narrowest(item_kinds)) if is_list else _narrowest(kinds)
        if arrow == pa.string() and kinds != {str}:
            values = [_as_text(value) for value in values]
        elif arrow == pa.list_(pa.string()):
            values = [value and [_as_text(item) for item in value] for value in values]
        elif arrow == pa.float64():
            values = [None if value is None else float(value) for value in values]
        return pa.array(values, arrow, from_pandas=True)


class CellType:
    """The type for a column of text cells. `observe` them all, `settle`, then ask for an `array`.

    An empty cell is NULL, and so is "NA" among numbers. A `verbatim` column is left as it is.
    One that `is_id` stays text if it has a value such as 1.10, which is not the id 1.1.
    """

    def __init__(
        self,
        name: str,
        verbatim: bool = False,
        is_id: bool = False,
        missing: Sequence[str] = MISSING,
    ) -> None:
        self.name, self._verbatim, self._is_id, self._missing = name, verbatim, is_id, missing
        self.filled = self.with_delimiter = self._known = self._numeric = 0  # counts of cells
        self.styles: dict[str, str] = {}  # an example of each style of number seen
        self._misfits: dict[str, str] = {}  # the first value that each spelling fails on
        self.type, self._point = pa.string(), "."

    def observe(self, cells: pa.Array) -> None:
        if self._verbatim:
            return
        values = _known(cells, self._missing).drop_null()
        self.filled += len(cells) - _trimmed(cells).null_count
        self.with_delimiter += len(values.filter(_fits(values, ".+[,;|].*|[,;|].+")))
        self._known += len(values)
        numeric = values.filter(_fits(values, r"[^\w\[]*\d[\d\WeE]*"))
        self._numeric += len(numeric) - len(numeric.filter(_fits(numeric, _NUMBER_LIST)))
        for name in _SPELLINGS.keys() - self._misfits.keys():
            if misfits := values.filter(pc.invert(_fits(values, _SPELLINGS[name]))):
                self._misfits[name] = misfits[0].as_py()
        for name in _NUMBER_STYLES.keys() - self.styles.keys():
            if found := values.filter(_fits(values, _NUMBER_STYLES[name])):
                self.styles[name] = found[0].as_py()

    def settle(self, point: str, path: object) -> None:
        """Fix the type, given the decimal mark. Warn if what looks numeric has to stay text."""
        spelt: dict[str, type] = {"integer": int, "boolean": bool, point: float}
        kinds = [kind for name, kind in spelt.items() if name not in self._misfits]
        if self._known and kinds and not (self._is_id and "padded" in self.styles):
            self.type, self._point = _narrowest({kinds[0]}), point
        elif "date" in self._misfits and not self._is_id and self._numeric >= self.filled / 2 > 0:
            warn(
                f"Column {self.name!r} of {path} is read as text, and sorts as text, because "
                f"{self._misfits[point]!r} is no plain number."
            )

    def array(self, cells: pa.Array) -> pa.Array:
        if self.type == pa.string():
            return cells if self._verbatim else _trimmed(cells)
        values = pc.replace_substring(_known(cells, self._missing), self._point, ".")
        return pc.utf8_ltrim(values, "+").cast(self.type)


def warn_of_mixed(names: Sequence[str]) -> None:
    if names:
        warn(f"Read as text, since their types vary between rows: {', '.join(names)}.")


def _kinds(values: Iterable[Any]) -> set[type]:
    kinds = set(map(type, values)) - {type(None)}
    if int in kinds and any(type(value) is int and abs(value) >= 2**63 for value in values):
        kinds.add(str)
    return {float if kind is decimal.Decimal else kind for kind in kinds}


def _as_text(value: Any) -> str | None:
    if value is None or value != value:  # NaN is how pandas writes a missing value
        return None
    if isinstance(value, list | dict | bool):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)


def _trimmed(cells: pa.Array, missing: Sequence[str] = ("",)) -> pa.Array:
    cells = pc.utf8_trim(cells, " \u00a0")
    return pc.if_else(pc.is_in(cells, pa.array(missing)), None, cells)


def _known(cells: pa.Array, missing: Sequence[str]) -> pa.Array:
    return pc.replace_substring(_trimmed(cells, missing), "\u2212", "-")


def _fits(values: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(values, f"^(?:{pattern})$")
