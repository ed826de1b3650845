"""Reads the data for calibration and evaluation. `listing` needs no numpy."""
