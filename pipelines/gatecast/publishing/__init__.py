"""The output folder: versions of each target, and whether a new one may replace the last."""
