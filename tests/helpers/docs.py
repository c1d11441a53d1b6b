"""Running a page's Python examples, and comparing what they print with what the page shows.

A `text` block that follows a `python` block is its output. They are compared word by word, so the
widths of columns are free. Words and whole numbers must be equal, and `...` stands for the start of
a path. A decimal may be off by one in its last place, or by a ten-thousandth of itself.
"""

import io
import re
from contextlib import redirect_stdout
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLE = re.compile(r"(?ms)^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?")


def run_examples(page):
    """What was printed and what is shown, for each example that shows its output."""
    names, outputs = {}, []
    for code, shown in EXAMPLE.findall(page.read_text()):
        with redirect_stdout(io.StringIO()) as printed:
            exec(code, names)
        if shown:
            outputs.append((printed.getvalue(), shown))
    return outputs


def assert_output(printed, shown, slack=0.0):
    """`slack` is how much further a decimal may be off."""
    lines = [_words(text) for text in (printed, shown)]
    message = f"The example prints\n{printed}but the page shows\n{shown}"
    assert [*map(len, lines[0])] == [*map(len, lines[1])], message
    for line, expected_line in zip(*lines, strict=True):
        for word, expected in zip(line, expected_line, strict=True):
            if decimal := re.fullmatch(r"-?\d+\.(\d+)", expected):
                last_place = 1.01 * 10 ** -len(decimal[1])
                close = pytest.approx(float(expected), rel=1e-4, abs=last_place + slack)
                assert float(word) == close, message
            elif expected.startswith(".../"):
                assert word.endswith(expected[3:]), message
            else:
                assert word == expected, message


def _words(text):
    """Those of each line, but for the rule under a table's heading."""
    return [line.split() for line in text.splitlines() if line.strip("- ")]
