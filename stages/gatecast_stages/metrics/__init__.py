"""Measures how close one model's outputs are to another's."""
