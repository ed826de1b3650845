"""Opens the volume that a path or an address names."""

import re
from pathlib import Path

from gatecast.storage.volume import LocalVolume, Volume
from gatecast_stages.errors import InputError


def checked_address(place: str) -> str:
    """Refuses an address with a secret, since results, reports and notifications show it."""
    match = re.search(r"([a-z][a-z0-9+]+):/+([^/:]*:.*@|.*\?.*=)", place, re.IGNORECASE)
    if match:
        raise InputError(
            f"the {match[1]}:// address holds a password. Give credentials in the environment"
        )
    return place


def volume_at(place: str | Path) -> Volume:
    # One slash is enough, since `Path` folds the two of an address into one.
    if match := re.fullmatch(r"([a-z][a-z0-9]+):/+(.+)", checked_address(str(place))):
        if match[1] == "file":
            return LocalVolume(Path("/", match[2]))
        from gatecast.storage.remote_volume import RemoteVolume

        return RemoteVolume(match[1], match[2].rstrip("/"))
    return LocalVolume(Path(place).expanduser().absolute())
