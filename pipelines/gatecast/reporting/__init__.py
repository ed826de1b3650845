"""Tells people about runs: the HTML report, summaries and the history."""
