"""A score against the layer, with a line for each model. The layers' names say which is which."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from actstore._plots import style
from actstore._plots.style import Axes, text
from actstore.common.arrays import Array

_NUMBERED = re.compile(r"([A-Za-z]*)(\d+)")
_STEMS = "block", "layer", "attn", "mlp", "h", ""  # whose number may be followed by more words
_ENDS = {"embed": -1, "final": math.inf}  # of the line of blocks


class _Name(NamedTuple):
    """The parts of a name such as untrained_block3_mid."""

    prefix: str
    stem: str | None  # None if it has no number
    step: str
    suffix: str

    @classmethod
    def of(cls, name: str) -> "_Name":
        words = name.split("_")
        for place in reversed(range(len(words))):
            found = _NUMBERED.fullmatch(words[place])
            if found and (found[1] in _STEMS or place == len(words) - 1):
                before, after = "_".join(words[:place]), "_".join(words[place + 1 :])
                return cls(before, found[1], str(int(found[2])), after)
        return cls("_".join(words[:-1]), None, words[-1], "")


class Curves:
    """Puts rows on lines by their layers, and any further `kinds`. `models` are by layer."""

    def __init__(
        self, layers: Sequence[str], models: Mapping[str, str], kinds: Sequence[str] = ()
    ) -> None:
        names = [_Name.of(layer) for layer in layers]
        names = [_on_its_line(name, names) if name.step in _ENDS else name for name in names]
        steps = sorted(dict.fromkeys(name.step for name in names), key=_depth)
        stems = {name.stem for name in names} - {None}
        stem = next(iter(stems)) if len(stems) == 1 else ""
        self.ticks = [text(f"{stem}{step}" if step.isdecimal() else step, 24) for step in steps]
        self.x = np.array([steps.index(name.step) for name in names])
        has_models = len({models.get(layer) for layer in layers} - {None, ""}) > 1
        lines: dict[tuple[Any, ...], list[int]] = {}
        for row, (layer, name) in enumerate(zip(layers, names, strict=True)):
            model = models.get(layer, "").rpartition("/")[2] if has_models else ""
            own = name.stem if len(stems) > 1 else "", name.suffix, *kinds[row : row + 1]
            lines.setdefault((name.prefix or model, *own, name.stem, model), []).append(row)
        # Each line's label, which may be empty, and its rows from left to right.
        self.lines = [
            (" ".join(filter(None, key[:-2])), np.array(sorted(rows, key=self.x.__getitem__)))
            for key, rows in sorted(lines.items(), key=lambda line: names[line[1][0]].prefix)
        ]

    def label_axis(self, axes: Axes) -> None:
        style.name_ticks(axes, self.ticks)
        axes.set(xlabel="layer", xlim=(-0.5, len(self.ticks) - 0.5))

    def draw(
        self, axes: Axes, scores: Array, bounds: Sequence[Array], unnamed: str
    ) -> dict[str, Any]:
        """Draw the lines, with any `bounds` low and high, and return their entries in a legend."""
        entries: dict[str, Any] = {}
        for number, (label, rows) in enumerate(self.lines[: style.MAX_SERIES]):
            name = text(label or unnamed, 30)
            name = f"{name} ({number + 1})" if name in entries else name
            ends = [bound[rows] for bound in bounds]
            entries[name] = style.curve(axes, self.x[rows], scores[rows], ends, number)
        self.label_axis(axes)
        return entries

    @property
    def width(self) -> float:
        return max(8, 0.25 * len(self.ticks) + 3)

    @property
    def cut(self) -> str:
        """For a title, if some lines are not drawn."""
        return style.first_of(min(len(self.lines), style.MAX_SERIES), len(self.lines))


def _on_its_line(end: _Name, names: Sequence[_Name]) -> _Name:
    stems = [name.stem for name in names if name.prefix == end.prefix and name.stem is not None]
    return end._replace(stem="block" if "block" in stems else next(iter(stems), None))


def _depth(step: str) -> float:
    return int(step) if step.isdecimal() else _ENDS.get(step, math.inf)
