"""`gatecast` itself, which holds the other commands."""

from typing import Annotated

import typer

from gatecast.commands import build, cache, compare, serve, toolchains, versions
from gatecast.commands.arguments import examples

_FIRST_STEPS = examples(
    "run model.onnx --target onnx-int8 --data photos/",
    "init model.onnx > model.yaml",
    "run model.yaml",
    "compare before.onnx after.onnx",
)

app = typer.Typer(
    help="Convert and quantize trained models, with a benchmark gate after every stage.",
    epilog=f"{_FIRST_STEPS}\n\n"
    "Exit status: 0 passed, 1 a stage broke, 2 bad config or input, 3 rejected, 4 inconclusive.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

for module in (build, compare, versions, serve):
    app.add_typer(module.app)
app.add_typer(toolchains.app, name="toolchains")
app.add_typer(cache.app, name="cache")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"gatecast {version('gatecast')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass
