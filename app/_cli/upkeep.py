"""The commands that change what a store holds."""

import click

COMMANDS: list[click.Command] = []
