"""Gathers statistics inside the graph, and turns them into ranges."""
