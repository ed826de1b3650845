"""Help, completion and start-up."""

import subprocess
import sys

import pytest
from typer.testing import CliRunner

from gatecast.commands.root import app
from tests.support.commands import every_command, parse


@pytest.mark.parametrize("words", every_command(), ids=" ".join)
def test_each_help_text_has_an_example_that_parses(words):
    text = CliRunner().invoke(app, [*words, "--help"]).output
    lines = [line.strip() for line in text.partition("Example")[2].splitlines()]
    examples = [line[line.index("gatecast ") :] for line in lines if "gatecast " in line]
    assert examples
    for example in examples:
        parse(example)


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("gatecast ch", ["check"]),
        ("gatecast run model.onnx --ta", ["--target"]),
        ("gatecast run model.onnx --target onnx-i", ["onnx-int8"]),
        ("gatecast toolchains remove run", ["runtimes"]),
        ("gatecast run mod", []),  # With no offer, the shell completes a file's name.
    ],
)
def test_the_shell_is_given_completions(project, monkeypatch, typed, offered):
    monkeypatch.setenv("_GATECAST_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", typed)
    monkeypatch.setenv("COMP_CWORD", str(typed.count(" ")))
    assert project.cli().stdout.split() == offered


def test_the_version_is_shown(project):
    assert project.cli("--version").stdout.startswith("gatecast 0.")


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], {"pydantic", "rich", "ruamel", "prefect"}),
        (["check", "timm:resnet18", "-t", "onnx"], {"rich", "prefect", "jinja2", "fsspec"}),
    ],
)
def test_quick_commands_make_no_slow_import(arguments, unwanted):
    command = [sys.executable, "-X", "importtime", "-m", "gatecast", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip().split(".")[0] for line in done.stderr.splitlines()}
    assert "typer" in imported and not imported & unwanted
