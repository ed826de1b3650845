"""Exact rewrites of an ONNX graph, one family per file."""
