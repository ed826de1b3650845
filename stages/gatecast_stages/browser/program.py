"""Finds the browser's program, and says what its timings depend on."""

import hashlib
import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

from gatecast_stages import cpuinfo
from gatecast_stages.browser import libraries
from gatecast_stages.errors import InputError, reason_of

_USUAL = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "google-chrome-stable",
    "microsoft-edge",
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    "/Applications/Microsoft Edge.app/Contents/MacOS/Microsoft Edge",
)
_REMEDY = (
    "Install Chromium, with `apt install chromium` or `brew install --cask google-chrome`, "
    "or give its path as gate.runtime.browser"
)


def find(named: Path | None) -> str:
    if found := next(filter(None, map(shutil.which, [str(named)] if named else _USUAL)), None):
        return found
    problem = f"{named} is not a program" if named else "no browser was found on the PATH"
    raise InputError(f"gate.runtime.browser: {problem}. {_REMEDY}")


def fingerprint(named: Path | None) -> str:
    """Describes the processor, the browser, the web runtimes and the page that does the timing."""
    page = b"".join(file.read_bytes() for file in sorted(libraries.PAGE.glob("*.js")))
    code = libraries.digest(), hashlib.sha256(page).hexdigest()
    processor = cpuinfo.traits(text) if (text := cpuinfo.read()) else list(platform.uname())
    return repr((processor, os.cpu_count(), _version(find(named)), code))


def _version(program: str) -> str:
    try:
        printed = subprocess.run(
            [program, "--version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=60,
        ).stdout
    except (OSError, subprocess.TimeoutExpired) as error:
        printed = str(error)
    if not re.search(r"\b\d+(\.\d+){3}\b", printed):
        raise InputError(
            f"gate.runtime.browser: {program} is not Chromium or a browser built on it. "
            f"Asked for its version, it gave: {reason_of(printed)}. {_REMEDY}"
        )
    return printed.strip()
