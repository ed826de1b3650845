"""Keeps what stages make, on this machine or on remote storage, and removes what is old."""
