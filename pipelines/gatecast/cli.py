"""Starts the command line, and turns what ends it into an exit status."""

import io
import signal
import sys

from gatecast_stages.errors import GatecastError, InputError


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        from gatecast.commands.root import app  # Ctrl-C may come during this import too.

        app(prog_name="gatecast")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except (GatecastError, OSError) as error:
        print(error, file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
