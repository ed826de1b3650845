"""Installs toolchains, and runs the processes that work in them."""
