"""Data for calibration and evaluation. `feed` and `listing` need no numpy."""
