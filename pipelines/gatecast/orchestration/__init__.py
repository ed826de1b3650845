"""Prefect. Importing this package does not import Prefect, which takes over a second."""

import os
import re
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

from gatecast import telemetry

os.environ.update(telemetry.OFF)  # Prefect reads these once, as it is imported.

API_URL = "PREFECT_API_URL"


def api_is_configured() -> bool:
    return bool(api_url())


def api_url() -> str | None:
    """From the places that Prefect itself reads, in its order."""
    if API_URL in os.environ:
        return os.environ[API_URL] or None
    home = Path(os.environ.get("PREFECT_HOME", "~/.prefect")).expanduser()
    profiles = Path(os.environ.get("PREFECT_PROFILES_PATH", home / "profiles.toml"))
    active = os.environ.get("PREFECT_PROFILE") or _setting(profiles, "active")
    dotenv = re.search(rf"^(?:export )?{API_URL} *= *['\"]?([^\s'\"]+)", _text(Path(".env")), re.M)
    return (
        (dotenv[1] if dotenv else None)
        or _setting(Path("prefect.toml"), "api", "url")
        or _setting(Path("pyproject.toml"), "tool", "prefect", "api", "url")
        or _setting(profiles, "profiles", str(active), API_URL)
    )


def _setting(path: Path, *keys: str) -> str | None:
    with suppress(KeyError, TypeError, tomllib.TOMLDecodeError):
        value: Any = tomllib.loads(_text(path))
        for key in keys:
            value = value[key]
        return str(value)
    return None


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""
