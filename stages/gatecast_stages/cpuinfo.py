"""Reads what Linux says of a processor: this machine's, or one that another has described."""

import re
from pathlib import Path


def read() -> str:
    """Gives this machine's text, which is empty on any other system."""
    file = Path("/proc/cpuinfo")
    return file.read_text() if file.exists() else ""


def name(cpuinfo: str) -> str:
    return next(iter(_values("model name", cpuinfo)), "")


def traits(cpuinfo: str) -> list[list[str]]:
    """Picks out what tells processors apart. On Arm, the part numbers alone name the cores."""
    fields = ("model name", "model", "flags", "Features", "CPU implementer", "CPU part")
    return [_values(field, cpuinfo) for field in fields]


def _values(field: str, cpuinfo: str) -> list[str]:
    return sorted(set(re.findall(rf"^{field}\s*: (.*)$", cpuinfo, re.MULTILINE)))
