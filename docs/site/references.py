"""Write docs/api.md from the docstrings, and docs/cli.md from the commands' help.

Both are Markdown. A docstring may have sections such as `Args:`, with indented lines under them.
Anything public that has no description is an error.
"""

import dataclasses
import inspect
import re
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import click

import actstore
from actstore._cli import cli
from actstore._dataset.analyses import Analyses
from actstore._dataset.changes import Changes
from actstore.common.docstrings import COMMON
from actstore.ingest.models.options import Options

DOCS = Path(__file__).parents[1]
NOTICE = (
    "*This page is generated from {}. To change it, edit the source and run `make references`.*"
)
EXAMPLES = """The examples assume `import actstore, numpy`. In them, `ds` is the store that
`actstore demo` makes, and `probe` and `pca` are results of the methods with those names."""

# The sections of api.md. One that is named after a class also has its methods.
API = {
    "Getting a store": "open from_corpus preview_corpus from_safetensors create demo",
    "Dataset": "",
    "Analyses": "",
    "Changes": "",
    "Result": "",
    "Probe": "",
    "Projection": "",
    "Writer": "",
    "Explorer": "explore",
    "Sharing": "copy export verify",
    "Verification": "",
    "Corpora and models": "fetch train list_layers load_sae substitutions",
    "ActstoreError": "",
    "ActstoreWarning": "",
}
PARTS_OF_DATASET = {"Analyses": Analyses, "Changes": Changes}
COMMANDS = {
    "Making a store": "demo fetch ingest import train layers",
    "Changing a store": "capture annotate drop rename index",
    "Querying": "info sql explore",
    "Analyses": "rank rank-labels ablate probe neighbours top-tokens cka svcca match-units",
    "Sharing": "copy export verify",
}
# An option that is exactly the same as in one of these commands is described only there.
DESCRIBED_IN = dict.fromkeys(COMMANDS["Analyses"].split(), "sql") | {
    "ingest": "capture",
    "train": "ingest",
    "layers": "sql capture",
    "ablate": "sql capture",
}


def require(wanted: Iterable[str], described: Iterable[str], place: str) -> None:
    if missing := sorted({*wanted} - {*described}):
        raise ValueError(f"{place} does not describe {', '.join(missing)}.")
    if strays := sorted({*described} - {*wanted}):
        raise ValueError(f"{place} describes what does not exist: {', '.join(strays)}.")


def table(heading: str, rows: dict[str, str]) -> str:
    lines = [f"| {heading} | meaning |", "|---|---|"]
    for cells in rows.items():
        lines.append(
            "| {} | {} |".format(*(" ".join(c.split()).replace("|", r"\|") for c in cells))
        )
    return "\n".join(lines)


def named(heading: str, rows: dict[str, str]) -> str:
    return table(heading, {"`" + "`, `".join(key.split(", ")) + "`": rows[key] for key in rows})


def contents(sections: dict[str, list[str]]) -> str:
    def link(heading: str) -> str:
        return "#" + heading.lower().replace(".", "").replace(" ", "-")

    lines = []
    for title, names in sections.items():
        links = ", ".join(f"[`{name.rpartition('.')[2]}`]({link(name)})" for name in names)
        lines.append(f"- [{title}]({link(title)}){': ' if links else ''}{links}")
    return "\n".join(lines)


def parse(name: str, thing: Any) -> tuple[str, dict[str, str]]:
    """A docstring's prose, and the text of each of its sections."""
    if not thing.__doc__:
        raise ValueError(f"{name} has no docstring.")
    text = inspect.cleandoc(thing.__doc__)
    prose, *parts = re.split(r"\n\n([A-Z][\w ]+):\n(?=    )", text)
    return prose, dict(zip(parts[::2], map(textwrap.dedent, parts[1::2]), strict=True))


def entries(section: str) -> dict[str, str]:
    """The `name: meaning` lines of a section, each of which may go on in indented lines."""
    return dict(re.findall(r"(?m)^([\w*, ]+): (\S.*(?:\n .+)*)", section))


def argument_table(arguments: dict[str, str]) -> str:
    """The common arguments share its last row."""
    common = entries(COMMON)
    same = [key for key in arguments if arguments[key].split() == common.get(key, "").split()]
    rows = {key: arguments[key] for key in arguments if key not in same}
    if same:
        rows[", ".join(same)] = "See [Common arguments](#common-arguments)."
    return named("argument", rows)


def function(name: str, thing: Any) -> Iterator[str]:
    prose, sections = parse(name, thing)
    given = inspect.signature(thing).parameters.values()
    bare = [own.replace(annotation=own.empty) for own in given if own.name != "self"]
    signature = f"{name}{inspect.Signature(bare)}".replace("'", '"')
    arguments = entries(sections.get("Args", ""))
    require([str(own).partition("=")[0] for own in bare], arguments, name)
    if name == "Dataset.capture":
        options = [
            key for title in sections if "Options" in title for key in entries(sections[title])
        ]
        require([field.name for field in dataclasses.fields(Options)], ["layers", *options], name)

    yield f"### {name}"
    yield f"```py\n{textwrap.fill(signature, 84, subsequent_indent='    ')}\n```"
    yield prose
    if example := sections.pop("Example", None):
        yield f"```py\n{example}\n```"
    for title, text in sections.items():
        if title == "Args":
            yield argument_table(arguments)
        elif title == "Returns":
            yield f"**Returns:** {text}"
        else:
            yield f"**{title}**\n\n{named('name', entries(text))}"


def members(kind: type) -> dict[str, Any]:
    """Its public members, without those of the bases that have a section of their own."""
    bases = [base for base in kind.__bases__ if base.__module__.startswith("actstore")]
    found = [members(base) for base in bases if base.__name__ not in API] + [dict(vars(kind))]
    return {name: thing for some in found for name, thing in some.items() if name[0] != "_"}


def class_summary(name: str, kind: type) -> Iterator[str]:
    prose, sections = parse(name, kind)
    attributes = entries(sections.get("Attributes", ""))
    others = {key: thing for key, thing in members(kind).items() if not inspect.isfunction(thing)}
    for key, thing in others.items():
        if isinstance(thing, property):
            attributes[key] = parse(f"{name}.{key}", thing)[0]
    declared = [key for key in (*inspect.get_annotations(kind), *others) if key[0] != "_"]
    require([*declared, *attributes], attributes, name)  # __init__ may set more
    yield prose
    if attributes:
        yield named("attribute", attributes)


def api_page() -> Iterator[str]:
    public = {name: getattr(actstore, name) for name in actstore.__all__}
    classes = {n: kind for n, kind in public.items() if inspect.isclass(kind)} | PARTS_OF_DATASET
    listed = [*" ".join(API.values()).split(), *(API.keys() & public)]
    require(public, listed, "API in docs/site/references.py")
    sections = {title: {name: public[name] for name in API[title].split()} for title in API}
    for title, kind in classes.items():
        owner = "Dataset" if title in PARTS_OF_DATASET else title
        for name, thing in members(kind).items():
            if inspect.isfunction(thing):
                sections[title][f"{owner}.{name}"] = thing

    yield from ("# Python API", NOTICE.format("the docstrings, which `help()` shows too"))
    yield parse("actstore", actstore)[0].partition("\n\n")[2]
    yield contents({title: [*functions] for title, functions in sections.items()})
    yield EXAMPLES
    yield "## Common arguments"
    yield "These mean the same everywhere, unless an entry says otherwise."
    yield named("argument", entries(COMMON))
    for title, functions in sections.items():
        yield f"## {title}"
        if title in classes:
            yield from class_summary(title, classes[title])
        for name, thing in functions.items():
            yield from function(name, thing)


def help_text(command: click.Command) -> Iterator[str]:
    """Its paragraphs. One that click leaves unwrapped is an example."""
    for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
        is_example = paragraph.startswith("\b\n")
        yield f"```sh\n{textwrap.dedent(paragraph[2:])}\n```" if is_example else paragraph


def option_rows(name: str) -> dict[str, str]:
    rows, command = {}, cli.commands[name]
    for option in command.params:
        if not isinstance(option, click.Option):
            continue
        if not option.help or option.help.startswith("[default"):
            raise ValueError(f"actstore {name} does not describe {option.opts[0]}.")
        flags = ", ".join(f"`{flag}`" for flag in (*option.opts, *option.secondary_opts))
        meaning, _, default = option.help.removesuffix("]").partition("  [default: ")
        if option.secondary_opts:
            default = "on" if option.default else "off"
        elif option.show_default is not False and type(option.default) in (str, int, float):
            default = f"`{option.default}`"
        if isinstance(option.type, click.Choice):
            meaning = f"One of `{'`, `'.join(option.type.choices)}`. {meaning}"
        meaning += " Required." if option.required else f" Default: {default}." if default else ""
        value = option.metavar or option.type.name.split()[0].upper()
        rows[flags if option.is_flag else f"{flags[:-1]} {value}`"] = meaning
    return rows


def command_section(name: str) -> Iterator[str]:
    command, rows = cli.commands[name], option_rows(name)
    text = "\n\n".join(help_text(command))
    for argument in command.params:
        if isinstance(argument, click.Argument) and argument.name != "store":
            words = getattr(argument.type, "choices", [argument.human_readable_name])
            require(words, {*words} & {*re.findall(r"\w+", text)}, f"actstore {name}")
    usage = command.collect_usage_pieces(click.Context(command))
    yield f"### {name}"
    yield f"```text\n{' '.join(['actstore', name, *usage])}\n```"
    yield text
    notes = []
    for other in DESCRIBED_IN.get(name, "").split():
        its = option_rows(other)
        same = [key for key in rows if rows[key] == its.get(key)]
        rows = {key: rows[key] for key in rows if key not in same}
        flags = ", ".join(f"`{key.strip('`').split()[0]}`" for key in same)
        notes.append(f"It also takes these options of [`{other}`](#{other}): {flags}.")
    if rows:
        yield table("option", rows)
    for note in notes:
        yield textwrap.fill(note, 100, break_on_hyphens=False)


def cli_page() -> Iterator[str]:
    sections = {title: names.split() for title, names in COMMANDS.items()}
    listed = " ".join(COMMANDS.values()).split()
    require(cli.commands, listed, "COMMANDS in docs/site/references.py")
    yield from ("# Commands", NOTICE.format("the commands' help"))
    yield from [*help_text(cli)][1:]
    yield contents(sections)
    for title, names in sections.items():
        yield f"## {title}"
        for name in names:
            yield from command_section(name)


def pages() -> dict[Path, str]:
    blocks = {"api.md": api_page(), "cli.md": cli_page()}
    return {DOCS / name: "\n\n".join(page) + "\n" for name, page in blocks.items()}


if __name__ == "__main__":
    for path, page in pages().items():
        path.write_text(page, encoding="utf-8")
