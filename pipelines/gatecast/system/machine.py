"""This machine: what its timings are filed under, and the lock that keeps it quiet for them."""

import fcntl
import os
import platform
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from pathlib import Path

from gatecast.system.hashing import digest_of

_holding = threading.local()


@cache
def cpu() -> str:
    if sys.platform == "darwin":  # There, `platform` calls every Apple chip "arm".
        command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
        if name := subprocess.run(command, capture_output=True, text=True).stdout.strip():
            return name
    return _cpu_field("model name") or platform.processor() or platform.machine()


@cache
def fingerprint() -> str:
    details = [_cpu_field(name) for name in ("model", "flags", "Features")]
    return digest_of(cpu(), details, os.cpu_count(), platform.system(), platform.machine())


def working() -> AbstractContextManager[None]:
    """For work that would disturb a timing. Any amount of it may run at once."""
    return _hold(fcntl.LOCK_SH)


def quiet() -> AbstractContextManager[None]:
    """For a timing. Waits until all of this user's other gatecast work has paused."""
    return _hold(fcntl.LOCK_EX)


@contextmanager
def _hold(mode: int) -> Iterator[None]:
    if getattr(_holding, "lock", False):
        yield
        return
    stem = Path(tempfile.gettempdir(), f"gatecast-{os.getuid()}")
    with open(f"{stem}.lock", "a") as lock:
        # All pass through the turnstile, so a waiting timing is not overtaken by new work.
        with open(f"{stem}.turnstile", "a") as turnstile:
            fcntl.flock(turnstile, fcntl.LOCK_EX)
            fcntl.flock(lock, mode)
        _holding.lock = True
        try:
            yield
        finally:
            _holding.lock = False


def _cpu_field(name: str) -> str:
    match = re.search(rf"^{name}\s*: (.*)$", _cpuinfo(), re.MULTILINE)
    return match[1] if match else ""


@cache
def _cpuinfo() -> str:
    path = Path("/proc/cpuinfo")
    return path.read_text() if path.exists() else ""
