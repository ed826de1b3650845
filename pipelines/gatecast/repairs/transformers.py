"""Repairs for attention models."""

REPAIRS = ()
