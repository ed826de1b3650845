"""Prints plans, progress and results in a terminal."""
