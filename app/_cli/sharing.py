"""The commands that check, copy and export stores."""

import click

COMMANDS: list[click.Command] = []
