"""Sentences with each token coloured by a value: in a notebook and in a terminal."""

import numpy as np
import pyarrow as pa
from rich.console import Console
from rich.text import Text

from actstore._display import format_value, html_text
from actstore._plots.style import parts
from actstore._results.result import Result
from actstore.common.errors import inert

WHITE, BELOW, ABOVE = np.array([[255, 255, 255], [86, 180, 233], [230, 140, 0]])

Token = tuple[str, str, str]  # word, value and colour


class Highlight(Result):
    """A table of tokens that shows as text: blue below zero, orange above."""

    def __repr__(self) -> str:
        """The coloured text. Without colour, as in a pipe, each value follows its word."""
        console = Console()
        is_plain = console.no_color or console.color_system is None or console.is_jupyter
        if is_plain:
            lines = [
                " ".join(f"{word}[{value}]" for word, value, _ in line)
                for line in self._lines()[:-1]
            ]
            labelled = [inert(title) for name, title in self._details[1].items() if title != name]
            return "\n".join(labelled + lines)
        with console.capture() as captured:
            for line in self._lines():
                console.print(Text(" ").join(Text(word, f"black on {c}") for word, _, c in line))
        return captured.get().rstrip("\n")

    def _repr_html_(self) -> str:
        return "".join(
            '<p dir="auto" style="line-height: 1.9">'
            + " ".join(
                f'<span title="{value}" style="color: black; background: {colour}; '
                f'padding: 2px; border-radius: 3px">{html_text(word)}</span>'
                for word, value, colour in line
            )
            + "</p>"
            for line in self._lines()
        )

    def _lines(self) -> list[list[Token]]:
        """The sentences, and then the scale."""
        table, (keys, titles) = self.to_arrow(), self._details
        ((name, title),) = titles.items()
        numbers = table[name].cast(pa.float64(), safe=False)
        table = table.set_column(table.num_columns - 1, name, numbers)
        limit = float(np.abs(table[name].drop_null()).max(initial=0)) or 1

        def token(word: object, value: float | None) -> Token:
            fraction = (value or 0) / limit
            mixed = WHITE + abs(fraction) * ((ABOVE if fraction > 0 else BELOW) - WHITE)
            colour = "#bbbbbb" if value is None else "#" + bytes(map(round, mixed)).hex()
            return inert(format_value(word)), format_value(value, 2), colour

        lines = [
            list(map(token, rows["word"].to_pylist(), rows[name].to_pylist()))
            for rows in parts(table, keys).values()
        ]
        steps = np.linspace(-limit, limit, 5).tolist()
        return [*lines, [token(f"{title}:", 0), *(token(format_value(v, 2), v) for v in steps)]]
