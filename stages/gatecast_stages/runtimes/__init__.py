"""Runners that `gate.runtime` puts in the place of the one that a format brings."""
