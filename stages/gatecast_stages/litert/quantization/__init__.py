"""Applies a recipe to a LiteRT model."""
