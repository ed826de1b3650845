"""Describes a machine's CPU, which its timings are filed under."""

import os
import platform
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

from gatecast.system.hashing import digest_of

_CPUINFO = Path("/proc/cpuinfo")


@cache
def cpu() -> str:
    if sys.platform == "darwin":  # There, `platform` calls every Apple chip "arm".
        command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
        if name := subprocess.run(command, capture_output=True, text=True).stdout.strip():
            return name
    return cpu_named_in(_cpuinfo()) or platform.processor() or platform.machine()


@cache
def fingerprint() -> str:
    details = traits(_cpuinfo())
    return digest_of(cpu(), details, os.cpu_count(), platform.system(), platform.machine())


def cpu_named_in(cpuinfo: str) -> str:
    return next(iter(_values("model name", cpuinfo)), "")


def traits(cpuinfo: str) -> list[list[str]]:
    """Picks out what tells processors apart. On Arm, the part numbers alone name the cores."""
    fields = ("model name", "model", "flags", "Features", "CPU implementer", "CPU part")
    return [_values(name, cpuinfo) for name in fields]


def _values(field: str, cpuinfo: str) -> list[str]:
    return sorted(set(re.findall(rf"^{field}\s*: (.*)$", cpuinfo, re.MULTILINE)))


def _cpuinfo() -> str:
    return _CPUINFO.read_text() if _CPUINFO.exists() else ""
