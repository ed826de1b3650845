"""Runs builds on Prefect. This module alone is imported by every run, so it spares them Prefect.

Deployments store the paths of the flows, `recovery.install`, `retiring.unschedule` and
`served.enter`, so those keep their names.
"""

import os
import re
import tomllib
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any

from gatecast.system import telemetry

os.environ.update(telemetry.OFF)  # Prefect reads these once, as it is imported.

API_URL = "PREFECT_API_URL"


def api_is_configured() -> bool:
    """Asks Prefect whether it has an API, unless none of its settings could name one."""
    profiles = Path(os.environ.get("PREFECT_HOME", "~/.prefect"), "profiles.toml")
    places = [
        [name for name, value in os.environ.items() if value],
        _text(Path(".env")),
        _toml(Path("prefect.toml")),
        _toml(Path("pyproject.toml"), "tool", "prefect"),
        _toml(profiles, "profiles", _toml(profiles, "active")),
    ]
    if not re.search(r"(?i)prefect_(api_url|profile)|'(url|profiles_path)':", str(places)):
        return False
    from prefect.settings import get_current_settings  # This takes a second.

    return bool(get_current_settings().api.url)


def _toml(path: Path, *keys: str) -> Any:
    with suppress(KeyError, TypeError, tomllib.TOMLDecodeError):
        return reduce(lambda table, key: table[key], keys, tomllib.loads(_text(path)))


def _text(path: Path) -> str:
    try:
        return path.expanduser().read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""
