"""This machine: its files, processes and locks. Nothing here knows of models."""
