"""The HTML report of a run, and the index of all models."""
