"""Prefect. Importing this package does not import Prefect, which takes over a second."""

import os


def api_is_configured() -> bool:
    return bool(os.environ.get("PREFECT_API_URL"))
