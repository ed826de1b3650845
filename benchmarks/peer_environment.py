"""Installs a peer into an environment of its own."""

import subprocess
import sys

from uv import find_uv_bin

from gatecast.workers.toolchains import EXCLUDES


def python_with(packages, folder):
    """Gives the Python of an environment in `folder` that holds these packages."""
    uv, python, listing = [find_uv_bin(), "--quiet"], folder / "bin/python", folder / "wanted.txt"
    if not listing.exists() or listing.read_text() != "\n".join(packages):
        create = ["venv", "--allow-existing", "--python", sys.executable, folder]
        subprocess.run([*uv, *create], check=True)
        install = ["pip", "install", "--compile-bytecode", "--python", python, *EXCLUDES]
        subprocess.run([*uv, *install, *packages], check=True)
        listing.write_text("\n".join(packages))
    return python
