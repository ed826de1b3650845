"""Prefect. Importing this package does not import Prefect, which takes over a second."""

import io
import os
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

from gatecast.system import telemetry

os.environ.update(telemetry.OFF)  # Prefect reads these once, as it is imported.

API_URL = "PREFECT_API_URL"
PATIENCE = {"PREFECT_CLIENT_MAX_RETRIES": "7"}
"""A server on SQLite waits a minute for a lock, and then answers 503. Prefect's five retries
last about as long, and seven last four minutes."""


def api_is_configured() -> bool:
    return bool(api_url())


def api_url() -> str | None:
    """From the places that Prefect itself reads, in its order."""
    if API_URL in os.environ:
        return os.environ[API_URL] or None
    home = Path(os.environ.get("PREFECT_HOME", "~/.prefect")).expanduser()
    moved = _configured("PREFECT_PROFILES_PATH", "profiles_path")
    profiles = Path(moved or home / "profiles.toml")
    active = os.environ.get("PREFECT_PROFILE") or _setting(profiles, "active")
    return _configured(API_URL, "api", "url") or _setting(
        profiles, "profiles", str(active), API_URL
    )


def _configured(variable: str, *keys: str) -> str | None:
    return (
        os.environ.get(variable)
        or _from_dotenv(variable)
        or _setting(Path("prefect.toml"), *keys)
        or _setting(Path("pyproject.toml"), "tool", "prefect", *keys)
    )


def _from_dotenv(variable: str) -> str | None:
    if variable not in (text := _text(Path(".env"))):
        return None  # Spares most runs the import, and its complaints about others' lines.
    from dotenv import dotenv_values

    return dotenv_values(stream=io.StringIO(text)).get(variable)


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
