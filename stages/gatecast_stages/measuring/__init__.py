"""Answers a gate's calls: loads one model, times it and records its outputs."""
