"""Reaches the ops inside `If`, `Loop` and `Scan`."""
