"""Where gatecast keeps what outlives a run."""

import os
from pathlib import Path

import platformdirs


def home() -> Path:
    folder = os.environ.get("GATECAST_HOME") or platformdirs.user_data_dir("gatecast")
    return Path(folder).expanduser().absolute()
