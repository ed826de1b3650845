"""Has uv fetch packages, or a Python, for another machine's platform."""

import sys
from collections.abc import Sequence
from pathlib import Path

from gatecast.system.platforms import Platform
from gatecast.workers.toolchains import EXCLUDES, Toolchain, run_installer, uv_command


def fetch_packages(
    toolchain: Toolchain, only: Sequence[str] | None, platform: Platform, python: str, folder: Path
) -> Path:
    """Unpacks a toolchain's wheels: all, or `only` some with what they and a worker need, at the
    lock's versions. Gives the folder that holds them."""
    wanted = toolchain.wanted(platform, folder)
    if only:
        workers_own = Toolchain(toolchain.name, locked=False).lock_file
        wanted = [*EXCLUDES, "-c", str(toolchain.lock_file), "-r", str(workers_own), *only]
    where = ("--python-platform", platform.wheels, "--python-version", python)
    target = ("--target", str(folder / "packages"), "--python", sys.executable)
    command = uv_command("pip", "install", "--only-binary", ":all:", *where, *target, *wanted)
    macos = [f"MACOSX_DEPLOYMENT_TARGET={platform.release}"] if platform.system == "Darwin" else []
    run_installer("uv", ["env", *macos, *command])
    return folder / "packages"


def fetch_python(platform: Platform, version: str, folder: Path) -> Path:
    """Downloads a Python, and gives the folder that holds its `bin`."""
    where = ("--no-bin", "--install-dir", str(folder))
    run_installer("uv", uv_command("python", "install", *where, platform.python_build(version)))
    return next(folder.glob("*/bin")).parent
