"""The studies run from end to end on generated data, and resume."""

import runpy
import sys
from pathlib import Path

import pytest

import actstore

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize(
    ("script", "claim", "figure"),
    [
        ("lstm_syntax.py", "Lisp: best", "words-that.png"),
        ("elman_vs_lstm.py", "English, naive Bayes", "english-lengths.png"),
    ],
)
def test_a_quick_run(tmp_path, monkeypatch, real_tiles, script, claim, figure):
    def run():
        runpy.run_path(str(EXAMPLES / script), run_name="__main__")
        return (tmp_path / "results.md").read_text()

    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(sys, "argv", [script, "--quick", "--out", str(tmp_path)])
    table = run()
    assert f"| {claim}" in table and "nan" not in table
    assert (tmp_path / "seed0" / figure).exists()
    monkeypatch.setattr(actstore, "train", None, raising=False)
    assert run() == table
