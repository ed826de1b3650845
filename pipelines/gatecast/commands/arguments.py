"""The arguments that several commands share, and what the shell completes them with."""

from typing import Annotated

import typer


def examples(*commands: str) -> str:
    """Formats commands as an epilog. Its first character keeps the lines from being rewrapped."""
    title = "Examples:" if commands[1:] else "Example:"
    return "\n".join(["\b", title, *(f"  gatecast {command}" for command in commands)])


def target_names() -> list[tuple[str, str]]:
    from gatecast.steps import all_targets

    return [(name, target.description) for name, target in all_targets().items()]


def scaling_names() -> list[tuple[str, str]]:
    from gatecast_stages.options.scalings import SCALINGS

    return [(name, s.meaning) for name, s in SCALINGS.items()]


Targets = Annotated[
    list[str] | None,
    typer.Option(
        "--target",
        "-t",
        metavar="TARGET",
        help="What to build, in place of all of a config's targets. Repeat it for more. "
        "`gatecast targets` lists them.",
        autocompletion=target_names,
    ),
]
Data = Annotated[
    str | None,
    typer.Option(
        "--data",
        "-d",
        metavar="SAMPLES",
        help="For calibrating and for comparing outputs: a folder, a list file, .npy, .npz or "
        "python:file.py:function.",
    ),
]
Image = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="How the model's pixels were scaled in training: imagenet, 0..1, -1..1 or 0..255.",
        autocompletion=scaling_names,
    ),
]
Evaluation = Annotated[
    str | None,
    typer.Option(metavar="SAMPLES", help="For the final verdict alone. Labels are optional."),
]
Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Any key of a config, as in gate.threads=2 or stages.quantize.ranges=minmax.",
    ),
]
Out = Annotated[str, typer.Option(metavar="DIR", help="The output folder, or an s3:// address.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
