"""Checks that every kind of source model goes through as it is loaded."""
