"""Runs the user's own functions, and notes what they depend on."""
