"""The keys that concern builds over time."""

from gatecast_stages.frozen import Frozen


class NightlyKeys(Frozen):
    schedule: str | None = None
    """When the nightly build runs, as a cron line."""
