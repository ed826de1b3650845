"""Starts the command line, and turns what ends it into an exit status."""

import errno
import gc
import io
import signal
import sys

from gatecast_stages.errors import GatecastError, InputError


def main() -> None:
    gc.set_threshold(100_000)  # Imports make many objects and no garbage.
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
        bad_path = isinstance(error, OSError) and error.errno in (errno.ENAMETOOLONG, errno.ELOOP)
        sys.exit(2 if bad_path or isinstance(error, InputError) else 1)
    finally:
        gc.freeze()  # Spares the exit a collection of all that was imported.
