"""Repairs on the way to and from TensorFlow."""

REPAIRS = ()
