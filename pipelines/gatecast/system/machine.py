"""Describes a machine's CPU, which its timings are filed under."""

import os
import platform
import subprocess
import sys
from functools import cache

from gatecast.system.hashing import digest_of
from gatecast_stages import cpuinfo


@cache
def cpu() -> str:
    if sys.platform == "darwin":  # There, `platform` calls every Apple chip "arm".
        command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
        if name := subprocess.run(command, capture_output=True, text=True).stdout.strip():
            return name
    return cpuinfo.name(cpuinfo.read()) or platform.processor() or platform.machine()


@cache
def fingerprint() -> str:
    details = cpuinfo.traits(cpuinfo.read())
    return digest_of(cpu(), details, os.cpu_count(), platform.system(), platform.machine())
