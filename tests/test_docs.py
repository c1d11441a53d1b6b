"""The examples in the docs run, on a small copy of the demo, and print what the docs show."""

import json
import platform
import re
import runpy
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

import actstore
from actstore._cli import cli
from actstore._demo import run
from helpers import tiles
from helpers.docs import ROOT, assert_output, run_examples
from helpers.oracle import assert_same, run_query

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIAL = ROOT / "docs" / "tutorial.md"
# The README's output needs the whole demo, which test_package.py runs.
OTHERS = [page for page in PAGES[1:] if page != TUTORIAL]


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


@pytest.mark.parametrize("page", [p for p in OTHERS if blocks(p, "python")], ids=lambda p: p.name)
def test_python_examples(page, folder, tmp_path, monkeypatch, real_tiles):
    monkeypatch.chdir(shutil.copytree(folder, tmp_path / "copy"))  # a page may change the store
    for printed, shown in run_examples(page):
        assert_output(printed, shown)


def training_notes(model):
    return json.loads((model / "config.json").read_text())["training"]


def test_the_tutorial(tmp_path, monkeypatch, real_tiles):
    """Training ends at other weights on another CPU, so the page's own model takes its place.

    To renew it, follow the tutorial and copy its folder `lstm` to tests/tutorial_model.
    """
    saved, train, asked = Path(__file__).with_name("tutorial_model"), actstore.train, {}

    def begin_training(*arguments, **options):
        folder = train(*arguments, **options | {"steps": 1})
        asked.update(training_notes(folder), steps=options["steps"])
        return Path(shutil.copytree(saved, folder, dirs_exist_ok=True))

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(actstore, "train", begin_training)
    outputs = run_examples(TUTORIAL)
    if not re.search(rf"from Python {platform.python_version()}\b", TUTORIAL.read_text()):
        pytest.skip("the tutorial ran, but its output is from another Python's library")

    notes = training_notes(saved)
    for name in notes.keys() - {
        "history",
        "step",
        "validate_every",
        "dev_perplexity",
        "dev_accuracy",
    }:
        assert asked[name] == notes[name], name
    assert asked["history"][0] == pytest.approx(notes["history"][0], abs=1e-3)
    assert len(outputs) == len(blocks(TUTORIAL, "text"))
    for printed, shown in outputs:
        assert_output(printed, shown)


SHOWN = ".../a.acts\nunit      r\n----  -----\n  16  0.938\n"


@pytest.mark.parametrize(
    ("old", "new"),
    [("16", "17"), ("0.938", "0.94"), ("0.938", "-0.938"), ("unit", "n"), ("a.", "b."), ("16", "")],
)
def test_a_wrong_output_is_noticed(old, new):
    printed = "/data/a.acts\nunit  r\n----  ---\n16  0.938\n"
    assert_output(printed.replace("0.938", "0.9385"), SHOWN)
    with pytest.raises(AssertionError, match="but the page shows"):
        assert_output(printed.replace(old, new), SHOWN)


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


@pytest.fixture(scope="module")
def references():
    return runpy.run_path(str(ROOT / "docs" / "site" / "references.py"))["pages"]


def test_the_references_are_up_to_date(references):
    stale = [path.name for path, page in references().items() if path.read_text() != page]
    assert not stale, "run `make references`"


@pytest.mark.parametrize(
    ("owner", "attribute", "change", "message"),
    [
        (actstore.Result.plot, "__doc__", lambda doc: None, "Result.plot has no docstring"),
        (actstore.Probe, "__doc__", lambda doc: None, "Probe has no docstring"),
        (actstore.open, "__doc__", lambda doc: doc.replace("path:", "to:"), "not describe path"),
        (
            actstore.Dataset.capture,
            "__doc__",
            lambda doc: doc.replace("eos:", "x:"),
            "describe eos",
        ),
        (actstore.Verification, "__doc__", lambda doc: "A report.", "not describe damage"),
        (actstore, "__all__", lambda names: [*names, "__name__"], "not describe __name__"),
        (cli, "commands", lambda known: known | {"new": known["info"]}, "not describe new"),
        (cli.commands["rename"], "help", lambda text: "Rename OLD.", "not describe NEW"),
        (cli.commands["info"].params[1], "help", lambda text: None, "not describe --format"),
    ],
)
def test_a_reference_needs_every_description(
    references, monkeypatch, owner, attribute, change, message
):
    monkeypatch.setattr(owner, attribute, change(getattr(owner, attribute)))
    with pytest.raises(ValueError, match=message):
        references()


def test_help_shows_shared_arguments_and_no_markdown_links():
    assert "where: An SQL condition" in actstore.Dataset.rank.__doc__
    shown = CliRunner().invoke(cli, ["capture", "--help"]).output
    assert "--surprisal-corrected" in shown
    assert ".md" not in shown


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.+)$", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    """`make docs` also accepts Sphinx's own anchors, which do not work in the repository."""
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        assert not anchor or anchor in anchors(path)


def test_the_readme_lists_every_page():
    listed = re.findall(r"docs/([\w-]+\.md)", PAGES[0].read_text().partition("## Documentation")[2])
    assert sorted(listed) == [page.name for page in PAGES[1:]]
