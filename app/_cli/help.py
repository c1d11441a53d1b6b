"""Help in a terminal. Help texts are Markdown, from which docs/cli.md is generated too."""

import re
from collections.abc import Iterable
from typing import Any

import click


def _without_links(text: str) -> str:
    return re.sub(r"\[([^\]]+)\]\([^)]+\)", r"\1", text)


class Formatter(click.HelpFormatter):
    """Shows only the words of each link to the manual."""

    def write_text(self, text: str) -> None:
        super().write_text(_without_links(text))

    def write_dl(self, rows: Iterable[tuple[str, str]], *args: Any, **kwargs: Any) -> None:
        super().write_dl([(term, _without_links(text)) for term, text in rows], *args, **kwargs)


class Context(click.Context):
    formatter_class = Formatter


class Command(click.Command):
    context_class = Context


class Group(click.Group):
    context_class = Context
    command_class = Command
