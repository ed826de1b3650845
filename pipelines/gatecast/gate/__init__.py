"""Decides whether a model passes. Timings and outputs go in, and a verdict comes out."""
