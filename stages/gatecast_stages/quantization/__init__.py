"""Decides how a model is quantized. The formats only apply the decisions."""
