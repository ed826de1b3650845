"""The command line."""

import io
import signal
import sys

import typer

from gatecast.commands import building, comparing, operating

app = typer.Typer(
    help="Convert and quantize trained models, with a benchmark gate after every stage.",
    epilog="Exit status: 0 passed, 1 a stage broke, 2 bad config or input, 3 rejected, "
    "4 inconclusive.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

for module in (building, comparing, operating):
    app.add_typer(module.app)


def main() -> None:
    from gatecast_stages.errors import GatecastError, InputError

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        app(prog_name="gatecast")
    except (GatecastError, OSError) as error:
        print(error, file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
