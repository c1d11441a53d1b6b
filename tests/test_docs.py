"""The examples in the docs run, on a small copy of the demo, and print what the docs show."""

import dataclasses
import inspect
import json
import platform
import re
import shutil
from pathlib import Path

import pytest

import actstore
from actstore._cli import cli
from actstore._demo import run
from actstore.ingest.models.options import Options
from helpers import tiles
from helpers.docs import ROOT, assert_output, run_examples
from helpers.oracle import assert_same, run_query

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIAL = ROOT / "docs" / "tutorial.md"
# The README's output needs the whole demo, which test_package.py runs.
OTHERS = [page for page in PAGES[1:] if page != TUTORIAL]


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


def sections(page):
    """The text under each heading."""
    text = (ROOT / "docs" / page).read_text()
    _, *parts = re.split(r"(?m)^##+ (.+)\n", text)
    return dict(zip(parts[::2], parts[1::2], strict=True))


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
def test_python_examples(page, folder, monkeypatch, real_tiles):
    monkeypatch.chdir(folder)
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


def test_every_command_and_option_is_documented():
    texts = sections("cli.md")
    assert texts.keys() == cli.commands.keys()
    for name, command in cli.commands.items():
        flags = {flag for param in command.params for flag in param.opts if flag.startswith("--")}
        cited = re.findall(r"options\s+of\W+(\w+)", texts[name])
        assert flags <= set(re.findall(r"--[a-z0-9-]+", "".join(map(texts.get, [name, *cited]))))


def public_names():
    """Each export, and what a class has beyond the exported or built-in one that it extends."""
    exported = {name: getattr(actstore, name) for name in actstore.__all__}
    yield from exported.items()
    for name, kind in exported.items():
        if inspect.isclass(kind):
            bases = [base for base in kind.__mro__[1:] if base in (Exception, *exported.values())]
            own = {*dir(kind), *inspect.get_annotations(kind)}
            own -= {member for base in bases for member in dir(base)}
            for member in sorted(member for member in own if not member.startswith("_")):
                yield f"{name}.{member}", getattr(kind, member, None)


def test_the_api_reference_has_every_name_and_no_other():
    texts, public = sections("api.md"), dict(public_names())
    functions = {name for name, thing in public.items() if inspect.isfunction(thing)}
    assert {name for name, text in texts.items() if "```py\n" in text} == functions
    for name in public.keys() - functions:
        owner, _, attribute = name.partition(".")
        assert owner in texts
        assert not attribute or f"`{attribute}`" in texts[owner]


def test_the_api_reference_has_every_signature_and_argument():
    texts, commands = sections("api.md"), sections("cli.md")
    for name, function in public_names():
        if not inspect.isfunction(function):
            continue
        given = inspect.signature(function).parameters.values()
        bare = [own.replace(annotation=own.empty) for own in given if own.name != "self"]
        _, shown, prose = texts[name].split("```", 2)
        shown = " ".join(shown.removeprefix("py").split()).replace('"', "'")
        assert shown == f"{name}{inspect.Signature(bare)}"

        described = set(re.findall(r"`(\w+)`", prose + texts["Common arguments"]))
        for command in re.findall(r"cli\.md#([\w-]+)", prose):
            flags = re.findall(r"--([a-z0-9-]+)", commands[command])
            described |= {flag.replace("-", "_") for flag in flags}
        arguments = [*bare, *(dataclasses.fields(Options) if name == "Dataset.capture" else ())]
        assert not {own.name for own in arguments} - described, name


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.+)$", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        assert not anchor or anchor in anchors(path)


def test_the_readme_lists_every_page():
    listed = re.findall(r"docs/([\w-]+\.md)", PAGES[0].read_text().partition("## Documentation")[2])
    assert sorted(listed) == [page.name for page in PAGES[1:]]
