"""Runs the two models of a gate in processes of their own, and collects what the gate judges."""
