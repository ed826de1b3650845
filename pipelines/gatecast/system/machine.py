"""Describes this machine's CPU, which its timings are filed under."""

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
    return _cpu_field("model name") or platform.processor() or platform.machine()


@cache
def fingerprint() -> str:
    details = [_cpu_field(name) for name in ("model", "flags", "Features")]
    return digest_of(cpu(), details, os.cpu_count(), platform.system(), platform.machine())


def _cpu_field(name: str) -> str:
    text = _CPUINFO.read_text() if _CPUINFO.exists() else ""
    return match[1] if (match := re.search(rf"^{name}\s*: (.*)$", text, re.MULTILINE)) else ""
