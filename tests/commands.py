"""Reads a command line as gatecast would, without running it."""

import shlex
from itertools import takewhile

import typer

from gatecast.commands.root import app

ROOT = typer.main.get_command(app)


def every_command(command=ROOT, words=()):
    below = getattr(command, "commands", {}).items()
    return [words, *(found for name, c in below for found in every_command(c, (*words, name)))]


def arguments_of(line):
    """Those after `gatecast`, up to a redirection or a comment."""
    words = shlex.split(line, comments=True)[1:]
    return list(takewhile(lambda word: word not in (">", "|", "&&"), words))


def parse(line):
    """Raises where gatecast would print its usage."""
    command, arguments = ROOT, arguments_of(line)
    while arguments and arguments[0] in getattr(command, "commands", {}):
        command = command.commands[arguments.pop(0)]
    if hasattr(command, "commands"):  # Its own options act as they are parsed.
        options = {name for parameter in command.params for name in parameter.opts}
        assert set(arguments) <= {*options, "--help"}, line
    elif "--help" not in arguments:
        command.make_context(command.name, arguments)
