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


def _descend(arguments):
    command = ROOT
    while arguments and arguments[0] in getattr(command, "commands", {}):
        command, arguments = command.commands[arguments[0]], arguments[1:]
    return command, arguments


def check_names(line):
    """For a synopsis: its command and its options exist."""
    command, arguments = _descend(arguments_of(line.replace("[", "").replace("]", "")))
    is_group = hasattr(command, "commands")
    names = {word for word in arguments if word.startswith("-") or (is_group and word.islower())}
    assert names <= {"--help", *(name for p in command.params for name in p.opts)}, line


def parse(line):
    """Raises where gatecast would print its usage."""
    command, arguments = _descend(arguments_of(line))
    if hasattr(command, "commands") or "--help" in arguments:
        check_names(line)  # These options act as they are parsed.
    else:
        command.make_context(command.name, arguments)
