"""Programs that only some tests need."""

import os
import shutil

import pytest


def program(*names):
    """Its path. Without it the test is skipped, except in CI, which installs them all."""
    if path := next(filter(None, map(shutil.which, names)), None):
        return path
    give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    give_up(f"{names[0]} is not on PATH")
