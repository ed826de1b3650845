"""Damaged models whose true loss is known, against which the gate's verdicts can be counted."""
