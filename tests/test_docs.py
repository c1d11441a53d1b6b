"""The examples in the docs run, on a small copy of the demo."""

import re
from pathlib import Path

import pytest

import actstore
from actstore._cli import cli
from actstore._demo import run
from helpers import tiles
from helpers.oracle import assert_same, run_query

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    with pytest.MonkeyPatch.context() as patch:
        tiles.use(tiles.REAL, patch)
        patch.setattr(run, "SENTENCES", 600)
        patch.setattr(run, "STEPS", 60)
        patch.setattr(run, "UNITS", 20)
        actstore.demo(folder / "actstore-demo")
    return folder


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_examples(page, folder, monkeypatch, real_tiles):
    monkeypatch.chdir(folder)
    exec("\n".join(blocks(page, "python")), {})


QUERIES = [query for page in PAGES for query in blocks(page, "sql")]


@pytest.mark.parametrize("query", QUERIES, ids=lambda query: " ".join(query.split())[:60])
def test_sql_examples_answer_the_same_both_ways(query, folder):
    pushed, streamed = (
        run_query(folder / "actstore-demo" / "demo.acts", query, pushdown)
        for pushdown in (True, False)
    )
    assert len(pushed) > 0
    assert not any(column.null_count == len(column) for column in pushed.columns)
    if query.startswith("EXPLAIN"):
        assert pushed["step"].to_pylist() == ["pushed down"]
    else:
        assert_same(pushed, streamed, ordered=False)


def test_every_command_and_option_is_documented():
    _, *parts = re.split(r"(?m)^## ([\w-]+)\n", (ROOT / "docs" / "cli.md").read_text())
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    assert sections.keys() == cli.commands.keys()
    for name, command in cli.commands.items():
        flags = {flag for param in command.params for flag in param.opts if flag.startswith("--")}
        cited = re.findall(r"options\s+of\W+(\w+)", sections[name])
        assert flags <= set(re.findall(r"--[a-z-]+", "".join(map(sections.get, [name, *cited]))))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            assert re.search(rf"(?mi)^#+ {anchor.replace('-', '[ -]')}$", path.read_text())
