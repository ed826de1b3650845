"""Keeps workers on another machine, through the user's own `ssh`.

A run has one connection to each machine. `gatecast_stages.remote` is the other end.
"""
